"""The stages that consume tiles of kernel values. A ticket is one panel of targets."""

import numpy as np

from ..layout import FROM_SCRATCH, Array, Cache, Evaluator, Points, Terms, Wave
from .jit import helper, inlined, stage
from .simd import add_to, lanes, load, splat, store
from .threads import draw
from .tiles import TILE_ROWS, Panel, dot_tile, kernel_tile, pack, unpack


@inlined
def _panels(first: int, last: int, width: int) -> int:
    return (last - first + width - 1) // width


@stage
def update(tickets: Array, panel: Panel, wave: Wave, jobs: Array, evaluator: Evaluator) -> None:
    width, points = lanes(panel.tile), evaluator.points
    ticket = draw(tickets)
    passed = 0
    for job in jobs:
        offset, sources = wave.offsets[job.problem], wave.status[job.problem].sources
        panels = _panels(job.first, job.last, width)
        while ticket < passed + panels:
            position = job.first + (ticket - passed) * width
            count = min(width, job.last - position)
            for lane in range(count):
                panel.rows[lane] = wave.rows[wave.order[offset + position + lane]]
                panel.sums[lane] = 0
            pack(panel, count, points, evaluator.cache)
            for first in range(offset, offset + sources, TILE_ROWS):
                height = min(TILE_ROWS, offset + sources - first)
                kernel_tile(
                    panel, points, evaluator, wave.gamma[job.problem], wave.source_rows, first, height
                )
                total = splat(panel.tile, 0)
                for row in range(height):
                    total += load(panel.tile, row * width) * wave.source_coefficients[np.uintp(first + row)]
                add_to(panel.sums, 0, total)
            unpack(panel, count, points)
            base = wave.linear if job.level == FROM_SCRATCH else wave.gradient
            for lane in range(count):
                variable = wave.order[offset + position + lane]
                wave.gradient[variable] = base[variable] + panel.sums[lane]
            ticket = draw(tickets)
        passed += panels


@helper
def gram_panel(
    panel: Panel,
    evaluator: Evaluator,
    gamma: float,
    rows: Array,
    size: int,
    column: int,
    gram: Array,
    stride: int,
) -> None:
    """One panel of columns of the kernel matrix of `rows[:size]`."""
    width, points = lanes(panel.tile), evaluator.points
    count = min(width, size - column)
    for lane in range(count):
        panel.rows[lane] = rows[column + lane]
    pack(panel, count, points, evaluator.cache)
    for first in range(0, size, TILE_ROWS):
        height = min(TILE_ROWS, size - first)
        kernel_tile(panel, points, evaluator, gamma, rows, first, height)
        for row in range(height):
            store(gram, (first + row) * stride + column, load(panel.tile, row * width))
    unpack(panel, count, points)


@stage
def fill(
    tickets: Array, panel: Panel, uncached: Evaluator, cache: Cache, stored: Array,
    rows: Array, columns: Array, blocks: Array, mirror: bool,
) -> None:  # fmt: skip
    width, points = lanes(panel.tile), uncached.points
    ticket = draw(tickets)
    passed = 0
    for block in blocks:
        panels = _panels(block.first_column, block.last_column, width)
        while ticket < passed + panels:
            column = block.first_column + (ticket - passed) * width
            count = min(width, block.last_column - column)
            for lane in range(count):
                panel.rows[lane] = columns[column + lane]
            pack(panel, count, points, uncached.cache)
            last = min(block.last, column + count) if mirror else block.last
            for first in range(block.first, last, TILE_ROWS):
                height = min(TILE_ROWS, last - first)
                dot_tile(panel, points, uncached.cache, rows, first, height)
                for row in range(height):
                    start = cache.slot[rows[first + row]] * cache.stride + column
                    for lane in range(count):
                        stored[np.uintp(start + lane)] = panel.tile[np.uintp(row * width + lane)]
                for lane in range(count if mirror else 0):
                    start = (column + lane) * cache.stride + first
                    for row in range(height):
                        stored[np.uintp(start + row)] = panel.tile[np.uintp(row * width + lane)]
            unpack(panel, count, points)
            ticket = draw(tickets)
        passed += panels


@stage
def expand(
    tickets: Array, panel: Panel, points: Points, evaluator: Evaluator, rows: Array, terms: Terms, sums: Array
) -> None:
    """`sums` is panels x outputs x lanes, `rows` counts the vectors, and `terms` goes by vector."""
    width = lanes(panel.tile)
    ticket = draw(tickets)
    while ticket < sums.shape[0]:
        count = min(width, points.norms.size - ticket * width)
        for lane in range(count):
            panel.rows[lane] = ticket * width + lane
        pack(panel, count, points, evaluator.cache)
        for first in range(0, rows.size, TILE_ROWS):
            height = min(TILE_ROWS, rows.size - first)
            kernel_tile(panel, points, evaluator, 1.0, rows, first, height)
            for row in range(height):
                values, vector = load(panel.tile, row * width), np.uintp(first + row)
                for term in range(
                    np.uintp(terms.starts[vector]), np.uintp(terms.starts[vector + np.uintp(1)])
                ):
                    at = (ticket * sums.shape[1] + terms.indices[term]) * width
                    add_to(sums, at, values * terms.coefficients[term])
        unpack(panel, count, points)
        ticket = draw(tickets)
