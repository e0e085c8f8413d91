"""Several rounds for each wait: a GPU runs them in a row, and the host looks only at their sum."""

import numpy as np

from ...backends.layout import jobs_for
from .. import costs
from ..batch import Batch
from ..data import TrainingData
from ..settings import Event, overrides
from .certificate import violation_of
from .gradient import Gradient
from .slicing import SlicedStages
from .working_sets import WorkingSets


class QueuedSets(WorkingSets):
    """Each problem's queue goes by its own course, so calibration folds change no bit of a model."""

    def __init__(self, data: TrainingData, batch: Batch, gradient: Gradient, stages: SlicedStages) -> None:
        super().__init__(data, batch, gradient, stages)
        self._most = data.profile.queued_rounds
        value_work = data.rows.work * costs.precision_cost(data.profile, gradient.dtype)
        # The updates of a queue cannot be cut into pieces, so together they must not exceed one.
        self._most_targets = costs.PIECE_SECONDS * data.profile.rate / (self._wave.capacity * value_work)
        self._steady_rounds = np.zeros(len(batch), int)
        self._queued = np.zeros(0, int)  # by job

    @staticmethod
    def suit(data: TrainingData, batch: Batch, gradient: Gradient) -> bool:
        """Whether the batch is one problem, whose updates need no rows admitted and no panels cut."""
        is_simple = data.is_linear or gradient.working.cache.stride or not data.is_wide
        is_lone = len(batch) - batch.auxiliary == 1
        return bool(data.profile.queued_rounds and is_lone and is_simple and not gradient.has_row_cache)

    def select(self, problems: np.ndarray, tolerances: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        active = self._gradient.active_counts().take(problems)
        rounds = np.minimum(
            steps_left // self.momentum.round_steps.take(problems), self._most_targets // active.clip(1)
        )
        # Early rounds change the widths and the active variables the most, so queues grow with the rounds.
        queued = np.minimum(self._steady_rounds.take(problems), rounds - 1).clip(0, self._most).astype(int)
        self._queued = queued * (active > self._widths.take(problems))  # a whole problem needs one round
        if np.count_nonzero(crawls := self.momentum.has_begun(problems)):
            # If the last round may have reached the tolerance, a whole queue could be idle.
            is_far = self._reduction * violation_of(self._gradient.status.take(problems)) > tolerances
            spare = np.minimum(queued, self.momentum.spare_rounds(problems)) * is_far
            self._queued = np.where(crawls, spare, self._queued)
        return super().select(problems, tolerances, steps_left)

    def _select_members(self, jobs: np.ndarray) -> None:
        backend, wave, gradient, done = self._backend, self._wave, self._gradient, 0
        jobs["queued"] = self._queued
        for count in sorted(set(self._queued.tolist()) - {0}):
            some = jobs[self._queued >= count]
            updates = jobs_for(some["problem"], last=gradient.active_counts().take(some["problem"]))
            event, trace = Event("round", len(some), gradient.dtype), overrides().trace
            for _ in range(count - done):
                backend.select(wave, some)
                backend.descend(wave, some, gradient.working)
                gradient.update_unseen(updates)
                trace(event)
            done = count
        backend.select(wave, jobs)

    def descend(self, jobs: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        status, problems = super().descend(jobs, steps_left), jobs["problem"]
        if np.count_nonzero(self._queued):
            self._gradient.count_unseen(problems, self._queued)
            self._gradient.kernel_values[problems] += self._queued * np.square(jobs["width"], dtype=float)
        is_steady = self._widths.take(problems) == jobs["width"]
        self._steady_rounds[problems] = (self._steady_rounds.take(problems) + self._queued + 1) * is_steady
        return status

    def merge(self, problems: np.ndarray, status: np.ndarray) -> None:
        status["sources"] += status["earlier_sources"]
        self.momentum.follow(problems, status, status["steps"], self._queued + 1)
