// The kernel functions. gpusvm/backends/cpu/functions.py is their twin.
#include "layout.cuh"

constexpr double LOG2_E = 1.4426950408889634;

// One function between two rows. `distance` and the norms are squared.
template <class Real>
__device__ __forceinline__ Real factor_value(const Factor& factor, Real gamma, Real dot, Real distance,
                                             Real source_norm, Real target_norm) {
  switch (factor.function) {
    case RBF:
      return exp(-gamma * distance);
    case POLY: {
      Real base = gamma * dot + Real(factor.coef0), power = 1;
      for (int degree = factor.degree; degree; degree >>= 1, base *= base) {
        if (degree & 1) power *= base;
      }
      return power;
    }
    case SIGMOID:
      return tanh(gamma * dot + Real(factor.coef0));
    case LAPLACE:
      return exp(-gamma * sqrt(distance));
    case COSINE: {
      const Real lengths = sqrt(source_norm) * sqrt(target_norm);
      return lengths > 0 ? dot / lengths : Real(0);
    }
    case TANIMOTO: {
      const Real either = source_norm + target_norm - dot;
      return either > 0 ? dot / either : Real(1);
    }
    default:
      return dot;
  }
}
