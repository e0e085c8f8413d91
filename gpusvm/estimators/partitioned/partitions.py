"""Training data as runs of rows, which stay where they are. Functions go there, and small results return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ...backends.protocol import Matrix
from ...matrices import require_finite, row_chunks, row_moments
from ..outline import Tally

# The values at a time whose rows' moments are held.
_MOMENT_VALUES = 1 << 22


class Partition(NamedTuple):
    """Rows that have passed the estimator's checks, but for NaN and infinity. There may be none."""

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

    #: How many of them share the memory of one machine, at most.
    sharers: int

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results of `function(number, object, *arguments)`."""

    def derive(self, function: Callable[..., Any], *arguments: Any) -> "Holder":
        """Like `map`, but the results stay there. One that is lost is derived again."""


class LocalHolder:
    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects, self.sharers = objects, len(objects)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(number, held, *arguments) for number, held in enumerate(self._objects)]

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

    @property
    def count(self) -> int:
        return int(self.firsts[-1])


def _moments(X: Matrix) -> np.ndarray:
    """For runs of rows: their number, and their values' mean and variance."""
    runs = map(row_moments, row_chunks(X, max(_MOMENT_VALUES * X.shape[0] // max(X.size, 1), 1)))
    return np.reshape([(len(means), means.mean(), own.mean() + means.var()) for means, own in runs], (-1, 3))


def _count(_: int, part: Partition, tally: Callable[..., Any], wants_variance: bool) -> tuple[Any, ...]:
    require_finite(part.X, "X")
    moments = _moments(part.X) if wants_variance else np.array([[part.X.shape[0], 0, 0]])
    return part.X.shape, part.X.size, moments, tally(part.y, part.weights)[0] if len(part.y) else None


def take_census(partitions: Holder, tally: Callable[..., Any], wants_variance: bool) -> Census:
    shapes, sizes, moments, tallies = zip(*partitions.map(_count, tally, wants_variance), strict=True)
    counts, widths = np.array(shapes).T
    if len(set(widths)) > 1:
        raise ValueError(
            f"The parts of X have from {widths.min()} to {widths.max()} features. Make them alike."
        )
    if not counts.any():
        raise ValueError("X has no rows. Give it at least one.")
    rows, means, variances = np.concatenate(moments).T
    means = means - means[0]  # so that constant data gives exactly 0
    variance = np.average(variances + (means - np.average(means, weights=rows)) ** 2, weights=rows)
    joined = Tally.joined([tally for tally in tallies if tally is not None])
    return Census(np.append(0, counts.cumsum()), int(widths[0]), sum(sizes) / counts.sum(), variance, joined)


def _own_rows(number: int, part: Partition, firsts: np.ndarray, rows: np.ndarray) -> Partition:
    return part.take(rows[slice(*rows.searchsorted(firsts[number : number + 2]))] - firsts[number])


def gathered(partitions: Holder, census: Census, rows: np.ndarray) -> Partition:
    """Those rising rows of the whole."""
    return Partition.joined([part for part in partitions.map(_own_rows, census.firsts, rows) if len(part.y)])
