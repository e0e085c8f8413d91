"""The linear kernel's update, through the change in w. An item is one job."""

import numpy as np

from ..layout import FROM_SCRATCH, Array, Points, Wave
from .dots import DOT_RUN
from .jit import helper, inlined, stage
from .sums import add_compensated
from .threads import next_item


@inlined
def _add(weights: Array, feature: int, term: float) -> None:
    """`weights` has each feature's total, and what its compensated sum carries."""
    weights[0, feature], weights[1, feature] = add_compensated(term, weights[0, feature], weights[1, feature])


@helper
def _add_row(weights: Array, points: Points, row: int, scale: float) -> None:
    if points.sparse:
        for entry in range(points.starts[row], points.starts[row + 1]):
            _add(weights, points.indices[entry], scale * points.values[0, entry])
    else:
        for feature in range(points.width):
            _add(weights, feature, scale * points.values[row, feature])


@helper
def _dot_row(weights: Array, points: Points, row: int) -> float:
    total = 0.0
    if points.sparse:
        for entry in range(np.uintp(points.starts[row]), np.uintp(points.starts[row + 1])):
            total += weights[0, np.uintp(points.indices[entry])] * points.values[0, entry]
        return total
    values, pairs = points.values[row], points.width // 2
    for run in range(0, pairs, DOT_RUN // 2):  # the error bound counts on these runs
        even = odd = 0.0  # two chains, since each addition waits for the one before
        for pair in range(np.uintp(run), np.uintp(min(run + DOT_RUN // 2, pairs))):
            first = pair + pair
            second = first + np.uintp(1)
            even += weights[0, first] * values[first]
            odd += weights[0, second] * values[second]
        total += even + odd
    return total + (weights[0, points.width - 1] * values[points.width - 1] if points.width & 1 else 0.0)


@stage
def update_linear(counter: Array, weights: Array, wave: Wave, jobs: Array, points: Points) -> None:
    item = next_item(counter)
    while item < jobs.size:
        job = jobs[item]
        offset = wave.offsets[job.problem]
        for feature in range(points.width):
            weights[0, feature] = weights[1, feature] = 0
        for source in range(offset, offset + wave.status[job.problem].sources):
            _add_row(weights, points, wave.source_rows[source], wave.source_coefficients[source])
        base = wave.linear if job.level == FROM_SCRATCH else wave.gradient
        for position in range(offset + job.first, offset + job.last):
            variable = wave.order[position]
            wave.gradient[variable] = base[variable] + _dot_row(weights, points, wave.rows[variable])
        item = next_item(counter)
