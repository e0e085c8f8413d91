"""A cache of the dot products of the rows that move."""

import numpy as np
from numpy.typing import DTypeLike

from ...backends.layout import BLOCK
from ..batch import Batch
from ..data import TrainingData
from .slicing import SlicedStages

# More segments than this, or shorter ones on average, cost more in bookkeeping than they save in products.
_MOST_SEGMENTS, _SHORTEST_SEGMENT = 128, 256


def segments_of(batch: Batch, count: int) -> np.ndarray:
    """Number the data rows alike where the same problems train on them."""
    marks = np.random.default_rng(0).integers(1 << 30, size=len(batch)).repeat(batch.lengths)
    sums = np.bincount(batch.rows, marks * (batch.lower < batch.upper), count)
    return np.unique(sums, return_inverse=True)[1].astype(np.int32)


def _distinct(values: np.ndarray) -> np.ndarray:
    """In rising order. `np.unique` hashes integers, which takes several times as long."""
    values, is_new = np.sort(values), np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    return values.compress(is_new)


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
        segment, taking_part = segments_of(batch, count), batch.lower < batch.upper
        segments = int(segment.max()) + 1
        if segments > min(_MOST_SEGMENTS, count / _SHORTEST_SEGMENT):
            segment, segments = np.zeros(count, int), 1
        self._needs = np.zeros((len(batch), segments), bool)
        needed = (segments * np.arange(len(batch))).repeat(batch.lengths) + segment.take(batch.rows)
        self._needs.put(needed[taking_part], True)
        self._bounds = np.concatenate([[0], np.bincount(segment).cumsum()])
        by_column = np.argsort(segment.astype(np.int16), kind="stable").astype(np.int32)  # by radix
        self._rows_by_column = backend.upload(by_column)

        self._slot = np.full(count, -1, np.int32)
        self._owner = np.full(capacity, -1, np.int32)
        self._filled = np.zeros((capacity, segments), bool)
        self._last_use = np.zeros(capacity, np.int64)
        self._taken = self._clock = 0
        #: Grows whenever a row that has moved is not, or no longer, in the cache.
        self.evictions = 0
        self.bytes = capacity * (count * np.dtype(dtype).itemsize + segments)
        column = np.empty(count, np.int32)
        column[by_column] = np.arange(count)
        self.stored = data.new_cache(capacity, count, dtype)._replace(
            slot=backend.empty(count, np.int32), column=backend.upload(column)
        )

    def admit(self, rows: np.ndarray, problems: np.ndarray) -> bool:
        """Make each row ready for its problem, or return False if they do not all fit."""
        distinct = _distinct(rows)
        if len(distinct) > len(self._owner):
            self.evictions += 1
            return False
        self._clock += 1
        slots = self._slot[distinct]
        self._last_use[slots[slots >= 0]] = self._clock
        if (slots < 0).any():
            self._assign_slots(distinct[slots < 0])

        lacking = self._needs.take(problems, axis=0) > self._filled.take(self._slot.take(rows), axis=0)
        entries, segments = np.divmod(np.flatnonzero(lacking), lacking.shape[1])
        if len(entries):
            segments, missing = np.divmod(
                _distinct(segments * self._data.count + rows[entries]), self._data.count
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
        """`segments` are in rising order, one for each row."""
        ends = segments.searchsorted(np.arange(len(self._bounds)))
        present = np.flatnonzero(ends[1:] > ends[:-1])
        blocks = np.empty(len(present), BLOCK)
        blocks["first"], blocks["last"] = ends[present], ends[present + 1]
        blocks["first_column"], blocks["last_column"] = self._bounds[present], self._bounds[present + 1]
        self._stages.fill(self._points, self.stored, rows, self._rows_by_column, blocks, False)
