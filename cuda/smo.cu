// SMO on a working set and its own kernel matrix: one block for each job, and PER members in each thread's
// registers. A step costs two barriers and two rows of the matrix, which stays in the second-level cache.
#include "conditions.cuh"
#include "reduce.cuh"

// A key is a score's leading bits with a member's place below them, so one integer maximum says where.
// A member that is no candidate has its place alone.
constexpr unsigned PLACE_MASK = 2047, SIGN = 0x80000000u;

__device__ inline unsigned leading_bits(float score) { return __float_as_uint(score); }
__device__ inline unsigned leading_bits(double score) { return unsigned(__double_as_longlong(score) >> 32); }

template <class Real>
__device__ inline unsigned key_of(bool candidate, Real score, int place) {
  const unsigned bits = leading_bits(score), ordered = bits ^ (int(bits) >> 31 | SIGN);
  return (candidate ? ordered & ~PLACE_MASK : 0u) | place;
}

// For a score that is never negative. A candidate stays one even if its score is NaN.
template <class Real>
__device__ inline unsigned key_of_gain(bool candidate, Real gain, int place) {
  return candidate ? (leading_bits(gain) & ~PLACE_MASK) | (SIGN | place) : place;
}

// A step need not be the exact minimiser, since β and the gradient both follow the one that is taken.
__device__ inline float rough_ratio(float a, float b) { return __fdividef(a, b); }
__device__ inline double rough_ratio(double a, double b) { return a / b; }

// A member, and one number about it.
template <class Real>
struct Pick {
  unsigned key;
  Real value;

  __device__ bool found() const { return key > PLACE_MASK; }
  __device__ int place() const { return key & PLACE_MASK; }
};

// Each warp's best pick. Two of these take turns, so that each needs one barrier.
template <class Real, int THREADS>
struct Ballot {
  __align__(16) unsigned keys[THREADS / 32];
  Real values[THREADS / 32];

  __device__ void cast(const Pick<Real>& pick) {
#if __CUDA_ARCH__ >= 800
    const unsigned best = __reduce_max_sync(ALL_LANES, pick.key);
#else
    const unsigned best = warp_reduce(pick.key, Greatest());
#endif
    if (pick.key == best) keys[warp_index()] = best, values[warp_index()] = pick.value;
  }

  __device__ Pick<Real> winner() const {
    unsigned best = 0;
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; warp++) best = max(best, keys[warp]);
    return {best, values[best % THREADS / 32]};
  }
};

// This thread's members: number k is at place k * THREADS + threadIdx.x, and is bit k of each set.
template <class Real, int THREADS, int PER>
struct Members {
  Real gradient[PER];  // centred on the violation's midpoint and divided by the violation
  Real diagonal[PER];
  unsigned present = 0, can_rise = 0, can_fall = 0, second_group = 0;

  __device__ static int place(int k) { return k * THREADS + threadIdx.x; }
  __device__ static unsigned bit(unsigned at) { return (at % THREADS == threadIdx.x) << at / THREADS; }

  __device__ void load_row(const Real* gram, unsigned row, Real (&values)[PER]) const {
    const Real* own = gram + (row * THREADS * PER + threadIdx.x);
#pragma unroll
    for (int k = 0; k < PER; k++) values[k] = present >> k & 1 ? own[k * THREADS] : Real(0);
  }

  // The least gradient that can rise. Its score is taken from a pivot near it, where keys are the finest.
  __device__ Pick<Real> best_riser(unsigned eligible, Real pivot) const {
    Real least = infinity();
    int at = place(0);
#pragma unroll
    for (int k = 0; k < PER; k++) {
      if ((can_rise & eligible & 1u << k) && gradient[k] <= least) least = gradient[k], at = place(k);
    }
    return {key_of(can_rise & eligible, pivot - least, at), least};
  }

  // The riser's partner with the best second-order gain, and the scaled step that earns it. `row` and
  // `corner` are the riser's row and diagonal entry. Raises `steepest` to the greatest violation with it.
  __device__ Pick<Real> best_faller(unsigned eligible, Real pivot, const Real (&row)[PER], Real corner,
                                    Real& steepest) const {
    constexpr bool SINGLE = sizeof(Real) == 4;
    constexpr Real EPSILON = SINGLE ? 1.2e-7 : 2.3e-16, LEAST_CURVATURE = SINGLE ? 1e-25 : 1e-280;
    const Real floor = 2 * EPSILON * fabs(corner) + LEAST_CURVATURE;
    Pick<Real> best;
#pragma unroll
    for (int k = 0; k < PER; k++) {
      const Real slope = can_fall & eligible & 1u << k ? gradient[k] - pivot : Real(-1);
      const Real step = rough_ratio(slope, fmax(fma(Real(-2), row[k], corner + diagonal[k]), floor));
      const unsigned key = key_of_gain(slope > 0, slope * step, place(k));
      if (k == 0 || key > best.key) best = {key, step};
      steepest = fmax(steepest, slope);
    }
    return best;
  }
};

