"""A batch over loaded data, as one piece."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...precision import require_no_overflow
from ..batch import Batch, Primal
from ..data import TrainingData
from ..feasible import with_sums
from ..settings import Settings
from ..solution import Ending, Solution, margin_of
from .coordinates import attempt_by_coordinates
from .features import Features, LoadedFeatures, Losses
from .near import NearSet, unscreened
from .newton import Point
from .path import Goal
from .pieces import LocalPieces, Piece
from .waves import Shape, goal_of, solve_for_weights

# A near set, and the host's arrays while it is made.
_VARIABLE_BYTES = 110
# The range of a model's values is taken from this many variables of each problem.
_SPREAD_ROWS = 256
# Newton's method beats SMO from this many variables, and this many for each feature, up to that width.
_LEAST_VARIABLES, _VARIABLES_PER_FEATURE, _MOST_FEATURES = 4000, 150, 1000
# SMO's start has at most this gap, and takes at most that many steps.
_START_GAP, START_STEPS = 1e-7, 400


def _as_pieces(data: TrainingData, batch: Batch, primal: Primal) -> tuple[LoadedFeatures, LocalPieces, Shape]:
    require_no_overflow(data.kernel, data.rows.norm, 1.0)
    features = LoadedFeatures(data.backend, data.rows.exact)
    shape = Shape(
        primal,
        batch.groups,
        features.width,
        features.entries,
        data.rows.norm,
        len(batch) - batch.auxiliary,
        data.room,
        _VARIABLE_BYTES,
    )
    return features, LocalPieces([Piece(lambda: (features, batch), math.inf)]), shape


def held_out_values(features: Features, batch: Batch, weights: np.ndarray) -> np.ndarray:
    """`Solution.held_out`, for weights with no intercepts."""
    values = np.zeros(len(batch.rows))
    if len(places := batch.held_out()):
        values[places] = features.values(Losses.of(batch).at(places), weights)
    return values


def _spreads(features: Features, batch: Batch, weights: np.ndarray) -> np.ndarray:
    places = batch.offsets[:-1, None] + np.arange(_SPREAD_ROWS) * batch.sizes[:, None] // _SPREAD_ROWS
    offsets, none = np.arange(len(batch) + 1) * _SPREAD_ROWS, np.zeros(0)
    values = features.values(Losses(offsets, batch.rows[places.ravel()], none, none), weights)
    return np.ptp(values.reshape(len(batch), -1), axis=1)


def solve(data: TrainingData, batch: Batch, settings: Settings) -> Solution:
    """A `Solver` for a `Batch.primal`."""
    assert batch.primal
    (features, pieces, shape), goal = _as_pieces(data, batch, batch.primal), goal_of(settings)
    attempt = partial(attempt_by_coordinates, features, batch, shape.norm, goal, settings.tol)
    found = solve_for_weights(pieces, pieces.total(Piece.survey), shape, settings, goal, attempt)
    weights = np.ascontiguousarray(found.weights[:, : features.width])
    found.reports["spread"] = _spreads(features, batch, weights)
    held_out = held_out_values(features, batch, weights)
    return Solution(np.zeros(0), held_out, found.reports, found.history, weights)


def is_within_tol(
    tol: float, by_margin: bool, width: int, norm: float, point: Point
) -> tuple[np.ndarray, np.ndarray]:
    """For `Goal.further`. A violation is the smoothing, and what w − Σβ·x adds on a row of that `norm`."""
    weights = point.iterate.weights
    allowed = tol * (np.abs(margin_of(weights[:, width:])) if by_margin else 1)
    residuals = weights[:, :width] - point.pulls[:, :width]
    is_solved = np.vecdot(residuals, residuals) * norm <= (allowed / 8) ** 2
    return point.iterate.widths <= allowed / 2, is_solved & np.isfinite(point.gap)


def gains_from_start(data: TrainingData, batch: Batch) -> np.ndarray:
    """Which problems SMO would take longer over than `started` does."""
    if not data.is_linear or (width := data.X.shape[1]) > _MOST_FEATURES:
        return np.zeros(len(batch), bool)
    is_tall = batch.row_counts() >= max(_LEAST_VARIABLES, _VARIABLES_PER_FEATURE * width)
    fits = _VARIABLE_BYTES * batch.lengths.astype(float) + 100 * width**2 < data.room
    return is_tall & fits & ~batch.hard_margins()


def started(data: TrainingData, batch: Batch, settings: Settings) -> tuple[Batch, np.ndarray]:
    """The batch with a start that should be within tol already, and the Newton steps of each problem."""
    chosen, start = np.flatnonzero(gains_from_start(data, batch)), batch.start.copy()
    some, steps = batch.take(chosen), np.zeros(len(batch), int)
    features, pieces, shape = _as_pieces(data, some, Primal())

    further = partial(is_within_tol, settings.tol, batch.by_margin, shape.width, shape.norm)
    goal = Goal(_START_GAP, START_STEPS, further)
    found = solve_for_weights(
        pieces, pieces.total(Piece.survey), shape, replace(settings, progress=None), goal
    )
    settings.deadline.check()
    steps[chosen], losses = found.reports["steps"], Losses.of(some)
    for place in np.flatnonzero(found.reports["ending"] < Ending.TIME_LIMIT)[:, None]:
        screen, iterate = unscreened(0, place, found.weights[place], found.smoothing[place], False)
        beta = NearSet(features, losses, screen).beta(iterate)
        own = batch.variables(chosen[place])
        lower, upper, is_used = batch.lower[own], batch.upper[own], batch.lower[own] < batch.upper[own]
        start[own][is_used] = beta
        start[own] = with_sums(start[own], lower, upper, batch.second_group[own], batch.start[own])
    return replace(batch, start=start), steps
