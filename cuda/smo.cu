// SMO on a working set and its own kernel matrix: one block for each job, and PER members in each thread's
// registers. A step costs three barriers and two rows of the matrix, which stays in the second-level cache.
// scripts/bench/instructions.py counts a step's instructions.
#include "conditions.cuh"
#include "reduce.cuh"

// A key is a score's leading bits with a member's place below them, so one integer maximum says where.
constexpr int PLACE_MASK = 2047, MAGNITUDE = 0x7fffffff, LEAST_KEY = ~MAGNITUDE;

__device__ inline int leading_bits(float score) { return __float_as_int(score); }
__device__ inline int leading_bits(double score) { return int(__double_as_longlong(score) >> 32); }

// Negative scores come below the others, but in no useful order.
template <class Real>
__device__ inline int key_of(Real score, int place) { return (leading_bits(score) & ~PLACE_MASK) | place; }

template <class Real>
__device__ inline int ordered_key_of(Real score, int place) {
  return key_of(score, place) ^ (leading_bits(score) >> 31 & MAGNITUDE & ~PLACE_MASK);
}

// The greatest of a warp's keys, which repeat every LANES lanes.
template <int LANES = 32>
__device__ inline int greatest_in_warp(int key) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, key);
#else
  return warp_reduce<LANES>(key, Greatest());
#endif
}

// A step need not be the exact minimiser, since β and the gradient both follow the one that is taken.
__device__ inline float rough_ratio(float a, float b) { return __fdividef(a, b); }
__device__ inline double rough_ratio(double a, double b) { return a / b; }

// The same value, through a shuffle that the compiler cannot see into. Otherwise it would save the register,
// and work the value out again in every step.
template <class T>
__device__ inline T held(T value) { return __shfl_sync(ALL_LANES, value, lane_index()); }
template <class T>
__device__ inline T* held(T* address) { return (T*)held((long long)address); }

// A thread's numbers, side by side so that one wide load takes them.
template <class T, int PER>
struct __align__(sizeof(T) * PER < 16 ? sizeof(T) * PER : 16) Run {
  T of[PER];
};

// A member, and one number about it.
template <class Real>
struct Pick {
  int key;
  Real value;

  __device__ unsigned place() const { return key & PLACE_MASK; }
};

// Finds the best of the threads' picks. Two of these take turns, so that each needs one barrier.
template <class Real, int THREADS, int PER>
struct Ballot {
  int keys[THREADS / 32];
  Real values[THREADS];

  __device__ void cast(const Pick<Real>& pick, unsigned own_warp) {
    values[threadIdx.x] = pick.value;
    const int best = greatest_in_warp(pick.key);
    if (lane_index() == 0) keys[own_warp] = best;
  }

  // Between them, a warp's lanes must watch every warp.
  __device__ Pick<Real> winner(unsigned watched_warp) const {
    const Pick<Real> best = {greatest_in_warp<THREADS / 32>(keys[watched_warp])};
    return {best.key, values[best.place() / PER]};
  }
};

// A way to move is a direction in a group. Each has a bit, so one instruction tests for both.
constexpr unsigned RISING = 0b0101, FALLING = 0b1010, IN_FIRST = 0b0011, IN_SECOND = 0b1100;

// A word needs no unpacking, but the largest float64 working set leaves shared memory only for bytes.
__device__ unsigned directions_for(float);
__device__ unsigned char directions_for(double);
template <class Real>
using Directions = decltype(directions_for(Real()));

// This thread's members, which have consecutive places.
template <class Real, int PER>
struct Members {
  Real gradient[PER];  // centred on the violation's midpoint and divided by the violation
  Real diagonal[PER];
  int places[PER];
  unsigned groups[PER];  // IN_FIRST, IN_SECOND, or 0 at an empty place, whose numbers are meaningless
  Run<Directions<Real>, PER> directions;

