"""What all rows of a fit have in common. It follows from a few sums, so the rows need not be in one place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..prediction import ClassDecoder, Decoder
from .tasks import ColumnTasks, PairTasks, TaskSet


class Tally(NamedTuple):
    """The rows and weights of each class. With no `classes`, of each column's zeros and its ones."""

    classes: np.ndarray | None
    counts: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_columns(cls, y: np.ndarray, weights: np.ndarray) -> "Tally":
        sides = y == 0, y != 0
        counts = np.column_stack([np.count_nonzero(side, axis=0) for side in sides])
        return cls(None, counts, np.column_stack([np.einsum("i,ij->j", weights, side) for side in sides]))

    @staticmethod
    def joined(parts: Sequence["Tally"]) -> "Tally":
        labels, counts, weights = zip(*parts, strict=True)
        if labels[0] is None:
            return Tally(None, np.sum(counts, axis=0), np.sum(weights, axis=0))
        classes, places = np.unique(np.concatenate(labels), return_inverse=True)
        return Tally(classes, *(np.bincount(places, np.concatenate(sums)) for sums in (counts, weights)))


@dataclass(frozen=True)
class Outline:
    """A row's targets are its number among the classes or, if there are none, a value for each output."""

    decoder: Decoder
    outputs: int
    variables_per_row: int = 1
    class_factors: np.ndarray | None = None  # of the rows' weights
    side_weights: np.ndarray | None = None  # as `ColumnTasks` has them

    @property
    def _by_class(self) -> ClassDecoder | None:
        decoder = self.decoder
        return decoder if isinstance(decoder, ClassDecoder) and decoder.scheme != "multilabel" else None

    @property
    def strata(self) -> int:
        return len(self._by_class.classes) if self._by_class else 1

    @property
    def tasks_per_row(self) -> int:
        return self.strata - 1 if self._by_class and self._by_class.by_pairs else self.outputs

    @property
    def no_y(self) -> np.ndarray:
        return self._by_class.classes[:0] if self._by_class else np.zeros((0, self.outputs))

    def targets_of(self, y: np.ndarray) -> np.ndarray:
        return self._by_class.classes.searchsorted(y) if self._by_class else y

    def strata_of(self, y: np.ndarray) -> np.ndarray:
        return self.targets_of(y) if self._by_class else np.zeros(len(y), int)

    def with_each_class(self, targets: np.ndarray) -> np.ndarray:
        """These targets, and then one more of each class, or just one more."""
        return np.concatenate(
            [targets, np.arange(self.strata) if self._by_class else np.ones((1, self.outputs))]
        )

    def task_set(self, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> TaskSet:
        if not (decoder := self._by_class):
            table = 2 * targets.astype(np.int8) - 1 if isinstance(self.decoder, ClassDecoder) else targets
            return ColumnTasks(rows, weights, np.arange(len(rows)), table, side_weights=self.side_weights)
        if self.class_factors is not None:
            weights = weights * self.class_factors[targets]
        if decoder.by_pairs:
            return PairTasks(rows, weights, targets)
        return ColumnTasks(rows, weights, targets, decoder.code, True, self.side_weights)

    def weighted(self, task_set: TaskSet) -> TaskSet:
        """Without the rows of no weight. One of each weightless class stays, so that no task is empty."""
        if (keep := task_set.weights > 0).all():
            return task_set
        if self._by_class:
            keep[[np.argmax(task_set.labels == label) for label in np.flatnonzero(self._by_class.absent)]] = (
                True
            )
        return task_set.take(np.flatnonzero(keep))
