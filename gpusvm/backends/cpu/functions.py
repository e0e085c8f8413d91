"""The kernel functions, a vector of values at a time. cuda/functions.cuh is their twin."""

import math
from typing import Any

from ..layout import Array, Function
from .jit import inlined
from .simd import exp2, if_positive, maximum, minimum, splat, sqrt

_LOG2_E = math.log2(math.e)


@inlined
def factor_value(
    factor: Any, gamma: float, dot: Any, distance: Any, norm: float, norms: Any, like: Array
) -> Any:
    """One function between a row and a vector of rows. `distance` and the norms are squared."""
    gamma *= factor.gamma
    if factor.function == Function.RBF:
        return exp2(distance * (-gamma * _LOG2_E))
    if factor.function == Function.POLY:
        base, power, degree = dot * gamma + factor.coef0, splat(like, 1), factor.degree
        while degree:
            if degree & 1:
                power *= base
            base *= base
            degree >>= 1
        return power
    if factor.function == Function.SIGMOID:
        return 1 - 2 / (exp2(minimum((dot * gamma + factor.coef0) * (2 * _LOG2_E), 80)) + 1)
    if factor.function == Function.LAPLACE:
        return exp2(sqrt(distance) * (-gamma * _LOG2_E))
    if factor.function == Function.COSINE:
        lengths = sqrt(norms) * math.sqrt(norm)
        return if_positive(lengths, dot / lengths, 0)
    if factor.function == Function.TANIMOTO:
        union = maximum(norms + norm - dot, 0)
        return if_positive(union, dot / union, 1)
    return dot
