// SMO on a working set and its own kernel matrix: one block for each job, and PER members in each thread's
// registers. A step costs two barriers and two rows of the matrix, which stays in the second-level cache.
#include "conditions.cuh"
#include "reduce.cuh"

// A key is a score's leading bits with a member's place below them, so one integer maximum says where.
// A member that is no candidate has its place alone.
constexpr unsigned PLACE_MASK = 2047;

__device__ inline unsigned leading_bits(float score) { return __float_as_uint(score); }
__device__ inline unsigned leading_bits(double score) { return unsigned(__double_as_longlong(score) >> 32); }

template <class Real>
__device__ inline unsigned key_of(bool candidate, Real score, int place) {
  const unsigned bits = leading_bits(score), ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return (candidate ? ordered & ~PLACE_MASK : 0u) | place;
}

// Division that only ranks candidates.
__device__ inline float rough_ratio(float a, float b) { return __fdividef(a, b); }
__device__ inline double rough_ratio(double a, double b) { return a / b; }

template <class Real>
struct Pick {
  unsigned key = 0;
  Real gradient = 0;

  __device__ void offer(unsigned new_key, Real new_gradient) {
    if (new_key >= key) key = new_key, gradient = new_gradient;
  }
  __device__ bool found() const { return key > PLACE_MASK; }
  __device__ int place() const { return key & PLACE_MASK; }
};

// Each warp's best pick. Two of these take turns, so that each needs one barrier.
template <class Real, int THREADS>
struct Ballot {
  __align__(16) unsigned keys[THREADS / 32];
  Real gradients[THREADS / 32];

  __device__ void cast(const Pick<Real>& pick) {
#if __CUDA_ARCH__ >= 800
    const unsigned best = __reduce_max_sync(ALL_LANES, pick.key);
#else
    const unsigned best = warp_reduce(pick.key, Greatest());
#endif
    if (pick.key == best) keys[warp_index()] = best, gradients[warp_index()] = pick.gradient;
  }

  __device__ Pick<Real> winner() const {
    unsigned best = 0;
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; warp++) best = max(best, keys[warp]);
    return {best, gradients[(best & PLACE_MASK) % THREADS / 32]};
  }
};

// This thread's members: number k is at place k * THREADS + threadIdx.x, and is bit k of each set.
template <class Real, int THREADS, int PER>
struct Members {
  Real gradient[PER];  // centred on the violation's midpoint and divided by the violation
  Real diagonal[PER];
  unsigned present = 0, can_rise = 0, can_fall = 0, second_group = 0;

  __device__ static int place(int k) { return k * THREADS + threadIdx.x; }

  __device__ void load_row(const Real* row, Real (&values)[PER]) const {
#pragma unroll
    for (int k = 0; k < PER; k++) values[k] = present >> k & 1 ? row[place(k)] : Real(0);
  }

  __device__ void note_move(int moved, double beta, double lower, double upper) {
    const unsigned bit = moved % THREADS == threadIdx.x ? 1u << moved / THREADS : 0u;
    can_rise = beta < upper ? can_rise | bit : can_rise & ~bit;
    can_fall = beta > lower ? can_fall | bit : can_fall & ~bit;
  }
};

// What any thread may need to know of any member.
template <class Real, int CAPACITY>
struct WorkingSet {
  double beta[CAPACITY];
  Real diagonal[CAPACITY];
  int variables[CAPACITY];
};

