// What the certificate needs, over all of a problem's variables. A block for each job.
#include "conditions.cuh"
#include "reduce.cuh"

// Reports one group's extremes and multiplier, and returns its part of the duality gap.
__device__ inline double measure_group(const Wave& wave, int first, int last, int group, Status& status) {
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
    const double excess = wave.gradient[variable] - multiplier, beta = wave.beta[variable];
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
  double objective = 0, mass = 0, least = infinity(), most = -infinity(), gap = 0;
  for (int variable = first + threadIdx.x; variable < last; variable += blockDim.x) {
    const double beta = wave.beta[variable], gradient = wave.gradient[variable];
    const double linear = wave.linear[variable];
    objective += beta * (gradient + linear) / 2;
    mass += fabs(beta);
    least = fmin(least, gradient - linear), most = fmax(most, gradient - linear);
  }
  objective = block_reduce(objective, Add()), mass = block_reduce(mass, Add());
  least = block_reduce(least, Least()), most = block_reduce(most, Greatest());
  for (int group = 0; group < wave.groups; group++) gap += measure_group(wave, first, last, group, status);
  if (threadIdx.x == 0) {
    status.objective = objective, status.mass = mass, status.spread = most - least, status.gap = gap;
  }
}