// What any thread may need to know of any member. Holding β as its distances from its bounds keeps the
// bounds' own loads out of a step, and a distance that a step uses up becomes exactly 0.
template <int CAPACITY>
struct WorkingSet {
  double rise[CAPACITY];
  double fall[CAPACITY];
  int variables[CAPACITY];

  __device__ void move(int place, double change) { rise[place] -= change, fall[place] += change; }

  // β from its nearer bound, which is finite and keeps the most digits.
  __device__ double beta(int place, double before, double lower, double upper) const {
    if (rise[place] < fall[place]) return rise[place] == upper - before ? before : upper - rise[place];
    return fall[place] == before - lower ? before : lower + fall[place];
  }
};

// Takes steps, in the groups by turns, until the scaled violation is at most `goal`. Returns their number.
template <class Real, int THREADS, int PER>
__device__ __forceinline__ int step_until(Members<Real, THREADS, PER>& own, WorkingSet<THREADS * PER>& set,
                                          const Real* gram, int groups, double violation, Real goal,
                                          int max_steps) {
  __shared__ Ballot<Real, THREADS> risers, fallers;
  const double per_violation = 1 / violation;
  // Every thread reads the set after the second barrier, so a step's result waits for the next first one.
  int risen = 0, fallen = 1;
  double step = 0;
  const auto store_last_step = [&] {
    if (threadIdx.x < 2) set.move(threadIdx.x ? fallen : risen, threadIdx.x ? -step : step);
    step = 0;
  };

  int steps = 0, settled = 0;
  Real pivot = 0;
  const unsigned turn = groups == 2 ? ~0u : 0u;
  for (unsigned group = ~own.second_group; steps < max_steps && settled < groups; group ^= turn) {
    risers.cast(own.best_riser(group, pivot));
    __syncthreads();
    const Pick<Real> i = risers.winner();
    const unsigned row = i.found() ? i.place() : 0;
    Real row_i[PER];
    own.load_row(gram, row, row_i);
    const Real corner = gram[row * (THREADS * PER + 1)];
    store_last_step();
    if (i.found()) pivot = i.value;

    Real steepest = 0;
    fallers.cast(own.best_faller(i.found() ? group : 0, pivot, row_i, corner, steepest));
    if (!__syncthreads_or(steepest > goal)) {
      settled++;
      continue;
    }
    const Pick<Real> j = fallers.winner();

    // Every thread works out the step while row j is on its way, which saves a third barrier.
    Real row_j[PER];
    own.load_row(gram, j.place(), row_j);
    risen = i.place(), fallen = j.place();
    const double rise = set.rise[risen], fall = set.fall[fallen];
    step = Least()(Least()(rise, fall), j.value * violation);
    own.can_rise = (own.can_rise | own.bit(fallen)) & ~(step < rise ? 0 : own.bit(risen));
    own.can_fall = (own.can_fall | own.bit(risen)) & ~(step < fall ? 0 : own.bit(fallen));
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

// Returns the violation. The working set holds the maximal violating pair, so its extremes are the problem's.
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

constexpr int RANK_BITS = 14;  // the leading bits of |Δβ| that rank a free member

// The highest rank that `wanted` members reach, or 0, and how many reach it.
template <int PER>
__device__ __forceinline__ int choose_keepers(const int (&ranks)[PER], int wanted, int& keepers) {
  const auto reaching = [&](int rank) {
    int count = 0;
#pragma unroll
    for (int k = 0; k < PER; k++) count += __syncthreads_count(ranks[k] >= rank);
    return count;
  };
  int cut = 0;
#pragma unroll 1
  for (int bit = 1 << (RANK_BITS - 1); bit; bit >>= 1) cut |= reaching(cut | bit) >= wanted ? bit : 0;
  keepers = reaching(cut);
  return cut;
}

// Stores β, lists what moved, and keeps the free members that moved furthest for the next round.
template <class Real, int THREADS, int PER>
__device__ __forceinline__ void report_moves(const Members<Real, THREADS, PER>& own,
                                             const WorkingSet<THREADS * PER>& set, const Wave& wave,
                                             const Job& job, const Midpoints& midpoints, double violation) {
  const long long offset = wave.offsets[job.problem], places = (long long)job.problem * wave.capacity;
  double changes[PER], decrease = 0, by_scale = 0, by_error = 0;
  int flags[PER], ranks[PER];
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int variable = set.variables[own.place(k)];
    changes[k] = flags[k] = 0, ranks[k] = -1;
    if (variable < 0) continue;
    const double before = wave.beta[variable], lower = wave.lower[variable], upper = wave.upper[variable];
    const double beta = wave.beta[variable] = set.beta(own.place(k), before, lower, upper);
    flags[k] = (beta < upper) * CAN_RISE | (beta > lower) * CAN_FALL | (wave.flags[variable] & SECOND_GROUP);
    changes[k] = beta - before;
    if (is_free(flags[k])) ranks[k] = __double_as_longlong(fabs(changes[k])) >> (63 - RANK_BITS);
    if (changes[k] == 0) continue;
    const double first_gradient = wave.gradient[variable] - midpoints.of(flags[k]);
    decrease -= changes[k] * (first_gradient + own.gradient[k] * violation) / 2;
    by_scale += fabs(changes[k]) * wave.scales[variable];
    by_error += fabs(changes[k]) * wave.errors[variable];
  }

  int keepers, sources = 0, listed = 0;
  const int cut = choose_keepers(ranks, job.keep, keepers), dropped = max(keepers - job.keep, 0);
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int variable = set.variables[own.place(k)];
    const int source = block_append(changes[k] != 0, sources);
    const int kept = block_append(ranks[k] >= cut, listed) - dropped;
    if (changes[k] != 0) {
      wave.source_rows[offset + source] = wave.moved_rows[places + source] = wave.rows[variable];
      wave.source_coefficients[offset + source] = changes[k];
    }
    if (ranks[k] >= cut && kept >= 0) {
      flags[k] |= KEPT;
      wave.members[places + kept] = variable;
    }
    if (variable >= 0) wave.flags[variable] = flags[k];
  }
  decrease = block_reduce(decrease, Add());
  by_scale = block_reduce(by_scale, Add()), by_error = block_reduce(by_error, Add());
  if (threadIdx.x == 0) {
    Status& status = wave.status[job.problem];
    status.sources = sources, status.kept = keepers - dropped;
    status.decrease = decrease, status.travel[0] = by_scale, status.travel[1] = by_error;
  }
}

