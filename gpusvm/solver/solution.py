"""What the solver returns."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .batch import Batch


class Ending(IntEnum):
    """How a problem ended, from best to worst."""

    CONVERGED = 0
    PRECISION_FLOOR = 1  # float64 cannot resolve the tolerance
    STEP_LIMIT = 2
    TIME_LIMIT = 3
    UNBOUNDED = 4  # a hard margin on inseparable data
    NON_FINITE = 5
    CRAWLING = 6  # only within the solver: on its way to the rescue
    IMPORTED = 7  # only outside the solver: read from a file that says nothing of its fit

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


REPORT = np.dtype(
    [
        ("ending", "i8"),
        ("steps", "i8"),
        ("rounds", "i8"),
        ("rescues", "i8"),
        ("patience", "f8"),  # scales the steps before the next rescue; 0 ends the problem there
        ("rescued_objective", "f8"),  # after the last rescue
        ("kernel_values", "f8"),  # computed or read from a cache
        ("violation", "f8"),  # NaN if a time limit left no time to measure it
        ("objective", "f8"),
        ("gap", "f8"),
        ("multiplier", "f8", (2,)),  # of each group's sum
        ("low", "f8", (2,)),  # each group's least gradient that can rise
        ("error", "f8"),  # bounds the rounding error of each extreme
        ("no_margin", "?"),  # a `by_margin` problem whose optimum is w = 0, as far as float64 can tell
    ],
    align=True,
)

#: One problem's state as one round began. The objective is tracked in the round's own precision.
HISTORY = np.dtype([("problem", "i8"), ("round", "i8"), ("objective", "f8"), ("violation", "f8")])


@dataclass(frozen=True)
class Solution:
    beta: np.ndarray  # by variable
    held_out: np.ndarray  # by variable: Kβ at the held-out rows, and 0 elsewhere
    reports: np.ndarray  # by problem
    history: np.ndarray  # sorted by problem

    def part(self, batch: Batch, first: int, last: int) -> "Solution":
        """The solution of problems [first, last) of `batch`, numbered from 0."""
        variables = slice(batch.offsets[first], batch.offsets[last])
        history = self.history[slice(*np.searchsorted(self.history["problem"], [first, last]))].copy()
        history["problem"] -= first
        return Solution(self.beta[variables], self.held_out[variables], self.reports[first:last], history)
