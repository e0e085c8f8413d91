// Weighted sums of dense rows.
#include "linear_rows.cuh"

// Grid: segments x strips. Where a strip is narrower than the block, groups of threads take rows in turn.
template <class Real>
__global__ void __launch_bounds__(256) dense_sums(
    Points<Real> points,
    Variables variables,
    const Segment* segments,
    const double* coefficients,
    int power,
    int strip,        // a power of two up to 256
    double* partials  // out: segments x (width + intercepts)
) {
  __shared__ double listed[256];
  __shared__ int rows[256], intercepts[256];
  const Segment segment = segments[blockIdx.x];
  const long long width = points.width, size = width + variables.intercepts;
  const int group = threadIdx.x / strip, groups = 256 / strip;

  for (long long corner = blockIdx.y * strip; corner < size; corner += gridDim.y * strip) {
    const long long place = corner + threadIdx.x % strip;
    double sum = 0;
    for (long long first = segment.first; first < segment.last; first += 256) {
      const long long variable = first + threadIdx.x;
      const double coefficient = variable < segment.last ? coefficients[variable] : 0;
      int count = 0;
      const int own = block_append(coefficient != 0, count);
      if (coefficient != 0) {
        listed[own] = coefficient;
        rows[own] = variables.rows[variable];
        intercepts[own] = intercept_place(width, variables, variable);
      }
      __syncthreads();
#pragma unroll 8
      for (int item = group; item < count; item += groups) {
        const double value =
            place < width ? points.values[rows[item] * width + place] : place == intercepts[item];
        sum += listed[item] * (power == 2 ? value * value : value);
      }
    }
    __syncthreads();
    listed[threadIdx.x] = sum;
    __syncthreads();
    if (group == 0 && place < size) {
      for (int other = 1; other < groups; other++) sum += listed[other * strip + threadIdx.x];
      partials[blockIdx.x * size + place] = sum;
    }
  }
}
