"""Solvers of dual problems in batches. They see no labels, folds or formulations."""

from collections.abc import Callable
from dataclasses import replace

from . import linear, smo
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
    if chosen := overrides().solver:
        return chosen
    if batch.primal:
        return linear.solve
    return _newton_then_smo if linear.gains_from_start(data, batch).any() else smo.solve


def _newton_then_smo(data: TrainingData, batch: Batch, settings: Settings) -> Solution:
    """SMO polishes what Newton's method has found, and certifies it as it does its own."""
    if 0 <= settings.max_steps <= linear.START_STEPS:
        return smo.solve(data, batch, settings)
    batch, steps = linear.started(data, batch, settings)
    if settings.max_steps >= 0:
        settings = replace(settings, max_steps=settings.max_steps - int(steps.max()))
    solution = smo.solve(data, batch, settings)
    solution.reports["steps"] += steps
    return solution
