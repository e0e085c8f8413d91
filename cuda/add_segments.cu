// Each job's result, from those of its segments.
#include "reduce.cuh"

// Grid: jobs x strips of 32 entries, in one dimension. The warps take segments in turn.
__global__ void __launch_bounds__(256) add_segments(
    const double* partials,    // segments x size
    const long long* offsets,  // jobs + 1: where each one's segments begin, counted from any number
    long long size,
    double* totals  // out: jobs x size
) {
  __shared__ double by_warp[8][32];
  const long long strips = (size + 31) / 32, job = blockIdx.x / strips;
  const long long place = blockIdx.x % strips * 32 + lane_index(), last = offsets[job + 1] - offsets[0];
  double sum = 0;
  if (place < size) {
#pragma unroll 8
    for (long long segment = offsets[job] - offsets[0] + warp_index(); segment < last; segment += 8) {
      sum += partials[segment * size + place];
    }
  }
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() > 0 || place >= size) return;
  for (int warp = 1; warp < 8; warp++) sum += by_warp[warp][lane_index()];
  totals[job * size + place] = sum;
}
