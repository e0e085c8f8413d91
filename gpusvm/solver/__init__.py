"""Solvers of dual problems in batches. They see no labels, folds or formulations."""

from collections.abc import Callable

from . import smo
from .batch import Batch, Primal
from .data import TrainingData
from .settings import Deadline, Event, Progress, Settings, TimeUp, overrides, overriding
from .solution import Ending, Solution

__all__ = [
    "Batch", "Deadline", "Ending", "Event", "Primal", "Progress", "Settings", "Solution", "Solver",
    "TimeUp", "TrainingData", "overriding", "solver_for",
]  # fmt: skip

#: Takes every problem to an ending, or raises TimeUp.
Solver = Callable[[TrainingData, Batch, Settings], Solution]


def solver_for(data: TrainingData, batch: Batch) -> Solver:
    """The one place where a solver is chosen."""
    overrides().trace(Event("batch", len(batch)))
    return overrides().solver or smo.solve
