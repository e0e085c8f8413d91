// What the certificate needs, over all of a problem's variables. A block for each job.
#include "conditions.cuh"
#include "reduce.cuh"

// Reports one group's extremes and multiplier, and returns its part of the duality gap. Raises this thread's
// `error` to how far beyond an extreme its variables may truly lie, given sources of this mass.
__device__ inline double measure_group(const Wave& wave, int first, int last, int group, Status& status,
                                       double by_scale, double by_error, double& error) {
  double low = infinity(), high = -infinity(), free_sum = 0, free = 0, largest = 0;
  for (int variable = first + threadIdx.x; variable < last; variable += blockDim.x) {
    const int flags = wave.flags[variable];
    const double gradient = wave.gradient[variable];
    if (group_of(flags) != group) continue;
    if (flags & CAN_RISE) low = fmin(low, gradient);
    if (flags & CAN_FALL) high = fmax(high, gradient);
    if (is_free(flags)) free_sum += gradient, free += 1;
    largest = fmax(largest, fabs(wave.beta[variable]));
  }
  low = block_reduce(low, Least()), high = block_reduce(high, Greatest());
  free_sum = block_reduce(free_sum, Add()), free = block_reduce(free, Add());
  largest = block_reduce(largest, Greatest());
  const double multiplier = free > 0                          ? free_sum / free
                            : isfinite(low) && isfinite(high) ? (low + high) / 2
                            : isfinite(low)                   ? low
                            : isfinite(high)                  ? high
                                                              : 0.0;
  if (threadIdx.x == 0) {
    status.low[group] = low, status.high[group] = high, status.multiplier[group] = multiplier;
  }

  double gap = 0;
  for (int variable = first + threadIdx.x; variable < last; variable += blockDim.x) {
    if (group_of(wave.flags[variable]) != group) continue;
    const double gradient = wave.gradient[variable], beta = wave.beta[variable];
    const double excess = gradient - multiplier;
    const double bound = gradient_error(wave, variable, by_scale, by_error);
    if (wave.flags[variable] & CAN_RISE) error = fmax(error, low - gradient + bound);
    if (wave.flags[variable] & CAN_FALL) error = fmax(error, gradient - high + bound);
    const double room = fabs(beta - (excess > 0 ? wave.lower : wave.upper)[variable]);
    // A hard margin's solution is also that of C = max |β|, whose gap is finite.
    gap += fabs(excess) * (isfinite(room) ? room : largest - fabs(beta));
  }
  return block_reduce(gap, Add());
}

__global__ void __launch_bounds__(1024) measure(
    Wave wave,  // out: status
    const Job* jobs
) {
  const int problem = jobs[blockIdx.x].problem;
  const int first = wave.offsets[problem], last = first + wave.sizes[problem];
  Status& status = wave.status[problem];
  double objective = 0, by_scale = 0, by_error = 0, least = infinity(), most = -infinity();
  for (int variable = first + threadIdx.x; variable < last; variable += blockDim.x) {
    const double beta = wave.beta[variable], gradient = wave.gradient[variable];
    const double linear = wave.linear[variable];
    objective += beta * (gradient + linear) / 2;
    by_scale += fabs(beta) * wave.scales[variable], by_error += fabs(beta) * wave.errors[variable];
    least = fmin(least, gradient - linear), most = fmax(most, gradient - linear);
  }
  objective = block_reduce(objective, Add());
  by_scale = block_reduce(by_scale, Add()), by_error = block_reduce(by_error, Add());
  least = block_reduce(least, Least()), most = block_reduce(most, Greatest());
  const double ratio = jobs[blockIdx.x].error_ratio;
  double gap = 0, error = 0;
  for (int group = 0; group < wave.groups; group++) {
    gap += measure_group(wave, first, last, group, status, ratio * by_scale, ratio * by_error, error);
  }
  error = block_reduce(error, Greatest());
  if (threadIdx.x == 0) {
    status.objective = objective, status.spread = most - least, status.gap = gap, status.error = error;
    status.mass[0] = by_scale, status.mass[1] = by_error;
  }
}
