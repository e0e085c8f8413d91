"""A fit's outputs as two-class or regression tasks, made a few outputs at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..problems import Tasks
from ..solver.batch import offsets_of, ranges

# Up to here all splits of the classes are no more than the 10·log₂(classes) of a random code book, roughly.
_EXHAUSTIVE_CLASSES = 6


@dataclass(frozen=True)
class TaskSet:
    """The data rows that take part, with their weights and labels."""

    rows: np.ndarray
    weights: np.ndarray
    labels: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each output's number of rows."""
        raise NotImplementedError

    @property
    def strata(self) -> np.ndarray:
        """Each row's class, or 0 where there are none."""
        return self.labels

    def tasks(self, first: int, last: int) -> Tasks:
        """Those of the outputs [first, last)."""
        raise NotImplementedError

    def take(self, positions: np.ndarray) -> Self:
        return replace(
            self, rows=self.rows[positions], weights=self.weights[positions], labels=self.labels[positions]
        )


@dataclass(frozen=True)
class PairTasks(TaskSet):
    """Each pair of classes. Its first class is the positive one, unless there are only two."""

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = np.bincount(self.labels)
        # NumPy sorts integers of up to 16 bits in linear time.
        by_class = np.argsort(self.labels.astype(np.min_scalar_type(len(counts))), kind="stable")
        classes = np.arange(len(counts))
        return by_class, counts, np.array((classes[:, None] < classes).nonzero()).T

    @cached_property
    def lengths(self) -> np.ndarray:
        _, counts, pairs = self._layout
        return counts[pairs[:, 0]] + counts[pairs[:, 1]]

    def tasks(self, first: int, last: int) -> Tasks:
        by_class, counts, pairs = self._layout
        members, sides = pairs[first:last].ravel(), [1.0, -1.0] if len(counts) > 2 else [-1.0, 1.0]
        chosen = by_class[ranges(offsets_of(counts)[members], counts[members])]
        targets = np.full((last - first, 2), sides).repeat(counts[members])
        return Tasks(
            offsets_of(self.lengths[first:last]), self.rows.take(chosen), targets, self.weights.take(chosen)
        )


@dataclass(frozen=True)
class ColumnTasks(TaskSet):
    """Tasks over the same rows. A label is a row of `table`, which has each output's targets as a column."""

    table: np.ndarray
    labels_are_classes: bool = False
    side_weights: np.ndarray | None = None  # outputs x 2, for the negative and the positive rows

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.full(self.table.shape[1], len(self.rows))

    @property
    def strata(self) -> np.ndarray:
        return self.labels * self.labels_are_classes

    def tasks(self, first: int, last: int) -> Tasks:
        table = self.table[:, first:last].T.astype(np.float64)
        targets = table.take(self.labels, axis=1)
        if self.side_weights is None:
            weights = np.tile(self.weights, last - first)
        else:
            negative, positive = self.side_weights[first:last].T[:, :, None]
            weights = np.take(np.where(table > 0, positive, negative), self.labels, axis=1)
            weights *= self.weights
        offsets = np.arange(last - first + 1) * len(self.rows)
        return Tasks(offsets, np.tile(self.rows, last - first), targets.ravel(), weights.ravel())


def code_book(scheme: str, classes: int, random: Callable[[], np.random.RandomState]) -> np.ndarray:
    """Classes x outputs: the side that each class takes in each task. Seeding is dear, so it is lazy."""
    if scheme == "ovr":
        return 2 * np.eye(classes, dtype=np.int8) - 1
    if classes <= _EXHAUSTIVE_CLASSES:  # every way to split the classes in two
        splits = np.arange(1, 2 ** (classes - 1))
        return (2 * (splits >> np.arange(classes)[:, None] & 1) - 1).astype(np.int8)
    generator = np.random.default_rng(random().randint(2**31))
    books = (_distinct_halvings(classes, math.ceil(10 * math.log2(classes)), generator) for _ in range(20))
    return min(books, key=lambda book: np.triu(book @ book.T, 1).max()).astype(np.int8)  # the least alike


def _distinct_halvings(classes: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """Classes x count. A split that came twice, on either side, would train the same model twice."""
    halves, splits = 1 - 2 * (np.arange(classes) % 2.0), dict[bytes, np.ndarray]()
    while len(splits) < count:
        split = generator.permutation(halves)
        splits[(split * split[0]).tobytes()] = split
    return np.column_stack(list(splits.values()))
