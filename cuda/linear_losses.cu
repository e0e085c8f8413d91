// Each variable's loss, β and curvature at its gradient.
#include "linear_layout.cuh"
#include "linear_totals.cuh"

// Grid: segments.
__global__ void __launch_bounds__(TOTAL_THREADS) sum_losses(
    Variables variables,
    const LinearJob* jobs,
    const Segment* segments,
    double* partials  // out: segments x totals
) {
  const Segment segment = segments[blockIdx.x];
  const LinearJob job = jobs[segment.job];
  const double slope = 1 / job.width;
  double totals[CHANGED + 1] = {};
  for (long long variable = segment.first + threadIdx.x; variable < segment.last; variable += TOTAL_THREADS) {
    const double bound = variables.bounds[variable], cost = fabs(bound);
    const double last_beta = variables.beta[variable], last_curvature = variables.curvature[variable];
    double gradient = variables.gradient[variable];
    if (job.step != 0) variables.gradient[variable] = gradient += job.step * variables.changes[variable];
    const double slack = bound > 0 ? -gradient : gradient, excess = slack > 0 ? slack : 0;
    const bool is_curved = variables.is_squared ? slack > 0 : fabs(slack) < job.zone / 2;
    const double share = variables.is_squared ? excess * slope : is_curved ? 0.5 + slack * slope : slack > 0;
    const double beta = bound * share, curvature = is_curved ? cost : 0;
    // Without the test, a fused multiply-add would make a change of the product's rounding.
    variables.changes[variable] = beta == last_beta ? 0 : beta - last_beta;
    variables.beta[variable] = beta;
    variables.curvature[variable] = curvature;
    variables.curvature_changes[variable] = curvature - last_curvature;
    totals[LOSS] += cost * excess * (variables.is_squared ? excess : 1);
    totals[GAP] += variables.is_squared ? 0 : cost * (excess - share * slack);
    totals[MASS] += cost * share;
    totals[CURVED] += is_curved;
    totals[CHANGED] += curvature != last_curvature;
  }
  store_totals(totals, partials + blockIdx.x * (CHANGED + 1LL));
}
