"""The rules by which a problem ends. They read a back end's STATUS records."""

import numpy as np

from .batch import Batch
from .data import TrainingData
from .solution import Ending

#: In an array of endings, a problem that has none yet.
RUNNING = -1

_ROUNDING = 2.0**-53


def violation_of(status: np.ndarray, groups: int) -> np.ndarray:
    """The greatest gradient that can fall less the least that can rise, in the worse group."""
    gaps = status["high"] - status["low"]
    return gaps[:, 0] if groups == 1 else np.maximum(gaps[:, 0], gaps[:, 1])


def margin_of(multipliers: np.ndarray) -> np.ndarray:
    """What a `by_margin` model divides β by."""
    return (multipliers[:, 0] - multipliers[:, 1]) / 2


def largest_linear(batch: Batch) -> np.ndarray:
    return np.maximum.reduceat(np.abs(batch.linear), batch.offsets[:-1])


def largest_mass(data: TrainingData, batch: Batch) -> np.ndarray:
    """The Σ|β| at which rounding in float64 swamps p. A hard margin that gets there counts as unbounded."""
    return 0.1 * largest_linear(batch) / np.maximum(data.value_errors(batch.gamma, np.float64), 1e-100)


class Certificate:
    """Each problem's tolerance, and the verdict on a gradient that was recomputed in float64."""

    def __init__(self, data: TrainingData, batch: Batch, tol: float) -> None:
        self._tol, self._batch = tol, batch
        self._value_error = data.value_errors(batch.gamma, np.float64)
        self._linear_error = 4 * _ROUNDING * largest_linear(batch)
        self._noise = self._linear_error.copy()
        self._last_violation = np.full(len(batch), np.inf)
        self._strikes = np.zeros(len(batch), int)
        #: The violation at which rounds stop.
        self.tolerance = np.maximum(tol, self._noise)

    def follow_margin(self, problems: np.ndarray, status: np.ndarray) -> None:
        """Scale the tolerance by a round's estimate of the margin."""
        with np.errstate(invalid="ignore"):
            margin = np.abs(margin_of(status["low"] + status["high"]) / 2)
        known = np.isfinite(margin)
        self.tolerance[problems[known]] = np.maximum(0.9 * self._tol * margin, self._noise[problems])[known]

    def rescale(self, problems: np.ndarray, status: np.ndarray) -> None:
        """Fit the tolerance to a measured solution: a tiny one needs a tiny tolerance."""
        self._noise[problems] = self._linear_error[problems] + self._value_error[problems] * status["mass"]
        if self._batch.by_margin:
            scale = np.abs(margin_of(status["multiplier"]))
        else:
            scale = np.minimum(status["spread"], 1.0)
        self.tolerance[problems] = np.maximum(self._tol * scale, self._noise[problems])

    def verdicts(self, problems: np.ndarray, status: np.ndarray, patience: int) -> np.ndarray:
        """Endings. A problem gives up once `patience` verdicts have not seen its violation halved."""
        self.rescale(problems, status)
        violation = violation_of(status, self._batch.groups)
        promised = self._tol * (np.abs(margin_of(status["multiplier"])) if self._batch.by_margin else 1.0)
        self._strikes[problems] += violation > self._last_violation[problems] / 2
        self._last_violation[problems] = violation

        over = (violation <= self.tolerance[problems]) | (self._strikes[problems] >= patience)
        certified = (violation <= self.tolerance[problems]) & (self._noise[problems] <= promised)
        return np.where(certified, Ending.CONVERGED, np.where(over, Ending.PRECISION_FLOOR, RUNNING))
