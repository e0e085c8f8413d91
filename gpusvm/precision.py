"""Worst-case bounds on the rounding of kernel values, and the precision that they allow.

docs/solver.md derives them. Each function's own part is its `bounds` in kernels.py.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .backends.layout import SUM_ROUNDINGS
from .kernels import Kernel, Roundings
from .loaded_rows import RowSizes

#: The relative error of one rounding in float64.
UNIT_ROUNDOFF = 2.0**-53

# The bounds leave out products of errors. This factor covers those, up to that relative error of a value.
_SECOND_ORDER, _MOST_ERROR = 1.02, 1e-2
# Float32 holds the product of any two numbers in this range.
_FLOAT32_RANGE = (1e-15, 1e15)
#: The most that a term of a sum loses where its coefficient or its product underflows in float32.
UNDERFLOW = 2 * float(np.finfo(np.float32).tiny) * _FLOAT32_RANGE[1]
# Float64 ends at 1e308, and sums of kernel values times β must not overflow either.
_LARGEST_VALUE = 1e250


class ErrorBounds(NamedTuple):
    """For rows i and j, |k| ≤ scaleᵢ·scaleⱼ, and k adds at most errorᵢ·scaleⱼ + scaleᵢ·errorⱼ to the error of
    a weighted sum, for each unit of its weight."""

    scales: Any
    errors: Any


def error_bounds(kernel: Kernel, rows: RowSizes, gamma: Any, dtype: Any, near: float) -> ErrorBounds:
    """`gamma` multiplies the kernel's own, and may differ by row."""
    precision, products = np.finfo(np.dtype(dtype)), kernel.products()
    unit, tiny = float(precision.eps) / 2, float(precision.tiny)
    in_float64 = (rows.terms + 3) * (UNIT_ROUNDOFF / unit)  # norms are summed so, and some dot products
    dot = rows.depth + 3 + in_float64 * (unit > UNIT_ROUNDOFF)
    # A row, or a factor, is taken to be large enough that what underflows is under one rounding.
    least_norm = 2.0**32 * tiny / unit * (1 + math.sqrt(np.max(rows.norms)))
    least_scale = 2.0**20 * math.sqrt(tiny / unit)
    roundings = Roundings(rows.norms + least_norm, dot, 1 + in_float64, 2 * rows.terms + 3, near)

    squared_scales, worst = 0.0, 0.0
    with np.errstate(over="ignore", invalid="ignore"):  # `require_no_overflow` names it
        for weight, factors in products:
            scales, count = 1.0, (len(factors) + len(products) - 2) / 2 + (weight != 1)
            for factor in factors:
                factor_scales, factor_count = factor.bounds(roundings, factor.gamma * gamma)
                scales = np.maximum(scales * np.maximum(factor_scales, least_scale), least_scale)
                count = count + factor_count
            squared_scales, worst = squared_scales + weight * scales**2, np.maximum(worst, count)
        scales = np.sqrt(squared_scales)
        errors = scales * (worst + SUM_ROUNDINGS[precision.dtype] / 2) * (_SECOND_ORDER * unit)
    return ErrorBounds(scales, errors)


def negligible_beyond(kernel: Kernel, gamma: Any, dtype: Any) -> np.ndarray:
    """The squared distance from which a value may be left out: it is under one rounding.

    That is inside `error_bounds`, which allow any value of a distance kernel several.
    """
    return kernel.reach(np.asarray(gamma), float(np.finfo(dtype).eps) / 2)


def largest_value(kernel: Kernel, norm: float, gamma: float) -> float:
    """No kernel value is greater, between rows whose squared norms reach `norm`."""
    if kernel.is_bounded:
        return sum(weight for weight, _ in kernel.products())
    scale = float(error_bounds(kernel, RowSizes(norm, 0, 0), gamma, np.float64, 1.0).scales)
    return scale * scale


def require_no_overflow(kernel: Kernel, norm: float, gamma: float) -> None:
    if not (norm < _LARGEST_VALUE and largest_value(kernel, norm, gamma) < _LARGEST_VALUE):
        raise ValueError(
            "The dual coefficients or intercepts are not finite: the kernel's values overflow. "
            "Scale the features (StandardScaler, or --scale standard), or lower gamma or the degree."
        )


def float32_will_do(kernel: Kernel, rows: RowSizes, gamma: float) -> bool:
    """Whether `error_bounds` holds in float32 for these rows."""
    largest, factors = rows.largest(), kernel.factors()
    near = kernel.near(largest.norms, gamma, np.float32)
    scale, error = error_bounds(kernel, largest, gamma, np.float32, near)
    numbers = [largest.norms, scale**2, *(gamma * factor.gamma for factor in factors)]
    numbers += [weight for weight, _ in kernel.products()]
    if any(factor.divides_by_norms for factor in factors):
        numbers.append(rows.norms.min(where=rows.norms > 0, initial=1.0))
    least, most = _FLOAT32_RANGE
    return bool(2 * error <= _MOST_ERROR * scale) and all(least < number < most for number in numbers)
