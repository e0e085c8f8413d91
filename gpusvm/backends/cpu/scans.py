"""The stages that pass over a problem's variables and need no kernel value."""

from typing import Any

import numpy as np

from ..layout import CAN_FALL, CAN_RISE, FROM_SCRATCH, KEPT, SECOND_GROUP, Array, Wave
from .jit import helper, inlined, stage
from .threads import next_item


@inlined
def _is_shrinkable(flags: int, gradient: float, status: Any, margin: float) -> bool:
    """Whether a variable rests at a bound that its gradient presses it against, beyond both extremes."""
    group = 1 if flags & SECOND_GROUP else 0
    low, high = status.low[group], status.high[group]
    cannot_rise = ((flags & CAN_RISE) == 0) | (gradient > max(low, high) + margin)
    cannot_fall = ((flags & CAN_FALL) == 0) | (gradient < min(low, high) - margin)
    return cannot_rise & cannot_fall


@inlined
def _gradient_error(wave: Wave, variable: int, sources: Array) -> float:
    """A bound on the rounding error in a variable's gradient, from sources of this travel or mass."""
    return wave.errors[variable] * sources[0] + wave.scales[variable] * sources[1]


@helper
def _select(scores: Array, wave: Wave, job: Any) -> None:
    status, offset = wave.status[job.problem], wave.offsets[job.problem]
    members = wave.members[job.first_member :]
    if status.active <= job.width:
        for place in range(job.width):
            members[place] = wave.order[offset + place] if place < status.active else -1
        for place in range(status.active):
            wave.flags[members[place]] &= ~KEPT
        status.shrinkable = status.kept = 0
        return

    # Each bucket has a place for a rising and for a falling variable of each group.
    picks, sides = members[status.kept : job.width], 2 * wave.groups
    buckets = picks.size // sides
    for place in range(picks.size):
        picks[place], scores[place] = -1, -np.inf
    shrinkable = 0
    for stripe in range((status.active + buckets - 1) // buckets):
        # Turning each stripe by its own amount keeps periodic data from filling a bucket with one kind.
        bucket = (stripe * 2654435761 >> 12 & 0xFFFFF) % buckets
        for position in range(offset + stripe * buckets, offset + min((stripe + 1) * buckets, status.active)):
            variable = np.uintp(wave.order[np.uintp(position)])
            flags, gradient = wave.flags[variable], wave.gradient[variable]
            shrinkable += _is_shrinkable(flags, gradient, status, job.margin)
            place = bucket * sides + (2 if flags & SECOND_GROUP else 0)
            rise, fall = np.uintp(place), np.uintp(place + 1)
            if ((flags & (CAN_RISE | KEPT)) == CAN_RISE) & (-gradient > scores[rise]):
                picks[rise], scores[rise] = variable, -gradient
            if ((flags & (CAN_FALL | KEPT)) == CAN_FALL) & (gradient > scores[fall]):
                picks[fall], scores[fall] = variable, gradient
            bucket = bucket + 1 if bucket + 1 < buckets else 0
    for place in range(0, buckets * sides, 2):
        if picks[place + 1] == picks[place]:  # a free variable can win both sides
            picks[place + 1] = -1
    status.shrinkable = shrinkable


@stage
def select(counter: Array, scores: Array, wave: Wave, jobs: Array) -> None:
    item = next_item(counter)
    while item < jobs.size:
        _select(scores, wave, jobs[item])
        item = next_item(counter)


@stage
def shrink(wave: Wave, jobs: Array) -> None:
    for job in jobs:
        status, offset = wave.status[job.problem], wave.offsets[job.problem]
        order, inactive = wave.order[offset:], wave.source_rows[offset:]  # the source list is idle now
        staying = 0
        for position in range(status.active):
            variable = order[position]
            flags, margin = wave.flags[variable], job.margin + _gradient_error(wave, variable, job.travel)
            if not flags & KEPT and _is_shrinkable(flags, wave.gradient[variable], status, margin):
                inactive[position - staying] = variable
            else:
                order[staying] = variable
                wave.snapshots[job.level * wave.variables + variable] = wave.beta[variable]
                staying += 1
        for position in range(staying, status.active):
            order[position] = inactive[position - staying]
        status.active = staying


@stage
def collect(wave: Wave, jobs: Array) -> None:
    for job in jobs:
        offset = wave.offsets[job.problem]
        source = offset
        for position in range(offset + job.first, offset + job.last):
            variable = wave.order[position]
            change = wave.beta[variable]
            if job.level != FROM_SCRATCH:
                change -= wave.snapshots[job.level * wave.variables + variable]
            if change != 0:
                wave.source_rows[source], wave.source_coefficients[source] = wave.rows[variable], change
                source += 1
        wave.status[job.problem].sources = source - offset


@helper
def _measure_group(wave: Wave, first: int, last: int, group: int, status: Any, error_ratio: float) -> None:
    low, high, free_sum, free, largest = np.inf, -np.inf, 0.0, 0, 0.0
    for variable in range(first, last):
        flags, gradient = wave.flags[variable], wave.gradient[variable]
        if flags & SECOND_GROUP == group * SECOND_GROUP:
            low = min(low, gradient if flags & CAN_RISE else np.inf)
            high = max(high, gradient if flags & CAN_FALL else -np.inf)
            largest = max(largest, abs(wave.beta[variable]))
            if flags & (CAN_RISE | CAN_FALL) == CAN_RISE | CAN_FALL:
                free_sum += gradient
                free += 1
    if free:
        multiplier = free_sum / free
    elif np.isfinite(low) and np.isfinite(high):
        multiplier = (low + high) / 2
    else:
        multiplier = low if np.isfinite(low) else high if np.isfinite(high) else 0.0
    status.low[group], status.high[group], status.multiplier[group] = low, high, multiplier

    gap, error = 0.0, status.error
    for variable in range(first, last):
        flags, gradient = wave.flags[variable], wave.gradient[variable]
        if flags & SECOND_GROUP == group * SECOND_GROUP:
            beyond = max(
                low - gradient if flags & CAN_RISE else -np.inf,
                gradient - high if flags & CAN_FALL else -np.inf,
            )
            error = max(error, beyond + error_ratio * _gradient_error(wave, variable, status.mass))
            excess = gradient - multiplier
            room = abs(wave.beta[variable] - (wave.lower[variable] if excess > 0 else wave.upper[variable]))
            # A hard margin's solution is also that of C = max |β|, whose gap is finite.
            gap += abs(excess) * (room if room < np.inf else largest - abs(wave.beta[variable]))
    status.gap, status.error = status.gap + gap, error


@stage
def measure(wave: Wave, jobs: Array) -> None:
    for job in jobs:
        status, first = wave.status[job.problem], wave.offsets[job.problem]
        last = first + wave.sizes[job.problem]
        objective, by_scale, by_error, least, most = 0.0, 0.0, 0.0, np.inf, -np.inf
        for variable in range(first, last):
            beta, gradient, linear = wave.beta[variable], wave.gradient[variable], wave.linear[variable]
            objective += beta * (gradient + linear) / 2
            by_scale += abs(beta) * wave.scales[variable]
            by_error += abs(beta) * wave.errors[variable]
            least, most = min(least, gradient - linear), max(most, gradient - linear)
        status.objective, status.spread, status.gap, status.error = objective, most - least, 0, 0
        status.mass[0], status.mass[1] = by_scale, by_error
        for group in range(wave.groups):
            _measure_group(wave, first, last, group, status, job.error_ratio)
