"""Decision functions: each kernel value is computed once, and serves every output."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.cuda.device_matrix import DeviceMatrix
from ..backends.protocol import Matrix
from ..kernels import Kernel, Linear
from ..matrices import center_of, columns_in_use, dense_if_cheap, on_columns, row_chunks
from .limits import memory_budget
from .prediction import CHUNK_BYTES, OUTPUT_BYTES, Prediction

_BLOCK_VALUES = 1 << 16
_MOST_WEIGHTS = 1 << 24
# Dense weights multiply ten times faster than sparse ones, which is worth as many more values.
_DENSE_GROWTH = 10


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

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without what is cached

    @cached_property
    def weights(self) -> Matrix:
        """The linear kernel's w for each output."""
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
    def _goes_through_w(self) -> bool:
        """Not for many pairs of sparse classes: their w repeat each vector's entries many times over."""
        outputs, vectors = self.coefficients.shape
        is_bulky = sparse.issparse(self.vectors) and outputs * self.vectors.shape[1] > _MOST_WEIGHTS
        return isinstance(self.kernel, Linear) and not (is_bulky and self.coefficients.nnz > 4 * vectors)

    @cached_property
    def _narrowed(self) -> "tuple[np.ndarray, Expansion] | None":
        """For very wide sparse vectors: the columns that they use, and this function on those."""
        columns = columns_in_use(self.vectors)
        return (
            None if columns is None else (columns, replace(self, vectors=on_columns(self.vectors, columns)))
        )

    def chunks(
        self, X: Matrix, device: str, memory_limit: int | str | None, signs_only: bool = False
    ) -> Iterator[np.ndarray]:
        """The values for consecutive rows of X, as rows x outputs, so that memory does not grow with X.

        A caller that needs `signs_only` may get rougher values, with the same signs, sooner.
        """
        if sparse.issparse(X) and self._narrowed:
            columns, narrowed = self._narrowed
            room = CHUNK_BYTES["cuda"] if memory_limit is None else memory_budget(None, memory_limit) // 2
            for rows in row_chunks(X, max(room // (64 * (X.nnz // X.shape[0] + 1)), 1)):
                yield from narrowed._chunks(on_columns(rows, columns), device, memory_limit, signs_only)
        else:
            yield from self._chunks(X, device, memory_limit, signs_only)

    def _chunks(
        self, X: Matrix, device: str, memory_limit: int | str | None, signs_only: bool
    ) -> Iterator[np.ndarray]:
        count, outputs = X.shape[0], len(self.intercepts)
        on_host = not isinstance(X, DeviceMatrix)
        if self.kernel is None or not self.coefficients.nnz or (self._goes_through_w and on_host):
            width = X.nnz // count if sparse.issparse(X) else X.shape[1]
            room = min(memory_budget(None, memory_limit), CHUNK_BYTES["cpu"])
            for rows in row_chunks(X, max(room // (24 * width + OUTPUT_BYTES * outputs), 1)):
                yield self._by_product(rows) + self.intercepts
        elif self._goes_through_w:
            identity = sparse.eye_array(outputs, format="csr")
            through_w = Expansion(self.kernel, 1.0, self.weights, identity, self.intercepts)
            yield from Prediction(through_w, X, device, memory_limit).chunks()
        else:
            yield from Prediction(self, X, device, memory_limit, signs_only).chunks()

    def _by_product(self, X: Matrix) -> np.ndarray:
        if not self.coefficients.nnz:
            return np.zeros((X.shape[0], 1))
        if self.kernel is None:
            return (self.coefficients @ X[np.arange(X.shape[0])][:, self.vectors].T).T
        values = X @ self._weights_by_feature
        return values.toarray() if sparse.issparse(values) else values
