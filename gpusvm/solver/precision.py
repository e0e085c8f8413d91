"""Which precision some data allows, in training and in prediction."""

import numpy as np

from ..backends.layout import Function, Points
from ..backends.protocol import Backend
from ..kernels import ErrorBounds, Kernel, RowSizes

# The error bounds hold only up to this relative error, and only well inside float32's range.
_SINGLE_ERROR = 1e-2
_SINGLE_RANGE = (1e-15, 1e15)
#: The most that a term of a sum loses where its coefficient or its product underflows in float32.
UNDERFLOW = 2 * float(np.finfo(np.float32).tiny) * _SINGLE_RANGE[1]
# Sums of kernel values times β must not overflow either.
_LARGEST_VALUE = 1e250


def row_sizes(backend: Backend, points: Points) -> RowSizes:
    norms = backend.read(points.norms)
    if points.sparse:
        terms = np.diff(backend.read(points.starts))
        return RowSizes(norms, terms, terms)
    run = backend.profile.dot_run or points.width + 1
    return RowSizes(norms, points.width, min(points.width, run + points.width // run))


def largest(sizes: RowSizes) -> RowSizes:
    return RowSizes(*(float(np.max(field)) for field in sizes))


def require_no_overflow(norm: float, bounds: ErrorBounds) -> None:
    if not (norm < _LARGEST_VALUE and bounds.scales < _LARGEST_VALUE**0.5):
        raise ValueError(
            "The dual coefficients or intercepts are not finite: the kernel's values overflow. "
            "Scale the features (StandardScaler, or --scale standard), or lower gamma or the degree."
        )


def float32_will_do(kernel: Kernel, sizes: RowSizes, gamma: float) -> bool:
    extreme, factors = largest(sizes), kernel.factors()
    scale, error = kernel.error_bounds(
        extreme, gamma, np.float32, kernel.near(extreme.norms, gamma, np.float32)
    )
    numbers = [extreme.norms, scale**2, *(gamma * factor.gamma for factor in factors)]
    numbers += [weight for weight, _ in kernel.products()]
    if any(factor.function in (Function.COSINE, Function.TANIMOTO) for factor in factors):
        numbers.append(sizes.norms.min(where=sizes.norms > 0, initial=1.0))
    least, most = _SINGLE_RANGE
    return bool(2 * error <= _SINGLE_ERROR * scale) and all(least < number < most for number in numbers)
