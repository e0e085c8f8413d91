// Each variable's product with its job's vector.
#include "linear_rows.cuh"

// Grid: segments.
template <class Real>
__global__ void __launch_bounds__(256) row_products(
    Points<Real> points,
    Variables variables,
    const Segment* segments,
    const double* vectors,  // from the first segment's job on: jobs x (width + intercepts)
    const double* factors,  // or null
    int lanes,              // for each row: a power of two up to 32
    double* out
) {
  const Segment segment = segments[blockIdx.x];
  const double* vector = vectors + (segment.job - segments[0].job) * (points.width + variables.intercepts);
  const int part = threadIdx.x % lanes, in_warp = lane_index() / lanes, of_warp = 32 / lanes;
  for (long long first = segment.first + warp_index() * of_warp; first < segment.last; first += 8 * of_warp) {
    const long long variable = first + in_warp;
    const double factor = variable >= segment.last ? 0 : factors ? factors[variable] : 1;
    double sum = 0;
    if (factor != 0) {
      sum = part_of_product(points, stored_row(points, variables.rows[variable]), vector, part, lanes);
      const int intercept = intercept_place(points.width, variables, variable);
      if (part == 0 && intercept >= 0) sum += vector[intercept];
    }
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    }
    if (part == 0 && variable < segment.last) out[variable] = factor * sum;
  }
}
