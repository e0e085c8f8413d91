"""Decision functions: each kernel value is computed once, in float64, and serves every output."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backends import backend_for_prediction
from ..backends.cuda.device_matrix import DeviceMatrix
from ..backends.layout import Points, Terms
from ..backends.protocol import Backend, Matrix
from ..kernels import Kernel, Linear, Reach
from ..matrices import center_of, dense_if_cheap, row_range
from .data import require_no_overflow
from .limits import memory_budget, too_large

# Rows go through in chunks of about this many bytes, however much memory there is.
_CHUNK_BYTES = {"cpu": 16 << 20, "cuda": 1 << 30}
_CHUNK_SECONDS = 0.5
_LEAST_CHUNK = 64


class _Loaded(NamedTuple):
    vectors: Points
    center: np.ndarray | None
    norm: float
    terms: Terms
    used: int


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
        return coefficients @ (vectors - center) + np.outer(sums, center)

    def chunks(self, X: Matrix, device: str, memory_limit: int | str | None) -> Iterator[np.ndarray]:
        """The values for consecutive rows of X, as rows x outputs, so that memory does not grow with X."""
        count, outputs = X.shape[0], len(self.intercepts)
        on_host = not isinstance(X, DeviceMatrix)
        if self.kernel is None or not self.coefficients.nnz or (isinstance(self.kernel, Linear) and on_host):
            width = X.nnz // count if sparse.issparse(X) else X.shape[1]
            room = min(memory_budget(None, memory_limit), _CHUNK_BYTES["cpu"])
            step = max(room // (16 * width + 48 * outputs), 1)
            for first in range(0, count, step):
                yield self._by_product(row_range(X, first, first + step)) + self.intercepts
        elif isinstance(self.kernel, Linear):
            identity = sparse.eye_array(outputs, format="csr")
            through_w = Expansion(self.kernel, 1.0, self.weights, identity, self.intercepts)
            yield from through_w._on_backend(X, device, memory_limit)
        else:
            yield from self._on_backend(X, device, memory_limit)

    def _by_product(self, X: Matrix) -> np.ndarray:
        if not self.coefficients.nnz:
            return np.zeros((X.shape[0], 1))
        if self.kernel is None:
            return (self.coefficients @ X[np.arange(X.shape[0])][:, self.vectors].T).T
        values = X @ self.weights.T
        return values.toarray() if sparse.issparse(values) else values

    def _load(self, backend: Backend, room: int) -> _Loaded:
        assert self.kernel is not None
        vectors = dense_if_cheap(self.vectors)
        may_move = self.kernel.uses_distances_only and 8 * vectors.size <= room
        center = center_of(vectors) if may_move else None
        points, used = backend.load(vectors, center, room)
        return _Loaded(
            points, center, float(backend.read(points.norms).max()), backend.terms(self.coefficients), used
        )

    def _on_backend(self, X: Matrix, device: str, memory_limit: int | str | None) -> Iterator[np.ndarray]:
        assert self.kernel is not None
        (count, width), (outputs, vectors) = X.shape, self.coefficients.shape
        work_per_row = 2 * (16 * vectors + self.vectors.size + self.coefficients.nnz)
        backend = backend_for_prediction(device, X, count * work_per_row)
        on_cpu = backend.name == "cpu"
        # The CPU's form is kept between calls: loading costs more than predicting a few rows.
        loaded = self.__dict__.get("_on_cpu") if on_cpu else None
        needed = (0 if loaded else 32 * self.vectors.size) if on_cpu else np.inf
        budget = memory_budget(backend, memory_limit, needed)
        loaded = loaded or self._load(backend, budget // 2)
        if on_cpu:
            self.__dict__["_on_cpu"] = loaded

        densify = sparse.issparse(X) and (loaded.center is not None or not loaded.vectors.sparse)
        entries = X.nnz // count if sparse.issparse(X) and not densify else width
        row_bytes = 24 * entries + 40 * outputs + backend.expand_bytes(vectors, outputs) + 32
        room = budget if memory_limit is None else budget - loaded.used
        if room < row_bytes:
            raise too_large("Predicting one row", row_bytes, room, "use a smaller model")
        handy = min(
            _CHUNK_BYTES[backend.name[:4]] / row_bytes, _CHUNK_SECONDS * backend.profile.rate / work_per_row
        )
        step = min(max(int(handy) // _LEAST_CHUNK, 1) * _LEAST_CHUNK, room // row_bytes)

        for first in range(0, count, step):
            rows = row_range(X, first, first + step)
            points, _ = backend.load(
                rows.toarray() if densify else rows, loaded.center, 1 << 62, loaded.vectors
            )
            norm = max(loaded.norm, float(backend.read(points.norms).max()))
            rounding = self.kernel.rounding(Reach(norm, min(width, 4096), self.gamma), np.float64)
            require_no_overflow(norm, rounding)
            formula = self.kernel.formula(backend, rounding.near, self.gamma)
            values = backend.expand(points, loaded.vectors, formula, loaded.terms, outputs)
            values += self.intercepts[:, None]
            yield values.T
