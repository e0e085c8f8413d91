"""The training input, checked once and shared by every fit that uses some of its rows."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.cuda.device_matrix import DeviceMatrix
from ..backends.protocol import Matrix
from ..kernels import Kernel
from ..matrices import checked_matrix, dense_if_cheap, numeric_matrix, row_moments, variance
from ..prediction.callable_kernel import CallableKernel
from ..sklearn_compat import row_count
from ..solver.memory import TooLarge, host_budget, room_for_copy


def is_user_function(kernel: Any) -> bool:
    return callable(kernel) and not isinstance(kernel, Kernel)


def _require_room_for_matrix(what: str, count: int, limit: int | str | None, cure: str) -> None:
    needed = 8 * count**2
    if needed > (budget := host_budget(limit, needed)):
        raise TooLarge.of(f"{what} of {count:,} x {count:,} values", needed, budget, cure)


def _symmetric(K: Matrix, limit: int | str | None) -> Matrix:
    """The objective sees only a matrix's symmetric part, and SMO converges only on that."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is a {K.shape[0]}x{K.shape[1]} matrix."
        )
    if isinstance(K, DeviceMatrix):
        return K
    probe = np.random.default_rng(0).standard_normal(len(K)).astype(K.dtype if K.dtype.kind == "f" else float)
    left, right = probe @ K, K @ probe
    if np.abs(left - right).max() <= 1e-5 * np.abs(left).max():
        return K
    _require_room_for_matrix("A symmetric copy", len(K), limit, "pass a symmetric matrix")
    doubled = np.add(K, K.T, dtype=np.float64)
    return np.divide(doubled, 2, out=doubled)


def scale_gamma(width: int, variance: float) -> float:
    """scikit-learn's γ for "scale"."""
    return 1 / (width * variance) if variance else 1.0


class TrainingInput:
    """`X` is the input as checked. `matrix` is what the solver reads: features, or else kernel values.

    Loading the rows finds NaN and infinity at no cost. With `is_loaded_next`, that check is left to it.
    """

    def __init__(self, X: Any, estimator: Any, is_loaded_next: bool = False) -> None:
        limit = estimator.memory_limit
        #: The bytes of a dense copy of sparse input.
        self.copied = 0
        self.callable_kernel = None
        if is_user_function(estimator.kernel):
            cure = "build the kernel from gpusvm.kernels, which needs no matrix"
            _require_room_for_matrix("A kernel function's matrix", row_count(X), limit, cure)
            self.matrix = _symmetric(CallableKernel(estimator.kernel, X).matrix(X), limit)
            self.X = X.copy() if hasattr(X, "copy") else copy.copy(X)  # the model keeps it
            self.callable_kernel = CallableKernel(estimator.kernel, self.X)
        elif estimator.kernel == "precomputed":
            if sparse.issparse(X):
                raise TypeError("Sparse precomputed kernels are not supported. Pass X.toarray().")
            self.X = self.matrix = _symmetric(checked_matrix(X, estimator), limit)
        else:
            self.X = (numeric_matrix if is_loaded_next else checked_matrix)(X, estimator)
            self.matrix = dense_if_cheap(self.X, room_for_copy(limit))
            self.copied = 0 if self.matrix is self.X else self.matrix.nbytes
        self.count: int = self.matrix.shape[0]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return row_moments(self.matrix)

    def variance(self, rows: np.ndarray) -> float:
        """Of all values in those rows."""
        return variance(self._moments, rows)
