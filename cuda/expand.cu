// Prediction: the kernel values of a chunk of points once, then each output's sum over its own vectors.
#include "reduce.cuh"
#include "tile.cuh"

// A block for each tile, along the one side of the grid that can exceed 65,535.
template <class Real, int PER>
__global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS<Real, PER>) kernel_matrix(
    Evaluator<Real> evaluator,  // its points are the vectors
    int vectors,
    Points<Real> points,
    int count,
    Gaps gaps,
    double reach,
    Real* matrix  // out: vectors x count
) {
  __shared__ Tile<Real, PER> tile;
  const int across = (count + tile.SIDE - 1) / tile.SIDE;
  const int first_vector = blockIdx.x / across * tile.SIDE, first_point = blockIdx.x % across * tile.SIDE;
  if (threadIdx.x < tile.SIDE) {
    tile.source_rows[threadIdx.x] = min(first_vector + int(threadIdx.x), vectors - 1);
    tile.target_rows[threadIdx.x] = min(first_point + int(threadIdx.x), count - 1);
  }
  __syncthreads();

  Real values[PER][PER] = {};
  if (!is_beyond(tile, gaps, reach)) kernel_tile(tile, evaluator, points, 1.0, values);
  for_each_value(values, [&](int source, int target, Real value) {
    const long long vector = first_vector + source, point = first_point + target;
    if (vector < vectors && point < count) matrix[vector * count + point] = value;
  });
}

// A block for each output and 32 points. Its warps share out the output's terms.
template <class Real>
__global__ void __launch_bounds__(TILE_THREADS) combine(
    const Real* matrix,  // vectors x count
    int count,
    Terms terms,  // by output
    double* sums  // out: outputs x count
) {
  constexpr int WARPS = TILE_THREADS / 32;
  __shared__ double by_warp[WARPS][32];
  const int strips = (count + 31) / 32;
  const long long output = blockIdx.x / strips, point = blockIdx.x % strips * 32 + lane_index();
  double sum = 0;
  if (point < count) {
    const long long end = terms.starts[output + 1];
    for (long long term = terms.starts[output] + warp_index(); term < end; term += WARPS) {
      sum += terms.coefficients[term] * matrix[(long long)terms.indices[term] * count + point];
    }
  }
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() == 0 && point < count) {
    for (int warp = 1; warp < WARPS; warp++) sum += by_warp[warp][lane_index()];
    sums[output * count + point] = sum;
  }
}
