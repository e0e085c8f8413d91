"""Where kernel values come from: recomputed, a whole Gram matrix, or rows kept as they are needed.

Caches hold dot products, not kernel values, so that problems with different γ share them.
"""

import numpy as np
from numpy.typing import DTypeLike

from ..backends.layout import BLOCK, Cache
from .batch import Batch
from .data import TrainingData
from .deadline import Deadline, TimeUp, pieces

_MOST_SEGMENTS = 128
_SHORTEST_SEGMENT = 256
#: Reading a stored product costs about as much as this many multiply-adds.
READ_WORK = 48


def _expected_rows(batch: Batch) -> np.ndarray:
    """A guess at how many of a problem's variables are ever a source."""
    sizes, firsts = batch.sizes, batch.offsets[:-1]
    # Where a row has two variables, as in regression, one of them usually ends off its bound.
    twinned = batch.rows[firsts] == batch.rows[firsts + (sizes > 1)]
    started = np.add.reduceat(batch.start != 0, firsts, dtype=np.int64)
    return np.minimum(sizes, 400 + np.where(twinned, 0.3, 0.1) * sizes + started)


def _segments(batch: Batch, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the data rows alike where the same problems use them. Also each use's row and problem."""
    taking_part = batch.lower < batch.upper
    rows, owners = batch.rows[taking_part], np.repeat(np.arange(len(batch)), batch.lengths)[taking_part]
    marks = np.random.default_rng(0).integers(1 << 30, size=len(batch))
    return np.unique(np.bincount(rows, marks[owners], count), return_inverse=True)[1], rows, owners


def keep_whole_gram(data: TrainingData, batch: Batch, room: int, deadline: Deadline) -> None:
    """Compute all dot products once, if they fit and the problems would compute more than that."""
    count, backend = data.count, data.backend
    if data.gram or data.work < backend.profile.cache_work or 8 * count**2 > room:
        return
    moving = _expected_rows(batch)
    if data.is_linear:  # only working sets need products
        needed = 3 * np.square(np.minimum(moving, 1000)).sum()
    else:  # updates, then working sets and the certificate
        needed = moving @ batch.lengths + 3 * moving @ moving
    if needed * (data.work - READ_WORK) < count**2 * data.work:
        return
    if count**2 * data.work / backend.profile.rate > deadline.seconds_left / 2:  # steps must come first
        return
    # By segment, so that a class pair reads whole cache lines.
    rows = np.argsort(_segments(batch, count)[0], kind="stable").astype(np.int32)
    columns, places = backend.upload(rows), backend.upload(np.argsort(rows).astype(np.int32))
    gram = data.no_cache._replace(
        dots64=backend.empty(count**2, np.float64), slot=places, column=places, stride=count
    )
    try:
        for start, end in pieces(backend, count**2 * data.work, deadline):
            # A triangle's area grows with the square of its side.
            strip = np.array([(0, count, round(count * start**0.5), round(count * end**0.5))], BLOCK)
            backend.fill(data.points(np.float64), gram, rows, columns, strip, True)
    except TimeUp:
        return
    data.gram = gram
    data.used += 8 * count**2


class RowCache:
    """The dot products of recently moved rows, shared by all problems; the least recently used go first.

    Columns are ordered in segments of rows that the same problems use, such as a class. A row's segment is
    computed when a problem first needs it, so a class pair pays for its own two classes only.
    """

    def __init__(self, data: TrainingData, batch: Batch, dtype: DTypeLike, capacity: int) -> None:
        self._data, self._dtype = data, dtype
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
        self.losses = 0
        self.bytes = capacity * (count * np.dtype(dtype).itemsize + segments)
        stored = {"dots32" if dtype == np.float32 else "dots64": backend.empty(capacity * count, dtype)}
        column = backend.upload(np.argsort(by_column).astype(np.int32))
        self.cache: Cache = data.no_cache._replace(
            **stored, slot=backend.empty(count, np.int32), column=column, stride=count
        )

    @classmethod
    def if_worthwhile(
        cls, data: TrainingData, batch: Batch, dtype: DTypeLike, room: int
    ) -> "RowCache | None":
        profile = data.backend.profile
        if data.gram or data.is_linear or data.work < profile.cache_work:
            return None
        capacity = min(data.count, room // (data.count * np.dtype(dtype).itemsize))
        return (
            cls(data, batch, dtype, capacity) if capacity >= min(data.count, 2 * profile.capacity) else None
        )

    def admit(self, rows: np.ndarray, problems: np.ndarray, deadline: Deadline) -> bool:
        """Make each row ready for its problem, or return False if they do not all fit."""
        distinct = np.unique(rows)
        if len(distinct) > len(self._owner):
            self.losses += 1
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
            self._fill(segments, missing.astype(np.int32), deadline)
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
            self.losses += 1
        self._taken += len(rows)
        self._slot[rows], self._owner[slots], self._last_use[slots] = slots, rows, self._clock
        self._data.backend.scatter(self.cache.slot, rows, slots)

    def _fill(self, segments: np.ndarray, rows: np.ndarray, deadline: Deadline) -> None:
        present, first, counts = np.unique(segments, return_index=True, return_counts=True)
        left, widths = self._bounds[present], np.diff(self._bounds)[present]
        blocks = np.empty(len(present), BLOCK)
        blocks["first"], blocks["last"] = first, first + counts
        backend, points = self._data.backend, self._data.points(self._dtype)
        for start, end in pieces(backend, counts @ widths * self._data.work, deadline):
            blocks["first_column"], blocks["last_column"] = left + widths * start, left + widths * end
            backend.fill(points, self.cache, rows, self._rows_by_column, blocks, False)
