// Copying entries by index, with a thread for each.

// The indices are distinct. `Real` is any type of element here.
template <class Real>
__global__ void scatter(
    Real* destination,  // out
    const int* indices,
    const Real* values,
    int count
) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) destination[indices[at]] = values[at];
}

__global__ void gather(
    const double* source,
    const int* indices,
    double* destination,  // out
    int count
) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) destination[at] = source[indices[at]];
}
