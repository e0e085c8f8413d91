"""The stages that consume tiles of kernel values. An item is a panel or a group of targets."""

import numpy as np

from ..layout import FROM_SCRATCH, GROUP, Array, Cache, Evaluator, Gaps, Points, Terms, Wave
from .dots import dot_tile
from .jit import helper, inlined, stage
from .nearby import Nearby, near_sources, note_cells
from .panels import TILE_ROWS, Panel, pack, unpack
from .simd import add_to, lanes, load, store
from .sums import add_sums
from .threads import next_item
from .tiles import kernel_tile


@inlined
def _panels(first: int, last: int, width: int) -> int:
    return (last - first + width - 1) // width


@stage
def update(
    counter: Array, panel: Panel, nearby: Nearby, wave: Wave, jobs: Array, evaluator: Evaluator, gaps: Gaps
) -> None:
    width, points, stored = lanes(panel.tile), evaluator.points, evaluator.cache.stride > 0
    item = next_item(counter)
    passed = 0
    for job in jobs:
        offset, groups = wave.offsets[job.problem], _panels(job.first, job.last, GROUP)
        end = offset + wave.status[job.problem].sources
        all_rows, all_coefficients = wave.source_rows[offset:end], wave.source_coefficients[offset:end]
        base = wave.linear if job.level == FROM_SCRATCH else wave.gradient
        if item < passed + groups:
            note_cells(nearby, gaps, all_rows)
        while item < passed + groups:
            position = job.first + (item - passed) * GROUP
            variables = wave.order[offset + position : offset + min(position + GROUP, job.last)]
            for target in range(variables.size):
                nearby.targets[target] = wave.rows[variables[target]]
            rows, coefficients = near_sources(
                nearby, variables.size, gaps, job.reach, all_rows, all_coefficients
            )
            for first in range(0, variables.size, width):
                count = min(width, variables.size - first)
                for lane in range(count):
                    panel.rows[lane], panel.sums[lane] = nearby.targets[first + lane], 0
                if rows.size:
                    pack(panel, count, points, evaluator.cache, stored)
                    add_sums(panel, points, evaluator, wave.gamma[job.problem], rows, coefficients)
                    unpack(panel, count, points, stored)
                for lane in range(count):
                    wave.gradient[variables[first + lane]] = base[variables[first + lane]] + panel.sums[lane]
            item = next_item(counter)
        passed += groups


@inlined
def _mirror(panel: Panel, count: int, height: int, matrix: Array, corner: int, stride: int) -> None:
    """Store the tile transposed."""
    for lane in range(count):
        for row in range(height):
            matrix[np.uintp(corner + lane * stride + row)] = panel.tile[
                np.uintp(row * lanes(panel.tile) + lane)
            ]


@helper
def gram_panel(
    panel: Panel, evaluator: Evaluator, gamma: float, rows: Array, size: int, stored: int,
    column: int, gram: Array, stride: int,
) -> None:  # fmt: skip
    """A panel of the kernel matrix of `rows[:size]`, down to the diagonal, and its mirror image.

    The products of the first `stored` rows are in the evaluator's cache.
    """
    width, points = lanes(panel.tile), evaluator.points
    count = min(width, size - column)
    for lane in range(count):
        panel.rows[lane] = rows[column + lane]
    pack(panel, count, points, evaluator.cache, column + count <= stored)
    first = np.intp(0)
    while first < column + count:
        height = min(TILE_ROWS, column + count - first, stored - first if first < stored else TILE_ROWS)
        kernel_tile(panel, points, evaluator, first < stored, gamma, rows, first, height)
        for row in range(height):
            store(gram, (first + row) * stride + column, load(panel.tile, row * width))
        _mirror(panel, count, min(height, column - first), gram, column * stride + first, stride)
        first += height
    unpack(panel, count, points, column + count <= stored)


@stage
def fill(
    counter: Array, panel: Panel, points: Points, cache: Cache, dots: Array,
    rows: Array, columns: Array, blocks: Array, mirror: bool,
) -> None:  # fmt: skip
    width, stored = lanes(panel.tile), np.bool_(False)
    item = next_item(counter)
    passed = 0
    for block in blocks:
        panels = _panels(block.first_column, block.last_column, width)
        while item < passed + panels:
            column = block.first_column + (item - passed) * width
            count = min(width, block.last_column - column)
            last = min(block.last, column + count) if mirror else block.last
            if last > block.first:
                for lane in range(count):
                    panel.rows[lane] = columns[column + lane]
                pack(panel, count, points, cache, stored)
                for first in range(np.intp(block.first), last, TILE_ROWS):
                    height = min(TILE_ROWS, last - first)
                    dot_tile(panel, points, cache, stored, rows, first, height)
                    for row in range(height):
                        start = cache.slot[rows[first + row]] * cache.stride + column
                        for lane in range(count):
                            dots[np.uintp(start + lane)] = panel.tile[np.uintp(row * width + lane)]
                    if mirror:
                        corner = column * cache.stride + first
                        _mirror(panel, count, min(height, column - first), dots, corner, cache.stride)
                unpack(panel, count, points, stored)
            item = next_item(counter)
        passed += panels


@inlined
def _add_terms(
    panel: Panel, points: Points, evaluator: Evaluator, rows: Array, terms: Terms, sums: Array
) -> None:
    """Add each vector's kernel values to the outputs that it has a term in. `sums` is outputs x lanes."""
    width, stored = lanes(panel.tile), evaluator.cache.stride > 0
    for first in range(0, rows.size, TILE_ROWS):
        height = min(TILE_ROWS, rows.size - first)
        kernel_tile(panel, points, evaluator, stored, 1.0, rows, first, height)
        for row in range(height):
            values, vector = load(panel.tile, row * width), np.uintp(rows[first + row])
            start, end = np.uintp(terms.starts[vector]), np.uintp(terms.starts[vector + np.uintp(1)])
            for term in range(start, end):
                add_to(sums, terms.indices[term] * width, values * terms.coefficients[term])


@stage
def expand(
    counter: Array, panel: Panel, nearby: Nearby, points: Points, evaluator: Evaluator, gaps: Gaps,
    reach: float, slab: Array, terms: Terms, sums: Array,
) -> None:  # fmt: skip
    """`sums` is panels x outputs x lanes, `slab` are the vectors to add in, and `terms` goes by vector."""
    width, stored = lanes(panel.tile), evaluator.cache.stride > 0
    # With one output and a term for each vector, the coefficients are in the vectors' order.
    is_plain = sums.shape[1] == 1 and terms.coefficients.size == evaluator.points.norms.size
    in_order = terms.coefficients[slab[0] :] if is_plain else nearby.coefficients
    size = GROUP if gaps.stride else width
    note_cells(nearby, gaps, slab)
    start = next_item(counter) * size
    while start < points.norms.size:
        end = min(start + size, points.norms.size)
        for target in range(start, end):
            nearby.targets[target - start] = target
        rows, coefficients = near_sources(nearby, end - start, gaps, reach, slab, in_order)
        for first in range(start, end, width):
            count = min(width, end - first)
            for lane in range(width):
                panel.rows[lane], panel.sums[lane] = first + lane, 0
            pack(panel, count, points, evaluator.cache, stored)
            if is_plain:
                add_sums(panel, points, evaluator, 1.0, rows, coefficients)
                for lane in range(width):
                    sums[first // width, 0, lane] += panel.sums[lane]
            else:
                _add_terms(panel, points, evaluator, rows, terms, sums[first // width])
            unpack(panel, count, points, stored)
        start = next_item(counter) * size
