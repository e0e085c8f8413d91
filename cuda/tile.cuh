// A square tile of kernel values, held in the registers of a block of 16 x 16 threads.
// Each thread has PER sources by PER targets.
#include "functions.cuh"

constexpr int TILE_THREADS = 256;
constexpr int TILE_DEPTH = 16;  // features in shared memory at a time

template <class Real, int PER>
struct Tile {
  static constexpr int SIDE = 16 * PER;
  // The caller writes these, then passes a barrier. Spare places hold any valid row.
  int source_rows[SIDE];
  int target_rows[SIDE];
  __align__(16) Real sources[TILE_DEPTH][SIDE + 4];  // padded against bank conflicts
  __align__(16) Real targets[TILE_DEPTH][SIDE + 4];
};

// A thread's places along each side come in runs of four, which is one wide load from shared memory.
__device__ inline int source_place(int s) { return s / 4 * 64 + threadIdx.x / 16 * 4 + s % 4; }
__device__ inline int target_place(int t) { return t / 4 * 64 + threadIdx.x % 16 * 4 + t % 4; }

// Calls visit(s, values[s]) for each source. Registers cannot be indexed at run time, so the rows take
// turns in the first place; that keeps long code from being unrolled PER times.
template <class Real, int PER, class Visit>
__device__ __forceinline__ void for_each_source(Real (&values)[PER][PER], Visit visit) {
#pragma unroll 1
  for (int s = 0; s < PER; s++) {
    visit(s, values[0]);
#pragma unroll
    for (int t = 0; t < PER; t++) {
      const Real visited = values[0][t];
#pragma unroll
      for (int next = 1; next < PER; next++) values[next - 1][t] = values[next][t];
      values[PER - 1][t] = visited;
    }
  }
}

template <class Real, int PER>
__device__ __forceinline__ void dense_dots(Tile<Real, PER>& tile, const Points<Real>& sources,
                                           const Points<Real>& targets, Real (&dots)[PER][PER]) {
  const long long width = sources.width;
  const int depth = threadIdx.x % TILE_DEPTH;
  for (int first = 0; first < width; first += TILE_DEPTH) {
    if (first) __syncthreads();
    const bool inside = first + depth < width;
#pragma unroll
    for (int pass = 0; pass < PER; pass++) {
      const int place = pass * 16 + threadIdx.x / TILE_DEPTH;
      tile.sources[depth][place] = inside ? sources.values[tile.source_rows[place] * width + first + depth] : 0;
      tile.targets[depth][place] = inside ? targets.values[tile.target_rows[place] * width + first + depth] : 0;
    }
    __syncthreads();
    const int features = min(TILE_DEPTH, sources.width - first);
#pragma unroll 4
    for (int k = 0; k < features; k++) {
#pragma unroll
      for (int s = 0; s < PER; s++) {
#pragma unroll
        for (int t = 0; t < PER; t++) dots[s][t] += tile.sources[k][source_place(s)] * tile.targets[k][target_place(t)];
      }
    }
  }
}

// The sum of term(x, z) over the features that either of two sparse rows has.
template <class Real, class Term>
__device__ __forceinline__ Real merge_rows(const Points<Real>& sources, int source, const Points<Real>& targets,
                                           int target, Term term) {
  constexpr int END = 0x7fffffff;
  long long s = sources.starts[source], t = targets.starts[target];
  const long long s_end = sources.starts[source + 1], t_end = targets.starts[target + 1];
  Real total = 0;
  while (s < s_end || t < t_end) {
    const int in_source = s < s_end ? sources.indices[s] : END, in_target = t < t_end ? targets.indices[t] : END;
    const Real x = in_source <= in_target ? sources.values[s++] : Real(0);
    const Real z = in_target <= in_source ? targets.values[t++] : Real(0);
    total += term(x, z);
  }
  return total;
}