  __device__ bool can_move(int k, unsigned way) const { return directions.of[k] & groups[k] & way; }

  // The least gradient that can rise, or infinity. Its score is taken from a pivot near it, where keys are
  // the finest.
  __device__ Pick<Real> best_riser(unsigned way, Real pivot) const {
    Real least;
    int at;
#pragma unroll
    for (int k = 0; k < PER; k++) {
      const Real candidate = can_move(k, way) ? gradient[k] : Real(infinity());
      if (k == 0 || candidate < least) least = candidate, at = places[k];
    }
    return {ordered_key_of(pivot - least, at), least};
  }

  // The riser's partner with the best second-order gain, and the scaled step that earns it, which is never
  // negative. `row` and `corner` are the riser's row and diagonal entry. Raises `steepest` to the greatest
  // violation with it.
  __device__ Pick<Real> best_faller(unsigned way, Real least, const Run<Real, PER>& row, Real corner,
                                    Real& steepest) const {
    constexpr bool SINGLE = sizeof(Real) == 4;
    constexpr Real EPSILON = SINGLE ? 1.2e-7 : 2.3e-16, LEAST_CURVATURE = SINGLE ? 1e-25 : 1e-280;
    const Real floor = 2 * EPSILON * fabs(corner) + LEAST_CURVATURE;
    Pick<Real> best;
#pragma unroll
    for (int k = 0; k < PER; k++) {
      const Real slope = gradient[k] - least, curvature = fma(Real(-2), row.of[k], corner + diagonal[k]);
      const Real step = rough_ratio(fabs(slope), fmax(curvature, floor));
      const int key = key_of(slope * step, places[k]);
      if (k == 0) {
        best = {can_move(k, way) ? key : LEAST_KEY, step};
      } else if (can_move(k, way) & (key > best.key)) {
        best = {key, step};
      }
      if (can_move(k, way)) steepest = fmax(steepest, slope);
    }
    return best;
  }
};

// β as its distances from its bounds. That keeps the bounds' own loads out of a step, and a distance that a
// step uses up becomes exactly 0.
struct __align__(16) Room {
  double rise, fall;

  // From the nearer bound, which is finite and keeps the most digits.
  __device__ double beta(double before, double lower, double upper) const {
    if (rise < fall) return rise == upper - before ? before : upper - rise;
    return fall == before - lower ? before : lower + fall;
  }
};

// What the threads share.
template <class Real, int THREADS, int PER>
struct WorkingSet {
  Room rooms[THREADS * PER];
  __align__(16) Directions<Real> directions[THREADS * PER];  // RISING, FALLING, both or neither
  Ballot<Real, THREADS, PER> risers, fallers;
  Real scaled_step;

  // Raises one member and lowers another by `wanted`, or as far as their bounds allow. Returns that step.
  __device__ double move(int riser, int faller, double wanted) {
    const Room i = rooms[riser], j = rooms[faller];
    const double step = Least()(Least()(i.rise, j.fall), wanted);
    rooms[riser] = {i.rise - step, i.fall + step};
    rooms[faller] = {j.rise + step, j.fall - step};
    directions[riser] = step < i.rise ? RISING | FALLING : FALLING;
    directions[faller] = step < j.fall ? RISING | FALLING : RISING;
    return step;
  }
};

