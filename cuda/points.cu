// Reading a caller's matrix. Except in `narrow`, a warp takes a row.
#include "layout.cuh"
#include "reduce.cuh"

__device__ inline double from_half(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = ldexp(double(exponent ? fraction + 1024 : fraction), max(exponent, 1) - 25);
  if (exponent == 31) size = fraction ? infinity() - infinity() : infinity();
  return bits >> 15 ? -size : size;
}

// `kind` is NumPy's letter for the element type.
__device__ inline double element(const Strided& matrix, long long row, long long column) {
  const void* at = matrix.bytes + row * matrix.row_stride + column * matrix.column_stride;
  const bool is_float = matrix.kind == 'f', is_signed = matrix.kind == 'i';
  switch (matrix.itemsize) {
    case 8:
      if (is_float) return *(const double*)at;
      return is_signed ? double(*(const long long*)at) : double(*(const unsigned long long*)at);
    case 4:
      if (is_float) return *(const float*)at;
      return is_signed ? double(*(const int*)at) : double(*(const unsigned*)at);
    case 2:
      if (is_float) return from_half(*(const unsigned short*)at);
      return is_signed ? *(const short*)at : *(const unsigned short*)at;
    default:
      return is_signed ? *(const signed char*)at : *(const unsigned char*)at;
  }
}

__device__ inline long long own_row() { return (long long)blockIdx.x * (blockDim.x / 32) + warp_index(); }

// The rows as contiguous float64 about a center.
__global__ void __launch_bounds__(256) convert_rows(
    Strided matrix,
    const long long* rows,  // which to take, or null for the first `count`
    int count,
    const double* center,  // width, or null
    double* values,  // out: count x width
    double* norms,  // out: count, or null
    int by_magnitude  // a norm is the row's greatest magnitude instead of its sum of squares
) {
  const long long row = own_row();
  if (row >= count) return;
  double squares = 0, magnitude = 0;
  for (int column = lane_index(); column < matrix.width; column += 32) {
    const double value = element(matrix, rows ? rows[row] : row, column) - (center ? center[column] : 0.0);
    values[row * matrix.width + column] = value;
    squares += value * value, magnitude = fmax(magnitude, fabs(value));
  }
  squares = warp_reduce(squares, Add()), magnitude = warp_reduce(magnitude, Greatest());
  if (norms && lane_index() == 0) norms[row] = by_magnitude ? magnitude : squares;
}

__global__ void __launch_bounds__(256) row_moments(
    Strided matrix,
    int count,
    double* moments  // out: the means, then the variances
) {
  const long long row = own_row();
  if (row >= count) return;
  double sum = 0, squares = 0;
  for (int column = lane_index(); column < matrix.width; column += 32) sum += element(matrix, row, column);
  const double mean = warp_reduce(sum, Add()) / matrix.width;
  for (int column = lane_index(); column < matrix.width; column += 32) {
    const double deviation = element(matrix, row, column) - mean;
    squares += deviation * deviation;
  }
  squares = warp_reduce(squares, Add());
  if (lane_index() == 0) moments[row] = mean, moments[count + row] = squares / matrix.width;
}

// A thread for each value.
__global__ void __launch_bounds__(256) narrow(
    const double* wide,
    long long count,
    float* values  // out
) {
  const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) values[at] = wide[at];
}
