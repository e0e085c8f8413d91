"""Many classes as two-class tasks, and those tasks' decision values as a class again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from ..problems import Tasks
from ..solver.batch import offsets_of, ranges
from .calibration import couple, couple_code

TaskMaker = Callable[[int, int], Tasks]

_LEAST_CHANCE = 1e-7
_EXHAUSTIVE_CLASSES = 6


def pair_tasks(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int
) -> tuple[np.ndarray, TaskMaker]:
    """Each pair of classes. Its first class is the positive one, unless there are only two."""
    by_class, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=classes)
    starts, pairs = offsets_of(counts), np.argwhere(~np.tri(classes, dtype=bool))
    lengths, sides = counts[pairs].sum(axis=1), [1.0, -1.0] if classes > 2 else [-1.0, 1.0]

    def tasks(first: int, last: int) -> Tasks:
        members = pairs[first:last].ravel()
        chosen = by_class[ranges(starts[members], counts[members])]
        targets = np.array(sides * (last - first)).repeat(counts[members])
        return Tasks(offsets_of(lengths[first:last]), rows[chosen], targets, weights[chosen])

    return lengths, tasks


def column_tasks(
    rows: np.ndarray, outputs: int, columns: Callable[[slice], tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, TaskMaker]:
    """Tasks over the same rows. `columns` gives some tasks' targets, as tasks x rows, and their weights."""

    def tasks(first: int, last: int) -> Tasks:
        targets, weights = columns(slice(first, last))
        weights = np.broadcast_to(weights, targets.shape).ravel()
        offsets = np.arange(last - first + 1) * len(rows)
        return Tasks(offsets, np.tile(rows, last - first), targets.astype(np.float64).ravel(), weights)

    return np.full(outputs, len(rows)), tasks


def code_book(scheme: str, classes: int, random: np.random.RandomState) -> np.ndarray:
    """Classes x outputs: the side that each class takes in each task."""
    if scheme == "ovr":
        return 2 * np.eye(classes, dtype=np.int8) - 1
    if classes <= _EXHAUSTIVE_CLASSES:  # every way to split the classes in two
        splits = np.arange(1, 2 ** (classes - 1))
        return (2 * (splits >> np.arange(classes)[:, None] & 1) - 1).astype(np.int8)
    generator = np.random.default_rng(random.randint(2**31))
    books = (_distinct_halvings(classes, math.ceil(10 * math.log2(classes)), generator) for _ in range(20))
    return min(books, key=lambda book: np.triu(book @ book.T, 1).max()).astype(np.int8)  # the least alike


def _distinct_halvings(classes: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """Classes x count. A split that came twice, on either side, would train the same model twice."""
    halves, splits = 1 - 2 * (np.arange(classes) % 2.0), dict[bytes, np.ndarray]()
    while len(splits) < count:
        split = generator.permutation(halves)
        splits[(split * split[0]).tobytes()] = split
    return np.column_stack(list(splits.values()))


@dataclass(frozen=True)
class Decoder:
    """`scheme` is "ovo", "dag", "ovr", "ecoc" or "multilabel". Two classes are always "ovo"."""

    scheme: str
    classes: np.ndarray  # for "multilabel", the column numbers
    class_weights: np.ndarray
    absent: np.ndarray  # classes with no weight, which are never predicted
    code: np.ndarray  # the code book of "ovr" and "ecoc"; otherwise empty

    @property
    def by_pairs(self) -> bool:
        return self.scheme in ("ovo", "dag")

    @property
    def is_binary(self) -> bool:
        return self.by_pairs and len(self.classes) == 2

    @cached_property
    def _pair_starts(self) -> np.ndarray:
        """The output of pair (i, i + 1); that of (i, j) is j − i − 1 further on."""
        return offsets_of(np.arange(len(self.classes) - 1, 0, -1))

    def _tally(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """For each class, the sum of its pairs' values where it is first less the sum where it is second."""
        totals: np.ndarray = np.zeros((len(self.classes), len(values)), dtype)
        for first, (start, end) in enumerate(zip(self._pair_starts[:-1], self._pair_starts[1:], strict=True)):
            totals[first] += values.T[start:end].sum(axis=0, dtype=dtype)
            totals[first + 1 :] -= values.T[start:end]
        return totals.T

    def _votes(self, first_wins: np.ndarray) -> np.ndarray:
        return self._tally(first_wins, np.int16) + np.arange(len(self.classes))

    def _rounds_survived(self, values: np.ndarray) -> np.ndarray:
        """The decision DAG: the first and last classes still standing meet, k − 1 times."""
        count, classes = len(values), len(self.classes)
        every, low, high = np.arange(count), np.zeros(count, int), np.full(count, classes - 1)
        survived = np.full((count, classes), classes - 1.0)
        for meeting in range(classes - 1):
            low_wins = values[every, self._pair_starts[low] + high - low - 1] > 0
            survived[every, np.where(low_wins, high, low)] = meeting
            low, high = low + ~low_wins, high - low_wins
        return survived

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Rows x classes, with the greatest for the likeliest class. Not for two classes."""
        if self.scheme == "multilabel":
            return values
        if self.scheme == "dag":
            return self._rounds_survived(values)
        if self.scheme == "ovo":  # votes, and less than a third of a vote by confidence to break ties
            confidence = self._tally(values, np.float64)
            return self._votes(values >= 0) + confidence / (3 * (np.abs(confidence) + 1))
        if self.scheme == "ecoc":  # less the mean hinge loss against each class's code word
            losses = np.maximum(1 - values, 0) @ (self.code.T > 0) + np.maximum(1 + values, 0) @ (
                self.code.T < 0
            )
            values = -losses / self.code.shape[1]
        return np.where(self.absent, values.min(axis=1, keepdims=True) - 1, values)

    def predict(self, values: Any, break_ties: bool) -> np.ndarray:
        if self.scheme == "multilabel":
            return (values > 0).astype(int)
        if self.is_binary:
            return self.classes[(values[:, 0] >= 0).astype(np.intp)]
        scores = self._votes(values > 0) if self.scheme == "ovo" and not break_ties else self.scores(values)
        return self.classes[scores.argmax(axis=1)]

    def probabilities(self, values: np.ndarray, sigmoids: np.ndarray) -> np.ndarray:
        logits = values * sigmoids[:, 0] + sigmoids[:, 1]
        if self.is_binary:
            return expit(logits * [-1.0, 1.0])
        chances = np.clip(expit(logits), _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        if self.scheme == "multilabel":
            return chances
        present = ~self.absent
        if self.by_pairs:
            among_present = np.outer(present, present)[np.triu_indices(len(present), 1)]
            shares = couple(chances[:, among_present], int(present.sum()))
        elif self.scheme == "ovr":
            shares = chances[:, present] / chances[:, present].sum(axis=1, keepdims=True)
        else:
            shares = couple_code(chances, self.code[present])
        probabilities = np.zeros((len(values), len(present)))
        probabilities[:, present] = shares
        return probabilities
