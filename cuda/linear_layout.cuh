// The data that the linear solver's stages share with the host, under the rules of layout.cuh.
// gpusvm/backends/linear_stages.py describes each field, and what each stage does.
#include "layout.cuh"

enum Total { LOSS = 0, GAP = 1, MASS = 2, CURVED = 3, CHANGED = 4 };
constexpr int LENGTHS = 16;

struct LinearJob {
  long long first;
  long long last;
  double step;
  double zone;
  double width;
  long long visits;
  double tolerance;
  double strength;
  double coupling;
};

struct Variables {
  const int* rows;
  const double* bounds;
  double* gradient;
  double* changes;
  double* beta;
  double* curvature;
  double* curvature_changes;
  int intercepts;
  int is_squared;
};

// A run of one job's variables, with a result of its own.
struct Segment {
  long long job;
  long long first;
  long long last;
};

// See sparse_sums.cu.
struct FixedSum {
  long long high;
  long long low;
  int exponent;
};
