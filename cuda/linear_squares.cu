// Weighted sums of the rows' outer products, by tiles. A tile takes only the rows that add something to it.
#include "linear_rows.cuh"

constexpr int PANEL_ROWS = 16;

// How many of a sparse row's entries lie before a feature.
__device__ inline int entries_before(const int* indices, int count, int feature) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (indices[middle] < feature) low = middle + 1;
    else count = middle;
  }
  return low;
}

// A row's values for the `side` features from `corner` on.
template <class Real>
__device__ Stored stored_part(const Points<Real>& points, Stored row, int corner, int side) {
  if (!points.sparse) return {row.start + corner, max(min(row.count - corner, side), 0)};
  const int before = entries_before(points.indices + row.start, row.count, corner);
  const long long start = row.start + before;
  return {start, entries_before(points.indices + start, min(row.count - before, side), corner + side)};
}

// A thread has OWN x OWN sums. Grid: segments x tiles down x tiles across. Tiles above the diagonal get 0.
template <class Real, int OWN>
__global__ void __launch_bounds__(256) sum_squares(
    Points<Real> points,
    Variables variables,
    const Segment* segments,
    const double* coefficients,
    double* partials  // out: segments x (width + intercepts)²
) {
  constexpr int SIDE = 16 * OWN;
  // The first index of these is 0 for the tile's rows, and 1 for its columns.
  __shared__ double panels[2][PANEL_ROWS][SIDE];
  __shared__ long long starts[2][256];
  __shared__ int counts[2][256];
  __shared__ double listed[256];
  __shared__ int intercepts[256];
  const Segment segment = segments[blockIdx.x];
  const int corners[2] = {int(blockIdx.y * SIDE), int(blockIdx.z * SIDE)};
  const int down = threadIdx.x / 16, across = threadIdx.x % 16;
  double sums[OWN][OWN] = {};

  for (long long first = segment.first; first < segment.last && blockIdx.z <= blockIdx.y; first += 256) {
    const long long variable = first + threadIdx.x;
    const double coefficient = variable < segment.last ? coefficients[variable] : 0;
    bool adds = coefficient != 0;
    int intercept = -1, count = 0;
    Stored parts[2] = {};
    if (adds) {
      const Stored row = stored_row(points, variables.rows[variable]);
      intercept = intercept_place(points.width, variables, variable);
#pragma unroll
      for (int way = 0; way < 2; way++) {
        if (adds) parts[way] = stored_part(points, row, corners[way], SIDE);
        adds &= parts[way].count > 0 || unsigned(intercept - corners[way]) < SIDE;
      }
    }
    const int own = block_append(adds, count);
    if (adds) {
      listed[own] = coefficient;
      intercepts[own] = intercept;
#pragma unroll
      for (int way = 0; way < 2; way++) {
        starts[way][own] = parts[way].start;
        counts[way][own] = parts[way].count;
      }
    }

    for (int done = 0; done < count; done += PANEL_ROWS) {
      __syncthreads();
      // Sixteen threads of one warp lay out each row.
      const int item = min(done + down, count - 1);
#pragma unroll
      for (int way = 0; way < 2; way++) {
        const double scale = way == 0 ? listed[item] : 1;
        const Stored part = {starts[way][item], counts[way][item]};
        double* line = panels[way][down];
#pragma unroll
        for (int step = 0; step < OWN; step++) {
          const int place = across + 16 * step;
          const bool is_stored = !points.sparse && place < part.count;
          const bool is_intercept = corners[way] + place == intercepts[item];
          line[place] = scale * (is_stored ? points.values[part.start + place] : is_intercept);
        }
        if (!points.sparse) continue;
        __syncwarp();
        for (int entry = across; entry < part.count; entry += 16) {
          line[points.indices[part.start + entry] - corners[way]] = scale * points.values[part.start + entry];
        }
      }
      __syncthreads();
#pragma unroll 4
      for (int line = 0; line < min(count - done, PANEL_ROWS); line++) {
        double right[OWN];
#pragma unroll
        for (int j = 0; j < OWN; j++) right[j] = panels[1][line][across + 16 * j];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
          const double left = panels[0][line][down + 16 * i];
#pragma unroll
          for (int j = 0; j < OWN; j++) sums[i][j] += left * right[j];
        }
      }
    }
  }

  const long long size = points.width + variables.intercepts;
#pragma unroll
  for (int i = 0; i < OWN; i++) {
#pragma unroll
    for (int j = 0; j < OWN; j++) {
      const int row = corners[0] + down + 16 * i, column = corners[1] + across + 16 * j;
      if (row < size && column < size) partials[(blockIdx.x * size + row) * size + column] = sums[i][j];
    }
  }
}
