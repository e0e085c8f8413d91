"""Following one fit through its samples and batches: what to show, and the β to go on from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from ..solver import Progress, Solution, overrides
from .plan import Plan, PlannedBatch
from .progress import ShowStatus

# β is read again after this many times as long as reading it took, which costs a fit 2% at most.
_READING_PAUSE = 50


class Start(NamedTuple):
    """Coefficients to go on from, as `Plan.start` takes them, and the size of the sample that gave them."""

    coefficients: sparse.csr_array
    rows: int


class Checkpoint(Protocol):
    """Keeps a fit's work beyond its process."""

    def read(self) -> Start | None: ...

    def offer(self, present: Callable[[], Start | None]) -> None:
        """`present` gives the fit's work so far, whenever it is called."""


_checkpoint: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)
active_checkpoint = _checkpoint.get


@contextmanager
def checkpointing(checkpoint: Checkpoint) -> Iterator[None]:
    """For the one fit that this thread runs in the block, whatever wraps its estimator."""
    token = _checkpoint.set(checkpoint)
    try:
        yield
    finally:
        _checkpoint.reset(token)


class Tracker:
    """For a fit of `plan` on an input of `count` rows. It reads β only if it `keeps` it."""

    def __init__(
        self, plan: Plan, count: int, show: ShowStatus | None = None, keeps: bool = False,
        checkpoint: Checkpoint | None = None,
    ) -> None:  # fmt: skip
        self._all_rows, self._count, self._show = len(plan.task_set.rows), count, show
        self._keeps, self._checkpoint = keeps or checkpoint is not None, checkpoint
        self._steps, self._most_finished, self._least_gap = 0, 0, 1.0
        #: Whether any step has been made and kept.
        self.has_moved = False
        self.begin(plan)

    def begin(self, plan: Plan) -> None:
        """The plan's batches follow, in their order."""
        self._plan, self._finished, self._next_reading = plan, 0, -np.inf
        self._solved: list[sparse.csr_array] = []
        self._running: tuple[PlannedBatch, np.ndarray] | None = None

    def callback(self, planned: PlannedBatch) -> Callable[[Progress], None] | None:
        def after_round(progress: Progress) -> None:
            if self._show:
                self._show(self._status(progress))
            if self._keeps and (started := overrides().clock()) >= self._next_reading:
                self._running = planned, progress.beta()
                self.has_moved |= progress.steps > 0
                self._next_reading = started + _READING_PAUSE * (overrides().clock() - started)
                if self._checkpoint:
                    self._checkpoint.offer(self.present)

        return after_round if self._show or self._keeps else None

    def finish(self, planned: PlannedBatch, solution: Solution) -> None:
        steps = int(solution.reports["steps"].sum())
        self._steps, self._finished = self._steps + steps, self._finished + len(planned.batch)
        self.has_moved |= steps > 0
        if self._keeps:
            solved = planned.by_row(solution.beta, self._count)
            self._running = None
            self._solved.append(solved)

    def present(self) -> Start | None:
        """Of the last plan: its solved batches, the running one, and the start of the others."""
        plan, parts = self._plan, list(self._solved)
        if self._running:
            planned, beta = self._running
            parts.append(planned.by_row(beta, self._count))
        if not parts:
            return None
        waiting = np.arange(sum(part.shape[0] for part in parts), plan.problems)
        if plan.start is None:
            parts.append(sparse.csr_array((len(waiting), self._count)))
        else:
            parts.append(plan.start[plan.start_places(*np.divmod(waiting, plan.problems // plan.outputs))])
        return Start(sparse.vstack(parts, format="csr"), len(plan.task_set.rows))

    def _status(self, progress: Progress) -> str:
        """Each figure only improves. A sample's gap says nothing of the whole, so it is not shown."""
        steps, rows = f"{self._steps + progress.steps:,} steps", len(self._plan.task_set.rows)
        if rows < self._all_rows:
            return f"on {rows:,} of {self._all_rows:,} rows, {steps}"
        problems = self._plan.problems
        waiting = problems - self._finished - progress.problems  # each has a relative gap of 1
        self._least_gap = min(self._least_gap, (progress.gap * progress.problems + waiting) / problems)
        self._most_finished = max(self._most_finished, self._finished + progress.finished)
        done = f"{self._most_finished:,} of {problems:,} problems, " if problems > 1 else ""
        return f"{done}{steps}, duality gap {100 * self._least_gap:.3g}%"


def status_of_weights(progress: Progress) -> str:
    """For a fit that is one batch of problems for weights."""
    return f"{progress.steps:,} steps, duality gap {100 * progress.gap:.3g}%"