// Takes steps, in the groups by turns, until the scaled violation is at most `goal`. Returns their number.
template <class Real, int THREADS, int PER>
__device__ __forceinline__ int step_until(Members<Real, THREADS, PER>& own, WorkingSet<Real, THREADS * PER>& set,
                                          const Wave& wave, const Real* gram, double violation, Real goal,
                                          int max_steps) {
  __shared__ Ballot<Real, THREADS> risers, fallers;
  constexpr Real EPSILON = sizeof(Real) == 4 ? 1.2e-7 : 2.3e-16, LEAST_CURVATURE = sizeof(Real) == 4 ? 1e-25 : 1e-280;
  const double per_violation = 1 / violation;
  // Every thread reads β after the second barrier, so a step's result waits for the next first one.
  int moved_i = -1, moved_j = -1;
  double beta_i = 0, beta_j = 0;
  const auto store_last_step = [&] {
    if (threadIdx.x == 0 && moved_i >= 0) set.beta[moved_i] = beta_i, set.beta[moved_j] = beta_j;
  };

  int steps = 0;
  Real pivot = 0;
  for (int settled = 0, group = 0; steps < max_steps && settled < wave.groups; group = (group + 1) & (wave.groups - 1)) {
    const unsigned in_group = group ? own.second_group : ~own.second_group;

    // The least gradient that can rise. Scores are taken from a pivot near it, where keys are the finest.
    Pick<Real> i;
#pragma unroll
    for (int k = 0; k < PER; k++) {
      i.offer(key_of((own.can_rise & in_group) >> k & 1, pivot - own.gradient[k], own.place(k)), own.gradient[k]);
    }
    risers.cast(i);
    __syncthreads();
    store_last_step();
    i = risers.winner();
    if (i.found()) pivot = i.gradient;

    // Its partner is the variable that can fall with the best second-order gain.
    Real row_i[PER];
    own.load_row(gram + (i.found() ? i.place() : 0) * wave.capacity, row_i);
    const Real diagonal_i = set.diagonal[i.place()], floor = 2 * EPSILON * fabs(diagonal_i) + LEAST_CURVATURE;
    Pick<Real> j;
    bool violated = false;
#pragma unroll
    for (int k = 0; k < PER; k++) {
      const Real slope = own.gradient[k] - pivot, curvature = fmax(diagonal_i + own.diagonal[k] - 2 * row_i[k], floor);
      const bool candidate = i.found() && ((own.can_fall & in_group) >> k & 1) && slope > 0;
      violated |= candidate && slope > goal;
      j.offer(key_of(candidate, rough_ratio(slope * slope, curvature), own.place(k)), own.gradient[k]);
    }
    fallers.cast(j);
    if (!__syncthreads_or(violated)) {
      settled++;
      continue;
    }
    j = fallers.winner();

    // Every thread works out the step while row j is on its way, which saves a third barrier.
    Real row_j[PER];
    own.load_row(gram + j.place() * wave.capacity, row_j);
    moved_i = i.place(), moved_j = j.place();
    const int variable_i = set.variables[moved_i], variable_j = set.variables[moved_j];
    const double lower_i = wave.lower[variable_i], upper_i = wave.upper[variable_i];
    const double lower_j = wave.lower[variable_j], upper_j = wave.upper[variable_j];
    const Real curvature = fmax(diagonal_i + set.diagonal[moved_j] - 2 * gram[moved_i * wave.capacity + moved_j], floor);
    const double rise = upper_i - set.beta[moved_i], fall = set.beta[moved_j] - lower_j;
    const double step = fmin(double((j.gradient - pivot) / curvature) * violation, fmin(rise, fall));
    beta_i = step == rise ? upper_i : fmin(set.beta[moved_i] + step, upper_i);
    beta_j = step == fall ? lower_j : fmax(set.beta[moved_j] - step, lower_j);
    own.note_move(moved_i, beta_i, lower_i, upper_i);
    own.note_move(moved_j, beta_j, lower_j, upper_j);
    const Real scaled_step = step * per_violation;
#pragma unroll
    for (int k = 0; k < PER; k++) own.gradient[k] += scaled_step * (row_i[k] - row_j[k]);
    steps++;
    settled = 0;
  }
  __syncthreads();
  store_last_step();
  __syncthreads();
  return steps;
}

// The middle of each group's extremes, from which gradients are measured.
struct Midpoints {
  double first = 0, second = 0;

  __device__ double of(int flags) const { return group_of(flags) ? second : first; }
};

// The working set holds the maximal violating pair, so its extremes are the problem's. Returns the violation.
template <int THREADS, int PER>
__device__ __forceinline__ double report_extremes(const int* variables, const Wave& wave, Status& status,
                                                  Midpoints& midpoints) {
  double violation = -infinity();
  for (int group = 0; group < wave.groups; group++) {
    double low = infinity(), high = -infinity();
    for (int place = threadIdx.x; place < THREADS * PER; place += THREADS) {
      const int variable = variables[place];
      if (variable < 0 || group_of(wave.flags[variable]) != group) continue;
      if (wave.flags[variable] & CAN_RISE) low = fmin(low, wave.gradient[variable]);
      if (wave.flags[variable] & CAN_FALL) high = fmax(high, wave.gradient[variable]);
    }
    low = block_reduce(low, Least()), high = block_reduce(high, Greatest());
    if (threadIdx.x == 0) status.low[group] = low, status.high[group] = high;
    const double middle = isfinite(low + high) ? (low + high) / 2 : 0.0;
    if (group) midpoints.second = middle; else midpoints.first = middle;
    violation = fmax(violation, high - low);
  }
  return violation;
}

