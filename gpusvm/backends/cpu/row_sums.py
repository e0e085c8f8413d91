"""The linear solver's loops. An item is a segment of one job's variables, with a result of its own."""

import numpy as np

from ..layout import Array, Points
from ..linear_stages import CHANGED, CURVED, GAP, LENGTHS, LOSS, MASS, Variables
from .jit import helper, in_any_order, inlined, stage
from .simd import prefetch
from .threads import next_item

# Variables are taken this many at a time: their places stay in the first-level cache.
BLOCK = 1024


@inlined
def _intercept(points: Points, variables: Variables, variable: int) -> int:
    if variables.intercepts == 2 and variables.bounds[variable] < 0:
        return points.width + 1
    return points.width


@inlined
def _sparse_product(points: Points, row: int, vector: Array) -> float:
    """Two sums hide each other's latency. The compiler's own vectors would gather, which is slower."""
    one, even, odd = np.uintp(1), 0.0, 0.0
    entry, end = np.uintp(points.starts[row]), np.uintp(points.starts[row + 1])
    while entry + one < end:
        even += vector[np.uintp(points.indices[entry])] * points.values[0, entry]
        odd += vector[np.uintp(points.indices[entry + one])] * points.values[0, entry + one]
        entry += one + one
    if entry < end:
        even += vector[np.uintp(points.indices[entry])] * points.values[0, entry]
    return even + odd


@in_any_order
def _dense_product(left: Array, right: Array) -> float:
    total = 0.0
    for place in range(np.uintp(left.size)):
        total += left[place] * right[place]
    return total


@inlined
def row_product(points: Points, row: int, vector: Array) -> float:
    return (
        _sparse_product(points, row, vector) if points.sparse else _dense_product(points.values[row], vector)
    )


@inlined
def add_row(points: Points, row: int, coefficient: float, total: Array) -> None:
    if points.sparse:
        for entry in range(np.uintp(points.starts[row]), np.uintp(points.starts[row + 1])):
            total[np.uintp(points.indices[entry])] += coefficient * points.values[0, entry]
    else:
        for feature in range(np.uintp(points.width)):
            total[feature] += coefficient * points.values[row, feature]


@helper
def _add_squared_row(points: Points, row: int, coefficient: float, total: Array) -> None:
    if points.sparse:
        for entry in range(points.starts[row], points.starts[row + 1]):
            total[points.indices[entry]] += coefficient * np.float64(points.values[0, entry]) ** 2
    else:
        for feature in range(points.width):
            total[feature] += coefficient * np.float64(points.values[row, feature]) ** 2


@inlined
def fetch_row(points: Points, row: int) -> None:
    start = points.starts[row] if points.sparse else row * points.width
    prefetch(points.values, start)
    prefetch(points.values, start + 8)
    prefetch(points.indices, start)


@inlined
def _list_nonzero(coefficients: Array, first: int, last: int, places: Array) -> int:
    """With no coefficients, all are listed. There is no branch to mispredict."""
    count = np.uintp(0)
    for variable in range(np.uintp(first), np.uintp(last)):
        places[count] = variable
        count += np.uintp(coefficients.size == 0 or coefficients[variable] != 0)
    return int(np.intp(count))


