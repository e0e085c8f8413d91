"""Training the trials of one matrix together, and evaluating each."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ...prediction import Decoder, Model
from ...problems import held_out_decisions
from ...solver import Batch, Ending, Progress, Solution, costs, solver_for
from ...solver.batch import offsets_of
from ...solver.memory import VARIABLE_BYTES
from ..assembly import assemble, outcome_of
from ..base import BaseSVM
from ..decisions.folds import findings_of
from ..plan import Plan, PlannedBatch
from ..targets import checked_weights
from ..training_input import TrainingInput
from .evaluators import Result
from .grouping import Fold, SharedMatrix
from .held_out import HeldOutEstimator
from .study import Study, Trial, TrialResults, Unbatched
from .wrappers import with_final

# Results come a batch at a time, so the fits of one are few enough to show progress.
_MOST_FITS = 4096
# A variable is held in its plan, in its own batch and in the joined one.
_COPIES = 3
_JOINED_VARIABLE_BYTES = _COPIES * VARIABLE_BYTES
_TOO_LARGE = "a batch does not fit in memory. Raise the memory limit, or free some memory"


class _Fit(NamedTuple):
    trial: Trial
    fold: Fold
    svm: BaseSVM
    plan: Plan
    planned: PlannedBatch
    held_out: np.ndarray  # the evaluated rows, if the solver is to give their decision values; or empty
    variables: int


@dataclass
class BatchRunner:
    """Trials that cannot be finished in a batch are added to `unbatched`.

    `progress` hears how many fits of the running batch are done.
    """

    study: Study
    shared: SharedMatrix
    unbatched: list[Unbatched]
    progress: Callable[[float], None] | None

    def run(self) -> TrialResults:
        if not self._load([trial for fold in self.shared.folds for trial in fold.trials]):
            return
        by_settings = defaultdict(list)
        for fold in self.shared.folds:
            for trial in fold.trials:
                svm = self.study.svm_of(trial)
                by_settings[type(svm), svm._primal, svm._settings()].append((trial, fold))
        for alike in by_settings.values():
            for fits in self._batches(alike):
                yield from self._run_batch(fits)

    def _leave_out(self, trials: list[Trial], error: ValueError | MemoryError) -> None:
        """A fit by itself can be cut into batches, and fails without spoiling the others."""
        if isinstance(error, MemoryError):
            self.unbatched.append(Unbatched(trials, _TOO_LARGE))
        else:
            self.unbatched.append(Unbatched(trials, f"their batch failed with {error!r}", error))

    def _load(self, trials: list[Trial]) -> bool:
        """Whether the matrix could be put on the device."""
        svm, X = self.study.svm_of(trials[0]), self.shared.X
        try:
            self._inputs = inputs = TrainingInput(X, svm)
        except (ValueError, TypeError, MemoryError) as error:  # the rows at fault may be in no training fold
            self.unbatched.append(Unbatched(trials, f"X as a whole was refused with {error!r}"))
            return False
        if svm.kernel == "precomputed" and inputs.X is not X and not np.array_equal(inputs.X, X):
            # Making all of it symmetric would change the test rows' values too.
            self.unbatched.append(Unbatched(trials, "the kernel matrix is not symmetric. Pass (K + K.T) / 2"))
            return False
        try:
            # The number of variables is not known yet, so this asks for all that batches may have.
            self._data, most_variables = svm._data_options().load(inputs, 1 << 28)
        except (ValueError, MemoryError) as error:
            self._leave_out(trials, error)
            return False
        self._most_variables = most_variables // _COPIES
        return True

    def _batches(self, trials: list[tuple[Trial, Fold]]) -> Iterator[list[_Fit]]:
        capacity = min(self._most_variables, costs.busy_variables(self._data.profile))
        fits: list[_Fit] = []
        total = 0
        for trial, fold in trials:
            try:
                fit = self._planned(trial, fold)
            except (ValueError, MemoryError) as error:
                self._leave_out([trial], error)
                continue
            if fits and (total + fit.variables > capacity or len(fits) == _MOST_FITS):
                yield fits
                fits, total = [], 0
            fits.append(fit)
            total += fit.variables
        if fits:
            yield fits

    def _planned(self, trial: Trial, fold: Fold) -> _Fit:
        svm, inputs = self.study.svm_of(trial), self._inputs
        weights = checked_weights(fold.sample_weight, len(fold.train))
        plan = svm._plan(inputs, fold.train, fold.y, weights)
        # A plan also keeps 8 bytes for each row of the input.
        variables = plan.variables + 8 * inputs.count // _JOINED_VARIABLE_BYTES
        if variables > self._most_variables:
            raise MemoryError
        held_out, outputs = np.concatenate(fold.evaluated), plan.outputs
        if plan.rule.moves_intercepts or self._wants_model(variables, outputs, len(held_out)):
            held_out = held_out[:0]
        planned = next(plan.batches(math.inf))
        return _Fit(trial, fold, svm, plan, planned, held_out, variables + outputs * len(held_out))

    def _wants_model(self, variables: int, outputs: int, rows: int) -> bool:
        """Whether to build a model and ask it, rather than hold the evaluated rows out in every problem."""
        if self.study.evaluator.needs_model or variables + outputs * rows > self._most_variables:
            return True
        # A model computes each kernel value once for all class pairs, but it copies rows of the data.
        row_bytes = 16 * self._inputs.matrix.size / self._inputs.count
        return outputs * rows > 2 * max(variables, rows) and outputs * _JOINED_VARIABLE_BYTES > row_bytes

    def _run_batch(self, fits: list[_Fit]) -> TrialResults:
        started = time.perf_counter()
        firsts = offsets_of(np.array([len(fit.planned.batch) for fit in fits]))
        counts = np.zeros(firsts[-1], int)
        for fit, first in zip(fits, firsts, strict=False):
            counts[first : first + len(fit.planned.tasks)] = len(fit.held_out)
        rows = np.concatenate([fit.held_out for fit in fits for _ in range(len(fit.planned.tasks))])
        batch = Batch.join([fit.planned.batch for fit in fits]).holding_out(rows, counts)
        try:
            solution = solver_for(self._data, batch)(
                self._data, batch, fits[0].svm._settings(self._reporter(len(fits)))
            )
        except (ValueError, MemoryError) as error:
            self._leave_out([fit.trial for fit in fits], error)
            return

        reports = solution.reports
        endings = np.maximum.reduceat(reports["ending"], firsts[:-1])
        # A fit's time is its share of the batch's, by work done. A step is roughly 1,000 kernel values.
        work = np.add.reduceat(reports["kernel_values"] + 1000 * reports["steps"] + 1, firsts[:-1])
        seconds = work / work.sum() * (time.perf_counter() - started)
        with np.errstate(invalid="ignore", over="ignore"):  # in a fit that has no model
            decisions = held_out_decisions(batch, solution)
        bounds = offsets_of(batch.lengths - batch.sizes)[firsts]
        for number, fit in enumerate(fits):
            if endings[number] >= Ending.UNBOUNDED:
                reason = f"in a batch their problems were {Ending(endings[number]).label}"
                self.unbatched.append(Unbatched([fit.trial], reason))
                continue
            try:
                trained = self._trained(fit, batch, solution, firsts[number], firsts[number + 1])
            except ValueError as error:  # its rule asks for what is out of reach
                self._leave_out([fit.trial], error)
                continue
            if isinstance(trained, Model):
                result = self._evaluate_model(fit, trained)
            else:
                result = self._evaluate_decisions(
                    fit, trained, decisions[bounds[number] : bounds[number + 1]]
                )
            yield fit.trial, {**result, "fit_time": seconds[number], "ending": int(endings[number])}

    def _reporter(self, fits: int) -> Callable[[Progress], None] | None:
        progress = self.progress
        return (lambda state: progress(fits * state.finished / state.problems)) if progress else None

    def _trained(self, fit: _Fit, batch: Batch, solution: Solution, first: int, last: int) -> Model | Decoder:
        """Of the problems [first, last). A decoder is enough where the evaluated rows were held out."""
        plan, planned, findings = fit.plan, fit.planned, {}
        if not len(fit.held_out):
            outcome = outcome_of(planned, solution.of_problems(batch, first, last), self._data)
            return assemble(self._inputs, fit.fold.train, fit.svm._data_options().kernel, plan, [outcome])
        if planned.held_out:
            own = batch.take(np.arange(first, last)), solution.of_problems(batch, first, last)
            findings = findings_of(planned, *own, self._data)
        return plan.rule.finished(plan.decoder, np.zeros(plan.outputs), findings)[0]

    def _evaluate_decisions(self, fit: _Fit, decoder: Decoder, decisions: np.ndarray) -> Result:
        """`decisions` has each output's evaluated rows, then the calibration folds' rows."""
        count = len(fit.planned.tasks) * len(fit.held_out)
        values, first = decisions[:count].reshape(-1, len(fit.held_out)).T, 0
        inputs = [values[first : (first := first + len(rows))] for rows in fit.fold.evaluated]
        return self._evaluate_on(fit, HeldOutEstimator(fit.svm, decoder), inputs)

    def _evaluate_model(self, fit: _Fit, model: Model) -> Result:
        study, fold, svm = self.study, fit.fold, clone(fit.svm)
        svm._adopt(model, fold.sample)
        svm.memory_limit = self._data.room  # it predicts while the training data is still loaded
        if fold.wrappers is None or study.evaluator.needs_model:
            result = study.evaluate(with_final(fold.wrappers, svm), fit.trial.split)
        else:
            svm.__dict__.pop("feature_names_in_", None)  # the rows that are already transformed have no names
            result = self._evaluate_on(fit, svm, [self._inputs.X[rows] for rows in fold.evaluated])
        svm.memory_limit = fit.svm.memory_limit
        return result

    def _evaluate_on(self, fit: _Fit, svm: Any, inputs: list[Any]) -> Result:
        """`inputs` go straight to the SVM. Its predictions still need any transform of the targets undone."""
        estimator = with_final(fit.fold.wrappers, svm, transforms_features=False)
        return self.study.evaluator.evaluate(estimator, inputs, fit.trial.split)
