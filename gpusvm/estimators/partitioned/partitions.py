"""Training data as runs of rows, which stay where they are. Functions go there, and small results return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ...backends.protocol import Matrix
from ...matrices import row_chunks, row_moments
from ..outline import Tally
from ..targets import require_some_weight
from .sums import Total

# The values at a time whose rows' moments are held.
_MOMENT_VALUES = 1 << 22
_TALLIED_ROWS = 1 << 17


class Partition(NamedTuple):
    """Rows that have passed the estimator's checks. There may be none."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Partition":
        return Partition(self.X[rows].astype(np.float64, copy=False), self.y[rows], self.weights[rows])

    @staticmethod
    def joined(parts: Sequence["Partition"]) -> "Partition":
        matrices, y, weights = zip(*parts, strict=True)
        X = sparse.vstack(matrices, "csr") if any(map(sparse.issparse, matrices)) else np.vstack(matrices)
        return Partition(X, np.concatenate(y), np.concatenate(weights))


class Holder(Protocol):
    """Has an object for each partition, in order, on the machine where that is."""

    @property
    def sharers(self) -> int:
        """How many of them share one budget of memory, at most."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results of `function(number, object, *arguments)`."""

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The `Total` of those results, which are neither sent nor held one by one."""

    def derive(self, function: Callable[..., Any], *arguments: Any) -> "Holder":
        """Like `map`, but the results stay there. One that is lost is derived again."""


class LocalHolder:
    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects, self.sharers = objects, len(objects)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(number, held, *arguments) for number, held in enumerate(self._objects)]

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        total = Total()
        for number, held in enumerate(self._objects):
            total.add(function(number, held, *arguments))
        return total.value

    def derive(self, function: Callable[..., Any], *arguments: Any) -> "LocalHolder":
        return LocalHolder(self.map(function, *arguments))


@dataclass(frozen=True)
class Census:
    """Of all partitions."""

    firsts: np.ndarray  # the number of each partition's first row, and then that of all rows
    width: int
    entries: float  # the values that a row has, on average
    variance: float  # of all values, if it was asked for
    tally: Tally
    weighted: np.ndarray  # partitions x classes, or x 1: the rows with a positive weight

    @property
    def count(self) -> int:
        return int(self.firsts[-1])


def _moments(X: Matrix) -> np.ndarray:
    """For runs of rows: their number, and their values' mean and variance."""
    runs = map(row_moments, row_chunks(X, max(_MOMENT_VALUES * X.shape[0] // max(X.size, 1), 1)))
    return np.reshape([(len(means), means.mean(), own.mean() + means.var()) for means, own in runs], (-1, 3))


def _tallied(part: Partition, tally: Callable[..., Any]) -> Tally | None:
    """A run of rows at a time, as a memory map's are too many for an array of their classes."""
    runs = [slice(first, first + _TALLIED_ROWS) for first in range(0, len(part.y), _TALLIED_ROWS)]
    return Tally.joined([tally(part.y[run], part.weights[run])[0] for run in runs]) if runs else None


def _count(_: int, part: Partition, tally: Callable[..., Any], wants_variance: bool) -> tuple[Any, ...]:
    moments = _moments(part.X) if wants_variance else np.array([[part.X.shape[0], 0, 0]])
    weighted = _tallied(part._replace(weights=part.weights > 0), tally)
    return part.X.shape, part.X.size, moments, _tallied(part, tally), weighted, np.count_nonzero(part.weights)


def _by_class(weighted: Tally | None, count: int, classes: np.ndarray | None) -> np.ndarray:
    """A partition's row of `Census.weighted`."""
    if classes is None:
        return np.array([count])
    counts = np.zeros(len(classes), int)
    if weighted and weighted.classes is not None:
        counts[classes.searchsorted(weighted.classes)] = weighted.weights
    return counts


def take_census(partitions: Holder, tally: Callable[..., Any], wants_variance: bool) -> Census:
    counted = partitions.map(_count, tally, wants_variance)
    shapes, sizes, moments, tallies, weighted, positive = zip(*counted, strict=True)
    counts, widths = np.array(shapes).T
    if len(set(widths)) > 1:
        raise ValueError(
            f"The parts of X have from {widths.min()} to {widths.max()} features. Make them alike."
        )
    if not counts.any():
        raise ValueError("X has no rows. Give it at least one.")
    require_some_weight(any(positive))
    rows, means, variances = np.concatenate(moments).T
    means = means - means[0]  # so that constant data gives exactly 0
    variance = np.average(variances + (means - np.average(means, weights=rows)) ** 2, weights=rows)
    tallies = tuple(filter(None, tallies))
    if (
        len(
            {
                (own.counts.shape if own.classes is None else own.classes.dtype.kind in "OUS")
                for own in tallies
            }
        )
        > 1
    ):
        raise ValueError("The parts of y differ in their columns, or only some hold text. Make them alike.")
    joined = Tally.joined(tallies)
    by_class = np.array([_by_class(*own, joined.classes) for own in zip(weighted, positive, strict=True)])
    entries = sum(sizes) / counts.sum()
    return Census(np.append(0, counts.cumsum()), int(widths[0]), entries, variance, joined, by_class)


def _own_rows(number: int, part: Partition, firsts: np.ndarray, rows: np.ndarray) -> Partition:
    return part.take(rows[slice(*rows.searchsorted(firsts[number : number + 2]))] - firsts[number])


def gathered(partitions: Holder, census: Census, rows: np.ndarray) -> Partition:
    """Those rising rows of the whole."""
    return Partition.joined([part for part in partitions.map(_own_rows, census.firsts, rows) if len(part.y)])
