"""What a solver returns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from .batch import Batch


class Ending(IntEnum):
    """How a problem ended, from best to worst."""

    CONVERGED = 0
    PRECISION_FLOOR = 1  # float64 cannot resolve the tolerance
    STEP_LIMIT = 2
    TIME_LIMIT = 3  # the model is that of a sample
    UNBOUNDED = 4  # a hard margin on inseparable data
    NON_FINITE = 5
    IMPORTED = 6  # the model was read from a file that says nothing of its fit

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


REPORT = np.dtype(
    [
        ("ending", "i8"),
        ("steps", "i8"),
        ("serial_steps", "i8"),  # of each round, those of its longest working set
        ("rounds", "i8"),
        ("kernel_values", "f8"),  # computed or read from a cache
        ("violation", "f8"),
        ("error", "f8"),  # bounds the rounding error of each extreme that the violation is taken between
        ("objective", "f8"),
        ("objective_error", "f8"),
        ("gap", "f8"),
        ("squared_norm", "f8"),  # of w, for a `Batch.primal` only
        ("spread", "f8"),  # the range of Kβ
        ("multiplier", "f8", (2,)),  # of each group's sum
        ("low", "f8", (2,)),  # each group's least gradient that can rise
        ("no_margin", "?"),  # a `by_margin` problem whose optimum is w = 0, as far as can be told
    ],
    align=True,
)

#: One problem's state as one round began. The objective is tracked in the round's own precision.
HISTORY = np.dtype([("problem", "i8"), ("round", "i8"), ("objective", "f8"), ("violation", "f8")])


def margin_of(multipliers: np.ndarray) -> np.ndarray:
    """What a `by_margin` model divides β by."""
    return (multipliers[..., 0] - multipliers[..., 1]) / 2


@dataclass(frozen=True)
class Solution:
    beta: np.ndarray  # by variable
    held_out: np.ndarray  # by variable: Kβ, at least at the held-out rows
    reports: np.ndarray  # by problem
    history: np.ndarray  # sorted by problem
    #: Of a `Batch.primal`, whose β is empty: problems x the features of the data's X.
    weights: Any = None

    def of_problems(self, batch: Batch, first: int, last: int) -> "Solution":
        """The solution of problems [first, last) of `batch`, numbered from 0."""
        variables = slice(batch.offsets[first], batch.offsets[last])
        history = self.history[slice(*np.searchsorted(self.history["problem"], [first, last]))].copy()
        history["problem"] -= first
        weights = None if self.weights is None else self.weights[first:last]
        return Solution(
            self.beta[variables], self.held_out[variables], self.reports[first:last], history, weights
        )
