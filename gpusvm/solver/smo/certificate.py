"""The certificate: the optimality conditions in float64, with a proven bound on their rounding error."""

import numpy as np

from ...precision import UNIT_ROUNDOFF
from ..batch import Batch
from ..settings import Event, overrides
from ..solution import margin_of
from .gradient import Gradient
from .states import State

#: Roundings seldom all fall one way. Whether steps can still gain is judged by this share of their bound.
LIKELY_SHARE = 1 / 8
# No tolerance is under this share of the bound, where rounding alone would keep the rounds going.
_FLOOR_SHARE = LIKELY_SHARE / 4
# However small the decision values are, they are resolved to this share of their range: the default tol.
_SPREAD_SHARE = 1e-3
# Rounding moves a sum by less than this share of Σ|β|, even if a billion steps all err one way.
_DRIFT_SHARE = 1e-7
# Certificates that may fail to halve the violation before a precision has stalled. Float64 comes last.
_FAILURES = {np.dtype(np.float32): 1, np.dtype(np.float64): 4}


def violation_of(status: np.ndarray) -> np.ndarray:
    """The greatest gradient that can fall less the least that can rise, in the worse group."""
    gaps = status["high"] - status["low"]
    return np.maximum(gaps[:, 0], gaps[:, 1])


def _promised(batch: Batch, reports: np.ndarray, tol: float) -> np.ndarray | float:
    return tol * margin_of(reports["multiplier"]) if batch.by_margin else tol


def is_proven(batch: Batch, reports: np.ndarray, tol: float) -> np.ndarray:
    """Whether the violation is within tol, wherever the truth lies within the error of each extreme."""
    return reports["violation"] + 2 * reports["error"] <= _promised(batch, reports, tol)


def keeps_sums(batch: Batch, beta: np.ndarray) -> np.ndarray:
    """Whether each group's sum is still that of the start, without which a small violation proves nothing."""
    firsts, change = batch.offsets[:-1], beta - batch.start
    drift = np.abs(np.add.reduceat(change, firsts))
    if batch.groups > 1:
        drift += np.abs(np.add.reduceat(change * batch.second_group, firsts))
    # In place, since fresh memory costs a large batch more than the sums do.
    mass = sum(np.add.reduceat(np.abs(each, out=change), firsts) for each in (beta, batch.start))
    return drift <= _DRIFT_SHARE * mass


def lacks_margin(reports: np.ndarray) -> np.ndarray:
    """Whether the margin is lost in rounding, or in the violation that rounding leaves."""
    return margin_of(reports["multiplier"]) <= np.maximum(
        reports["violation"], _FLOOR_SHARE * reports["error"]
    )


class Certificate:
    """The tolerances of one wave's problems, and the verdict on each. It fills in their `reports`."""

    def __init__(self, batch: Batch, gradient: Gradient, tol: float, reports: np.ndarray) -> None:
        self._batch, self._gradient, self._tol, self._reports = batch, gradient, tol, reports
        # p was rounded once, and so is each sum with it, and the difference of two of those.
        self._linear_error = 4 * UNIT_ROUNDOFF * batch.largest_linear()
        self._floors = self._linear_error.copy()
        self._last_violations, self._failures = np.full(len(batch), np.inf), np.zeros(len(batch), int)
        #: The violation at which rounds stop.
        self.tolerances = np.maximum(tol, self._floors)
        if len(started := gradient.started):
            self._record(started, gradient.status[started])
            if not batch.by_margin:  # the range of a start's values says nothing of the solution's
                self.tolerances = np.maximum(tol, self._floors)

    def follow_margin(self, problems: np.ndarray, status: np.ndarray) -> None:
        """A `by_margin` model is divided by its margin, so its tolerance follows each round's estimate."""
        if self._batch.by_margin:
            with np.errstate(invalid="ignore"):
                margins = np.abs(margin_of(status["low"] + status["high"]) / 2)
            known = np.isfinite(margins)
            self.tolerances[problems[known]] = np.maximum(0.9 * self._tol * margins, self._floors[problems])[
                known
            ]

    def _record(self, problems: np.ndarray, status: np.ndarray) -> np.ndarray:
        """Report a measured solution, and fit the tolerance to it. Returns whether it is within that."""
        reports, errors = self._reports, self._linear_error[problems] + status["error"]
        violations = np.maximum(violation_of(status), 0)
        for name in ("objective", "gap", "spread", "multiplier", "low"):
            reports[name][problems] = status[name]
        reports["violation"][problems], reports["error"][problems] = violations, errors
        reports["objective_error"][problems] = self._gradient.error_ratio * status["mass"].prod(axis=1)

        promised = _promised(self._batch, status, self._tol)
        if self._batch.by_margin:
            wanted = np.abs(promised)
        else:  # a tiny solution needs a tiny tolerance
            wanted = np.minimum(self._tol, status["spread"] * max(self._tol, _SPREAD_SHARE))
        provable = promised - 2 * errors
        floors = self._floors[problems] = self._linear_error[problems] / 4 + _FLOOR_SHARE * status["error"]
        self.tolerances[problems] = np.maximum(
            np.minimum(wanted, np.where(provable > 0, provable, np.inf)), floors
        )
        return violations <= self.tolerances[problems]

    def certify(self, problems: np.ndarray, states: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        """Look at all variables of problems whose rounds have stopped in these states. Returns new states."""
        gradient = self._gradient
        overrides().trace(Event("certificate", len(problems), gradient.dtype))
        states[steps_left <= 0] = State.OUT_OF_STEPS
        settled = states == State.RUNNING
        if not settled.all():  # a limit has stopped them, and their reports must be exact all the same
            gradient.recompute(problems[~settled])
            is_optimal = self._record(problems[~settled], gradient.measure(problems[~settled]))
            is_done = is_optimal & (states[~settled] == State.OUT_OF_STEPS)
            states[~settled] = np.where(is_done, State.OPTIMAL, states[~settled])
        if settled.any():
            # Variables that shrinking has left out may refute a solution before float64 is spent on it.
            had_shrunk = gradient.unshrink(problems[settled])
            settled[settled] = (
                self._record(problems[settled], gradient.measure(problems[settled])) | ~had_shrunk
            )
        if settled.any():
            states[settled] = self._verdicts(problems[settled])
        return np.where(np.isfinite(self._reports["objective"][problems]), states, State.NON_FINITE)

    def _verdicts(self, problems: np.ndarray) -> np.ndarray:
        is_optimal = self._record(
            problems, self._gradient.measure_exactly(problems, self.tolerances[problems])
        )
        violations = self._reports["violation"][problems]
        self._failures[problems] += violations > self._last_violations[problems] / 2
        self._last_violations[problems] = violations
        has_stalled = self._failures[problems] >= _FAILURES[np.dtype(self._gradient.dtype)]
        return np.where(is_optimal, State.OPTIMAL, np.where(has_stalled, State.STALLED, State.RUNNING))
