// The linear kernel's update, through the change in w.
#include "layout.cuh"
#include "reduce.cuh"

// Grid: strips of 32 features x jobs, for dense points; 1 x jobs for sparse ones.
template <class Real>
__global__ void __launch_bounds__(256) sum_sources(
    Wave wave,
    const Job* jobs,
    Points<Real> points,
    double* weights  // out: jobs x 2 x width; the second half is the sparse sums' scratch memory
) {
  __shared__ double by_warp[8][32];
  const int problem = jobs[blockIdx.y].problem, sources = wave.status[problem].sources;
  const int* rows = wave.source_rows + wave.offsets[problem];
  const double* coefficients = wave.source_coefficients + wave.offsets[problem];
  const long long width = points.width;
  weights += blockIdx.y * 2 * width;

  if (points.sparse) {
    for (long long feature = threadIdx.x; feature < 2 * width; feature += blockDim.x) weights[feature] = 0;
    for (int source = 0; source < sources; source++) {
      __syncthreads();  // a row at a time, since atomics would add in no fixed order
      const long long end = points.starts[rows[source] + 1];
      for (long long entry = points.starts[rows[source]] + threadIdx.x; entry < end; entry += blockDim.x) {
        double* weight = weights + points.indices[entry];
        add_compensated(coefficients[source] * points.values[entry], weight[0], weight[width]);
      }
    }
    return;
  }
  const long long feature = blockIdx.x * 32LL + lane_index();
  double sum = 0, excess = 0;
  for (int source = warp_index(); source < sources && feature < width; source += 8) {
    add_compensated(coefficients[source] * points.values[rows[source] * width + feature], sum, excess);
  }
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() == 0 && feature < width) {
    for (int warp = 1; warp < 8; warp++) add_compensated(by_warp[warp][lane_index()], sum, excess);
    weights[feature] = sum;
  }
}

// Eight threads for each target. Grid: strips of 32 targets x jobs.
template <class Real>
__global__ void __launch_bounds__(256) update_linear(
    Wave wave,  // in/out: the gradient at positions [first, last) of each job's order
    const Job* jobs,
    Points<Real> points,
    const double* weights  // jobs x 2 x width
) {
  const Job job = jobs[blockIdx.y];
  const int first = job.first + blockIdx.x * 32, position = first + threadIdx.x / 8, part = threadIdx.x % 8;
  if (first >= job.last) return;
  const int variable = wave.order[wave.offsets[job.problem] + min(position, job.last - 1)];
  const long long row = wave.rows[variable], width = points.width;
  weights += blockIdx.y * 2 * width;

  double sum = 0;
  if (points.sparse) {
    for (long long entry = points.starts[row] + part; entry < points.starts[row + 1]; entry += 8) {
      sum += weights[points.indices[entry]] * points.values[entry];
    }
  } else {
    for (long long feature = part; feature < width; feature += 8) {
      sum += weights[feature] * points.values[row * width + feature];
    }
  }
  for (int distance = 4; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  if (part == 0 && position < job.last) {
    wave.gradient[variable] = (job.level == FROM_SCRATCH ? wave.linear : wave.gradient)[variable] + sum;
  }
}
