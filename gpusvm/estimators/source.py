"""The training input, checked once and shared by every fit that uses some of its rows."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.cuda.device_matrix import DeviceMatrix, is_on_device
from ..backends.protocol import Matrix
from ..matrices import checked_matrix, dense_if_cheap, require_finite, require_no_mask, row_moments, variance
from ..sklearn_compat import row_count, take_rows
from ..solver.limits import host_budget, parse_memory, too_large


def host_array(values: Any) -> Any:
    """Labels, targets or weights on the host. They are small beside X."""
    require_no_mask(values)
    return DeviceMatrix.to_host(values) if is_on_device(values) else values


def checked_weights(sample_weight: Any, count: int) -> np.ndarray:
    """A weight for each row. As in scikit-learn, a negative one counts as 0."""
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(host_array(sample_weight), np.float64)
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {count} rows: give one weight for each."
        )
    require_finite(weights, "sample_weight")
    if not (weights > 0).any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. Give some a positive weight."
        )
    return np.maximum(weights, 0.0)


def callable_matrix(kernel: Any, X: Any, Z: Any) -> np.ndarray:
    """The matrix that a user's kernel function returns, checked."""
    K = kernel(X, Z)
    K = checked_matrix(K.toarray() if sparse.issparse(K) else K.A if isinstance(K, np.matrix) else K)
    if K.shape != (wanted := (row_count(X), row_count(Z))):
        raise ValueError(
            f"The kernel function returned shape {K.shape}; it must return one value a pair, {wanted}."
        )
    return K


def callable_matrices(kernel: Any, X: Any, Z: Any, limit: int | str | None) -> Iterator[np.ndarray]:
    """`callable_matrix` for consecutive rows of X, leaving the function room for its own temporaries."""
    count, row_bytes = row_count(X), 32 * row_count(Z)
    step = max(host_budget(limit, count * row_bytes) // row_bytes, 1)
    if count <= step:
        yield callable_matrix(kernel, X, Z)
        return
    X = X.tocsr() if sparse.issparse(X) else X
    for first in range(0, count, step):
        yield callable_matrix(kernel, take_rows(X, slice(first, first + step)), Z)


def _require_room_for_matrix(what: str, count: int, limit: int | str | None, cure: str) -> None:
    needed = 8 * count**2
    if needed > (budget := host_budget(limit, needed)):
        raise too_large(f"{what} of {count:,} x {count:,} values", needed, budget, cure)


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


class Source:
    """`X` is the input as checked. `matrix` is what the solver reads: features, or else kernel values."""

    def __init__(self, X: Any, estimator: Any) -> None:
        limit = estimator.memory_limit
        #: The bytes of a dense copy of sparse input.
        self.copied = 0
        if estimator._has_kernel_function:
            cure = "build the kernel from gpusvm.kernels, which needs no matrix"
            _require_room_for_matrix("A kernel function's matrix", row_count(X), limit, cure)
            self.matrix = _symmetric(callable_matrix(estimator.kernel, X, X), limit)
            self.X = X.copy() if hasattr(X, "copy") else copy.copy(X)  # the model keeps it
        elif estimator.kernel == "precomputed":
            if sparse.issparse(X):
                raise TypeError("Sparse precomputed kernels are not supported. Pass X.toarray().")
            self.X = self.matrix = _symmetric(checked_matrix(X, estimator), limit)
        else:
            self.X = checked_matrix(X, estimator)
            self.matrix = dense_if_cheap(self.X, math.inf if limit is None else parse_memory(limit) / 8)
            self.copied = 0 if self.matrix is self.X else self.matrix.nbytes
        self.count: int = self.matrix.shape[0]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return row_moments(self.matrix)

    def gamma(self, setting: str | float, rows: np.ndarray) -> float:
        """scikit-learn's γ for a fit on those rows alone."""
        if not isinstance(setting, str):
            return float(setting)
        if setting == "auto":
            return 1 / self.matrix.shape[1]
        spread = variance(self._moments, rows)
        return 1 / (self.matrix.shape[1] * spread) if spread else 1.0
