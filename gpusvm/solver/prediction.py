"""One call's evaluation of an expansion on a back end, in chunks of rows that fit the budget."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from ..backends import backend_for_prediction
from ..backends.layout import Points, Terms
from ..backends.protocol import Matrix
from ..kernels import Reach
from ..matrices import center_of, dense_if_cheap, row_chunk
from .data import require_no_overflow
from .limits import memory_budget, too_large, with_retries

if TYPE_CHECKING:
    from .expansion import Expansion

#: Rows go through in chunks of about this many bytes, however much memory there is.
CHUNK_BYTES = {"cpu": 16 << 20, "cuda": 1 << 30}
#: For each decision value, on its way to a class or a probability. Coupling pairs takes the most.
OUTPUT_BYTES = 112

_CHUNK_SECONDS = 0.5
_LEAST_CHUNK = 64


class _Loaded(NamedTuple):
    vectors: Points
    center: np.ndarray | None
    norm: float
    terms: Terms
    used: int


class Prediction:
    def __init__(self, expansion: "Expansion", X: Matrix, device: str, limit: int | str | None) -> None:
        assert expansion.kernel is not None
        self._expansion, self._kernel, self._X = expansion, expansion.kernel, X
        self._outputs, self._vectors = expansion.coefficients.shape
        self._work_per_row = 2 * (16 * self._vectors + expansion.vectors.size + expansion.coefficients.nnz)
        self._backend = backend_for_prediction(device, X, X.shape[0] * self._work_per_row)
        self._on_cpu = self._backend.name == "cpu"
        # The CPU's form is kept between calls: loading costs more than predicting a few rows.
        self._loaded: _Loaded | None = expansion.__dict__.get("_on_cpu") if self._on_cpu else None
        needed = self._row_bytes(X.shape[1]) + (0 if self._loaded else 32 * expansion.vectors.size)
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
        self._loaded, self._is_paid_for = None, False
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
        loaded = _Loaded(
            points, center, float(backend.read(points.norms).max()), backend.terms(coefficients), used
        )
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
        backend, gamma, X, (count, width) = self._backend, self._expansion.gamma, self._X, self._X.shape
        self._loaded = loaded = self._loaded or self._load()
        densify = sparse.issparse(X) and (loaded.center is not None or not loaded.vectors.sparse)
        entries = X.nnz // count if sparse.issparse(X) and not densify else width
        rows = row_chunk(X, self._done, self._chunk_rows(loaded, entries))
        points, _ = backend.load(rows.toarray() if densify else rows, loaded.center, 1 << 62, loaded.vectors)
        norm = max(loaded.norm, float(backend.read(points.norms).max()))
        rounding = self._kernel.rounding(Reach(norm, min(width, 4096), gamma), np.float64)
        require_no_overflow(norm, rounding)
        formula = self._kernel.formula(backend, rounding.near, gamma)
        values = backend.expand(points, loaded.vectors, formula, loaded.terms, self._outputs)
        values += self._expansion.intercepts[:, None]
        return values.T
