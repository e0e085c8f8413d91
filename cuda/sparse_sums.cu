// Weighted sums of sparse rows. Atomics come in no fixed order, so they add integers, whose sum has none.
//
// One pass finds the exponent of each sum's greatest term. The next writes every term as two digits under
// that exponent. Together those have at least 62 bits, so no column's scale costs another its precision.
#include "linear_rows.cuh"

// Of a double's exponent field: that of infinity and NaN, and any other is under 2^(field - BIAS).
constexpr int NOT_FINITE = 0x7ff, BIAS = 1022;

// As many as leave room for a term from every variable.
__device__ inline int digit_bits(Segment segment) { return 30 + __clz(int(segment.last - segment.first)); }

__device__ inline void add_digit(long long& total, long long digit) {
  if (digit != 0) atomicAdd(reinterpret_cast<unsigned long long*>(&total), (unsigned long long)digit);
}

__device__ inline void add_term(FixedSum& sum, double term, int bits, bool is_adding) {
  if (term == 0) return;
  if (!is_adding) {
    atomicMax(&sum.exponent, int(__double_as_longlong(term) >> 52) & NOT_FINITE);
  } else if (const int exponent = sum.exponent; exponent != NOT_FINITE) {
    const double scaled = ldexp(term, bits + BIAS - exponent);
    const long long high = scaled;
    add_digit(sum.high, high);
    add_digit(sum.low, (scaled - high) * (1LL << bits));
  }
}

__global__ void __launch_bounds__(256) clear_sums(FixedSum* sums, long long count) {
  const long long place = blockIdx.x * 256LL + threadIdx.x;
  if (place < count) sums[place] = {0, 0, 0};
}

// Eight threads for each variable. Grid: segments x any number of blocks that share one.
template <class Real>
__global__ void __launch_bounds__(256) sparse_sums(
    Points<Real> points,
    Variables variables,
    const Segment* segments,
    const double* coefficients,
    int power,
    int is_adding,  // 0 in the first pass
    FixedSum* sums  // in/out: segments x (width + intercepts)
) {
  const Segment segment = segments[blockIdx.x];
  const int bits = digit_bits(segment);
  sums += blockIdx.x * (points.width + (long long)variables.intercepts);

  for (long long first = segment.first + blockIdx.y * 32; first < segment.last; first += gridDim.y * 32) {
    // Every row has an intercept, and atomics on one address wait for each other, so 32 go as one term.
    if (warp_index() == 0) {
      const long long variable = first + lane_index();
      const int own = variable < segment.last ? intercept_place(points.width, variables, variable) : -1;
      for (int place = points.width; place < points.width + variables.intercepts; place++) {
        const double term = warp_reduce(own == place ? coefficients[variable] : 0.0, Add());
        if (lane_index() == 0) add_term(sums[place], term, bits, is_adding);
      }
    }
    const long long variable = first + threadIdx.x / 8;
    const double coefficient = variable < segment.last ? coefficients[variable] : 0;
    if (coefficient == 0) continue;
    const Stored row = stored_row(points, variables.rows[variable]);
    for (int entry = threadIdx.x % 8; entry < row.count; entry += 8) {
      const double value = points.values[row.start + entry];
      const double term = coefficient * (power == 2 ? value * value : value);
      add_term(sums[points.indices[row.start + entry]], term, bits, is_adding);
    }
  }
}

__global__ void __launch_bounds__(256) round_sums(
    const FixedSum* sums,
    long long count,
    const Segment* segments,
    long long size,  // of a segment's result
    double* partials
) {
  const long long place = blockIdx.x * 256LL + threadIdx.x;
  if (place >= count) return;
  const FixedSum sum = sums[place];
  const int bits = digit_bits(segments[place / size]);
  const double total = ldexp(sum.high + ldexp(double(sum.low), -bits), sum.exponent - BIAS - bits);
  partials[place] = sum.exponent == NOT_FINITE ? infinity() : total;
}
