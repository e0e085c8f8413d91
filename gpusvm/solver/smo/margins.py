"""Finding out early that a ν-SVC has no margin.

Its tolerance follows its margin, so where the optimum is w = 0, SMO would go on down to the rounding error.
"""

import numpy as np

from ...precision import largest_value
from ..batch import Batch
from ..data import TrainingData
from ..solution import margin_of
from .certificate import violation_of

# Decision values count as flat if they span under this share of tol, in units of one row's pull on them.
# LIBSVM stops at tol itself, and an SVC would need a C of over a million to have such a model.
_FLAT_SHARE = 1e-2
_SAMPLE_ROWS = 64


class VanishingMargins:
    """A margin is vanishing if it is still under the violation when that is under a problem's threshold."""

    def __init__(self, data: TrainingData, batch: Batch, tol: float) -> None:
        self._data, self._batch, self._tol = data, batch, tol
        self._weights = np.add.reduceat(batch.upper - batch.lower, batch.offsets[:-1]) / batch.sizes
        if batch.is_merged and data.first_copies is not None:  # the weight of a row, not of all its copies
            self._weights *= np.mean(data.first_copies == np.arange(data.count))
        self._thresholds = tol * largest_value(data.kernel, data.rows.norm, batch.gamma.max()) * self._weights
        self._suspects = np.zeros(len(batch), bool)

    def suspect(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        """Which of these problems have a vanishing margin, by a round's estimate."""
        violations = violation_of(status)
        with np.errstate(invalid="ignore"):
            is_hidden = np.abs(margin_of(status["low"] + status["high"]) / 2) < violations
        self._suspects[problems] = is_hidden & (violations < self._thresholds[problems])
        return self._suspects[problems]

    def take_suspect(self, problem: int) -> float:
        """If the problem stopped as a suspect, how finely its kernel values must be resolved. Otherwise 0."""
        if not self._suspects[problem]:
            return 0.0
        self._suspects[problem] = False
        self._thresholds[problem] /= 10
        return self._flat_range(problem) / 30

    def is_flat(self, problem: int, report: np.void) -> bool:
        is_hidden = margin_of(report["multiplier"]) <= report["violation"]
        return bool(is_hidden and report["spread"] < self._weights[problem] * self._flat_range(problem))

    def _flat_range(self, problem: int) -> float:
        """For weights of 1. It goes by a typical row's squared distance from the mean, in feature space."""
        batch = self._batch
        sample = batch.offsets[problem] + np.arange(_SAMPLE_ROWS) * batch.sizes[problem] // _SAMPLE_ROWS
        K = self._data.host_matrix(batch.rows[sample], batch.gamma[problem])
        return (
            _FLAT_SHARE * self._tol * max(float(np.median(K.diagonal() - 2 * K.mean(axis=1) + K.mean())), 0)
        )
