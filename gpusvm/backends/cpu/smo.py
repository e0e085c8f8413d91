"""SMO on a working set and its own kernel matrix."""

from typing import Any, NamedTuple

import numpy as np

from ..layout import CAN_FALL, CAN_RISE, HAS_MOVED, KEPT, SECOND_GROUP, Array, Evaluator, Wave
from .fill import gram_panel
from .jit import helper, inlined, stage
from .panels import Panel, aligned
from .simd import (
    VECTOR_BYTES,
    epsilon,
    is_float32,
    lanes,
    largest,
    load,
    maximum,
    splat,
    store,
    tag_of,
    tagged,
)
from .threads import next_item

# Subtracted from the score of a variable that cannot move. It is finite because scores carry a tag.
_BARRED = 1e30
# The leading bits of |Δβ| that rank a member.
_RANK_BITS = 14

#: The parts of `descend` to run.
BOTH, BUILD, STEP = range(3)


class WorkingSet(NamedTuple):
    """One thread's scratch memory, by member. Only β and its bounds are always float64."""

    variables: Array
    rows: Array
    ranks: Array
    beta: Array
    lower: Array
    upper: Array
    gram: Array
    diagonal: Array
    gradient: Array  # centred on the violation's midpoint and divided by the violation
    rise_bars: Array  # groups x capacity
    fall_bars: Array


