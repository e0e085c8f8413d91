"""Solving problems over pieces for their weights, as many at a time as fit in memory."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...backends.blas import one_blas_thread
from ..batch import Primal
from ..memory import TooLarge
from ..settings import Deadline, Progress, Settings
from ..solution import HISTORY, REPORT, Ending
from .near import NearSet, unscreened
from .newton import SQUARED_WIDTH, Newton
from .path import BARRIER_SHARE, Goal, Path
from .penalties import AbsoluteNorm, penalty_of
from .pieces import Pieces, Survey
from .screening import VARIABLE_WORK, Screening

# The steps aim this far under tol. That takes only a few more, and the weights err as the root of the gap.
_AIM, _LEAST_AIM = 1e-2, 1e-13
# The solver's own limit: five times LIBLINEAR's.
_OWN_STEPS = 5000
# Beyond this many weights, a factorisation takes longer than conjugate gradients do.
_WIDEST_MATRIX = 2048
# A problem holds this many Hessians, and this many vectors of weights, at once.
_MATRICES, _VECTORS = 4, 24
# A larger wave gains nothing.
_WAVE_BYTES = 400 << 20
# A margin may be hard up to this many variables for each weight. Costs then start where a row's own β moves
# its gradient by at most that many units, or for L1 where the greatest pull is about that many strengths.
_HARD_PER_WEIGHT, _SOFT, _SOFT_FOR_L1 = 8, 10, 1000
# More problems than this make no sample or screen pay sooner: the rest of its cost is their own.
_SHARERS = 4
_TINY = np.finfo(float).tiny

#: Takes a wave's problems, their path, and a deadline. It may settle some before Newton's method begins.
Attempt = Callable[[np.ndarray, Path, Deadline], None]


class Shape(NamedTuple):
    """What the solver must know of the pieces."""

    primal: Primal
    groups: int
    width: int  # of the features
    entries: float  # the values that a row has, on average
    norm: float  # about the greatest squared norm of a row
    outputs: int  # the problems that share each step's fixed cost, without any calibration folds
    room: float  # bytes for a wave
    variable_bytes: float = 0  # of that room, unless the pieces have their own


class Weighted(NamedTuple):
    weights: np.ndarray  # problems x (features + intercepts)
    smoothing: np.ndarray
    reports: np.ndarray  # as a `Solution` has them, but for "spread"
    history: np.ndarray


def goal_of(settings: Settings) -> Goal:
    steps = settings.max_steps if settings.max_steps >= 0 else _OWN_STEPS
    return Goal(max(_AIM * settings.tol, _LEAST_AIM), steps)


def solve_for_weights(
    pieces: Pieces,
    survey: Survey,
    shape: Shape,
    settings: Settings,
    goal: Goal,
    attempt: Attempt | None = None,
) -> Weighted:
    """At the deadline, the problems keep the weights that they have. Each gets at least one step."""
    penalty = penalty_of(shape.primal, shape.width, shape.groups)
    count, width = len(survey.costs), len(penalty.strengths)
    discounts = _first_discounts(survey, shape)
    has_matrix = width <= _WIDEST_MATRIX and 16 * _MATRICES * width**2 <= shape.room
    newton, waves = (
        Newton(pieces, survey, shape.primal, penalty, has_matrix, settings.deadline),
        _waves(survey, shape, has_matrix),
    )
    weights, smoothing, reports = (
        np.empty((count, width)),
        _first_smoothing(survey, shape, discounts),
        np.zeros(count, REPORT),
    )
    numbers, history = itertools.count(), list[tuple[np.ndarray, np.ndarray]]()
    with one_blas_thread(), np.errstate(all="ignore"):  # an overflow is an ending
        for number, ids in enumerate(waves):
            deadline = Deadline(settings.deadline.seconds_left / (len(waves) - number))
            screening = Screening(
                survey,
                ids,
                width,
                (shape.entries + VARIABLE_WORK) * min(shape.outputs, _SHARERS),
                shape.primal.is_squared,
            )
            path = Path(newton, screening, smoothing[ids], discounts[ids], goal)
            path.dual[~survey.totals[ids].any(axis=1)] = 0  # that of β = 0
            if attempt:
                attempt(ids, path, deadline)
            history.append((ids[path.is_done], path.dual[path.is_done]))
            for known in path.follow(numbers):
                history.append((ids[known], path.dual[known]))
                if settings.progress:
                    settings.progress(_progress(path, ids, reports))
                if deadline.seconds_left < 0 and path.steps[~path.is_done].all():
                    break
            if isinstance(penalty, AbsoluteNorm) and path.is_done.all():
                _make_sparse(newton, penalty, path, ids, numbers, settings.tol)
            weights[ids], smoothing[ids], reports[ids] = (
                path.weights,
                path.smoothing,
                _reports(path, goal, settings.tol),
            )
    own, intercepts = weights[:, : shape.width], weights[:, shape.width :]
    reports["multiplier"][:, : intercepts.shape[1]], reports["squared_norm"] = (
        -intercepts,
        np.vecdot(own, own),
    )
    return Weighted(weights, smoothing, reports, _history(history, reports))


def _first_discounts(survey: Survey, shape: Shape) -> np.ndarray:
    """Newton's steps meet the rows of a hard margin one at a time. Low costs soften it."""
    counts = survey.counts.sum(axis=1)
    stiffness = survey.costs.sum(axis=1) / np.maximum(counts, 1) * shape.norm
    if shape.primal.is_l1:
        stiffness = survey.sizes * math.sqrt(shape.norm / max(shape.entries, _TINY)) * _SOFT / _SOFT_FOR_L1
    may_be_hard = (
        (counts <= _HARD_PER_WEIGHT * shape.width) & ~survey.totals.any(axis=1) & (shape.groups == 1)
    )
    return np.where(may_be_hard & (stiffness > 4 * _SOFT), _SOFT / np.maximum(stiffness, _SOFT), 1)


