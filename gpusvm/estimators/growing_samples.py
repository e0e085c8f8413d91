"""A fit under a time limit: ever larger samples of the rows, each started from the last.

SMO begins with the hardest rows, so a solve that is cut short is near chance, while a solved sample is not.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..prediction import SUMMARY, ClassDecoder
from ..solver import Deadline, Ending, Settings, TimeUp, TrainingData, costs
from ..solver.solution import HISTORY
from .assembly import Outcome, coefficients_by_row
from .plan import Plan
from .tasks import TaskSet
from .tracking import Start
from .training import PlanSolver
from .warm_start import Unfinished

# The first sample is solved whatever the time, so its rows, and its steps for each row, are few.
_FIRST_ROWS, _FIRST_STEPS = 256, 20
# A sample is this many times the last. At the most, all earlier samples add a fifteenth to the time.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 4
# The last sample is sized to take this share of the time that is left: over a third, with room for error.
_TIME_SHARE = 0.6
# Its time is foreseen well enough from a sample that is this many times smaller, and costs little.
_LAST_GROWTH = 2


class Solved(NamedTuple):
    """The largest sample that was solved by the deadline."""

    outcomes: list[Outcome]  # none if that is still the last fit's
    rows: int
    unfinished: Unfinished | None = None


def solve_in_time(
    training: PlanSolver, plan: Plan, settings: Settings, start: Start | None,
    seen: np.ndarray | None = None, pending: np.ndarray | None = None,
) -> Solved:  # fmt: skip
    """`start` serves the first sample that is as large as its own.

    If the last fit's model is of this problem, `seen` has its data rows, and the samples go on from those.
    `pending` then has the rows of the sample that it left unfinished.
    """
    deadline, order = settings.deadline, _sampling_order(plan.task_set)
    total, seconds_before = len(order), deadline.seconds_left
    if seen is None:
        outcomes, size, is_solved = _first_sample(training, plan, settings, order, start)
        larger = 0
    else:
        rows = plan.task_set.rows[order]
        is_seen, is_pending = np.isin(rows, seen), np.isin(rows, seen if pending is None else pending)
        order = order[np.lexsort((~is_pending, ~is_seen))]
        outcomes, size, is_solved = [], int(is_seen.sum()), False
        larger = int(is_pending.sum()) if is_pending.sum() > size else _next_size(size, total, 0, math.inf)

    latest = None  # the best start for the sample in hand
    try:
        while not (is_solved and size == total) and _worst(outcomes) < Ending.UNBOUNDED:
            if outcomes:
                seconds, seconds_before = seconds_before - deadline.seconds_left, deadline.seconds_left
                larger, latest = _next_size(size, total, seconds, seconds_before), None
            if start and (not outcomes or size <= min(start.rows, total) <= larger):
                latest, start = start.coefficients, None
            deadline.check()
            if latest is None and is_solved:
                latest = coefficients_by_row(outcomes, training.inputs.count)
            outcomes = training.solve(_sample(plan, order, larger, latest), settings)
            size, is_solved = larger, True
    except TimeUp:
        present = training.tracker.present()
        latest = present.coefficients if present and present.rows == larger else latest
        return Solved(outcomes, size, Unfinished(plan.task_set.rows[order[:larger]], latest))
    return Solved(outcomes, size)


def _sample(plan: Plan, order: np.ndarray, size: int, start: sparse.csr_array | None) -> Plan:
    return replace(plan if size == len(order) else plan.on_sample(np.sort(order[:size])), start=start)


def _first_sample(
    training: PlanSolver, plan: Plan, settings: Settings, order: np.ndarray, start: Start | None
) -> tuple[list[Outcome], int, bool]:
    """A model whatever the time, its number of rows, and whether it is their solution."""
    total, classes, decoder = len(order), int(plan.task_set.strata.max()) + 1, plan.decoder
    is_class_each = isinstance(decoder, ClassDecoder) and decoder.scheme in ("ovo", "dag", "ovr")
    if is_class_each and classes**2 > costs.PIECE_VARIABLES:
        return [_nearest_neighbours(training.loaded()[0], plan, np.sort(order[:classes]))], classes, False
    size = min(_FIRST_ROWS, costs.PIECE_VARIABLES * total // plan.variables)
    size = min(max(size, 2 * classes, plan.rule.least_rows), total)
    steps = _FIRST_STEPS * size if settings.max_steps < 0 else min(_FIRST_STEPS * size, settings.max_steps)
    sample = _sample(plan, order, size, start.coefficients if start and size == total else None)
    outcomes = training.solve(sample, replace(settings, max_steps=steps, deadline=Deadline()))
    return outcomes, size, steps == settings.max_steps or _worst(outcomes) != Ending.STEP_LIMIT


def _worst(outcomes: list[Outcome]) -> int:
    return max((outcome.summaries["ending"].max() for outcome in outcomes), default=Ending.CONVERGED)


def _sampling_order(tasks: TaskSet) -> np.ndarray:
    """Positions in a random order that begins with a row of each class, and keeps their shares after that."""
    random = np.random.default_rng(0)
    shuffled = random.permutation(len(tasks.rows))
    by_class, counts = shuffled[np.argsort(tasks.strata[shuffled], kind="stable")], np.bincount(tasks.strata)
    ranks = np.arange(len(by_class)) - (counts.cumsum() - counts).repeat(counts)
    shares = np.where(ranks > 0, ranks + random.random(len(ranks)), 0) / counts.repeat(counts)
    return by_class[np.argsort(shares, kind="stable")]


def _next_size(size: int, total: int, seconds: float, seconds_left: float) -> int:
    """Time grows with the square of the rows."""
    affordable = size * math.sqrt(_TIME_SHARE * max(seconds_left, 0) / max(seconds, 1e-9))
    # Counted down from the whole, so that no sample is nearly as dear as the one after it.
    planned = total
    while planned > _MOST_GROWTH * size:
        planned = math.ceil(planned / _MOST_GROWTH)
    if _LEAST_GROWTH * _LAST_GROWTH * size < affordable < min(total, _LAST_GROWTH * planned):
        affordable /= _LAST_GROWTH
    return min(max(math.ceil(_LEAST_GROWTH * size), int(min(affordable, planned))), total)


def _nearest_neighbours(data: TrainingData, plan: Plan, positions: np.ndarray) -> Outcome:
    """The model of one row of each class, which needs no solver: the class of the nearest row wins."""
    tasks, decoder = plan.task_set, plan.decoder
    assert isinstance(decoder, ClassDecoder)
    rows = tasks.rows[positions][np.argsort(tasks.strata[positions])]
    blocks = np.array_split(rows, -(-len(rows) // 128))
    offsets = -np.concatenate([data.host_matrix(block, plan.gamma).diagonal() for block in blocks]) / 2
    offsets[decoder.absent] = -1e30
    if decoder.by_pairs:
        sides = np.column_stack(np.triu_indices(len(rows), 1))
        signs = np.array([1.0, -1.0])
    else:
        sides, signs = np.arange(len(rows))[:, None], np.ones(1)
    summaries = np.zeros(len(sides), SUMMARY)
    summaries["dual"] = summaries["squared_norm"] = np.nan
    return Outcome(
        counts=np.full(len(sides), len(signs)),
        rows=rows[sides].ravel(),
        coefficients=np.tile(signs, len(sides)),
        bounded=np.zeros(sides.size, bool),
        intercepts=offsets[sides] @ signs,
        summaries=summaries,
        findings={"sigmoids": np.tile([1.0, 0.0], (len(sides), 1))} if plan.calibration else {},
        history=np.zeros(0, HISTORY),
        center=data.rows.center if data.is_linear else None,
        device=data.backend.name,
    )
