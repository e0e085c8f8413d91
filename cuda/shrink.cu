// Shrinking the active set, and finding those that have moved since. A block for each job.
#include "conditions.cuh"
#include "reduce.cuh"

__global__ void __launch_bounds__(1024) shrink(
    Wave wave,  // in/out: order and the active count; out: the job's level of snapshots
    const Job* jobs
) {
  const Job job = jobs[blockIdx.x];
  Status& status = wave.status[job.problem];
  int* order = wave.order + wave.offsets[job.problem];
  int* inactive = wave.source_rows + wave.offsets[job.problem];  // the source list is idle now
  const int active = status.active;
  int staying = 0;
  for (int first = 0; first < active; first += blockDim.x) {
    const int position = first + threadIdx.x, variable = position < active ? order[position] : -1;
    const int flags = variable < 0 ? 0 : wave.flags[variable];
    bool stays = variable >= 0;
    if (stays && !(flags & KEPT)) {
      const double margin = job.margin + gradient_error(wave, variable, job.travel[0], job.travel[1]);
      stays = !is_shrinkable(flags, wave.gradient[variable], status, margin);
    }
    const int place = block_append(stays, staying);  // its barriers also let `order` be rewritten in place
    if (stays) {
      order[place] = variable;
      wave.snapshots[job.level * wave.variables + variable] = wave.beta[variable];
    } else if (variable >= 0) {
      inactive[position - place] = variable;
    }
  }
  __syncthreads();
  for (int position = staying + threadIdx.x; position < active; position += blockDim.x) {
    order[position] = inactive[position - staying];
  }
  if (threadIdx.x == 0) status.active = staying;
}

__global__ void __launch_bounds__(1024) collect(
    Wave wave,  // out: the source list and its length
    const Job* jobs
) {
  const Job job = jobs[blockIdx.x];
  const long long offset = wave.offsets[job.problem];
  int sources = 0;
  for (int first = job.first; first < job.last; first += blockDim.x) {
    const int position = first + threadIdx.x;
    const int variable = position < job.last ? wave.order[offset + position] : -1;
    double change = variable < 0 ? 0.0 : wave.beta[variable];
    if (variable >= 0 && job.level != FROM_SCRATCH) {
      change -= wave.snapshots[job.level * wave.variables + variable];
    }
    const int source = block_append(change != 0, sources);
    if (change != 0) {
      wave.source_rows[offset + source] = wave.rows[variable];
      wave.source_coefficients[offset + source] = change;
    }
  }
  if (threadIdx.x == 0) wave.status[job.problem].sources = sources;
}
