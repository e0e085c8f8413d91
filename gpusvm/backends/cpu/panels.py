"""A panel is one vector's worth of target rows, transposed so that each feature is a vector.

Dense and sparse products with it then differ only in which features they visit.
"""

from typing import NamedTuple

import numpy as np

from ..layout import Array, Cache, Points
from .jit import helper, inlined
from .simd import VECTOR_BYTES, lanes, splat, store

#: A tile is up to this many source rows against a panel, and stays in the first-level cache.
TILE_ROWS = 48
#: So do this many of a panel's features.
FEATURE_BLOCK = 32768 // VECTOR_BYTES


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
    for first in range(0, targets.width, FEATURE_BLOCK):
        for lane in range(width):
            row = np.uintp(rows[lane])
            for k in range(first, min(first + FEATURE_BLOCK, targets.width)):
                features[np.uintp(k * width + lane)] = targets.values[row, np.uintp(k)]


@helper
def unpack(panel: Panel, count: int, targets: Points, stored: bool) -> None:
    """Leave `places` zero for the next panel."""
    if targets.sparse and not stored:
        for lane in range(count):
            for entry in range(targets.starts[panel.rows[lane]], targets.starts[panel.rows[lane] + 1]):
                panel.places[np.uintp(targets.indices[np.uintp(entry)])] = 0
