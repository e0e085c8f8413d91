"""Finding out early that a ν-SVC has no margin, or one too small to be worth finding.

Its tolerance follows its margin, so where the optimum is near w = 0, SMO would go on for millions of steps.
"""

from typing import Any, NamedTuple

import numpy as np

from ...precision import largest_value
from ..batch import Batch
from ..data import TrainingData
from ..settings import Settings
from ..solution import REPORT, margin_of
from .certificate import violation_of

# Decision values count as flat if they span under this share of tol, in units of one row's pull on them.
# LIBSVM stops at tol itself, and an SVC would need a C of over a million to have such a model.
_FLAT_SHARE = 1e-2
_SAMPLE_ROWS = 64
# The steps that a margin has to show in. On drawn problems, one that is still hidden then takes millions.
_PATIENCE = 250_000
# A hidden margin may be measured as negative. As a model's scale it is at least this share of the violation.
_LEAST_MARGIN = 0.1
# The fields of a report that tell of the whole solve, and not of its solution.
_COUNTS = {"steps", "serial_steps", "rounds", "kernel_values"}


def _is_hidden(report: np.void) -> bool:
    return bool(margin_of(report["multiplier"]) <= report["violation"])


def _best_cut(values: np.ndarray, bounds: np.ndarray) -> tuple[float, float]:
    """The least weight of rows, less a constant, that a cut puts on the wrong side; and that cut."""
    order = np.argsort(values, kind="stable")
    values, spread = values[order], np.ptp(values)
    errors = np.append(0, bounds[order].cumsum())  # of a cut before each row, and after the last
    errors[1:-1][values[1:] == values[:-1]] = np.inf
    ends, best = np.concatenate([values[:1] - spread, values, values[-1:] + spread]), errors.argmin()
    return errors[best], ends[best : best + 2].mean()


class _Candidate(NamedTuple):
    errors: float
    beta: np.ndarray
    gradient: np.ndarray
    report: np.void


class VanishingMargins:
    """A margin is vanishing if it is still under the violation when that is under a problem's threshold."""

    def __init__(self, data: TrainingData, batch: Batch, settings: Settings) -> None:
        self._data, self._batch, self._tol = data, batch, settings.tol
        self._weights = np.add.reduceat(batch.upper - batch.lower, batch.offsets[:-1]) / batch.sizes
        if batch.is_merged and data.first_copies is not None:  # the weight of a row, not of all its copies
            self._weights *= np.mean(data.first_copies == np.arange(data.count))
        largest = largest_value(data.kernel, data.rows.norm, batch.gamma.max())
        self._thresholds = self._tol * largest * self._weights
        self._suspects = np.zeros(len(batch), bool)
        # A search for the margin may end after these steps, and at a violation that LIBSVM would stop at.
        self._last_steps = np.full(len(batch), _PATIENCE if settings.max_steps < 0 else np.inf)
        self._coarse = self._tol * min(largest, 1) * self._weights
        self._best: dict[int, _Candidate] = {}

    def suspect(self, problems: np.ndarray, status: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Which of these problems have a vanishing margin, by a round's estimate."""
        violations = violation_of(status)
        with np.errstate(invalid="ignore"):
            is_hidden = np.abs(margin_of(status["low"] + status["high"]) / 2) < violations
        is_due = (violations < self._thresholds[problems]) | self._may_end(problems, violations, steps)
        self._suspects[problems] = is_hidden & is_due
        return self._suspects[problems]

    def _may_end(self, problems: Any, violations: Any, steps: Any) -> Any:
        return (steps >= self._last_steps[problems]) & (violations < self._coarse[problems])

    def give_up(self, problem: int, betas: np.ndarray, gradients: np.ndarray, report: np.void) -> bool:
        """End a suspect's search if it may end, by the float64 gradient of all its variables.

        While the violation exceeds the margin, accuracy rises and falls by chance. So of the solutions at
        which the problem has stopped, it gets the one with the least weight of wrong training rows.
        """
        if not _is_hidden(report):
            return False
        own, size = self._batch.variables(np.array([problem])), self._batch.sizes[problem]
        bounds = self._batch.lower[own][:size] + self._batch.upper[own][:size]
        errors, cut = _best_cut(gradients[own][:size], bounds)
        if problem not in self._best or errors <= self._best[problem].errors:
            kept = report.copy()
            margin = max(margin_of(report["multiplier"]), _LEAST_MARGIN * report["violation"])
            kept["multiplier"] = cut + margin, cut - margin  # the measured ones are lost in the violation
            self._best[problem] = _Candidate(errors, betas[own].copy(), gradients[own].copy(), kept)
        if not self._may_end(problem, report["violation"], report["steps"]):
            return False
        _, betas[own], gradients[own], kept = self._best.pop(problem)
        for name in set(REPORT.names or ()) - _COUNTS:
            report[name] = kept[name]
        return True

    def take_suspect(self, problem: int) -> float:
        """If the problem stopped as a suspect, how finely its kernel values must be resolved. Otherwise 0."""
        if not self._suspects[problem]:
            return 0.0
        self._suspects[problem] = False
        self._thresholds[problem] /= 10
        return self._flat_range(problem) / 30

    def is_flat(self, problem: int, report: np.void) -> bool:
        return _is_hidden(report) and report["spread"] < self._weights[problem] * self._flat_range(problem)

    def _flat_range(self, problem: int) -> float:
        """For weights of 1. It goes by a typical row's squared distance from the mean, in feature space."""
        batch = self._batch
        sample = batch.offsets[problem] + np.arange(_SAMPLE_ROWS) * batch.sizes[problem] // _SAMPLE_ROWS
        K = self._data.host_matrix(batch.rows[sample], batch.gamma[problem])
        return (
            _FLAT_SHARE * self._tol * max(float(np.median(K.diagonal() - 2 * K.mean(axis=1) + K.mean())), 0)
        )