def _first_smoothing(survey: Survey, shape: Shape, discounts: np.ndarray) -> np.ndarray:
    """So much that the problem is almost one of least squares."""
    sizes = survey.sizes / np.maximum(survey.costs.sum(axis=1), _TINY)
    if shape.primal.is_l1:  # each weight adds about this to the gap
        smoothing = BARRIER_SHARE * discounts * survey.sizes * sizes / shape.width
    else:  # with no linear term, the gradient is at most that of the totals
        smoothing = np.where(sizes > 0, 4 * sizes, np.abs(survey.totals).sum(axis=1) * shape.norm)
    return np.where(smoothing > 0, smoothing, 1.0)


def _waves(survey: Survey, shape: Shape, has_matrix: bool) -> list[np.ndarray]:
    width, count = shape.width + shape.groups, len(survey.counts)
    size = 8 * width * (_MATRICES * width * has_matrix + _VECTORS)
    size += shape.variable_bytes * survey.counts.sum(axis=1).max()
    if size > shape.room:
        raise TooLarge.of("A linear problem", size, shape.room, "train on fewer rows or features")
    together = max(int(min(shape.room, _WAVE_BYTES) / size), 1 + (2 * size <= shape.room))
    return np.array_split(np.arange(count), -(-count // together))


def _make_sparse(
    newton: Newton, penalty: AbsoluteNorm, path: Path, ids: np.ndarray, numbers: Iterator[int], tol: float
) -> None:
    """Set the weights to 0 that belong there, unless that would cost the certificate."""
    widths = newton.widths(path.smoothing)
    screen, iterate = unscreened(next(numbers), ids, path.weights, widths, True)
    point = newton.evaluate(screen, iterate, path.smoothing, path.discounts)
    diagonals = newton.ask(NearSet.curvature_diagonals, screen, iterate, iterate.live) / SQUARED_WIDTH
    diagonals *= path.discounts[:, None]
    zeroed = penalty.zeroed(path.weights, point.pulls, diagonals)
    primal = newton.evaluate(
        *unscreened(next(numbers), ids, zeroed, widths, True), path.smoothing, path.discounts
    ).primal
    is_kept = primal - path.dual <= np.maximum(tol * primal / 2, path.gaps)
    path.weights[is_kept], path.primal[is_kept] = zeroed[is_kept], primal[is_kept]


def _progress(path: Path, ids: np.ndarray, reports: np.ndarray) -> Progress:
    def no_beta() -> np.ndarray:
        raise TypeError("A model of weights alone has no β.")

    gaps = np.fmin(path.gaps / np.maximum(np.abs(path.primal), _TINY), 1)
    gap = (gaps.sum() + len(reports) - 1 - ids[-1]) / len(reports)
    steps = reports["steps"].sum() + path.steps.sum()
    return Progress(int(ids[0] + path.is_done.sum()), len(reports), int(steps), float(gap), no_beta)


def _reports(path: Path, goal: Goal, tol: float) -> np.ndarray:
    reports, gaps = (
        np.zeros(len(path.steps), REPORT),
        np.where(path.is_done & np.isfinite(path.gaps), path.gaps, np.nan),
    )
    endings = np.where(path.steps >= goal.max_steps, Ending.STEP_LIMIT, Ending.PRECISION_FLOOR)
    endings[gaps <= tol * np.abs(path.primal)] = Ending.CONVERGED
    endings[~np.isfinite(path.primal)] = Ending.NON_FINITE
    endings[~path.is_done] = Ending.TIME_LIMIT
    reports["ending"], reports["steps"], reports["serial_steps"] = endings, path.steps, path.steps
    reports["gap"], reports["objective"], reports["violation"] = gaps, gaps - path.primal, np.nan
    return reports


def _history(entries: list[tuple[np.ndarray, np.ndarray]], reports: np.ndarray) -> np.ndarray:
    """A round is a step at which the objective on all variables was known. `reports` gets their number."""
    problems, duals = map(np.concatenate, zip(*entries, strict=True))
    problems, duals = problems[np.isfinite(duals)], duals[np.isfinite(duals)]
    order, history = problems.argsort(kind="stable"), np.empty(len(problems), HISTORY)
    history["problem"], history["objective"], history["violation"] = problems[order], -duals[order], math.nan
    history["round"] = np.arange(len(order)) - history["problem"].searchsorted(history["problem"])
    reports["rounds"] = np.bincount(problems, minlength=len(reports))
    return history