template <class Real>
__device__ __forceinline__ Real distance_by_differences(const Points<Real>& sources, int source,
                                                        const Points<Real>& targets, int target) {
  const auto square = [](Real x, Real z) { return (x - z) * (x - z); };
  if (sources.sparse) return merge_rows(sources, source, targets, target, square);
  const long long width = sources.width;
  Real total = 0;
#pragma unroll 1
  for (int k = 0; k < width; k++) total += square(sources.values[source * width + k], targets.values[target * width + k]);
  return total;
}

template <class Real, int PER>
__device__ __forceinline__ void dot_tile(Tile<Real, PER>& tile, const Points<Real>& sources,
                                         const Points<Real>& targets, const Cache& cache, Real (&dots)[PER][PER]) {
#pragma unroll
  for (int s = 0; s < PER; s++) {
#pragma unroll
    for (int t = 0; t < PER; t++) dots[s][t] = 0;
  }
  if (cache.stride) {
#pragma unroll
    for (int s = 0; s < PER; s++) {
      const long long start = cache.slot[tile.source_rows[source_place(s)]] * cache.stride;
#pragma unroll
      for (int t = 0; t < PER; t++) {
        const long long at = start + cache.column[tile.target_rows[target_place(t)]];
        dots[s][t] = cache.dots32 ? Real(cache.dots32[at]) : Real(cache.dots64[at]);
      }
    }
  } else if (sources.sparse) {
    for_each_source(dots, [&](int s, Real(&row)[PER]) {
#pragma unroll
      for (int t = 0; t < PER; t++) {
        row[t] = merge_rows(sources, tile.source_rows[source_place(s)], targets, tile.target_rows[target_place(t)],
                            [](Real x, Real z) { return x * z; });
      }
    });
  } else {
    dense_dots(tile, sources, targets, dots);
  }
}

// The kernel values between the evaluator's points and `targets`.
template <class Real, int PER>
__device__ __forceinline__ void kernel_tile(Tile<Real, PER>& tile, const Evaluator<Real>& evaluator,
                                            const Points<Real>& targets, double gamma, Real (&values)[PER][PER]) {
  const Points<Real>& sources = evaluator.points;
  const Formula& formula = evaluator.formula;
  dot_tile(tile, sources, targets, evaluator.cache, values);
  Real norms[PER];
#pragma unroll
  for (int t = 0; t < PER; t++) norms[t] = targets.norms[tile.target_rows[target_place(t)]];

  const Factor& only = formula.factors[0];
  if (formula.count == 1 && only.function == RBF && only.weight == 1 && formula.near == 0) {
    // The common case, with all that does not depend on the rows taken out of the loop.
    const Real scale = -gamma * only.gamma * LOG2_E;
#pragma unroll
    for (int s = 0; s < PER; s++) {
      const Real norm = sources.norms[tile.source_rows[source_place(s)]];
#pragma unroll
      for (int t = 0; t < PER; t++) values[s][t] = exp2(scale * fmax(norm + norms[t] - 2 * values[s][t], Real(0)));
    }
    return;
  }
  for_each_source(values, [&](int s, Real(&row)[PER]) {
    const int source = tile.source_rows[source_place(s)];
    const Real norm = sources.norms[source];
#pragma unroll
    for (int t = 0; t < PER; t++) {
      Real distance = fmax(norm + norms[t] - 2 * row[t], Real(0)), total = 0, product = 1;
      if (distance < Real(formula.near) * (norm + norms[t])) {
        distance = distance_by_differences(sources, source, targets, tile.target_rows[target_place(t)]);
      }
#pragma unroll 1
      for (int index = 0; index < formula.count; index++) {
        const Factor& factor = formula.factors[index];
        product *= factor_value(factor, Real(gamma * factor.gamma), row[t], distance, norm, norms[t]);
        if (factor.weight != 0) {
          total += Real(factor.weight) * product;
          product = 1;
        }
      }
      row[t] = total;
    }
  });
}

// Calls put(source place, target place, value) for each of this thread's values.
template <class Real, int PER, class Put>
__device__ __forceinline__ void for_each_value(const Real (&values)[PER][PER], Put put) {
#pragma unroll
  for (int s = 0; s < PER; s++) {
#pragma unroll
    for (int t = 0; t < PER; t++) put(source_place(s), target_place(t), values[s][t]);
  }
}
