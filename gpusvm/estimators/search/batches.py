"""Training a stage's trials together, and judging each."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import _safe_split

from ...solver import Batch, Ending, Progress, Solution, solve
from ...solver.batch import offsets_of
from ..assembly import assemble
from ..base import BaseSVM
from ..plan import VARIABLE_BYTES, Part, Plan, held_out_decisions
from ..schemes import Decoder
from ..source import Source, checked_weights
from .stages import Entry, Stage
from .study import Findings, Result, Study, Trial, rows_of

# Results come a batch at a time, so a batch is no larger than keeps the device busy: one variable for this
# many of the multiply-adds that it does in a second.
_RATE_PER_VARIABLE = 5e4
_MOST_FITS = 4096
# A variable is held in its plan, in its own part and in the joined batch.
_JOINED_VARIABLE_BYTES = 3 * VARIABLE_BYTES
# What bad data or parameters raise. A trial that meets one is fitted alone, to fail as it would by itself.
_REFUSALS = (ValueError, TypeError, MemoryError)


class _Fit(NamedTuple):
    entry: Entry
    plan: Plan
    part: Part
    held_out: np.ndarray  # the judged rows, if the solver is to give their decision values; otherwise empty


class _Decoding(NamedTuple):
    """As much of a Model as turns decision values into answers."""

    decoder: Decoder | None
    sigmoids: np.ndarray | None


def _stand_in(svm: BaseSVM, decoding: _Decoding) -> Any:
    """The estimator without its support vectors. In the place of X it takes decision values."""
    stand_in: Any = copy.copy(svm)
    stand_in._model, stand_in._map_values = decoding, lambda values, convert, **_: convert(values)
    return stand_in


class StageRunner:
    """Trials that cannot be finished in a batch are added to `alone`.

    `progress` hears how many fits of the running batch are done.
    """

    def __init__(
        self, study: Study, stage: Stage, alone: list[Trial], progress: Callable[[float], None] | None
    ) -> None:
        self._study, self._stage, self._alone, self._progress = study, stage, alone, progress

    def run(self) -> Findings:
        entries = self._stage.entries
        try:
            self._load()
        except _REFUSALS:
            self._alone += [entry.trial for entry in entries]
            return
        by_settings = defaultdict(list)
        for entry in entries:
            by_settings[type(entry.svm), entry.svm._settings(math.inf, None)].append(entry)
        for alike in by_settings.values():
            for fits in self._batches(alike):
                yield from self._run_batch(fits)

    def _load(self) -> None:
        entries, X = self._stage.entries, self._stage.X
        self._source = source = Source(X, entries[0].svm)
        if entries[0].svm.kernel == "precomputed" and source.X is not X and not np.array_equal(source.X, X):
            raise ValueError("Only a training fold's block of the matrix may be made symmetric.")
        # Class pairs make the number of variables unknown as yet, so this asks for all that parts may have.
        self._data, memory = entries[0].svm._load(source, 1 << 28)
        self._most_variables = memory // _JOINED_VARIABLE_BYTES

    def _batches(self, entries: list[Entry]) -> Iterator[list[_Fit]]:
        handy = min(self._most_variables, self._data.backend.profile.rate / _RATE_PER_VARIABLE)
        fits: list[_Fit] = []
        total = 0
        for entry in entries:
            try:
                fit, variables = self._planned(entry)
            except _REFUSALS:
                self._alone.append(entry.trial)
                continue
            if fits and (total + variables > handy or len(fits) == _MOST_FITS):
                yield fits
                fits, total = [], 0
            fits.append(fit)
            total += variables
        if fits:
            yield fits

    def _planned(self, entry: Entry) -> tuple[_Fit, int]:
        """The fit, and its size in variables."""
        split, source = entry.trial.split, self._source
        weights = checked_weights(entry.sample_weight, len(entry.train))
        plan = entry.svm._plan(source, entry.train, rows_of(split.y, split.train), weights)
        # A plan also keeps 8 bytes for each row of the source.
        variables = plan.variables + 8 * source.count // _JOINED_VARIABLE_BYTES
        if variables > self._most_variables:
            raise MemoryError("Only a lone fit is cut into parts.")
        held_out, outputs = np.concatenate(entry.judged), len(plan.lengths)
        if self._wants_model(variables, outputs, len(held_out)):
            held_out = held_out[:0]
        return _Fit(entry, plan, next(plan.parts(math.inf)), held_out), variables + outputs * len(held_out)

    def _wants_model(self, variables: int, outputs: int, judged: int) -> bool:
        """Whether to build a model and ask it, rather than hold the judged rows out in every problem."""
        if self._study.judge.needs_model or variables + outputs * judged > self._most_variables:
            return True
        # A model computes each kernel value once for all class pairs, but it copies rows of the data.
        row_bytes = 16 * self._source.matrix.size / self._source.count
        return outputs * judged > 2 * max(variables, judged) and outputs * _JOINED_VARIABLE_BYTES > row_bytes

    def _run_batch(self, fits: list[_Fit]) -> Findings:
        started = time.perf_counter()
        firsts = offsets_of(np.array([len(fit.part.batch) for fit in fits]))
        counts = np.zeros(firsts[-1], int)
        for fit, first in zip(fits, firsts, strict=False):
            counts[first : first + len(fit.part.tasks)] = len(fit.held_out)
        rows = np.concatenate([fit.held_out for fit in fits for _ in range(len(fit.part.tasks))])
        batch = Batch.join([fit.part.batch for fit in fits]).holding_out(rows, counts)
        try:
            solution = solve(
                self._data, batch, fits[0].entry.svm._settings(math.inf, self._reporter(len(fits)))
            )
        except _REFUSALS:
            self._alone += [fit.entry.trial for fit in fits]
            return

        reports = solution.reports
        endings = np.maximum.reduceat(reports["ending"], firsts[:-1])
        # A fit's time is its share of the batch's, by work done.
        work = np.add.reduceat(reports["kernel_values"] + 1000 * reports["steps"] + 1, firsts[:-1])
        seconds = work / work.sum() * (time.perf_counter() - started)
        with np.errstate(invalid="ignore", over="ignore"):  # in a fit that has no model
            decisions = held_out_decisions(batch, solution)
        bounds = offsets_of(batch.lengths - batch.sizes)[firsts]
        for number, fit in enumerate(fits):
            if endings[number] >= Ending.UNBOUNDED:
                self._alone.append(fit.entry.trial)
                continue
            if len(fit.held_out):
                result = self._judge_values(fit, decisions[bounds[number] : bounds[number + 1]])
            else:
                result = self._judge_model(fit, solution.part(batch, firsts[number], firsts[number + 1]))
            yield fit.entry.trial, {**result, "fit_time": seconds[number], "ending": int(endings[number])}

    def _reporter(self, fits: int) -> Callable[[Progress], None] | None:
        progress = self._progress
        return (lambda state: progress(fits * state.finished / state.problems)) if progress else None

    def _judge_values(self, fit: _Fit, decisions: np.ndarray) -> Result:
        """`decisions` has each output's judged rows, then the calibration folds' rows."""
        entry, judged = fit.entry, len(fit.part.tasks) * len(fit.held_out)
        sigmoids = fit.part.sigmoids(decisions[judged:]) if fit.part.calibration else None
        values, first = decisions[:judged].reshape(-1, len(fit.held_out)).T, 0
        inputs = [values[first : (first := first + len(rows))] for rows in entry.judged]
        stand_in = _stand_in(entry.svm, _Decoding(fit.plan.decoder, sigmoids))
        return self._study.judge.verdict(stand_in, inputs, entry.trial.split)

    def _judge_model(self, fit: _Fit, solution: Solution) -> Result:
        entry, outcome = fit.entry, fit.part.outcome(solution, self._data)
        svm = clone(entry.svm)
        svm._adopt(
            assemble(self._source, entry.train, svm._native_kernel(), fit.plan, [outcome]), entry.sample
        )
        svm.memory_limit = self._data.room  # it predicts while the training data is still loaded
        result = self._judge_svm(entry, svm)
        svm.memory_limit = entry.svm.memory_limit
        return result

    def _judge_svm(self, entry: Entry, svm: BaseSVM) -> Result:
        study, trial = self._study, entry.trial
        if entry.front is None:
            return judge_fitted(study, svm, trial)
        if study.judge.needs_model:
            pipeline = copy.copy(study.candidates[trial.candidate].estimator)
            pipeline.steps = [*entry.front.steps, (pipeline.steps[-1][0], svm)]
            return judge_fitted(study, pipeline, trial)
        svm.__dict__.pop("feature_names_in_", None)  # the rows that are already transformed have no names
        return study.judge.verdict(svm, [self._source.X[rows] for rows in entry.judged], trial.split)


def judge_fitted(study: Study, estimator: Any, trial: Trial) -> Result:
    """The verdict on a whole fitted estimator, which is given rows of the search's own X."""
    split = trial.split
    inputs = [
        _safe_split(estimator, study.X, None, rows, split.train)[0] for rows in study.judge.judged_rows(split)
    ]
    return study.judge.verdict(estimator, inputs, split)
