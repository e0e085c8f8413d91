// A variable's vector: its row's stored values, then a 1 at the place of its intercept.
#include "linear_layout.cuh"
#include "reduce.cuh"

// -1 if there is none.
__device__ inline int intercept_place(int width, const Variables& variables, long long variable) {
  if (variables.intercepts == 0) return -1;
  return width + (variables.intercepts == 2 && variables.bounds[variable] < 0);
}

// A range of `points.values`.
struct Stored {
  long long start;
  int count;
};

template <class Real>
__device__ Stored stored_row(const Points<Real>& points, long long row) {
  if (!points.sparse) return {row * points.width, points.width};
  return {points.starts[row], int(points.starts[row + 1] - points.starts[row])};
}

template <class Real>
__device__ int feature_of(const Points<Real>& points, Stored row, int entry) {
  return points.sparse ? points.indices[row.start + entry] : entry;
}

// One thread's part of row · vector, among `parts` threads.
template <class Real>
__device__ double part_of_product(
    const Points<Real>& points, Stored row, const double* vector, int part, int parts
) {
  double sum = 0;
#pragma unroll 4
  for (int entry = part; entry < row.count; entry += parts) {
    sum += vector[feature_of(points, row, entry)] * points.values[row.start + entry];
  }
  return sum;
}
