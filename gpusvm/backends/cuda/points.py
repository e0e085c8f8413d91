"""Turning a matrix into points on the GPU. Casting and centring happen there."""

import numpy as np
from scipy import sparse

from ..layout import Cache, Points
from ..protocol import Matrix
from . import arrays
from .arrays import DeviceArray, Strided
from .launch import Kernels, blocks

#: Kernels that give each row a warp run with this many threads, so a block has this many rows.
THREADS, ROWS_PER_BLOCK = 256, 8

# Host rows go up in parts of this size: large enough that a copy's fixed cost does not count.
_STAGING_BYTES = 128 << 20


def _dense_points(kernels: Kernels, values: DeviceArray, norms: DeviceArray, width: int) -> Points:
    runtime = kernels.runtime
    return Points(
        values, arrays.empty(runtime, 0, np.int32), arrays.empty(runtime, 0, np.int64), norms, width, False
    )


def _convert(
    kernels: Kernels, X: Matrix, center: np.ndarray | None, room: int, by_magnitude: bool = False
) -> tuple[DeviceArray, DeviceArray, int]:
    """Values, norms and device bytes. Values that do not fit stay in host memory, and kernels stream them."""
    runtime, (count, width) = kernels.runtime, X.shape
    on_host = 8 * X.size > room
    values = arrays.empty(runtime, X.size, np.float64, on_host)
    norms = arrays.empty(runtime, count, np.float64)
    on_device = None if center is None else arrays.upload(runtime, center)
    local = getattr(X, "gpu", None) == runtime.name
    step = count if local else max(min(_STAGING_BYTES, room) // (8 * width), 1)
    for first in range(0, count, step):
        rows = min(step, count - first)
        if local:
            matrix = X.strided
        else:
            part = (
                X.row_range(first, first + rows).to_numpy() if hasattr(X, "gpu") else X[first : first + rows]
            )
            staged = arrays.upload(runtime, part)
            matrix = Strided.of(staged.address, staged, part.dtype, width)
        kernels.launch(
            "convert_rows", (), (blocks(rows, ROWS_PER_BLOCK),), THREADS,
            matrix=matrix, rows=None, count=rows, center=on_device,
            values=values.from_index(first * width), norms=norms.from_index(first), by_magnitude=by_magnitude,
        )  # fmt: skip
        matrix = staged = None  # type: ignore[assignment]  # free this part before the next is staged
    return values, norms, 0 if on_host else 8 * X.size


def load(
    kernels: Kernels, X: Matrix, center: np.ndarray | None, room: int, like: Points | None
) -> tuple[Points, int]:
    wants_sparse = like.sparse if like else sparse.issparse(X)
    if not wants_sparse:
        values, norms, used = _convert(kernels, X.toarray() if sparse.issparse(X) else X, center, room)
        return _dense_points(kernels, values, norms, X.shape[1]), used

    X = sparse.csr_array(X.to_numpy() if hasattr(X, "gpu") else X, dtype=np.float64)
    with np.errstate(over="ignore"):  # the solver names an overflow
        squares = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape).sum(axis=1)
    runtime, on_host = kernels.runtime, 12 * X.nnz > room
    points = Points(
        values=arrays.upload(runtime, X.data, on_host),
        indices=arrays.upload(runtime, X.indices.astype(np.int32, copy=False), on_host),
        starts=arrays.upload(runtime, X.indptr.astype(np.int64, copy=False)),
        norms=arrays.upload(runtime, squares),
        width=X.shape[1],
        sparse=True,
    )
    return points, 0 if on_host else 12 * X.nnz


def load_gram(kernels: Kernels, K: Matrix, room: int) -> tuple[Points, Cache, int]:
    runtime, count = kernels.runtime, K.shape[0]
    stored, norms, used = _convert(kernels, K, None, room, by_magnitude=True)
    identity = arrays.upload(runtime, np.arange(count, dtype=np.int32))
    cache = Cache(arrays.empty(runtime, 0, np.float32), stored, identity, identity, count)
    return _dense_points(kernels, arrays.empty(runtime, 0, np.float64), norms, 0), cache, used


def narrowed(kernels: Kernels, wide: DeviceArray) -> DeviceArray:
    values = arrays.empty(kernels.runtime, wide.size, np.float32)
    kernels.launch(
        "narrow", (), (blocks(wide.size, THREADS),), THREADS, wide=wide, count=wide.size, values=values
    )
    return values
