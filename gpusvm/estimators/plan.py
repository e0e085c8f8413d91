"""One fit as batches for the solver, and their solutions as the parts of a model.

A fit is usually one part. It is cut into several only where its problems would not fit in memory at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..problems import Tasks, scales_and_intercepts
from ..solver import Batch, Settings, Solution, TrainingData, solve
from ..solver.certificate import margin_of
from .calibration import RARE, fit_sigmoids
from .model import SUMMARY

#: Host memory for each variable of a part: its task, its problem and its solution.
VARIABLE_BYTES = 80
#: Host memory for each output until the fit ends: its summary, its history, and their joined copies.
OUTCOME_BYTES = 320


@dataclass(frozen=True)
class Outcome:
    """Some of a model's outputs, with coefficients by data row."""

    counts: np.ndarray  # of each output's nonzero coefficients
    rows: np.ndarray
    coefficients: np.ndarray
    bounded: np.ndarray
    intercepts: np.ndarray  # about `center`
    summaries: np.ndarray
    sigmoids: np.ndarray  # outputs x 2, or empty
    history: np.ndarray  # the solver's
    center: np.ndarray | None  # that the solver took the linear kernel about
    device: str
    by_margin: bool
    no_margins: int  # outputs that are constant for want of a margin


def held_out_decisions(batch: Batch, solution: Solution) -> np.ndarray:
    """The decision values of all held-out rows of `batch`, in its order."""
    scales, intercepts = scales_and_intercepts(batch, solution)
    counts = batch.lengths - batch.sizes
    return solution.held_out[batch.held_out()] * scales.repeat(counts) + intercepts.repeat(counts)


@dataclass(frozen=True)
class Part:
    """`batch` has a problem for each of `tasks`, then those of each calibration fold in turn."""

    tasks: Tasks
    batch: Batch
    calibration: Tasks | None  # the rows that the folds hold out, in the batch's order

    def solved(self, data: TrainingData, settings: Settings) -> Solution:
        return solve(data, self.batch, settings, leading=len(self.tasks))

    def sigmoids(self, decisions: np.ndarray) -> np.ndarray:
        """Each output's sigmoid, from the decision values of the calibration rows."""
        assert self.calibration is not None
        outputs = len(self.tasks)
        owners = np.repeat(np.arange(len(self.calibration)) % outputs, self.calibration.lengths)
        return fit_sigmoids(self.calibration, decisions, owners, outputs)

    def outcome(self, solution: Solution, data: TrainingData) -> Outcome:
        outputs, sigmoids = len(self.tasks), np.empty((0, 2))
        batch, reports = self.batch, solution.reports
        if self.calibration:
            sigmoids = self.sigmoids(held_out_decisions(batch, solution))
            batch, solution = batch.take(np.arange(outputs)), solution.part(batch, 0, outputs)
        scales, intercepts = scales_and_intercepts(batch, solution)
        summaries = _summaries(batch, solution, scales)
        summaries["ending"] = reports["ending"].reshape(-1, outputs).max(axis=0)  # a fold's counts too

        beta, lower, upper = solution.beta, batch.lower, batch.upper
        if len(beta) > len(self.tasks.rows):  # regression's twins
            beta, lower, upper = beta[::2] + beta[1::2], lower[1::2], upper[::2]
        no_margins = np.count_nonzero(scales == 0)
        support = np.flatnonzero(beta * scales.repeat(batch.lengths) if no_margins else beta)
        beta, ends = beta[support], np.searchsorted(support, self.tasks.offsets)
        counts, bounded = ends[1:] - ends[:-1], (beta == lower[support]) | (beta == upper[support])
        rows = self.tasks.rows[support]
        return Outcome(
            counts,
            rows,
            beta * scales.repeat(counts),
            bounded,
            intercepts,
            summaries,
            sigmoids,
            solution.history,
            data.center if data.is_linear else None,
            data.backend.name,
            batch.by_margin,
            int(no_margins),
        )


def _summaries(batch: Batch, solution: Solution, scales: np.ndarray) -> np.ndarray:
    """The figures of the model as it is used: ν-SVC's are those of the C-SVC that it equals."""
    reports, starts = solution.reports, batch.offsets[:-1]
    summaries = np.zeros(len(batch), SUMMARY)
    for name in ("steps", "rounds", "kernel_values"):
        summaries[name] = reports[name]
    linear_part = np.add.reduceat(batch.linear * solution.beta, starts)
    summaries["squared_norm"] = 2 * (reports["objective"] - linear_part) * scales**2
    summaries["violation"], summaries["gap"] = reports["violation"] * scales, reports["gap"] * scales**2
    summaries["dual"] = 0.0 - reports["objective"] * scales**2
    if batch.by_margin:
        mass = np.add.reduceat(np.abs(solution.beta), starts)
        summaries["dual"] += mass * scales * (margin_of(reports["multiplier"]) > 0)
        summaries["violation"][scales == 0] = summaries["gap"][scales == 0] = np.nan
    return summaries


@dataclass(frozen=True)
class Plan:
    """What one estimator asks of some rows of a source."""

    gamma: float
    lengths: np.ndarray  # each output's number of variables
    tasks: Callable[[int, int], Tasks]  # those of outputs [first, last)
    formulate: Callable[[Tasks], Batch]
    #: Each data row's calibration fold.
    folds: np.ndarray | None = None
    #: Each data row's class, by which support vectors are ordered.
    labels: np.ndarray | None = None
    decoder: Any = None
    #: Each data row's weight in calibration. Class weights stay out: they would skew the probabilities.
    sample_weights: np.ndarray | None = None

    @property
    def _copies(self) -> int:
        return 1 if self.folds is None else 2 + max(int(self.folds.max()), 0)

    @property
    def variables(self) -> int:
        return int(self.lengths.sum()) * self._copies

    def shares(self, count: int) -> list[range]:
        """The outputs as at most `count` runs with about equally many variables."""
        ends = self.lengths.cumsum()
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), "right")).tolist()
        return [range(first, last) for first, last in pairwise(cuts)]

    def parts(self, memory: float, outputs: range | None = None) -> Iterator[Part]:
        """The outputs, by default all of them, in parts that each take at most `memory` if they can."""
        outputs = outputs or range(len(self.lengths))
        ends = self.lengths[: outputs.stop].cumsum() * (VARIABLE_BYTES * self._copies)
        first = outputs.start
        while first < len(ends):
            last = max(
                int(np.searchsorted(ends, memory + (ends[first - 1] if first else 0), "right")), first + 1
            )
            yield self._part(self.tasks(first, last))
            first = last

    def _part(self, tasks: Tasks) -> Part:
        if self.folds is None:
            return Part(tasks, self.formulate(tasks), None)
        folds = self.folds[tasks.rows]
        numbers = range(self._copies - 1)
        held_out = Tasks.join([tasks.where(np.where(folds == RARE, 0, folds) == fold) for fold in numbers])
        if self.sample_weights is not None:
            held_out = replace(held_out, weights=self.sample_weights[held_out.rows] * (held_out.weights > 0))
        batch = self.formulate(Tasks.join([tasks, *(tasks.where(folds != fold) for fold in numbers)]))
        counts = np.concatenate([np.zeros(len(tasks), int), held_out.lengths])
        return Part(tasks, batch.holding_out(held_out.rows, counts), held_out)
