// Reductions and prefix sums in a fixed order, so that two runs give the same bits.

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};
struct Least {
  template <class T>
  __device__ T operator()(T a, T b) const { return b < a ? b : a; }
};
struct Greatest {
  template <class T>
  __device__ T operator()(T a, T b) const { return b > a ? b : a; }
};

// Kahan's summation: the total is within two roundings of each term, however many there are.
__device__ inline void add_compensated(double term, double& total, double& excess) {
  const double corrected = term - excess, before = total, after = before + corrected;
  excess = (after - before) - corrected;
  total = after;
}

// Every lane gets the result.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

// Every thread gets the result.
template <class Combine>
__device__ double block_reduce(double value, Combine combine) {
  __shared__ double by_warp[32];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, by_warp[warp]);
  return value;
}

// Where a chosen thread's item goes in a list of `length` items, which grows by the number chosen.
__device__ inline int block_append(bool chosen, int& length) {
  __shared__ int by_warp[32];
  const unsigned votes = __ballot_sync(ALL_LANES, chosen);
  __syncthreads();
  if (lane_index() == 0) by_warp[warp_index()] = __popc(votes);
  __syncthreads();
  int place = length + __popc(votes & ((1u << lane_index()) - 1));
  for (int warp = 0; warp < blockDim.x / 32; warp++) {
    if (warp < warp_index()) place += by_warp[warp];
    length += by_warp[warp];
  }
  return place;
}
