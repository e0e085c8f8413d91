"""Decision functions: each kernel value is computed once, and serves every output."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.cuda.device_matrix import DeviceMatrix
from ..backends.protocol import Matrix, value_work
from ..cells import Cells, is_local
from ..kernels import Kernel, Linear
from ..matrices import center_of, columns_in_use, dense_if_cheap, on_columns

# Centred values at a time, so that they stay in the processor's cache.
_BLOCK_VALUES = 1 << 16
# 128 MB of them: more weights are not worth computing for a prediction.
_MOST_WEIGHTS = 1 << 24
# Dense weights multiply ten times faster than sparse ones, which is worth as many more values.
_DENSE_GROWTH = 10
# A thousand roundings in float64.
_FAINT = 1e-13


@lru_cache(8)
def _identity(size: int) -> sparse.csr_array:
    """Shared between models, since building one is a tenth of a small fit."""
    return sparse.eye_array(size, format="csr")


@dataclass(frozen=True)
class Expansion:
    """f(x) = coefficients · k(vectors, x) + intercepts, in host arrays.

    With no kernel, x is a row of kernel values and `vectors` lists the columns that count.
    """

    kernel: Kernel | None
    gamma: float  # multiplies the kernel's own
    vectors: Matrix
    coefficients: sparse.csr_array  # outputs x vectors
    intercepts: np.ndarray

    @classmethod
    def of_weights(cls, weights: Matrix, intercepts: np.ndarray) -> "Expansion":
        """A linear function with each output's w as its only vector.

        Dense weights are laid out so that a prediction needs no copy, and sees any write to them.
        """
        weights = weights if sparse.issparse(weights) else np.require(weights, requirements=["F", "W"])
        return cls(Linear(), 1.0, weights, _identity(len(intercepts)), intercepts)

    def with_intercepts(self, intercepts: np.ndarray) -> "Expansion":
        return self if intercepts is self.intercepts else replace(self, intercepts=intercepts)

    @cached_property
    def vectors_are_weights(self) -> bool:
        matrix, (outputs, vectors) = self.coefficients, self.coefficients.shape
        is_square = isinstance(self.kernel, Linear) and outputs == vectors == matrix.nnz
        return is_square and bool((matrix.diagonal() == 1).all())

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without what is cached

    @cached_property
    def weights(self) -> Matrix:
        """The linear kernel's w for each output."""
        if self.vectors_are_weights:
            return self.vectors
        vectors, coefficients = dense_if_cheap(self.vectors), self.coefficients
        center = center_of(vectors) if vectors.shape[0] else None
        if center is None:
            return dense_if_cheap(coefficients @ vectors)
        # A sum of β that is 0 but for rounding must not be multiplied by a far-off center.
        sums = coefficients.sum(axis=1)
        sums[np.abs(sums) < 1e-9 * abs(coefficients).sum(axis=1)] = 0
        weights, step = np.outer(sums, center), max(_BLOCK_VALUES // len(vectors), 8)
        for first in range(0, len(center), step):
            some = slice(first, first + step)
            weights[:, some] += coefficients @ (vectors[:, some] - center[some])
        return weights

    @cached_property
    def _weights_by_feature(self) -> Matrix:
        """The layout in which SciPy multiplies rows without converting anything."""
        weights = self.weights.T
        if sparse.issparse(weights) and weights.shape[0] * weights.shape[1] > _DENSE_GROWTH * weights.nnz:
            return weights.tocsr()
        return weights.toarray(order="C") if sparse.issparse(weights) else np.ascontiguousarray(weights)

    @property
    def goes_through_w(self) -> bool:
        """Not for many pairs of sparse classes: their w repeat each vector's entries many times over."""
        outputs, vectors = self.coefficients.shape
        is_bulky = sparse.issparse(self.vectors) and outputs * self.vectors.shape[1] > _MOST_WEIGHTS
        return isinstance(self.kernel, Linear) and not (is_bulky and self.coefficients.nnz > 4 * vectors)

    @cached_property
    def narrowed(self) -> "tuple[np.ndarray, Expansion] | None":
        """For very wide sparse vectors: the columns that they use, and this function on those."""
        columns = columns_in_use(self.vectors)
        return (
            None if columns is None else (columns, replace(self, vectors=on_columns(self.vectors, columns)))
        )

    @cached_property
    def over_weights(self) -> "Expansion":
        """The same linear function, with each output's w as its only vector."""
        return self.of_weights(self.weights, self.intercepts)

    @cached_property
    def in_spatial_order(self) -> "tuple[Expansion, Cells] | None":
        """Under a local kernel: this function with its vectors cell by cell, and their cells."""
        if self.kernel is None or not is_local(self.kernel, self.gamma, self.vectors):
            return None
        if len(self.intercepts) == 1 and abs(self.intercepts[0]) < _FAINT * abs(self.coefficients).sum():
            return None  # the kernel values that cells leave out would decide the sign
        cells = Cells.of(self.vectors)
        coefficients = self.coefficients[:, cells.order].sorted_indices()
        return replace(self, vectors=self.vectors[cells.order], coefficients=coefficients), cells

    @property
    def row_work(self) -> float:
        """The multiply-adds of one row's decision values."""
        vectors = self.coefficients.shape[1]
        return (
            vectors * value_work(self.vectors.size / vectors, sparse.issparse(self.vectors))
            + self.coefficients.nnz
        )

    @cached_property
    def loaded(self) -> dict[Any, Any]:
        """Its form on each device that has evaluated it."""
        return {}

    def by_product(self, X: Matrix) -> np.ndarray:
        """Rows x outputs, where that takes no kernel function: through w, or from given kernel values."""
        if not self.coefficients.nnz:
            return np.zeros((X.shape[0], 1)) + self.intercepts
        if self.kernel is None:
            K = X.to_numpy() if isinstance(X, DeviceMatrix) else X
            values = (self.coefficients @ K[:, self.vectors].T).T
        else:
            values = X @ self._weights_by_feature
        values = values.toarray() if sparse.issparse(values) else values
        values += self.intercepts
        return values
