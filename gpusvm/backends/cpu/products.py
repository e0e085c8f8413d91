"""The stages that consume tiles of kernel values. An item is one panel of targets."""

import numpy as np

from ..layout import FROM_SCRATCH, Array, Cache, Evaluator, Points, Terms, Wave
from .dots import dot_tile
from .jit import helper, inlined, stage
from .panels import TILE_ROWS, Panel, pack, unpack
from .simd import add_to, lanes, load, store
from .sums import add_sums
from .threads import next_item
from .tiles import kernel_tile


@inlined
def _panels(first: int, last: int, width: int) -> int:
    return (last - first + width - 1) // width


@stage
def update(counter: Array, panel: Panel, wave: Wave, jobs: Array, evaluator: Evaluator) -> None:
    width, points, stored = lanes(panel.tile), evaluator.points, evaluator.cache.stride > 0
    item = next_item(counter)
    passed = 0
    for job in jobs:
        offset, sources = wave.offsets[job.problem], wave.status[job.problem].sources
        panels = _panels(job.first, job.last, width)
        while item < passed + panels:
            position = job.first + (item - passed) * width
            count = min(width, job.last - position)
            for lane in range(count):
                panel.rows[lane] = wave.rows[wave.order[offset + position + lane]]
                panel.sums[lane] = 0
            pack(panel, count, points, evaluator.cache, stored)
            gamma, rows, coefficients = wave.gamma[job.problem], wave.source_rows, wave.source_coefficients
            add_sums(panel, points, evaluator, gamma, rows, coefficients, offset, offset + sources)
            unpack(panel, count, points, stored)
            base = wave.linear if job.level == FROM_SCRATCH else wave.gradient
            for lane in range(count):
                variable = wave.order[offset + position + lane]
                wave.gradient[variable] = base[variable] + panel.sums[lane]
            item = next_item(counter)
        passed += panels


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
    counter: Array, panel: Panel, points: Points, evaluator: Evaluator, rows: Array, terms: Terms, sums: Array
) -> None:
    """`sums` is panels x outputs x lanes, `rows` are the vectors to add in, and `terms` goes by vector."""
    width, stored = lanes(panel.tile), evaluator.cache.stride > 0
    item = next_item(counter)
    while item < sums.shape[0]:
        count = min(width, points.norms.size - item * width)
        for lane in range(count):
            panel.rows[lane] = item * width + lane
        pack(panel, count, points, evaluator.cache, stored)
        # With one output and a term for each vector, the coefficients are in the vectors' order.
        if sums.shape[1] == 1 and terms.coefficients.size == evaluator.points.norms.size:
            for lane in range(width):
                panel.sums[lane] = 0
            add_sums(panel, points, evaluator, 1.0, rows, terms.coefficients[rows[0] :], 0, rows.size)
            for lane in range(width):
                sums[item, 0, lane] += panel.sums[lane]
        else:
            _add_terms(panel, points, evaluator, rows, terms, sums[item])
        unpack(panel, count, points, stored)
        item = next_item(counter)