// THREADS x PER is the wave's capacity. The bound of one block lets a step keep everything in registers.
template <class Real, int THREADS, int PER>
__global__ void __launch_bounds__(THREADS, 1) smo(
    Wave wave,  // in/out: β, flags, members and status; out: the source list
    const Job* jobs,
    const Real* grams,  // jobs x capacity x capacity
    int* shrinkable  // in/out: `select_members`' count for each problem
) {
  __shared__ WorkingSet<THREADS * PER> set;
  const Job job = jobs[blockIdx.x];
  Status& status = wave.status[job.problem];
  const Real* gram = grams + (long long)blockIdx.x * wave.capacity * wave.capacity;
  if (threadIdx.x == 0) {
    status.shrinkable = shrinkable[job.problem], shrinkable[job.problem] = 0;
    status.steps = status.sources = 0, status.decrease = status.travel[0] = status.travel[1] = 0;
  }
  const int* members = wave.members + (long long)job.problem * wave.capacity;
  for (int place = threadIdx.x; place < THREADS * PER; place += THREADS) {
    set.variables[place] = place < job.width ? members[place] : -1;
  }
  Midpoints midpoints;
  const double violation = report_extremes<THREADS, PER>(set.variables, wave, status, midpoints);
  if (!(violation > job.tolerance)) return;

  Members<Real, THREADS, PER> own;
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int place = own.place(k), variable = set.variables[place];
    own.gradient[k] = own.diagonal[k] = set.rise[place] = set.fall[place] = 0;
    if (variable >= 0) {
      const int flags = wave.flags[variable];
      own.present |= 1u << k;
      own.can_rise |= (flags & CAN_RISE ? 1u : 0u) << k;
      own.can_fall |= (flags & CAN_FALL ? 1u : 0u) << k;
      own.second_group |= unsigned(group_of(flags)) << k;
      own.gradient[k] = fmin(fmax((wave.gradient[variable] - midpoints.of(flags)) / violation, -1e20), 1e20);
      own.diagonal[k] = gram[place * (wave.capacity + 1)];
      set.rise[place] = wave.upper[variable] - wave.beta[variable];
      set.fall[place] = wave.beta[variable] - wave.lower[variable];
    }
  }

  const Real goal = fmax(job.reduction, job.goal / violation);
  const int steps = step_until(own, set, gram, wave.groups, violation, goal, job.max_steps);
  if (threadIdx.x == 0) status.steps = steps;
  report_moves(own, set, wave, job, midpoints, violation);
}