// Takes steps, in the groups by turns, until the scaled violation is at most `goal`. Returns their number.
template <class Real, int THREADS, int PER>
__device__ __forceinline__ int step_until(Members<Real, PER>& own, WorkingSet<Real, THREADS, PER>& set,
                                          const Real* gram, int groups, double violation, Real goal,
                                          int max_steps) {
  using Row = Run<Real, PER>;
  bool has_member = false;
#pragma unroll
  for (const unsigned group : own.groups) has_member |= group != 0;
  // Nothing may have written an idle thread's columns, so they would be a slow read.
  const Row* columns = held((const Row*)gram + (has_member ? threadIdx.x : 0));
  gram = held(gram);
  const unsigned own_warp = held(warp_index()), watched_warp = held(threadIdx.x % (THREADS / 32));
  const double per_violation = 1 / violation;

  int steps = 0;
  Real pivot = 0;
  const unsigned turn = groups == 2 ? IN_FIRST ^ IN_SECOND : 0;
  unsigned rising = IN_FIRST & RISING, falling = IN_FIRST & FALLING;
  unsigned last_moved = rising ^ (turn & RISING);  // once this group is settled too, all are
  for (; steps < max_steps; rising ^= turn & RISING, falling ^= turn & FALLING) {
    own.directions = ((const Run<Directions<Real>, PER>*)set.directions)[threadIdx.x];
    set.risers.cast(own.best_riser(rising, pivot), own_warp);
    __syncthreads();
    const Pick<Real> i = set.risers.winner(watched_warp);
    const Row row_i = columns[i.place() * blockDim.x];  // shorter code than with the constant THREADS
    const Real corner = gram[i.place() * (THREADS * PER + 1)];

    Real steepest = 0;
    set.fallers.cast(own.best_faller(falling, i.value, row_i, corner, steepest), own_warp);
    if (!__syncthreads_or(steepest > goal)) {
      if (rising == last_moved) break;
      continue;
    }
    const Pick<Real> j = set.fallers.winner(watched_warp);

    // One thread does all the float64 work, which is slow on most GPUs, while row j is on its way.
    const Row row_j = columns[j.place() * blockDim.x];
    if (threadIdx.x == 0) {
      set.scaled_step = set.move(i.place(), j.place(), j.value * violation) * per_violation;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < PER; k++) own.gradient[k] += set.scaled_step * (row_i.of[k] - row_j.of[k]);
    steps++;
    pivot = i.value, last_moved = rising;
  }
  return steps;
}

// The variables at this thread's places, or -1.
template <int PER>
__device__ __forceinline__ Run<int, PER> own_variables(const Wave& wave, const Job& job) {
  const int first = threadIdx.x * PER;
  const int* members = wave.members + (long long)job.problem * wave.capacity + first;
  Run<int, PER> variables;
#pragma unroll
  for (int k = 0; k < PER; k++) variables.of[k] = first + k < job.width ? members[k] : -1;
  return variables;
}

// The middle of each group's extremes, from which gradients are measured.
struct Midpoints {
  double first = 0, second = 0;

  __device__ double of(int flags) const { return group_of(flags) ? second : first; }
};

