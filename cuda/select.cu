// Violating-pair selection: the active variables are dealt into buckets, and a warp finds each bucket's
// worst violator on either side. Grid: buckets / warps in a block x jobs.
#include "conditions.cuh"
#include "reduce.cuh"

// The greatest score offered, and of equals the earliest position.
struct Extreme {
  double score = -infinity();
  int position = 0x7fffffff;

  __device__ void offer(double new_score, int new_position) {
    if (new_score > score) score = new_score, position = new_position;
  }

  // The variable that wins across the warp, or -1.
  __device__ int winner(const int* order) const {
    const double best = warp_reduce(score, Greatest());
    const int earliest = warp_reduce(score == best ? position : 0x7fffffff, Least());
    return earliest == 0x7fffffff ? -1 : order[earliest];
  }
};

__global__ void __launch_bounds__(256) select_members(
    Wave wave,  // out: the members after the kept ones
    const Job* jobs,
    int* shrinkable  // in/out: a count for each problem, which `smo` reports and sets back to 0
) {
  const Job job = jobs[blockIdx.y];
  Status& status = wave.status[job.problem];
  const int* order = wave.order + wave.offsets[job.problem];
  int* members = wave.members + job.first_member;
  const int active = status.active, thread = blockIdx.x * blockDim.x + threadIdx.x;

  if (active <= job.width) {
    if (thread < job.width) members[thread] = thread < active ? order[thread] : -1;
    if (thread < active) wave.flags[order[thread]] &= ~KEPT;
    if (thread == 0) status.kept = 0;
    return;
  }

  const int sides = 2 * wave.groups, places = job.width - status.kept, buckets = places / sides;
  const int bucket = thread / 32;
  int* picks = members + status.kept;
  if (thread < places - buckets * sides) picks[buckets * sides + thread] = -1;
  if (bucket >= buckets) return;

  int count = 0;
  for (int group = 0; group < wave.groups; group++) {
    Extreme rising, falling;
    for (long long stripe = lane_index(); stripe * buckets < active; stripe += 32) {
      // Turning each stripe by its own amount keeps periodic data from filling a bucket with one kind.
      const int turn = int(stripe * 2654435761LL >> 12 & 0xFFFFF) % buckets;
      const int position = stripe * buckets + (bucket >= turn ? bucket - turn : bucket - turn + buckets);
      if (position >= active) continue;
      const int variable = order[position], flags = wave.flags[variable];
      const double gradient = wave.gradient[variable];
      if (group_of(flags) != group || (flags & KEPT)) continue;
      count += is_shrinkable(flags, gradient, status, job.margin);
      if (flags & CAN_RISE) rising.offer(-gradient, position);
      if (flags & CAN_FALL) falling.offer(gradient, position);
    }
    const int riser = rising.winner(order), faller = falling.winner(order);
    if (lane_index() == 0) {
      picks[bucket * sides + 2 * group] = riser;
      picks[bucket * sides + 2 * group + 1] = faller == riser ? -1 : faller;  // a free variable can win both
    }
  }
  count = warp_reduce(count, Add());
  if (lane_index() == 0 && count) atomicAdd(shrinkable + job.problem, count);
}
