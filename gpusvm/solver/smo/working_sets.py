"""Choosing each problem's working set, and running SMO on it."""

import numpy as np

from ...backends.layout import jobs_for
from ..batch import Batch
from ..data import TrainingData
from ..settings import Event, overrides
from .gradient import Gradient
from .momentum import Momentum
from .slicing import SlicedStages

# Solving a working set far is wasted while the other variables will still change the gradient. Only a set
# that is all that is active has its violation cut to this share.
_WHOLE_REDUCTION = 3e-4
# Steps aim under the tolerance, so that an update's rounding does not undo the last round.
_GOAL = 0.75


class WorkingSets:
    def __init__(self, data: TrainingData, batch: Batch, gradient: Gradient, stages: SlicedStages) -> None:
        self._backend, self._gradient, self._stages, self._wave = (
            data.backend,
            gradient,
            stages,
            gradient.wave,
        )
        capacity = self._wave.capacity
        self._widths = np.where(batch.sizes <= capacity, capacity, min(data.profile.first_width, capacity))
        self._reduction, self.momentum = data.profile.reduction, Momentum(data, batch, gradient)
        self.serial_steps = np.zeros(len(self._widths), int)

    def select(self, problems: np.ndarray, tolerances: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        """Choose the members, and return the jobs for `descend`."""
        has_leapt = self.momentum.leap(problems, steps_left)
        overrides().trace(Event("round", len(problems), self._gradient.dtype))
        widths = self._widths[problems]
        jobs = jobs_for(
            problems,
            first_member=problems * self._wave.capacity,
            width=widths,
            keep=widths // 2,
            max_steps=np.minimum(self.momentum.round_steps[problems], steps_left),
            tolerance=tolerances,
            goal=_GOAL * tolerances,
            reduction=np.where(
                self._gradient.status["active"][problems] <= widths, _WHOLE_REDUCTION, self._reduction
            ),
        )
        jobs["margin"][has_leapt] = np.inf  # the extremes from before a leap say nothing of what can shrink
        self._select_members(jobs)
        return jobs

    def _select_members(self, jobs: np.ndarray) -> None:
        self._backend.select(self._wave, jobs)

    def descend(self, jobs: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        """Take the steps, and return each job's status. This is the round's one wait for the device."""
        gradient, problems, widths = self._gradient, jobs["problem"], jobs["width"]
        self._stages.descend(self._wave, jobs, gradient.working, gradient.moved_rows)
        status = gradient.read_status().take(problems)
        members = np.minimum(status["active"], widths).astype(float)
        gradient.kernel_values[problems] += members * members * status["steps"].astype(bool)
        self.serial_steps[problems] += status["steps"]
        # A small working set finds a few support vectors the cheapest, and a large one many.
        # It also doubles where its matrix would still cost well under the update.
        if len(small := np.flatnonzero(widths < self._wave.capacity)):
            widths, sources = widths[small], status["sources"][small].astype(float)
            updated = sources * status["active"][small]
            self._widths[problems[small]] = widths << ((2 * sources >= widths) | (updated >= 3 * widths**2))
        return status

    def merge(self, problems: np.ndarray, status: np.ndarray) -> None:
        """Once the gradient is updated: one working set for each problem leaves nothing to merge."""
        self.momentum.follow(problems, status, status["steps"])
