"""Solving an estimator's plan: on its device, within its memory limit, here or on workers."""

import math
from dataclasses import dataclass, replace

from ..backends import backend_for
from ..kernels import Kernel, Linear
from ..matrices import require_finite
from ..solver import Deadline, Settings, TrainingData, costs, solver_for
from ..solver.memory import (
    OUTPUT_BYTES,
    VARIABLE_BYTES,
    Limit,
    MemoryPlan,
    require_room_for_outputs,
    with_retries,
)
from .assembly import Outcome, outcome_of
from .plan import Plan
from .tracking import Tracker
from .training_input import TrainingInput
from .workers import Workers, placement

# No job needs more than a Gram matrix, two float64 copies of its input, and this much for each variable.
_MOST_VARIABLE_BYTES = 4000
# A linear one may also hold several Hessians, with room to spare.
_HESSIAN_BYTES = 400


@dataclass(frozen=True)
class DataOptions:
    """All that decides how an input is loaded. Fits that agree on it can share the loaded data."""

    kernel: Kernel | None
    sums_are_zero: bool
    device: str
    memory_limit: Limit

    def load(
        self, inputs: TrainingInput, variables: int, outputs: int = 0, failures: int = 0
    ) -> tuple[TrainingData, int]:
        """The data on its device, and the most variables that a batch over it may have."""
        device, sharers = placement(self.device)
        backend = backend_for(device, inputs.matrix)
        needed = 16 * inputs.matrix.size + 8 * inputs.count**2 + _MOST_VARIABLE_BYTES * variables
        needed += _HESSIAN_BYTES * inputs.matrix.shape[1] ** 2 * isinstance(self.kernel, Linear)
        memory = MemoryPlan(backend, self.memory_limit, needed, failures, sharers)
        memory.reserve_on_host(OUTPUT_BYTES * outputs + inputs.copied)
        most_variables = memory.reserve_for_batch(variables) // VARIABLE_BYTES
        data = TrainingData(inputs.matrix, self.kernel, backend, memory, self.sums_are_zero)
        if not math.isfinite(data.rows.norm):
            require_finite(inputs.matrix, "X")
        return data, most_variables


class PlanSolver:
    """One call of `fit`. Its data stays loaded from one sample of the rows to the next."""

    def __init__(
        self, inputs: TrainingInput, options: DataOptions, plan: Plan, n_jobs: int | None = None,
        outputs: range | None = None, tracker: Tracker | None = None,
    ) -> None:  # fmt: skip
        self.inputs, self._options, self._variables = inputs, options, plan.variables
        self._outputs = outputs or range(plan.outputs)
        self.tracker = tracker or Tracker(plan, inputs.count)
        self._workers = (
            Workers(n_jobs, options.device, inputs.matrix) if n_jobs and plan.outputs > 1 else None
        )
        self._loaded: tuple[TrainingData, int] | None = None
        if not (self._workers and self._workers.count):
            require_room_for_outputs(len(self._outputs), options.memory_limit)

    def loaded(self, failures: int = 0) -> tuple[TrainingData, int]:
        if failures:
            self._loaded = None
        self._loaded = self._loaded or self._options.load(
            self.inputs, self._variables, len(self._outputs), failures
        )
        return self._loaded

    def solve(self, plan: Plan, settings: Settings) -> list[Outcome]:
        """Raises TimeUp at the deadline, unless the plan is primal."""
        if self._workers and self._workers.count:
            # Each machine has its own clock.
            shared = self.inputs, self._options, plan, settings, settings.deadline.seconds_left
            solved = dict(self._workers.map(_solve_share, shared, plan.shares(self._workers.count)))
            return [outcome for first in sorted(solved) for outcome in solved[first]]

        def attempt(failures: int) -> list[Outcome]:
            self.tracker.begin(plan)
            (data, most_variables), outcomes = self.loaded(failures), []
            has_deadline, waiting = math.isfinite(settings.deadline.seconds_left), len(self._outputs)
            if has_deadline and not plan.is_primal:  # setting a batch up cannot be interrupted
                most_variables = min(most_variables, costs.PIECE_VARIABLES)
            for planned in plan.batches(most_variables, self._outputs):
                tracked = replace(settings, progress=self.tracker.callback(planned))
                if (
                    has_deadline and plan.is_primal
                ):  # each batch needs its share, or a class would have no model
                    share, waiting = len(planned.tasks) / waiting, waiting - len(planned.tasks)
                    tracked = replace(tracked, deadline=Deadline(share * settings.deadline.seconds_left))
                solution = solver_for(data, planned.batch)(data, planned.batch, tracked)
                self.tracker.finish(planned, solution)
                outcomes.append(outcome_of(planned, solution, data))
            return outcomes

        return with_retries(attempt)


def _solve_share(
    shared: tuple[TrainingInput, DataOptions, Plan, Settings, float], outputs: range
) -> tuple[int, list[Outcome]]:
    inputs, options, plan, settings, seconds = shared
    training = PlanSolver(inputs, options, plan, outputs=outputs)
    return outputs.start, training.solve(plan, replace(settings, deadline=Deadline(seconds)))
