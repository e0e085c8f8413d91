"""Partitions that are made once, one after another, and then read many times on this machine."""

import mmap
import pickle
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import sparse

from ...solver.memory import Limit, host_budget
from .partitions import Partition

# Of the memory budget, nearly all of which the fit needs. A mapped file that fits is as quick to read.
_HELD_SHARE = 1 / 32
_ALIGNMENT = 64  # a cache line


def spooled(parts: Iterable[Partition], limit: Limit) -> list[Partition]:
    """The first few stay in memory. The others are mapped from a temporary file that has no name."""
    room, held, places = _HELD_SHARE * host_budget(limit, np.inf), list[Any](), {}
    with ExitStack() as stack:
        file = None
        for part in parts:
            if not (isinstance(part.X, np.ndarray) or sparse.issparse(part.X)):
                part = part._replace(X=part.X.to_numpy(part.X.dtype))  # the GPU has no room for all
            buffers: list[pickle.PickleBuffer] = []
            outline = pickle.dumps(
                part := Partition(*map(_in_one_piece, part)), 5, buffer_callback=buffers.append
            )
            if (room := room - sum(buffer.raw().nbytes for buffer in buffers)) >= 0 or not len(part.y):
                held.append(part)
                continue
            try:
                file = file or stack.enter_context(tempfile.TemporaryFile(buffering=0))
                places[len(held)] = [_appended(file, buffer.raw()) for buffer in buffers]
            except OSError as error:
                raise OSError(
                    f"The rows do not fit in memory, and cannot be kept in {tempfile.gettempdir()} "
                    f"({error.strerror}). Set TMPDIR to a folder with room for them, or use a cluster."
                ) from None
            held.append(outline)
            del part, buffers  # before the next is made
        if file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            for number, own in places.items():
                held[number] = pickle.loads(held[number], buffers=[whole[place] for place in own])
    return held


def _in_one_piece(values: Any) -> Any:
    """Only such an array is pickled as a buffer."""
    if not isinstance(values, np.ndarray) or values.flags.forc:
        return values
    return np.ascontiguousarray(values)


def _appended(file: Any, data: memoryview) -> slice:
    start = file.seek(-file.tell() % _ALIGNMENT, 1)
    while (written := file.tell() - start) < data.nbytes:
        file.write(data[written:])
    return slice(start, start + data.nbytes)
