"""Kernel values in tiles that stay in the first-level cache.

A tile is up to TILE_ROWS source rows against a panel: one vector's worth of target rows, transposed so that
each feature is a vector. Dense and sparse products then differ only in which features they visit.
"""

from typing import Any, NamedTuple

import numpy as np

from ..layout import Array, Cache, Evaluator, Formula, Function, Points
from .functions import LOG2_E, factor_value, rbf_value
from .jit import helper, inlined
from .simd import VECTOR_BYTES, gather, lanes, largest, load, maximum, prefetch, splat, store

TILE_ROWS = 48
_ROWS_AHEAD = 12
_FEATURE_BLOCK = 32768 // VECTOR_BYTES  # this much of a panel stays in the first-level cache


class Panel(NamedTuple):
    """One thread's scratch memory."""

    rows: Array  # the target rows
    columns: Array  # where a cache keeps them
    lines: Array  # one of `columns` for each cache line that they touch; after the last lane, how many
    norms: Array
    features: Array  # one vector for each feature; if sparse, vector 0 is zero and the rest go by `places`
    places: Array  # sparse only: each feature's vector, 0 if no target has it
    tile: Array
    distances: Array
    sums: Array  # float64


def aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line."""
    raw = np.zeros(size * dtype.itemsize + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size * dtype.itemsize].view(dtype)


def new_panel(targets: Points) -> Panel:
    dtype = targets.norms.dtype
    count = VECTOR_BYTES // dtype.itemsize
    features = (
        min(targets.width, count * int(np.diff(targets.starts).max())) if targets.sparse else targets.width
    )
    vectors = aligned((3 + TILE_ROWS + features) * count, dtype)
    return Panel(
        rows=np.zeros(count, np.int32),
        columns=np.zeros(count, np.int32),
        lines=np.zeros(count + 1, np.int32),
        norms=vectors[:count],
        distances=vectors[count : 2 * count],
        tile=vectors[2 * count : (2 + TILE_ROWS) * count],
        features=vectors[(2 + TILE_ROWS) * count :],
        places=np.zeros(targets.width if targets.sparse else 0, np.int32),
        sums=np.zeros(count),
    )


@inlined
def _find_columns(panel: Panel, cache: Cache) -> None:
    width, per_line, lines = lanes(panel.norms), 16 if cache.dots32.size else 8, 0
    for lane in range(width):
        column = panel.columns[lane] = cache.column[panel.rows[lane]]
        if lane == 0 or lane == width - 1 or abs(column - panel.lines[lines - 1]) >= per_line:
            panel.lines[lines] = column
            lines += 1
    panel.lines[width] = lines


@helper
def pack(panel: Panel, count: int, targets: Points, cache: Cache, stored: bool) -> None:
    """Make a panel of the first `count` of `panel.rows`, without features if all products are `stored`."""
    width, rows, features = lanes(panel.norms), panel.rows, panel.features
    for lane in range(width):
        if lane >= count:
            rows[lane] = rows[0]  # a spare lane still needs features that agree with its norm
        panel.norms[lane] = targets.norms[rows[lane]]
    if cache.stride:
        _find_columns(panel, cache)
    if stored:
        return
    if targets.sparse:
        used = 0
        for lane in range(count):
            for entry in range(targets.starts[rows[lane]], targets.starts[rows[lane] + 1]):
                feature = np.uintp(targets.indices[entry])
                if panel.places[feature] == 0:
                    used += 1
                    panel.places[feature] = used
                    store(features, used * width, splat(features, 0))
                features[np.uintp(panel.places[feature] * width + lane)] = targets.values[0, np.uintp(entry)]
        return
    for first in range(0, targets.width, _FEATURE_BLOCK):
        for lane in range(width):
            row = np.uintp(rows[lane])
            for k in range(first, min(first + _FEATURE_BLOCK, targets.width)):
                features[np.uintp(k * width + lane)] = targets.values[row, np.uintp(k)]


@helper
def unpack(panel: Panel, count: int, targets: Points, stored: bool) -> None:
    """Leave `places` zero for the next panel."""
    if targets.sparse and not stored:
        for lane in range(count):
            for entry in range(targets.starts[panel.rows[lane]], targets.starts[panel.rows[lane] + 1]):
                panel.places[np.uintp(targets.indices[np.uintp(entry)])] = 0


@inlined
def _dense_dots(panel: Panel, values: Array, rows: Array, first: int, count: int) -> None:
    width, tile, last = lanes(panel.tile), panel.tile, first + count - 1
    for start in range(0, values.shape[1], _FEATURE_BLOCK):
        for row in range(0, count, 6):
            r0, r1 = np.uintp(rows[first + row]), np.uintp(rows[min(first + row + 1, last)])
            r2, r3 = np.uintp(rows[min(first + row + 2, last)]), np.uintp(rows[min(first + row + 3, last)])
            r4, r5 = np.uintp(rows[min(first + row + 4, last)]), np.uintp(rows[min(first + row + 5, last)])
            s0 = s1 = s2 = s3 = s4 = s5 = splat(tile, 0)
            for feature in range(start, min(start + _FEATURE_BLOCK, values.shape[1])):
                targets, k = load(panel.features, feature * width), np.uintp(feature)
                s0 += targets * values[r0, k]
                s1 += targets * values[r1, k]
                s2 += targets * values[r2, k]
                s3 += targets * values[r3, k]
                s4 += targets * values[r4, k]
                s5 += targets * values[r5, k]
            at = row * width
            if start:  # summing block by block also keeps the rounding error of wide rows small
                s0 += load(tile, at)
                s1 += load(tile, at + width)
                s2 += load(tile, at + 2 * width)
                s3 += load(tile, at + 3 * width)
                s4 += load(tile, at + 4 * width)
                s5 += load(tile, at + 5 * width)
            store(tile, at, s0)
            store(tile, at + width, s1)
            store(tile, at + 2 * width, s2)
            store(tile, at + 3 * width, s3)
            store(tile, at + 4 * width, s4)
            store(tile, at + 5 * width, s5)


@inlined
def sparse_dot(panel: Panel, sources: Points, source: int) -> Any:
    dot = splat(panel.tile, 0)
    for entry in range(
        np.uintp(sources.starts[np.uintp(source)]), np.uintp(sources.starts[np.uintp(source + 1)])
    ):
        place = panel.places[np.uintp(sources.indices[entry])]
        dot += load(panel.features, place * lanes(panel.tile)) * sources.values[0, entry]
    return dot


@inlined
def _stored_dots(panel: Panel, stored: Array, cache: Cache, rows: Array, first: int, count: int) -> None:
    """Each row is somewhere else in main memory, so its lines are asked for several rows ahead."""
    width = lanes(panel.tile)
    for row in range(-_ROWS_AHEAD, count):
        if row + _ROWS_AHEAD < count:
            start = cache.slot[np.uintp(rows[np.uintp(first + row + _ROWS_AHEAD)])] * cache.stride
            for line in range(panel.lines[width]):
                prefetch(stored, start + panel.lines[line])
        if row >= 0:
            start = cache.slot[np.uintp(rows[np.uintp(first + row)])] * cache.stride
            store(panel.tile, row * width, gather(panel.tile, stored, start, panel.columns))


@helper
def dot_tile(
    panel: Panel, sources: Points, cache: Cache, stored: bool, rows: Array, first: int, count: int
) -> None:
    """Fill the tile with the dot products of `rows[first : first + count]` and the panel."""
    if stored and cache.dots32.size:
        _stored_dots(panel, cache.dots32, cache, rows, first, count)
    elif stored:
        _stored_dots(panel, cache.dots64, cache, rows, first, count)
    elif sources.sparse:
        for row in range(count):
            store(panel.tile, row * lanes(panel.tile), sparse_dot(panel, sources, rows[first + row]))
    else:
        _dense_dots(panel, sources.values, rows, first, count)


@helper
def _distance_by_differences(sources: Points, source: int, targets: Points, target: int) -> float:
    total = 0.0
    if not sources.sparse:
        for k in range(sources.width):
            total += (np.float64(sources.values[source, k]) - np.float64(targets.values[target, k])) ** 2
        return total
    s, s_end = sources.starts[source], sources.starts[source + 1]
    t, t_end = targets.starts[target], targets.starts[target + 1]
    while s < s_end or t < t_end:
        in_source = t == t_end or (s < s_end and sources.indices[s] <= targets.indices[t])
        in_target = s == s_end or (t < t_end and targets.indices[t] <= sources.indices[s])
        left = np.float64(sources.values[0, s]) if in_source else 0.0
        right = np.float64(targets.values[0, t]) if in_target else 0.0
        total += (left - right) ** 2
        s += in_source
        t += in_target
    return total


@helper
def _mend_near_pairs(panel: Panel, sources: Points, source: int, targets: Points, near: float) -> None:
    for lane in range(lanes(panel.tile)):
        if panel.distances[lane] < near * (panel.norms[lane] + sources.norms[source]):
            panel.distances[lane] = _distance_by_differences(sources, source, targets, panel.rows[lane])


@inlined
def _is_one_function(formula: Formula) -> bool:
    return formula.count == 1 and formula.factors[0].weight == 1 and formula.near == 0


@inlined
def is_plain_rbf(formula: Formula) -> bool:
    return _is_one_function(formula) and formula.factors[0].function == Function.RBF


@inlined
def _apply_rbf(gamma: float, panel: Panel, row_norms: Array, rows: Array, first: int, count: int) -> None:
    width, scale = lanes(panel.tile), splat(panel.tile, gamma * LOG2_E)
    target_terms = 0 - load(panel.norms, 0) * scale
    for row in range(count):
        norm = row_norms[np.uintp(rows[np.uintp(first + row)])]
        store(panel.tile, row * width, rbf_value(load(panel.tile, row * width), target_terms, norm, scale))


@inlined
def _apply_function(
    factor: Any, gamma: float, panel: Panel, row_norms: Array, rows: Array, first: int, count: int
) -> None:
    """Any other kernel of one function. The general loop would run out of registers."""
    width, tile, norms = lanes(panel.tile), panel.tile, load(panel.norms, 0)
    function, gamma, coef0, degree = factor.function, gamma * factor.gamma, factor.coef0, factor.degree
    for row in range(count):
        norm, dot = row_norms[np.uintp(rows[np.uintp(first + row)])], load(tile, row * width)
        distance = maximum(norms + norm - 2 * dot, 0)
        store(
            tile, row * width, factor_value(function, gamma, coef0, degree, dot, distance, norm, norms, tile)
        )


@helper
def _apply_formula(
    panel: Panel,
    targets: Points,
    sources: Points,
    formula: Formula,
    gamma: float,
    rows: Array,
    first: int,
    count: int,
) -> None:
    width, tile, norms = lanes(panel.tile), panel.tile, load(panel.norms, 0)
    for row in range(count):
        source = rows[first + row]
        norm, dot = sources.norms[source], load(tile, row * width)
        distance = maximum(norms + norm - 2 * dot, 0)
        if formula.near and largest((norms + norm) * formula.near - distance) > 0:
            store(panel.distances, 0, distance)
            _mend_near_pairs(panel, sources, source, targets, formula.near)
            distance = load(panel.distances, 0)
        total, product = splat(tile, 0), splat(tile, 1)
        for index in range(formula.count):
            factor = formula.factors[index]
            scaled = gamma * factor.gamma
            product *= factor_value(
                factor.function, scaled, factor.coef0, factor.degree, dot, distance, norm, norms, tile
            )
            if factor.weight:
                total += product * factor.weight
                product = splat(tile, 1)
        store(tile, row * width, total)


@helper
def kernel_tile(
    panel: Panel,
    targets: Points,
    evaluator: Evaluator,
    stored: bool,
    gamma: float,
    rows: Array,
    first: int,
    count: int,
) -> None:
    """Fill the tile with the kernel values of the evaluator's `rows[first : first + count]` and the panel."""
    dot_tile(panel, evaluator.points, evaluator.cache, stored, rows, first, count)
    formula, norms, only = evaluator.formula, evaluator.points.norms, evaluator.formula.factors[0]
    if not _is_one_function(formula):
        _apply_formula(panel, targets, evaluator.points, formula, gamma, rows, first, count)
    elif only.function == Function.RBF:
        _apply_rbf(gamma * only.gamma, panel, norms, rows, first, count)
    elif only.function != Function.LINEAR:
        _apply_function(only, gamma, panel, norms, rows, first, count)