// Returns the violation. The working set holds the maximal violating pair, so its extremes are the problem's.
template <int PER>
__device__ __forceinline__ double report_extremes(const int (&variables)[PER], const Wave& wave,
                                                  Status& status, Midpoints& midpoints) {
  double violation = -infinity();
  for (int group = 0; group < wave.groups; group++) {
    double low = infinity(), high = -infinity();
#pragma unroll
    for (const int variable : variables) {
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
__device__ __forceinline__ void report_moves(const Members<Real, PER>& own,
                                             const WorkingSet<Real, THREADS, PER>& set, const Wave& wave,
                                             const Job& job, const Midpoints& midpoints, double violation) {
  const long long offset = wave.offsets[job.problem], places = (long long)job.problem * wave.capacity;
  const Run<int, PER> variables = own_variables<PER>(wave, job);
  double changes[PER], decrease = 0, by_scale = 0, by_error = 0;
  int flags[PER], ranks[PER];
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int variable = variables.of[k];
    changes[k] = flags[k] = 0, ranks[k] = -1;
    if (variable < 0) continue;
    const double before = wave.beta[variable], lower = wave.lower[variable], upper = wave.upper[variable];
    const double beta = wave.beta[variable] = set.rooms[own.places[k]].beta(before, lower, upper);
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
  int own_sources = 0, own_keepers = 0;
#pragma unroll
  for (int k = 0; k < PER; k++) own_sources += changes[k] != 0, own_keepers += ranks[k] >= cut;
  int source = block_extend(own_sources, sources), kept = block_extend(own_keepers, listed) - dropped;
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int variable = variables.of[k];
    if (changes[k] != 0) {
      wave.source_rows[offset + source] = wave.moved_rows[places + source] = wave.rows[variable];
      wave.source_coefficients[offset + source++] = changes[k];
    }
    if (ranks[k] >= cut && ++kept > 0) {
      flags[k] |= KEPT;
      wave.members[places + kept - 1] = variable;
    }
    if (variable >= 0) wave.flags[variable] = flags[k];
  }
  decrease = block_reduce(decrease, Add());
  by_scale = block_reduce(by_scale, Add()), by_error = block_reduce(by_error, Add());
  if (threadIdx.x == 0) {
    Status& status = wave.status[job.problem];
    status.sources = sources, status.kept = keepers - dropped;
    status.decrease += decrease, status.travel[0] += by_scale, status.travel[1] += by_error;
  }
}

// Blocks that a multiprocessor must hold: few enough that a step keeps everything in registers.
template <class Real, int THREADS, int PER>
constexpr int SMO_BLOCKS = sizeof(Real) == 4 && THREADS <= 256 && PER <= 4 ? 3 : 1;

// THREADS x PER is the wave's capacity.
template <class Real, int THREADS, int PER>
__global__ void __launch_bounds__(THREADS, SMO_BLOCKS<Real, THREADS, PER>) smo(
    Wave wave,  // in/out: β, flags, members and status; out: the source list
    const Job* jobs,
    const Real* grams,  // jobs x capacity x capacity
    int* shrinkable  // in/out: `select_members`' count for each problem
) {
  __shared__ WorkingSet<Real, THREADS, PER> set;
  const Job job = jobs[blockIdx.x];
  Status& status = wave.status[job.problem];
  const Real* gram = grams + (long long)blockIdx.x * (THREADS * PER * THREADS * PER);
  if (threadIdx.x == 0) {
    status.shrinkable = shrinkable[job.problem], shrinkable[job.problem] = 0;
    status.earlier_sources += status.sources, status.sources = 0;
    if (status.turn == 0) {
      status.steps = status.earlier_sources = 0;
      status.decrease = status.travel[0] = status.travel[1] = 0;
    }
    status.turn = status.turn < job.queued ? status.turn + 1 : 0;
  }
  const Run<int, PER> variables = own_variables<PER>(wave, job);
  Midpoints midpoints;
  const double violation = report_extremes(variables.of, wave, status, midpoints);
  if (!(violation > job.tolerance)) return;

  Members<Real, PER> own;
#pragma unroll
  for (int k = 0; k < PER; k++) {
    const int place = own.places[k] = held(threadIdx.x * PER + k), variable = variables.of[k];
    own.gradient[k] = own.diagonal[k] = own.groups[k] = set.directions[place] = 0;
    if (variable >= 0) {
      const int flags = wave.flags[variable];
      const double beta = wave.beta[variable];
      own.gradient[k] = fmin(fmax((wave.gradient[variable] - midpoints.of(flags)) / violation, -1e20), 1e20);
      own.diagonal[k] = gram[place * (wave.capacity + 1)];
      set.rooms[place] = {wave.upper[variable] - beta, beta - wave.lower[variable]};
      set.directions[place] = (flags & CAN_RISE ? RISING : 0) | (flags & CAN_FALL ? FALLING : 0);
      own.groups[k] = group_of(flags) ? IN_SECOND : IN_FIRST;
    }
  }

  const Real goal = fmax(job.reduction, job.goal / violation);
  const int steps = step_until(own, set, gram, wave.groups, violation, goal, job.max_steps);
  if (threadIdx.x == 0) status.steps += steps;
  report_moves(own, set, wave, job, midpoints, violation);
}