@in_any_order
def _dense_products(values: Array, rows: Array, places: Array, vector: Array, out: Array) -> None:
    """Four rows at a time share the loop's overhead. The last is repeated to fill them up."""
    last = places.size - 1
    for place in range(0, places.size, 4):
        a, b, c, d = (
            places[place],
            places[min(place + 1, last)],
            places[min(place + 2, last)],
            places[min(place + 3, last)],
        )
        row_a, row_b, row_c, row_d = values[rows[a]], values[rows[b]], values[rows[c]], values[rows[d]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for feature in range(np.uintp(values.shape[1])):
            weight = vector[feature]
            sum_a, sum_b = sum_a + weight * row_a[feature], sum_b + weight * row_b[feature]
            sum_c, sum_d = sum_c + weight * row_c[feature], sum_d + weight * row_d[feature]
        out[a], out[b], out[c], out[d] = sum_a, sum_b, sum_c, sum_d


@in_any_order
def _add_dense_rows(values: Array, rows: Array, places: Array, coefficients: Array, total: Array) -> None:
    """The number of places is a multiple of four."""
    for place in range(0, places.size, 4):
        a, b, c, d = places[place], places[place + 1], places[place + 2], places[place + 3]
        row_a, row_b, row_c, row_d = values[rows[a]], values[rows[b]], values[rows[c]], values[rows[d]]
        of_a, of_b, of_c, of_d = coefficients[a], coefficients[b], coefficients[c], coefficients[d]
        for feature in range(np.uintp(values.shape[1])):
            total[feature] += (
                of_a * row_a[feature] + of_b * row_b[feature] + of_c * row_c[feature] + of_d * row_d[feature]
            )


@stage
def products(
    counter: Array, segments: Array, places: Array, points: Points, variables: Variables, vectors: Array,
    out: Array, factors: Array,
) -> None:  # fmt: skip
    """A segment is at most a block."""
    item = next_item(counter)
    while item < len(segments):
        vector, first, last = vectors[segments[item, 0]], segments[item, 1], segments[item, 2]
        listed = places[: _list_nonzero(factors, first, last, places)]
        if points.sparse:
            for variable in listed:
                out[variable] = _sparse_product(points, variables.rows[variable], vector)
        else:
            _dense_products(points.values, variables.rows, listed, vector, out)
        if variables.intercepts:
            for variable in range(np.uintp(first), np.uintp(last)):
                out[variable] += vector[np.uintp(_intercept(points, variables, variable))]
        for variable in range(np.uintp(first), np.uintp(min(last, factors.size))):
            out[variable] = out[variable] * factors[variable] if factors[variable] != 0 else 0.0
        item = next_item(counter)


@stage
def sums(
    counter: Array, segments: Array, totals: Array, places: Array, points: Points, variables: Variables,
    coefficients: Array, power: int,
) -> None:  # fmt: skip
    item = next_item(counter)
    while item < len(segments):
        total, end = totals[item], segments[item, 2]
        for first in range(segments[item, 1], end, BLOCK):
            count = _list_nonzero(coefficients, first, min(first + BLOCK, end), places)
            in_fours = 0 if points.sparse or power == 2 else count - count % 4
            _add_dense_rows(points.values, variables.rows, places[:in_fours], coefficients, total)
            for variable in places[in_fours:count]:
                if power == 1:
                    add_row(points, variables.rows[variable], coefficients[variable], total)
                else:
                    _add_squared_row(points, variables.rows[variable], coefficients[variable], total)
            of_first = of_second = 0.0
            for variable in places[:count]:
                is_second = _intercept(points, variables, variable) > points.width
                of_first += 0.0 if is_second else coefficients[variable]
                of_second += coefficients[variable] if is_second else 0.0
            for intercept in range(variables.intercepts):
                total[points.width + intercept] += of_second if intercept else of_first
        item = next_item(counter)


@stage
def sparse_squares(
    counter: Array, segments: Array, totals: Array, points: Points, variables: Variables, coefficients: Array
) -> None:
    item = next_item(counter)
    while item < len(segments):
        total = totals[item]
        for variable in range(segments[item, 1], segments[item, 2]):
            coefficient = coefficients[variable]
            if coefficient == 0:
                continue
            row = variables.rows[variable]
            start = np.uintp(points.starts[row])
            for entry in range(start, np.uintp(points.starts[row + 1])):
                line, scale = total[np.uintp(points.indices[entry])], coefficient * points.values[0, entry]
                for other in range(start, entry + np.uintp(1)):
                    line[np.uintp(points.indices[other])] += scale * points.values[0, other]
            if variables.intercepts:
                place = _intercept(points, variables, variable)
                add_row(points, row, coefficient, total[place])
                total[place, place] += coefficient
        item = next_item(counter)


@stage
def gather_scaled(
    points: Points, variables: Variables, coefficients: Array, first: int, last: int, panel: Array
) -> tuple[int, int, int]:
    """Fill `panel` with √|coefficient|·x̃: from the top if that is positive, and else from the bottom.

    Returns the first variable that is left, and the range of the panel's rows that is.
    """
    top, bottom = 0, len(panel)
    while first < last and top < bottom:
        coefficient = coefficients[first]
        if coefficient != 0:
            line = panel[top] if coefficient > 0 else panel[bottom - 1]
            top, bottom = top + (coefficient > 0), bottom - (coefficient < 0)
            values, scale = points.values[variables.rows[first]], np.sqrt(abs(coefficient))
            for feature in range(np.uintp(points.width)):
                line[feature] = scale * values[feature]
            for place in range(points.width, line.size):
                line[place] = scale * (place == _intercept(points, variables, first))
        first += 1
    return first, top, bottom


@in_any_order
def _losses(variables: Variables, job: np.void, first: int, last: int, total: Array) -> None:
    step, edge, slope, is_squared = job["step"], job["zone"] / 2, 1 / job["width"], variables.is_squared
    if step != 0:
        for variable in range(np.uintp(first), np.uintp(last)):
            variables.gradient[variable] += step * variables.changes[variable]
    loss = gap = mass = curved = changed = 0.0
    for variable in range(np.uintp(first), np.uintp(last)):
        bound, gradient = variables.bounds[variable], variables.gradient[variable]
        slack, cost = -gradient if bound > 0 else gradient, abs(bound)
        excess = slack if slack > 0 else 0.0
        is_curved = slack > 0 if is_squared else abs(slack) < edge
        share = excess * slope if is_squared else 0.5 + slack * slope if is_curved else 1.0 * (slack > 0)
        curvature = cost if is_curved else 0.0
        change = curvature - variables.curvature[variable]
        variables.changes[variable] = bound * share - variables.beta[variable]
        variables.beta[variable] = bound * share
        variables.curvature[variable], variables.curvature_changes[variable] = curvature, change
        loss += cost * excess * (excess if is_squared else 1.0)
        gap += 0.0 if is_squared else cost * (excess - share * slack)
        mass, curved, changed = mass + cost * share, curved + is_curved, changed + (change != 0)
    total[LOSS], total[GAP], total[MASS], total[CURVED], total[CHANGED] = loss, gap, mass, curved, changed


@stage
def losses(counter: Array, segments: Array, totals: Array, variables: Variables, jobs: Array) -> None:
    item = next_item(counter)
    while item < len(segments):
        _losses(variables, jobs[segments[item, 0]], segments[item, 1], segments[item, 2], totals[item])
        item = next_item(counter)


@in_any_order
def _slope(lines: Array, count: int, length: float, most: float) -> float:
    total = 0.0
    for place in range(np.uintp(count)):
        share = lines[0, place] + length * lines[1, place]
        share = share if share > 0 else 0.0
        total += lines[2, place] * (share if share < most else most)
    return total


@helper
def _list_lines(
    variables: Variables, first: int, last: int, width: float, longest: float, most: float, lines: Array
) -> tuple[int, float]:
    """Those of the shares of β that change within the longest step, and the slope that the others add."""
    middle, slope, count, constant = 0.0 if variables.is_squared else 0.5, 1 / width, np.uintp(0), 0.0
    for variable in range(np.uintp(first), np.uintp(last)):
        bound, change = variables.bounds[variable], variables.changes[variable]
        rate = np.copysign(slope, -bound)
        start, rise = middle + variables.gradient[variable] * rate, change * rate
        end = start + longest * rise
        lines[0, count], lines[1, count], lines[2, count] = start, rise, bound * change
        is_full, is_empty = (start >= most) & (end >= most), (start <= 0) & (end <= 0)
        constant += bound * change * is_full
        count += np.uintp(not (is_full | is_empty))
    return int(np.intp(count)), constant


@stage
def slopes(
    counter: Array,
    segments: Array,
    totals: Array,
    lines: Array,
    variables: Variables,
    jobs: Array,
    lengths: Array,
) -> None:
    item, most = next_item(counter), np.inf if variables.is_squared else 1.0
    while item < len(segments):
        job, end = segments[item, 0], segments[item, 2]
        for first in range(segments[item, 1], end, BLOCK):
            last = min(first + BLOCK, end)
            count, constant = _list_lines(
                variables, first, last, jobs[job].width, lengths[job, -1], most, lines
            )
            for trial in range(LENGTHS):
                totals[item, trial] += constant + _slope(lines, count, lengths[job, trial], most)
            changes = variables.changes[first:last]
            totals[item, LENGTHS] += _dense_product(changes, changes)
        item = next_item(counter)


@stage
def cut_into_segments(jobs: Array, size: int, segments: Array) -> int:
    """Each job gets at least one row of (job, first, last). Returns their number."""
    count = 0
    for job in range(len(jobs)):
        first, length = jobs[job].first, jobs[job].last - jobs[job].first
        parts = max((length + size - 1) // size, 1)
        for part in range(parts):
            segments[count, 0] = job
            segments[count, 1] = first + length * part // parts
            segments[count, 2] = first + length * (part + 1) // parts
            count += 1
    return count


@stage
def take_item(counter: Array) -> int:
    """`next_item` for a loop in Python."""
    return next_item(counter)