def new_gram(capacity: int, dtype: np.dtype) -> np.ndarray:
    return aligned(capacity * (capacity + VECTOR_BYTES // dtype.itemsize), dtype)  # see `_stride`


def new_working_set(capacity: int, dtype: np.dtype, gram: np.ndarray) -> WorkingSet:
    vectors = aligned(6 * capacity, dtype)
    diagonal, gradient = vectors[:capacity], vectors[capacity : 2 * capacity]
    rise_bars, fall_bars = vectors[2 * capacity :].reshape(2, -1)
    variables, rows, ranks = np.empty((3, capacity), np.int32)
    beta, lower, upper = np.empty((3, capacity))
    return WorkingSet(
        variables,
        rows,
        ranks,
        beta,
        lower,
        upper,
        gram,
        diagonal,
        gradient,
        rise_bars,
        fall_bars,
    )


@inlined
def _stride(size: int, width: int) -> int:
    """An odd number of vectors, so that a column of the matrix does not fall in one set of the cache."""
    return ((size + width - 1) // width | 1) * width


@helper
def _gather(work: WorkingSet, members: Array, wave: Wave, job: Any, flag: int) -> tuple[int, int]:
    """List the members with that flag, if any, then the others. Returns how many in all, and of the first."""
    size = moved = 0
    for wanted in (HAS_MOVED, 0):
        moved = size
        for place in range(job.width):
            variable = members[job.problem * wave.capacity + place]
            if variable >= 0 and wave.flags[variable] & flag == wanted:
                work.variables[size], work.rows[size] = variable, wave.rows[variable]
                size += 1
    return size, moved


@helper
def _violation(work: WorkingSet, size: int, wave: Wave, status: Any) -> float:
    """The working set holds the maximal violating pair, so its extremes are the problem's."""
    for group in range(2):
        status.low[group], status.high[group] = np.inf, -np.inf
    for member in range(size):
        flags, gradient = wave.flags[work.variables[member]], wave.gradient[work.variables[member]]
        group = 1 if flags & SECOND_GROUP else 0
        if flags & CAN_RISE:
            status.low[group] = min(status.low[group], gradient)
        if flags & CAN_FALL:
            status.high[group] = max(status.high[group], gradient)
    return max(status.high[0] - status.low[0], status.high[1] - status.low[1])


@inlined
def _midpoint(status: Any, group: int) -> float:
    middle = (status.low[group] + status.high[group]) / 2
    return middle if np.isfinite(middle) else 0.0


@inlined
def _set_bars(work: WorkingSet, bars: int, member: int) -> None:
    work.rise_bars[bars + member] = 0 if work.beta[member] < work.upper[member] else _BARRED
    work.fall_bars[bars + member] = 0 if work.beta[member] > work.lower[member] else _BARRED


@helper
def _prepare(work: WorkingSet, size: int, wave: Wave, status: Any, violation: float) -> None:
    width, capacity = lanes(work.gram), work.diagonal.size
    for member in range((size + width - 1) // width * width):
        work.gradient[member] = work.diagonal[member] = 0
        for bars in range(0, wave.groups * capacity, capacity):
            work.rise_bars[bars + member] = work.fall_bars[bars + member] = _BARRED
    for member in range(size):
        variable = work.variables[member]
        group = 1 if wave.flags[variable] & SECOND_GROUP else 0
        work.beta[member] = wave.beta[variable]
        work.lower[member], work.upper[member] = wave.lower[variable], wave.upper[variable]
        work.diagonal[member] = work.gram[member * (_stride(size, width) + 1)]
        scaled = (wave.gradient[variable] - _midpoint(status, group)) / violation
        work.gradient[member] = min(max(scaled, -1e20), 1e20)
        _set_bars(work, group * capacity, member)


@helper
def _step_until(
    work: WorkingSet, size: int, groups: int, violation: float, goal: float, max_steps: int
) -> int:
    """Take steps, in the groups by turns, until the scaled violation is at most `goal`."""
    gram, gradient, diagonal = work.gram, work.gradient, work.diagonal
    width, capacity = lanes(gram), diagonal.size
    stride, least_curvature = _stride(size, width), 1e-25 if is_float32(gram) else 1e-280
    steps = settled = group = i = j = 0
    scaled_step = pivot = 0.0
    while steps < max_steps and settled < groups:
        bars = group * capacity
        group = (group + 1) & (groups - 1)

        # Apply the last step, and find the least gradient that can rise. Scores are taken from a
        # pivot near that gradient, where the bits that the tag leaves are the finest.
        best = splat(gram, -_BARRED)
        for at in range(0, size, width):
            g = load(gradient, at) + (load(gram, i * stride + at) - load(gram, j * stride + at)) * scaled_step
            store(gradient, at, g)
            best = maximum(tagged(pivot - g - load(work.rise_bars, bars + at), at), best)
        score, scaled_step = largest(best), 0.0
        if not score > -_BARRED / 2:
            settled += 1
            continue
        i = min(tag_of(score), size - 1)
        pivot = gradient[i]

        # Its partner is the variable that can fall with the best second-order gain.
        floor = 2 * epsilon(gram) * abs(diagonal[i]) + least_curvature
        best = widest = splat(gram, 0)
        for at in range(0, size, width):
            slope = maximum(load(gradient, at) - pivot - load(work.fall_bars, bars + at), 0)
            curvatures = maximum(load(diagonal, at) + diagonal[i] - 2 * load(gram, i * stride + at), floor)
            best = maximum(tagged(slope * slope / curvatures, at), best)
            widest = maximum(slope, widest)
        j = min(tag_of(largest(best)), size - 1)
        if not (largest(widest) > goal and gradient[j] > pivot and work.fall_bars[bars + j] == 0):
            settled += 1
            continue

        curvature = max(diagonal[i] + diagonal[j] - 2.0 * gram[i * stride + j], floor)
        rise, fall = work.upper[i] - work.beta[i], work.beta[j] - work.lower[j]
        step = min((gradient[j] - pivot) * violation / curvature, rise, fall)
        work.beta[i] = work.upper[i] if step == rise else min(work.beta[i] + step, work.upper[i])
        work.beta[j] = work.lower[j] if step == fall else max(work.beta[j] - step, work.lower[j])
        _set_bars(work, bars, i)
        _set_bars(work, bars, j)
        scaled_step = step / violation
        steps += 1
        settled = 0
    for at in range(0, size, width):
        change = (load(gram, i * stride + at) - load(gram, j * stride + at)) * scaled_step
        store(gradient, at, load(gradient, at) + change)
    return steps


@inlined
def _reaching(ranks: Array, size: int, rank: int) -> int:
    count = 0
    for member in range(size):
        count += ranks[member] >= rank
    return count


@helper
def _choose_keepers(work: WorkingSet, size: int, wave: Wave, wanted: int) -> tuple[int, int]:
    """Rank the free members by how far they moved. Returns the highest rank that `wanted` of them reach,
    or 0, and how many reach it."""
    for member in range(size):
        change = np.float64(abs(work.beta[member] - wave.beta[work.variables[member]]))
        is_free = work.lower[member] < work.beta[member] < work.upper[member]
        work.ranks[member] = change.view(np.int64) >> 63 - _RANK_BITS if is_free else -1
    cut = 0
    for bit in range(_RANK_BITS - 1, -1, -1):
        if _reaching(work.ranks, size, cut | 1 << bit) >= wanted:
            cut |= 1 << bit
    return cut, _reaching(work.ranks, size, cut)


@helper
def _scatter(work: WorkingSet, size: int, wave: Wave, job: Any, violation: float) -> None:
    """Store β, list what moved, and keep the free members that moved furthest for the next round."""
    status, offset, places = wave.status[job.problem], wave.offsets[job.problem], job.problem * wave.capacity
    cut, keepers = _choose_keepers(work, size, wave, job.keep)
    status.kept = 0
    for member in range(size):
        variable, beta = work.variables[member], work.beta[member]
        change = beta - wave.beta[variable]
        flags = wave.flags[variable] & (SECOND_GROUP | HAS_MOVED)
        if change != 0:
            flags |= HAS_MOVED
            before = wave.gradient[variable] - _midpoint(status, 1 if flags & SECOND_GROUP else 0)
            status.decrease -= change * (before + work.gradient[member] * violation) / 2
            status.travel[0] += abs(change) * wave.scales[variable]
            status.travel[1] += abs(change) * wave.errors[variable]
            wave.beta[variable] = beta
            wave.source_rows[offset + status.sources] = work.rows[member]
            wave.source_coefficients[offset + status.sources] = change
            wave.moved_rows[places + status.sources] = work.rows[member]
            status.sources += 1
        flags |= CAN_RISE * (beta < work.upper[member]) | CAN_FALL * (beta > work.lower[member])
        if work.ranks[member] >= cut:
            if keepers <= job.keep:
                flags |= KEPT
                wave.members[places + status.kept] = variable
                status.kept += 1
            keepers -= 1
        wave.flags[variable] = flags


@inlined
def _begin_turn(status: Any, queued: int) -> None:
    status.earlier_sources += status.sources
    status.sources = 0
    if status.turn == 0:
        status.steps = status.earlier_sources = 0
        status.decrease = status.travel[0] = status.travel[1] = 0
    status.turn = status.turn + 1 if status.turn < queued else 0


@stage
def descend(
    counter: Array, panel: Panel, work: WorkingSet, members: Array, wave: Wave, jobs: Array,
    evaluator: Evaluator, only_moved: bool, phase: int,
) -> None:  # fmt: skip
    """An item is one job, whose matrix is then still in this core's cache when the steps begin.

    To share a lone job, all threads first run BUILD, each with its own `work` but for one common `gram`; an
    item is then one panel. One thread goes on to STEP. `only_moved` says which rows the cache has, and
    `members` are the wave's in any order.
    """
    width = lanes(work.gram)
    item = 0 if phase == BUILD else next_item(counter)
    while item < jobs.size:
        job = jobs[item]
        status, gamma = wave.status[job.problem], wave.gamma[job.problem]
        size, moved = _gather(work, members, wave, job, HAS_MOVED * only_moved)
        stored = moved if only_moved else size if evaluator.cache.stride else 0
        panels = 0 if phase == STEP else (size + width - 1) // width
        if phase == BUILD:
            while True:
                column = (panels - 1 - next_item(counter)) * width  # the tallest first
                if column < 0:
                    return
                gram_panel(
                    panel, evaluator, gamma, work.rows, size, stored, column, work.gram, _stride(size, width)
                )
        _begin_turn(status, job.queued)
        violation = _violation(work, size, wave, status)
        if violation > job.tolerance:
            for column in range(0, panels * width, width):
                gram_panel(
                    panel, evaluator, gamma, work.rows, size, stored, column, work.gram, _stride(size, width)
                )
            _prepare(work, size, wave, status, violation)
            goal = max(job.reduction, job.goal / violation)
            status.steps += _step_until(work, size, wave.groups, violation, goal, job.max_steps)
            _scatter(work, size, wave, job, violation)
        item = next_item(counter)
