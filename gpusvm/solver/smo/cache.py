"""Where dot products are stored: nowhere, in a whole Gram matrix, or by rows as they are needed.

Caches hold dot products, not kernel values, so that problems with different γ share them.
"""

import numpy as np
from numpy.typing import DTypeLike

from ...backends.layout import BLOCK
from .. import costs
from ..batch import Batch
from ..data import TrainingData
from ..settings import Deadline, overrides
from .slicing import SlicedStages
from .waves import room_for_waves

# More segments than this, or shorter ones on average, cost more in bookkeeping than they save in products.
_MOST_SEGMENTS, _SHORTEST_SEGMENT = 128, 256


def plan_storage(
    data: TrainingData, batch: Batch, dtype: DTypeLike, stages: SlicedStages, deadline: Deadline
) -> "RowCache | None":
    """Compute the Gram matrix, or make a row cache, where that pays and fits beside the waves."""
    storage, count, work = overrides().storage, data.count, data.rows.work
    if data.gram or data.cells or storage == "none" or (storage is None and work < data.profile.cache_work):
        return None
    room = data.room - room_for_waves(data, batch)
    if storage is None:
        # A Gram matrix rounds differently, so calibration folds have no say: they must not change the model.
        primary = batch.take(np.arange(len(batch) - batch.auxiliary))
        is_quick = count**2 * work / data.profile.rate <= deadline.seconds_left / 2
        if 8 * count**2 <= room and is_quick and costs.gram_pays(primary, count, work, data.is_linear):
            storage = "gram"
    if storage == "gram":
        _compute_gram(data, batch, stages)
        return None
    capacity = min(count, room // (count * np.dtype(dtype).itemsize))
    if data.is_linear or capacity < min(count, 2 * data.profile.capacity):  # two rounds' rows must fit
        return None
    return RowCache(data, batch, dtype, overrides().cached_rows or capacity, stages)


def _segments(batch: Batch, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the data rows alike where the same problems use them. Also each use's row and problem."""
    taking_part = batch.lower < batch.upper
    rows, owners = batch.rows[taking_part], np.repeat(np.arange(len(batch)), batch.lengths)[taking_part]
    marks = np.random.default_rng(0).integers(1 << 30, size=len(batch))
    return np.unique(np.bincount(rows, marks[owners], count), return_inverse=True)[1], rows, owners


def _compute_gram(data: TrainingData, batch: Batch, stages: SlicedStages) -> None:
    count, backend = data.count, data.backend
    # By segment, so that a class pair reads whole cache lines.
    rows = np.argsort(_segments(batch, count)[0], kind="stable").astype(np.int32)
    columns, places = backend.upload(rows), backend.upload(np.argsort(rows).astype(np.int32))
    gram = data.no_cache._replace(
        dots64=backend.empty(count**2, np.float64), slot=places, column=places, stride=count
    )
    stages.fill(data.rows.exact, gram, rows, columns, np.array([(0, count, 0, count)], BLOCK), True)
    data.gram = gram


class RowCache:
    """The dot products of recently moved rows, shared by all problems; the least recently used go first.

    Columns are ordered in segments of rows that the same problems use, such as a class. A row's segment is
    computed when a problem first needs it, so a class pair pays for its own two classes only.
    """

    def __init__(
        self, data: TrainingData, batch: Batch, dtype: DTypeLike, capacity: int, stages: SlicedStages
    ) -> None:
        self._data, self._stages, self._points = data, stages, data.rows.points(data.backend, dtype)
        count, backend = data.count, data.backend
        segment, rows, owners = _segments(batch, count)
        segments = segment.max() + 1
        if segments > min(_MOST_SEGMENTS, count / _SHORTEST_SEGMENT):
            segment, segments = np.zeros(count, int), 1
        self._needs = np.zeros((len(batch), segments), bool)
        self._needs[owners, segment[rows]] = True
        self._bounds = np.concatenate([[0], np.bincount(segment).cumsum()])
        by_column = np.argsort(segment, kind="stable").astype(np.int32)
        self._rows_by_column = backend.upload(by_column)

        self._slot = np.full(count, -1, np.int32)
        self._owner = np.full(capacity, -1, np.int32)
        self._filled = np.zeros((capacity, segments), bool)
        self._last_use = np.zeros(capacity, np.int64)
        self._taken = self._clock = 0
        #: Grows whenever a row that has moved is not, or no longer, in the cache.
        self.evictions = 0
        self.bytes = capacity * (count * np.dtype(dtype).itemsize + segments)
        stored = {"dots32" if dtype == np.float32 else "dots64": backend.empty(capacity * count, dtype)}
        column = backend.upload(np.argsort(by_column).astype(np.int32))
        self.stored = data.no_cache._replace(
            **stored, slot=backend.empty(count, np.int32), column=column, stride=count
        )

    def admit(self, rows: np.ndarray, problems: np.ndarray) -> bool:
        """Make each row ready for its problem, or return False if they do not all fit."""
        distinct = np.unique(rows)
        if len(distinct) > len(self._owner):
            self.evictions += 1
            return False
        self._clock += 1
        slots = self._slot[distinct]
        self._last_use[slots[slots >= 0]] = self._clock
        if (slots < 0).any():
            self._assign_slots(distinct[slots < 0])

        entries, segments = np.nonzero(self._needs[problems] & ~self._filled[self._slot[rows]])
        if len(entries):
            segments, missing = np.divmod(
                np.unique(segments * self._data.count + rows[entries]), self._data.count
            )
            self._fill(segments, missing.astype(np.int32))
            self._filled[self._slot[missing], segments] = True
        return True

    def _assign_slots(self, rows: np.ndarray) -> None:
        if self._taken + len(rows) <= len(self._owner):
            slots = np.arange(self._taken, self._taken + len(rows), dtype=np.int32)
        else:
            slots = np.argpartition(self._last_use, len(rows) - 1)[: len(rows)].astype(np.int32)
            evicted = self._owner[slots]
            self._slot[evicted[evicted >= 0]] = -1
            self._filled[slots] = False
            self.evictions += 1
        self._taken += len(rows)
        self._slot[rows], self._owner[slots], self._last_use[slots] = slots, rows, self._clock
        self._data.backend.scatter(self.stored.slot, rows, slots)

    def _fill(self, segments: np.ndarray, rows: np.ndarray) -> None:
        present, first, counts = np.unique(segments, return_index=True, return_counts=True)
        blocks = np.empty(len(present), BLOCK)
        blocks["first"], blocks["last"] = first, first + counts
        blocks["first_column"], blocks["last_column"] = self._bounds[present], self._bounds[present + 1]
        self._stages.fill(self._points, self.stored, rows, self._rows_by_column, blocks, False)
