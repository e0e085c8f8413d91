// The slope of the loss along a direction, after steps of several lengths.
#include "linear_layout.cuh"
#include "linear_totals.cuh"

// Grid: segments.
__global__ void __launch_bounds__(TOTAL_THREADS) sum_slopes(
    Variables variables,
    const double* trials,  // jobs x (the lengths, then the job's width)
    const Segment* segments,
    double* partials  // out: segments x (LENGTHS + 1)
) {
  const Segment segment = segments[blockIdx.x];
  const double* lengths = trials + segment.job * (LENGTHS + 1);
  const double slope = 1 / lengths[LENGTHS], middle = variables.is_squared ? 0 : 0.5;
  double totals[LENGTHS + 1] = {};
  for (long long variable = segment.first + threadIdx.x; variable < segment.last; variable += TOTAL_THREADS) {
    const double bound = variables.bounds[variable], gradient = variables.gradient[variable];
    const double change = variables.changes[variable], rise = bound > 0 ? -slope : slope;
#pragma unroll
    for (int trial = 0; trial < LENGTHS; trial++) {
      const double share = fmax(middle + (gradient + lengths[trial] * change) * rise, 0.0);
      totals[trial] += bound * change * (variables.is_squared ? share : fmin(share, 1.0));
    }
    totals[LENGTHS] += change * change;
  }
  store_totals(totals, partials + blockIdx.x * (LENGTHS + 1LL));
}
