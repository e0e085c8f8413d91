// Several sums over a block at once, with one barrier and in a fixed order.

constexpr int TOTAL_THREADS = 128;

template <int COUNT>
__device__ void store_totals(const double (&own)[COUNT], double* totals) {
  __shared__ double by_thread[COUNT][TOTAL_THREADS + 1];  // the spare column spreads the rows over the banks
#pragma unroll
  for (int kind = 0; kind < COUNT; kind++) by_thread[kind][threadIdx.x] = own[kind];
  __syncthreads();
  if (threadIdx.x >= COUNT) return;
  double total = 0;
#pragma unroll 16
  for (int thread = 0; thread < TOTAL_THREADS; thread++) total += by_thread[threadIdx.x][thread];
  totals[threadIdx.x] = total;
}