// Stores β, lists what moved, and keeps the newest free members for the next round.
template <class Real, int THREADS, int PER>
__device__ __forceinline__ void report_moves(const Members<Real, THREADS, PER>& own,
                                             const WorkingSet<Real, THREADS * PER>& set, const Wave& wave,
                                             const Job& job, const Midpoints& midpoints, double violation) {
  const long long offset = wave.offsets[job.problem], places = (long long)job.problem * wave.capacity;
  const int dropped = max(int(block_reduce(__popc(own.can_rise & own.can_fall), Add())) - job.width / 2, 0);
  int sources = 0, free = 0;
  double decrease = 0, travel = 0;
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int variable = set.variables[own.place(k)];
    const double change = variable < 0 ? 0.0 : set.beta[own.place(k)] - wave.beta[variable];
    int flags = (own.can_rise >> k & 1) * CAN_RISE | (own.can_fall >> k & 1) * CAN_FALL | (own.second_group >> k & 1) * SECOND_GROUP;
    const int source = block_append(change != 0, sources), kept = block_append(is_free(flags), free) - dropped;
    if (change != 0) {
      decrease -= change * (wave.gradient[variable] - midpoints.of(flags) + own.gradient[k] * violation) / 2;
      travel += fabs(change);
      wave.beta[variable] = set.beta[own.place(k)];
      wave.source_rows[offset + source] = wave.moved_rows[places + source] = wave.rows[variable];
      wave.source_coefficients[offset + source] = change;
    }
    if (is_free(flags) && kept >= 0) {
      flags |= KEPT;
      wave.members[places + kept] = variable;
    }
    if (variable >= 0) wave.flags[variable] = flags;
  }
  decrease = block_reduce(decrease, Add()), travel = block_reduce(travel, Add());
  if (threadIdx.x == 0) {
    Status& status = wave.status[job.problem];
    status.sources = sources, status.kept = free - dropped, status.decrease = decrease, status.travel = travel;
  }
}

template <class Real, int THREADS, int PER>
__global__ void __launch_bounds__(THREADS) smo(
    Wave wave,  // in/out: β, flags, members and status; out: the source list
    const Job* jobs,
    const Real* grams,  // jobs x capacity x capacity
    int* parkable  // in/out: `select_members`' count for each job
) {
  __shared__ WorkingSet<Real, THREADS * PER> set;
  const Job job = jobs[blockIdx.x];
  Status& status = wave.status[job.problem];
  const Real* gram = grams + (long long)blockIdx.x * wave.capacity * wave.capacity;
  if (threadIdx.x == 0) {
    status.parkable = parkable[blockIdx.x], parkable[blockIdx.x] = 0;
    status.steps = status.sources = 0, status.decrease = status.travel = 0;
  }
  for (int place = threadIdx.x; place < THREADS * PER; place += THREADS) {
    set.variables[place] = place < job.width ? wave.members[(long long)job.problem * wave.capacity + place] : -1;
  }
  Midpoints midpoints;
  const double violation = report_extremes<THREADS, PER>(set.variables, wave, status, midpoints);
  if (!(violation > job.tolerance)) return;

  Members<Real, THREADS, PER> own;
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int place = own.place(k), variable = set.variables[place];
    own.gradient[k] = own.diagonal[k] = 0;
    if (variable >= 0) {
      const int flags = wave.flags[variable];
      own.present |= 1u << k;
      own.can_rise |= (flags & CAN_RISE ? 1u : 0u) << k;
      own.can_fall |= (flags & CAN_FALL ? 1u : 0u) << k;
      own.second_group |= unsigned(group_of(flags)) << k;
      own.gradient[k] = fmin(fmax((wave.gradient[variable] - midpoints.of(flags)) / violation, -1e20), 1e20);
      own.diagonal[k] = gram[place * (wave.capacity + 1)];
      set.beta[place] = wave.beta[variable];
    }
    set.diagonal[place] = own.diagonal[k];
  }

  const Real goal = fmax(job.reduction, 0.75 * job.tolerance / violation);
  const int steps = step_until(own, set, wave, gram, violation, goal, job.max_steps);
  if (threadIdx.x == 0) status.steps = steps;
  report_moves(own, set, wave, job, midpoints, violation);
}
