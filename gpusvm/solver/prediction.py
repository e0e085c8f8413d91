"""One call's evaluation of an expansion on a back end, in chunks of rows that fit the budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from ..backends import backend_for_prediction
from ..backends.layout import Points, Terms
from ..backends.protocol import Matrix
from ..kernels import ErrorBounds, RowSizes
from ..matrices import center_of, dense_if_cheap, row_chunk
from .limits import memory_budget, too_large, with_retries
from .precision import UNDERFLOW, float32_will_do, largest, require_no_overflow, row_sizes

if TYPE_CHECKING:
    from .expansion import Expansion

#: Rows go through in chunks of about this many bytes, however much memory there is.
CHUNK_BYTES = {"cpu": 16 << 20, "cuda": 1 << 30}
#: For each decision value, on its way to a class or a probability. Coupling pairs takes the most.
OUTPUT_BYTES = 112

_CHUNK_SECONDS = 0.5
_LEAST_CHUNK = 64
# A first pass in float32 pays from this many multiply-adds, if the outputs' error bounds sum to less than
# this: decision values spread over a few units, so that is about the share of rows to compute again.
_LEAST_SINGLE_WORK = 2e8
_MOST_DOUBT = 1.0


class _Single(NamedTuple):
    """The vectors in float32, and what bounds the error that this brings."""

    vectors: Points
    masses: np.ndarray  # 2 x outputs: Σ|coefficient|·error and Σ|coefficient|·scale


@dataclass
class _Loaded:
    vectors: Points
    center: np.ndarray | None
    sizes: RowSizes
    largest: RowSizes
    terms: Terms
    used: int
    single: _Single | None = None


class Prediction:
    """With `signs_only`, a value may be rough where its sign is sure to be that of float64."""

    def __init__(
        self,
        expansion: "Expansion",
        X: Matrix,
        device: str,
        limit: int | str | None,
        signs_only: bool = False,
    ) -> None:
        assert expansion.kernel is not None
        self._expansion, self._kernel, self._X = expansion, expansion.kernel, X
        self._outputs, self._vectors = expansion.coefficients.shape
        self._work_per_row = 2 * (16 * self._vectors + expansion.vectors.size + expansion.coefficients.nnz)
        self._backend = backend_for_prediction(device, X, X.shape[0] * self._work_per_row)
        self._on_cpu = self._backend.name == "cpu"
        # The CPU's form is kept between calls: loading costs more than predicting a few rows.
        self._loaded: _Loaded | None = expansion.__dict__.get("_on_cpu") if self._on_cpu else None
        self._tries_single = signs_only and X.shape[0] * self._work_per_row > _LEAST_SINGLE_WORK
        is_ready = self._loaded and not self._tries_single
        needed = self._row_bytes(X.shape[1]) + (0 if is_ready else 32 * expansion.vectors.size)
        self._budget = memory_budget(self._backend, limit, needed if self._on_cpu else math.inf)
        # With no limit, a form that was loaded before is already missing from the free memory.
        self._is_paid_for = limit is None and self._loaded is not None
        self._done = 0

    def chunks(self) -> Iterator[np.ndarray]:
        while self._done < self._X.shape[0]:
            values = with_retries(self._next_values, self._plan_smaller)
            self._done += len(values)
            yield values

    def _plan_smaller(self) -> None:
        self._loaded, self._is_paid_for, self._tries_single = None, False, False
        self._backend.release_scratch()
        self._budget = min(self._budget, self._backend.free_memory()) // 2

    def _load(self) -> _Loaded:
        backend, coefficients, room = self._backend, self._expansion.coefficients, self._budget // 3
        vectors = dense_if_cheap(self._expansion.vectors, room)
        may_move = self._kernel.uses_distances_only and 8 * vectors.size <= room
        center = center_of(vectors) if may_move else None
        points, used = backend.load(vectors, center, room)
        if not self._on_cpu:  # on the host these are part of the model
            used += 12 * coefficients.nnz + 16 * self._vectors + 8 * self._outputs
        sizes = row_sizes(backend, points)
        loaded = _Loaded(points, center, sizes, largest(sizes), backend.terms(coefficients), used)
        if self._on_cpu:
            self._expansion.__dict__["_on_cpu"] = loaded
        return loaded

    def _row_bytes(self, entries: int) -> int:
        expanding = self._backend.expand_bytes(self._vectors, self._outputs)
        entry_bytes = 40 if sparse.issparse(self._X) else 24  # a slice of sparse rows is a copy
        return entry_bytes * entries + OUTPUT_BYTES * self._outputs + expanding + 32

    def _chunk_rows(self, loaded: _Loaded, entries: int) -> int:
        row_bytes, room = self._row_bytes(entries), self._budget - (0 if self._is_paid_for else loaded.used)
        if room < row_bytes:
            raise too_large("Predicting one row", row_bytes, room, "use a smaller model")
        handy = min(
            CHUNK_BYTES[self._backend.name[:4]] / row_bytes,
            _CHUNK_SECONDS * self._backend.profile.rate / self._work_per_row,
        )
        return min(max(int(handy) // _LEAST_CHUNK, 1) * _LEAST_CHUNK, room // row_bytes)

    def _next_values(self) -> np.ndarray:
        X, (count, width) = self._X, self._X.shape
        self._loaded = loaded = self._loaded or self._load()
        single = self._single(loaded) if self._tries_single else None
        densify = sparse.issparse(X) and (loaded.center is not None or not loaded.vectors.sparse)
        entries = X.nnz // count if sparse.issparse(X) and not densify else width
        rows = row_chunk(X, self._done, self._chunk_rows(loaded, entries))
        return self._values(rows.toarray() if densify else rows, loaded, single).T

    def _single(self, loaded: _Loaded) -> _Single | None:
        expansion, size = self._expansion, 4 * loaded.vectors.values.size
        if loaded.single is None and size <= self._budget // 6:
            coefficients = abs(expansion.coefficients)
            if float32_will_do(self._kernel, loaded.sizes, expansion.gamma):
                scales, errors = self._float32_bounds(loaded.sizes)
                masses = np.array([coefficients @ errors, coefficients @ scales])
                loaded.single = _Single(self._backend.narrow(loaded.vectors), masses)
                loaded.used += size
        return loaded.single

    def _float32_bounds(self, sizes: RowSizes) -> ErrorBounds:
        gamma = self._expansion.gamma
        return self._kernel.error_bounds(sizes, gamma, np.float32, self._kernel.near(0.0, gamma, np.float32))

    def _values(self, rows: Matrix, loaded: _Loaded, single: _Single | None) -> np.ndarray:
        """Outputs x rows."""
        backend, kernel, gamma = self._backend, self._kernel, self._expansion.gamma
        points, _ = backend.load(rows, loaded.center, 1 << 62, loaded.vectors)
        norm = max(loaded.largest.norms, float(backend.read(points.norms).max()))
        near = kernel.near(norm, gamma, np.float64)
        if not (kernel.uses_distances_only and norm < 1e100):
            require_no_overflow(norm, kernel.error_bounds(RowSizes(norm, 0, 0), gamma, np.float64, near))
        if single and float32_will_do(kernel, sizes := row_sizes(backend, points), gamma):
            errors = single.masses.T @ np.array(self._float32_bounds(sizes)) + UNDERFLOW * self._vectors
            if errors.sum() < _MOST_DOUBT * rows.shape[0]:
                points = backend.narrow(points)
                values = self._expand(
                    points, single.vectors, kernel.near(norm, gamma, np.float32), loaded.terms
                )
                doubtful = np.flatnonzero(~((np.abs(values) > errors) & np.isfinite(values)).all(axis=0))
                self._tries_single = len(doubtful) < rows.shape[0] / 2
                if len(doubtful):
                    # A lone row is summed in another order than the same row among others.
                    doubtful = np.resize(doubtful, max(len(doubtful), min(rows.shape[0], 2)))
                    points, _ = backend.load(rows[doubtful], loaded.center, 1 << 62, loaded.vectors)
                    values[:, doubtful] = self._expand(points, loaded.vectors, near, loaded.terms)
                return values
        return self._expand(points, loaded.vectors, near, loaded.terms)

    def _expand(self, points: Points, vectors: Points, near: float, terms: Terms) -> np.ndarray:
        formula = self._kernel.formula(self._backend, near, self._expansion.gamma)
        values = self._backend.expand(points, vectors, formula, terms, self._outputs)
        values += self._expansion.intercepts[:, None]
        return values
