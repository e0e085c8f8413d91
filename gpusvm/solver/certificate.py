"""The rules by which a problem ends. They read a back end's STATUS records."""

import numpy as np

from .batch import Batch
from .data import TrainingData
from .solution import Ending

#: In an array of endings, a problem that has none yet.
RUNNING = -1

ROUNDING = 2.0**-53
# Roundings seldom all fall one way. Judging whether steps still gain goes by this share of their bound.
_LIKELY_SHARE = 1 / 8
# However small the decision values are, they are resolved to this share of their range: the default tol.
_SPREAD_SHARE = 1e-3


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
    return 0.1 * largest_linear(batch) / np.maximum(data.value_errors(batch.gamma), 1e-100)


class Certificate:
    """Each problem's tolerance, and the verdict on a gradient that was recomputed in float64."""

    def __init__(self, data: TrainingData, batch: Batch, tol: float) -> None:
        self._tol, self._batch = tol, batch
        self._linear_error = 4 * ROUNDING * largest_linear(batch)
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
        self.tolerance[problems[known]] = np.maximum(0.9 * self._tol * margin, self._noise[problems] / 4)[
            known
        ]

    def rescale(self, problems: np.ndarray, status: np.ndarray) -> None:
        """Fit the tolerance to a measured solution: a tiny one needs a tiny tolerance."""
        self._noise[problems] = self._linear_error[problems] + _LIKELY_SHARE * status["error"]
        if self._batch.by_margin:
            scale = np.abs(margin_of(status["multiplier"]))
        else:
            scale = np.minimum(status["spread"] * max(_SPREAD_SHARE / self._tol, 1.0), 1.0)
        # Leave room for the error of both extremes, where tol has it.
        provable = self._promised(status) - 2 * self._error(problems, status)
        wanted = np.minimum(self._tol * scale, np.where(provable > 0, provable, np.inf))
        self.tolerance[problems] = np.maximum(wanted, self._noise[problems] / 4)

    def _promised(self, status: np.ndarray) -> np.ndarray | float:
        return self._tol * (margin_of(status["multiplier"]) if self._batch.by_margin else 1.0)

    def _error(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        return self._linear_error[problems] + status["error"]

    def lacks_margin(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        """Whether the margin is lost in rounding, or in the violation that rounding leaves."""
        doubt = np.maximum(violation_of(status, self._batch.groups), self._noise[problems] / 4)
        return margin_of(status["multiplier"]) <= doubt

    def _ending(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        """For problems that go no further: whether the true violation is proven to be within tol."""
        worst = violation_of(status, self._batch.groups) + 2 * self._error(problems, status)
        return np.where(worst <= self._promised(status), Ending.CONVERGED, Ending.PRECISION_FLOOR)

    def verdicts(self, problems: np.ndarray, status: np.ndarray, final: bool) -> np.ndarray:
        """Endings. A precision gives up where the violation does not halve; the `final` one tries longer."""
        self.rescale(problems, status)
        violation = violation_of(status, self._batch.groups)
        self._strikes[problems] += violation > self._last_violation[problems] / 2
        self._last_violation[problems] = violation
        reached, ending = violation <= self.tolerance[problems], self._ending(problems, status)
        if final:
            return np.where(reached | (self._strikes[problems] >= 4), ending, RUNNING)
        return np.where(
            reached, ending, np.where(self._strikes[problems] > 0, Ending.PRECISION_FLOOR, RUNNING)
        )

    def verdicts_on_crawling(
        self, problems: np.ndarray, status: np.ndarray, reports: np.ndarray, ratios: np.ndarray
    ) -> np.ndarray:
        """CRAWLING where a rescue can still help. A stall shows in the objective: the violation wanders."""
        self.rescale(problems, status)
        noise = self._noise[problems]
        fall = reports["rescued_objective"] - status["objective"]
        stalled = (reports["patience"] > 1) & (
            fall < 2 * _LIKELY_SHARE * status["mass"].prod(axis=1) * ratios
        )
        hopeless = (
            stalled | (reports["patience"] == 0) | (violation_of(status, self._batch.groups) < 16 * noise)
        )
        return np.where(hopeless & (reports["rescues"] > 0), self._ending(problems, status), Ending.CRAWLING)
