"""The kernel functions, a vector of values at a time. cuda/functions.cuh is their twin."""

import math
from typing import Any

from ...kernel_functions import Function
from ..layout import Array
from .jit import inlined
from .simd import exp2, if_positive, maximum, minimum, splat, sqrt

LOG2_E = math.log2(math.e)


@inlined
def factor_value(
    function: int, gamma: float, coef0: float, degree: int,
    dot: Any, distance: Any, norm: float, norms: Any, like: Array,
) -> Any:  # fmt: skip
    """One function between a row and a vector of rows. `distance` and the norms are squared."""
    if function == Function.RBF:
        return exp2(distance * (-gamma * LOG2_E))
    if function == Function.POLY:
        base, power = dot * gamma + coef0, splat(like, 1)
        while degree > 1:
            if degree & 1:
                power *= base
            base *= base
            degree >>= 1
        return power * base if degree else power
    if function == Function.SIGMOID:
        return 1 - 2 / (exp2(minimum((dot * gamma + coef0) * (2 * LOG2_E), 80)) + 1)
    if function == Function.LAPLACE:
        return exp2(sqrt(distance) * (-gamma * LOG2_E))
    if function == Function.COSINE:
        lengths = sqrt(norms) * math.sqrt(norm)
        return if_positive(lengths, dot / lengths, 0)
    if function == Function.TANIMOTO:
        union = maximum(norms + norm - dot, 0)
        return if_positive(union, dot / union, 1)
    return dot


@inlined
def rbf_value(dot: Any, target_terms: Any, norm: float, scale: Any) -> Any:
    """The RBF kernel in the fewest operations. `scale` is γ·LOG2_E, and the terms are −scale·‖z‖²."""
    return exp2(dot * (scale + scale) + (target_terms - scale * norm))
