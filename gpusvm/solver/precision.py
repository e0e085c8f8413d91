"""Which precision some data allows, in training and in prediction."""

import numpy as np
from scipy import sparse

from ..backends.layout import Function
from ..backends.protocol import Matrix
from ..kernels import Kernel, Reach, Rounding

# Float32 kernel values are tried only if they keep this relative accuracy, well inside float32's range.
_SINGLE_ERROR = 1e-3
_SINGLE_RANGE = (1e-15, 1e15)
# Sums of kernel values times β must not overflow either.
_LARGEST_VALUE = 1e250
# Up to here even errors that all go one way stay within the bound of a dot product.
_FEW_TERMS = 128
_SCALES = 2.0 ** (np.arange(8) / 8)


def require_no_overflow(norm: float, rounding: Rounding) -> None:
    if not (norm < _LARGEST_VALUE and rounding.magnitude < _LARGEST_VALUE):
        raise ValueError(
            "The dual coefficients or intercepts are not finite: the kernel's values overflow. "
            "Scale the features (StandardScaler, or --scale standard), or lower gamma or the degree."
        )


def least_positive(norms: np.ndarray) -> float:
    return float(norms.min(where=norms > 0, initial=1.0))


def float32_will_do(kernel: Kernel, reach: Reach, rounding: Rounding, least_norm: float) -> bool:
    """`rounding` is the kernel's in float32."""
    factors, (least, most) = kernel.factors(), _SINGLE_RANGE
    scales = [reach.norm, rounding.magnitude, *(reach.gamma * factor.gamma for factor in factors)]
    if any(factor.function in (Function.COSINE, Function.TANIMOTO) for factor in factors):
        scales.append(least_norm)
    return rounding.error <= _SINGLE_ERROR * rounding.magnitude and all(least < s < most for s in scales)


def _drift(values: np.ndarray) -> float:
    """The relative error, in roundings, of summing squares in order, at the worst of a few scales.

    Terms that repeat round the same way each time, so their errors add up and do not cancel.
    """
    squares = np.square(values, dtype=np.float64)
    if not (total := squares.sum()):
        return 0.0
    sums = np.outer(_SCALES / total, squares).astype(np.float32).cumsum(axis=1)[:, -1]
    return float(np.abs(sums / _SCALES - 1).max() * 2.0**24)


def dot_terms(X: Matrix, center: np.ndarray | None, norms: np.ndarray) -> int:
    """`Reach.terms` for X about a center: as many terms as would err as much at random."""
    terms = int(np.diff(X.indptr).max()) if sparse.issparse(X) else X.shape[1]
    if terms <= _FEW_TERMS or not 0 < norms.max() < _LARGEST_VALUE:
        return terms
    sample = np.append(np.arange(8) * len(norms) // 8, norms.argmax())
    rows = X[sample] if center is None else X[sample] - center
    rows = np.split(rows.data, rows.indptr[1:-1]) if sparse.issparse(rows) else rows
    drift = max(_drift(row) * share for row, share in zip(rows, norms[sample] / norms.max(), strict=True))
    return max(terms, int(2 * drift) ** 2)
