// The data that the host shares with the kernels. gpusvm/backends/layout.py describes each field, and every
// launch checks the two against each other, so keep to one field a line.

enum Function { LINEAR, POLY, SIGMOID, RBF, LAPLACE, COSINE, TANIMOTO };
enum Flag { CAN_RISE = 1, CAN_FALL = 2, SECOND_GROUP = 4, KEPT = 8, HAS_MOVED = 16 };
constexpr int FROM_SCRATCH = -1;

struct Factor {
  int function;
  int degree;
  double gamma;
  double coef0;
  double weight;
};

struct Job {
  int problem;
  int first;
  int last;
  int level;
  int sources;
  int mutual_end;
  int first_member;
  int width;
  int keep;
  int queued;
  int max_steps;
  double tolerance;
  double goal;
  double reduction;
  double margin;
  double travel[2];
  double reach;
  double error_ratio;
};

struct Status {
  int active;
  int shrinkable;
  int kept;
  int sources;
  int steps;
  int earlier_sources;
  int turn;
  double low[2];
  double high[2];
  double decrease;
  double travel[2];
  double multiplier[2];
  double objective;
  double gap;
  double mass[2];
  double error;
  double spread;
};

struct Block {
  int first;
  int last;
  int first_column;
  int last_column;
};

template <class Real>
struct Points {
  const Real* values;
  const int* indices;
  const long long* starts;
  const Real* norms;
  int width;
  int sparse;
};

struct Formula {
  const Factor* factors;
  int count;
  double near;
};

struct Cache {
  float* dots32;
  double* dots64;
  const int* slot;
  const int* column;
  long long stride;
};

struct Gaps {
  const int* of_targets;
  const int* of_sources;
  const float* table;
  long long stride;
};

template <class Real>
struct Evaluator {
  Points<Real> points;
  Formula formula;
  Cache cache;
};

struct Wave {
  const long long* offsets;
  const int* sizes;
  const double* gamma;
  Status* status;
  const int* rows;
  const double* linear;
  const double* lower;
  const double* upper;
  const double* scales;
  const double* errors;
  double* beta;
  double* gradient;
  unsigned char* flags;
  int* order;
  int* source_rows;
  double* source_coefficients;
  double* snapshots;
  int* members;
  int* moved_rows;
  int capacity;
  int groups;
  long long variables;
};

struct Terms {
  const long long* starts;
  const int* indices;
  const double* coefficients;
};

// A caller's matrix, of any element type and layout. Strides are in bytes.
struct Strided {
  const unsigned char* bytes;
  long long row_stride;
  long long column_stride;
  int width;
  int kind;
  int itemsize;
};
