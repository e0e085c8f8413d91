"""A tile of kernel values: dot products, then the kernel's formula in place."""

from typing import Any

import numpy as np

from ...kernel_functions import Function
from ..layout import Array, Evaluator, Formula, Points
from .dots import dot_tile
from .functions import LOG2_E, factor_value, rbf_value
from .jit import helper, inlined
from .panels import Panel
from .simd import lanes, largest, load, maximum, splat, store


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
