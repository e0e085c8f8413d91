"""The rows that a linear model weighs, on a back end."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ...backends.layout import Points
from ...backends.linear_stages import LINEAR_JOB, Variables
from ...backends.protocol import Backend
from ..batch import Batch, offsets_of, ranges


class Losses(NamedTuple):
    """The variables of some problems on the host. Each has a loss of the gradient x̃·w + `linear`."""

    offsets: np.ndarray  # a problem may have no variables
    rows: np.ndarray
    linear: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "Losses":
        """Held-out rows, and rows of no weight, have a bound of 0."""
        return cls(batch.offsets, batch.rows, batch.linear, batch.lower + batch.upper)

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def at(self, places: np.ndarray) -> "Losses":
        """The variables at those rising places."""
        return Losses(places.searchsorted(self.offsets), *(field.take(places) for field in self[1:]))

    def of_problems(self, problems: np.ndarray) -> "Losses":
        if len(problems) == len(self.offsets) - 1:
            return self
        lengths = self.lengths[problems]
        if problems[-1] - problems[0] + 1 == len(problems):
            run = slice(self.offsets[problems[0]], self.offsets[problems[-1] + 1])
            return Losses(offsets_of(lengths), *(field[run] for field in self[1:]))
        places = ranges(self.offsets[problems], lengths)
        return Losses(offsets_of(lengths), *(field.take(places) for field in self[1:]))

    def by_variable(self, values: np.ndarray) -> np.ndarray:
        """A value for each problem, in a form that broadcasts."""
        return values[:1] if (values == values[0]).all() else values.repeat(self.lengths)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each problem, the sum of its variables' values."""
        totals, has_any = np.zeros(len(self.offsets) - 1), self.lengths > 0
        totals[has_any] = np.add.reduceat(values, self.offsets[:-1][has_any], dtype=np.float64)
        return totals

    def jobs(self) -> np.ndarray:
        jobs = np.zeros(len(self.offsets) - 1, LINEAR_JOB)
        jobs["first"], jobs["last"] = self.offsets[:-1], self.offsets[1:]
        return jobs


class RowStages(NamedTuple):
    """Those of `LinearStages`, without their first argument."""

    products: Callable[..., None]
    sums: Callable[..., np.ndarray]
    squares: Callable[..., np.ndarray]


class Features(Protocol):
    """Weights have `width` entries for the features, then those of the `intercepts`."""

    backend: Backend
    width: int

    def values(self, losses: Losses, weights: np.ndarray) -> np.ndarray:
        """Each variable's x̃·w."""

    def sums(self, losses: Losses, beta: np.ndarray, intercepts: int) -> np.ndarray:
        """Each problem's Σ β·x̃."""

    def stages(self, losses: Losses) -> RowStages:
        """For `Variables` on the back end that are these losses."""


class LoadedFeatures:
    """Features that are on the back end as they are."""

    def __init__(self, backend: Backend, points: Points) -> None:
        self.backend, self.points, self.width = backend, points, points.width
        #: The values that a row has, on average.
        self.entries = points.values.size / max(points.norms.size, 1)

    def _variables(self, losses: Losses, intercepts: int) -> Variables:
        """For the stages that take only sums over rows."""
        backend, none = self.backend, self.backend.empty(0, np.float64)
        bounds = backend.upload(losses.bounds) if intercepts == 2 else none
        return Variables(backend.upload(losses.rows), bounds, none, none, none, none, none, intercepts, False)

    def values(self, losses: Losses, weights: np.ndarray) -> np.ndarray:
        backend, variables = self.backend, self._variables(losses, weights.shape[1] - self.width)
        values = backend.empty(len(losses.rows), np.float64)
        backend.linear.products(self.points, variables, losses.jobs(), weights, values)
        return backend.read(values)

    def sums(self, losses: Losses, beta: np.ndarray, intercepts: int) -> np.ndarray:
        variables, coefficients = self._variables(losses, intercepts), self.backend.upload(beta)
        return self.backend.linear.sums(self.points, variables, losses.jobs(), coefficients)

    def stages(self, losses: Losses) -> RowStages:
        linear, points = self.backend.linear, self.points
        return RowStages(
            partial(linear.products, points), partial(linear.sums, points), partial(linear.squares, points)
        )
