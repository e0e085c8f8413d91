// The optimality conditions, each named once.
#include "layout.cuh"

__device__ inline int group_of(int flags) { return flags & SECOND_GROUP ? 1 : 0; }

__device__ inline bool is_free(int flags) { return (flags & CAN_RISE) && (flags & CAN_FALL); }

// Whether a variable rests at a bound that its gradient presses it against, beyond both extremes.
__device__ inline bool is_shrinkable(int flags, double gradient, const Status& status, double margin) {
  const double low = status.low[group_of(flags)], high = status.high[group_of(flags)];
  return (!(flags & CAN_RISE) || gradient > fmax(low, high) + margin) &&
         (!(flags & CAN_FALL) || gradient < fmin(low, high) - margin);
}

// A bound on the rounding error in a variable's gradient, from sources of this travel or mass.
__device__ inline double gradient_error(const Wave& wave, int variable, double by_scale, double by_error) {
  return wave.errors[variable] * by_scale + wave.scales[variable] * by_error;
}
