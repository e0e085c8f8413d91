// Coordinate descent on the dual, through w.
#include "linear_rows.cuh"

constexpr unsigned SPREADER = 0x9E3779B9;  // 2^32 over the golden ratio

// A permutation of the numbers under `count`, another for each key. Every step is one-to-one on the numbers
// under the next power of two, and repeating them until the result is in range keeps that so.
__device__ inline unsigned shuffled(unsigned place, unsigned count, unsigned long long key) {
  const int bits = 32 - __clz(count - 1);
  const unsigned mask = (1u << bits) - 1;
  do {
#pragma unroll
    for (int round = 0; round < 3; round++) {
      place = (place * SPREADER + unsigned(key >> (32 - 8 * round))) & mask;
      place ^= place >> (bits / 2 + 1);
    }
  } while (place >= count);
  return place;
}

// What a visit needs to know of its variable.
struct Visit {
  Stored row;
  double beta, offset, lower, upper, curvature;
};

// Visits are serial, so each thread first looks up a variable, and then all share each row. Grid: jobs.
template <class Real>
__global__ void __launch_bounds__(256, 1) descend_coordinates(
    Points<Real> points,
    Variables variables,
    const LinearJob* jobs,
    double* weights,   // in/out: jobs x (width + intercepts)
    int* orders,       // scratch: two for each variable
    long long* visits  // out: for each job
) {
  __shared__ Visit upcoming[256];
  const LinearJob job = jobs[blockIdx.x];
  weights += blockIdx.x * (points.width + (long long)variables.intercepts);
  int active = job.last - job.first;
  int *order = orders + 2 * job.first, *next_order = order + active;
  double intercept = variables.intercepts ? weights[points.width] : 0, total = 0, last_worst = infinity();
  for (int place = threadIdx.x; place < active; place += blockDim.x) {
    order[place] = place;
    total += variables.beta[job.first + place];
  }
  total = block_reduce(total, Add());

  long long made = 0;
  unsigned long long key = job.visits;
  while (made < job.visits && last_worst >= job.tolerance) {
    key = key * 6364136223846793005ULL + 1;  // Knuth's generator
    made += active + 1;
    double worst = 0;
    int kept = 0;
    for (int first = 0; first < active; first += blockDim.x) {
      const int count = min(active - first, int(blockDim.x));
      int own = 0;
      if (threadIdx.x < count) {
        own = order[shuffled(first + threadIdx.x, active, key)];
        const long long variable = job.first + own, row = variables.rows[variable];
        const double bound = variables.bounds[variable], beta = variables.beta[variable];
        const double ridge = variables.is_squared ? job.width / fabs(bound) : 0;
        const double limit = variables.is_squared ? bound * infinity() : bound;
        upcoming[threadIdx.x] = {
            stored_row(points, row), beta, variables.gradient[variable] + ridge * beta, fmin(limit, 0.0),
            fmax(limit, 0.0), fmax(points.norms[row] + job.coupling + ridge, 1e-300),
        };
      }
      __syncthreads();

      bool stays = false;
      for (int turn = 0; turn < count; turn++) {
        const Visit visit = upcoming[turn];
        const double part = part_of_product(points, visit.row, weights, threadIdx.x, blockDim.x);
        const double gradient = block_reduce(part, Add()) + intercept + visit.offset;
        if (visit.beta == visit.lower && gradient > last_worst) continue;
        if (visit.beta == visit.upper && -gradient > last_worst) continue;
        const double beta = fmin(fmax(visit.beta - gradient / visit.curvature, visit.lower), visit.upper);
        const double change = beta - visit.beta;
        if (threadIdx.x == turn) stays = true, variables.beta[job.first + own] = beta;
        if (change == 0) continue;
        for (int entry = threadIdx.x; entry < visit.row.count; entry += blockDim.x) {
          weights[feature_of(points, visit.row, entry)] += change * points.values[visit.row.start + entry];
        }
        worst = fmax(worst, fabs(change) * visit.curvature);
        intercept += job.coupling * change;
        total += change;
        if (points.sparse) __syncthreads();  // a dense row gives each thread the same weights as the last
      }
      const int place = block_append(stays, kept);
      if (stays) next_order[place] = own;
    }
    __syncthreads();
    int* const last_order = order;
    order = next_order, next_order = last_order, active = kept;
    const double drift = job.coupling * (total - job.strength * intercept);
    intercept += drift;
    last_worst = fmax(worst, fabs(drift));
  }
  if (threadIdx.x > 0) return;
  if (variables.intercepts) weights[points.width] = intercept;
  visits[blockIdx.x] = made;
}
