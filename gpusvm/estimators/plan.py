"""One fit as batches for a solver.

A fit is usually one batch. It is cut into several only where its problems would not fit in memory at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..prediction import Decoder
from ..problems import Tasks, started_from
from ..solver import Batch
from .calibration import RARE, HeldOut, calibration_folds, fold_weight
from .decisions.rule import Rule
from .tasks import TaskSet


class Calibration(NamedTuple):
    """The arrays are by data row."""

    folds: np.ndarray
    weights: np.ndarray  # without class weights, which would skew the probabilities
    fold_count: int


@dataclass(frozen=True)
class PlannedBatch:
    """`batch` has a problem for each of `tasks`, then those of each calibration fold in turn."""

    tasks: Tasks
    batch: Batch
    held_out: Tasks | None  # the rows that the folds hold out, in the batch's order
    rule: Rule

    def held_out_with(self, decisions: np.ndarray) -> HeldOut:
        assert self.held_out is not None
        owners = np.repeat(np.arange(len(self.held_out)) % len(self.tasks), self.held_out.lengths)
        return HeldOut(owners, self.held_out.targets, self.held_out.weights, decisions)

    def by_row(self, beta: np.ndarray, count: int) -> sparse.csr_array:
        """A β of the batch as its part of a `Plan.start` for `count` data rows."""
        moved, problems, outputs = np.flatnonzero(beta), len(self.batch), len(self.tasks)
        fold, output = np.divmod(np.searchsorted(self.batch.offsets, moved, "right") - 1, outputs)
        places = output * (problems // outputs) + fold
        return sparse.csr_array((beta[moved], (places, self.batch.rows[moved])), shape=(problems, count))


@dataclass(frozen=True)
class Plan:
    """What one estimator asks of some rows of its input."""

    task_set: TaskSet
    formulate: Callable[[Tasks, float], Batch]
    gamma: float
    decoder: Decoder
    variables_per_row: int = 1
    calibration: Calibration | None = None
    #: Coefficients to start near, as outputs x data rows. Each output may be followed by its folds.
    start: sparse.csr_array | None = None
    is_primal: bool = False  # its batches have a `Primal`
    rule: Rule = field(default_factory=Rule)

    def calibrated(self, weights: np.ndarray, random: np.random.RandomState) -> "Plan":
        """With folds for its rule. `weights` has one for each data row."""
        tasks, strata = self.task_set, np.zeros(len(weights), int)
        strata[tasks.rows] = tasks.strata
        folds = calibration_folds(strata, tasks.rows[tasks.weights > 0], random, count=self.rule.folds)
        return replace(self, calibration=Calibration(folds, weights, 1 + max(int(folds.max()), 0)))

    def on_sample(self, positions: np.ndarray) -> "Plan":
        """The same fit on some of the task set's rows, among which every class must be."""
        plan = replace(self, task_set=self.task_set.take(positions))
        return (
            plan.calibrated(self.calibration.weights, np.random.RandomState(0)) if self.calibration else plan
        )

    @property
    def outputs(self) -> int:
        return len(self.task_set.lengths)

    @property
    def _folds(self) -> int:
        return self.calibration.fold_count if self.calibration else 0

    @property
    def problems(self) -> int:
        return self.outputs * (1 + self._folds)

    def start_places(self, outputs: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """The rows of `start` for some problems. `folds` count from 1, and 0 is the output itself."""
        assert self.start is not None
        stride = self.start.shape[0] // self.outputs
        return outputs * stride + folds * (stride == 1 + self._folds)

    def _variables_so_far(self) -> np.ndarray:
        return self.task_set.lengths.cumsum() * (self.variables_per_row * (1 + self._folds))

    @property
    def variables(self) -> int:
        return int(self._variables_so_far()[-1])

    def shares(self, count: int) -> list[range]:
        """The outputs as at most `count` runs with about equally many variables."""
        ends = self._variables_so_far()
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), "right")).tolist()
        return [range(first, last) for first, last in pairwise(cuts)]

    def batches(self, most_variables: float, outputs: range | None = None) -> Iterator[PlannedBatch]:
        """The outputs, by default all of them, in batches of at most that many variables if they can be."""
        outputs = outputs or range(self.outputs)
        ends, first = self._variables_so_far()[: outputs.stop], outputs.start
        while first < len(ends):
            end = most_variables + (ends[first - 1] if first else 0)
            last = max(int(np.searchsorted(ends, end, "right")), first + 1)
            yield self._planned(first, last)
            first = last

    def _planned(self, first: int, last: int) -> PlannedBatch:
        tasks = self.task_set.tasks(first, last)
        if self.calibration is None:
            return PlannedBatch(tasks, self._formulated(tasks, first, last), None, self.rule)
        folds, numbers = self.calibration.folds[tasks.rows], range(self._folds)
        held_out = Tasks.join([tasks.where(np.where(folds == RARE, 0, folds) == fold) for fold in numbers])
        held_out = replace(held_out, weights=self.calibration.weights[held_out.rows] * (held_out.weights > 0))
        heavier = replace(tasks, weights=tasks.weights * fold_weight(self._folds))
        with_folds = Tasks.join([tasks, *(heavier.where(folds != fold) for fold in numbers)])
        counts = np.concatenate([np.zeros(len(tasks), int), held_out.lengths])
        batch = self._formulated(with_folds, first, last).holding_out(held_out.rows, counts)
        return PlannedBatch(tasks, replace(batch, auxiliary=len(held_out)), held_out, self.rule)

    def _formulated(self, tasks: Tasks, first: int, last: int) -> Batch:
        """`tasks` goes through the outputs [first, last) once or several times."""
        batch = self.formulate(tasks, self.gamma)
        if self.start is None:
            return batch
        folds, outputs = np.divmod(np.arange(len(batch)), last - first)
        places = self.start_places(first + outputs, folds).repeat(batch.lengths)
        return started_from(batch, self.start[places, batch.rows])
