"""A fit under a time limit: ever larger samples of the rows, each started from the last.

SMO begins with the hardest rows, so a solve that is cut short is near chance, while a solved sample is not.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..prediction import SUMMARY, ClassDecoder
from ..solver import Deadline, Ending, Settings, TimeUp, TrainingData, costs
from ..solver.solution import HISTORY
from .assembly import Outcome, coefficients_by_row
from .plan import Plan
from .tasks import TaskSet
from .training import PlanSolver

# The first sample is solved whatever the time, so its rows, and its steps for each row, are few.
_FIRST_ROWS, _FIRST_STEPS = 256, 20
# A sample is this many times the last. At the most, all earlier samples add a fifteenth to the time.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 4
# A sample is sized to take this share of the time that is left, so it also ends if it takes twice as long.
_TIME_SHARE = 0.45


def solve_in_time(training: PlanSolver, plan: Plan, settings: Settings) -> tuple[list[Outcome], int]:
    """The outcomes of the largest sample that was solved by the deadline, and its number of rows."""
    deadline, order = settings.deadline, _sampling_order(plan.task_set)
    total, classes = len(order), int(plan.task_set.strata.max()) + 1
    size = min(max(min(_FIRST_ROWS, costs.PIECE_VARIABLES * total // plan.variables), 2 * classes), total)

    def sample(rows: int) -> Plan:
        return plan if rows == total else plan.on_sample(np.sort(order[:rows]))

    seconds_before, decoder = deadline.seconds_left, plan.decoder
    is_class_each = isinstance(decoder, ClassDecoder) and decoder.scheme in ("ovo", "dag", "ovr")
    if is_class_each and classes**2 > costs.PIECE_VARIABLES:
        size, is_solved = classes, False
        outcomes = [_nearest_neighbours(training.loaded()[0], plan, np.sort(order[:size]))]
    else:
        steps = (
            _FIRST_STEPS * size if settings.max_steps < 0 else min(_FIRST_STEPS * size, settings.max_steps)
        )
        outcomes = training.solve(sample(size), replace(settings, max_steps=steps, deadline=Deadline()))
        is_solved = steps == settings.max_steps or _worst(outcomes) != Ending.STEP_LIMIT

    with suppress(TimeUp):
        while not (is_solved and size == total) and _worst(outcomes) < Ending.UNBOUNDED:
            deadline.check()
            larger = _next_size(size, total, seconds_before - deadline.seconds_left, deadline.seconds_left)
            seconds_before = deadline.seconds_left
            start = coefficients_by_row(outcomes, training.inputs.count) if is_solved else plan.start
            outcomes, size, is_solved = (
                training.solve(replace(sample(larger), start=start), settings),
                larger,
                True,
            )
        return outcomes, size
    for outcome in outcomes:
        outcome.summaries["ending"] = Ending.TIME_LIMIT
        outcome.summaries["violation"] = outcome.summaries["gap"] = np.nan  # on the rows that were not seen
    return outcomes, size


def _worst(outcomes: list[Outcome]) -> int:
    return max(outcome.summaries["ending"].max() for outcome in outcomes)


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
        sigmoids=np.tile([1.0, 0.0], (len(sides) if plan.calibration else 0, 1)),
        history=np.zeros(0, HISTORY),
        center=data.rows.center if data.is_linear else None,
        device=data.backend.name,
    )
