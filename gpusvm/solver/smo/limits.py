"""When a problem's rounds must stop although it is not optimal."""

import numpy as np

from .. import costs
from ..batch import Batch
from ..data import TrainingData
from ..settings import Settings
from .momentum import Momentum
from .rescue import Rescues, largest_mass
from .states import State

# The solver's own limit, in all and for each variable: 5 and 50 times LIBSVM's, since our steps are cheaper.
_OWN_STEPS, _OWN_STEPS_PER_VARIABLE = 5e7, 5000.0
# A problem that leaps do not help will need its rescue, and waits only this share of the usual time for it.
_STUCK_SHARE = 1 / 8


class StepLimits:
    """For one wave, whose problems have the numbers `ids` in the batch of `rescues`."""

    def __init__(
        self, data: TrainingData, batch: Batch, settings: Settings, reports: np.ndarray,
        rescues: Rescues, ids: np.ndarray, momentum: Momentum,
    ) -> None:  # fmt: skip
        self._rescues, self._ids, self._momentum = rescues, ids, momentum
        self._steps, self._rounds, self._objective = reports["steps"], reports["rounds"], reports["objective"]
        self._first_effort = self._steps + costs.ROUND_STEPS * self._rounds
        self._max_steps, self._max_effort = settings.max_steps, np.full(len(batch), np.inf)
        if settings.max_steps < 0:
            self._max_steps, self._max_effort = (
                1 << 62,
                np.maximum(_OWN_STEPS, _OWN_STEPS_PER_VARIABLE * batch.sizes),
            )
        self._first_look = np.minimum(self._first_effort + rescues.least_steps(ids), self._max_effort)
        self._least_objective = np.full(len(batch), -np.inf)
        if (hard := batch.hard_margins()).any():
            self._least_objective[hard] = -(largest_mass(data, batch) * batch.largest_linear())[hard]

    def steps_left(self, problems: np.ndarray) -> np.ndarray:
        return self._max_steps - self._steps[problems]

    def check(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        """The states of these problems after a round."""
        states, steps = np.full(len(problems), State.RUNNING), self._steps[problems]
        effort = steps + costs.ROUND_STEPS * self._rounds[problems]
        if (late := effort >= self._first_look[problems]).any():
            late &= ~self._momentum.is_recovering(problems)
            if late.any():
                allowed = self._rescues.steps_allowed(self._ids[problems], status, steps)
                allowed = np.where(self._momentum.is_stuck(problems), _STUCK_SHARE * allowed, allowed)
                states[late & self._momentum.is_swamped(problems)] = State.STALLED
                states[late & (effort - self._first_effort[problems] > allowed)] = State.SLOW
                states[late & (effort >= self._max_effort[problems])] = State.OUT_OF_STEPS
        states[steps >= self._max_steps] = State.OUT_OF_STEPS
        states[self._objective[problems] < self._least_objective[problems]] = State.UNBOUNDED
        return states
