// g += K[targets, sources] · coefficients, with no kernel value stored. Grid: target tiles x jobs.
#include "tile.cuh"

template <class Real, int PER>
__global__ void __launch_bounds__(TILE_THREADS) update(
    Wave wave,  // in/out: the gradient at positions [first, last) of each job's order
    const Job* jobs,
    Evaluator<Real> evaluator
) {
  constexpr int SIDE = Tile<Real, PER>::SIDE;
  __shared__ Tile<Real, PER> tile;
  __shared__ Real coefficients[SIDE];
  __shared__ double sums_by_warp[TILE_THREADS / 32][SIDE];
  const Job job = jobs[blockIdx.y];
  const int first = job.first + blockIdx.x * SIDE;
  if (first >= job.last) return;

  const long long offset = wave.offsets[job.problem];
  const int sources = wave.status[job.problem].sources;
  int variable = 0;
  if (threadIdx.x < SIDE) {
    variable = wave.order[offset + min(first + int(threadIdx.x), job.last - 1)];
    tile.target_rows[threadIdx.x] = wave.rows[variable];
  }

  double sums[PER] = {};
  for (int done = 0; done < sources; done += SIDE) {
    __syncthreads();
    if (threadIdx.x < SIDE) {
      const int source = done + threadIdx.x;
      tile.source_rows[threadIdx.x] = wave.source_rows[offset + min(source, sources - 1)];
      coefficients[threadIdx.x] = source < sources ? wave.source_coefficients[offset + source] : 0;
    }
    __syncthreads();
    Real values[PER][PER];
    kernel_tile(tile, evaluator, evaluator.points, wave.gamma[job.problem], values);
#pragma unroll
    for (int t = 0; t < PER; t++) {
      Real sum = 0;
#pragma unroll
      for (int s = 0; s < PER; s++) sum += coefficients[source_place(s)] * values[s][t];
      sums[t] += sum;
    }
  }

  // Sixteen threads share each target: two in every warp.
#pragma unroll
  for (int t = 0; t < PER; t++) {
    const double sum = sums[t] + __shfl_xor_sync(0xffffffffu, sums[t], 16);
    if (threadIdx.x % 32 < 16) sums_by_warp[threadIdx.x / 32][target_place(t)] = sum;
  }
  __syncthreads();
  if (threadIdx.x < SIDE && first + int(threadIdx.x) < job.last) {
    double sum = 0;
    for (int warp = 0; warp < TILE_THREADS / 32; warp++) sum += sums_by_warp[warp][threadIdx.x];
    wave.gradient[variable] = (job.level == FROM_SCRATCH ? wave.linear : wave.gradient)[variable] + sum;
  }
}
