"""From a fit's arguments to partitions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from sklearn.base import clone

from ...matrices import numeric_matrix, require_finite
from ...sklearn_compat import row_count
from ...solver.memory import Limit, host_budget
from ..targets import host_array, row_weights
from . import blocks
from .partitions import Holder, LocalHolder, Partition
from .spool import spooled

Rows = tuple[Any, Any, Any]  # X, y and sample_weight

# Of the budget, for each value of a memory map that is converted: an eighth holds it as float64.
_CONVERTED_BYTES = 64


@dataclass(frozen=True)
class Stream:
    """In the place of X: rows, with their y and weights, that functions read when they are called.

    With a Dask `client` its workers call them, and each keeps what it has read.
    """

    readers: Sequence[Callable[[], Iterable[Rows]]]
    shape: tuple[int, int]
    client: Any = None


def stays_in_place(X: Any) -> bool:
    """Whether X may be larger than this machine's memory."""
    return isinstance(X, np.memmap | Stream) or blocks.is_dask(X)


def has_more_rows(X: Any, count: int) -> bool:
    return blocks.has_more_rows(X, count) if blocks.is_dask(X) else row_count(X) > count


def header_of(X: Any, width: int) -> Any:
    """What has the width and the features' names of X, and is at hand."""
    if not stays_in_place(X):
        return X
    if not hasattr(X, "columns"):
        return np.zeros((1, width))
    from pandas import DataFrame

    return DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)


def _checked(svm: Any, X: Any, y: Any, sample_weight: Any) -> Partition:
    X = numeric_matrix(X, svm)
    require_finite(X, "X")
    count = X.shape[0]
    weights = np.broadcast_to(1.0, count) if sample_weight is None else row_weights(sample_weight, count)
    return Partition(X, svm._checked_y(host_array(y), count), weights)


def checked_partition(svm: Any, number: int, X: Any, y: Any, sample_weight: Any) -> Partition:
    """One of several."""
    blocks.require_aligned(X, y, sample_weight)
    if not X.shape[0] and X.ndim == 2:
        return Partition(np.zeros(X.shape), np.zeros(0), np.zeros(0))
    try:
        part = _checked(svm, blocks.plain_block(X), blocks.plain_block(y), sample_weight)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
    # Python's strings would take memory for each row, even beside a mapped X.
    return part._replace(y=part.y.astype(str)) if part.y.dtype.kind == "O" else part


def _read_partition(svm: Any, width: int, number: int, rows: list[Rows]) -> Partition:
    parts = [checked_partition(svm, number, *some) for some in rows or [(np.zeros((0, width)), None, None)]]
    return parts[0] if len(parts) == 1 else Partition.joined(parts)


def _read_all(reader: Callable[[], Iterable[Rows]]) -> list[Rows]:
    return list(reader())


def _on_cluster(client: Any, make: Callable[..., Partition], arguments: Sequence[tuple[Any, ...]]) -> Holder:
    from .cluster import ClusterHolder, Placement

    return ClusterHolder(Placement(client, make, arguments))


def _one_at_a_time(svm: Any, rows: Iterable[Rows]) -> Holder:
    parts = (checked_partition(svm, number, *some) for number, some in enumerate(rows))
    return LocalHolder(spooled(parts, svm.memory_limit))


def _of_blocks(svm: Any, aligned: list[tuple[Any, ...]]) -> Holder:
    from dask import delayed

    if client := blocks.active_client():
        return _on_cluster(client, partial(checked_partition, svm), aligned)
    return _one_at_a_time(svm, blocks.computed([delayed(tuple)(list(some)) for some in aligned]))


def _of_stream(svm: Any, stream: Stream) -> Holder:
    if stream.client is None:
        return _one_at_a_time(svm, chain.from_iterable(read() for read in stream.readers))
    from dask import delayed

    reads = [(delayed(partial(_read_all, reader), name="read")(),) for reader in stream.readers]
    return _on_cluster(stream.client, partial(_read_partition, svm, stream.shape[1]), reads)


def needs_converting(X: Any) -> bool:
    """Whether X is a memory map that `numeric_matrix` would copy whole."""
    is_map = isinstance(X, np.memmap) and X.ndim == 2 and X.size > 0
    return is_map and numeric_matrix(X[:1]).dtype != X.dtype


def converted_runs(X: np.memmap, limit: Limit) -> Iterator[slice]:
    step = max(host_budget(limit) // _CONVERTED_BYTES // X.shape[1], 1)
    return (slice(first, first + step) for first in range(0, len(X), step))


def _of_converted(svm: Any, X: np.memmap, y: Any, sample_weight: Any) -> Holder:
    _, y, weights = _checked(svm, np.broadcast_to(0.0, (len(X), 1)), y, sample_weight)

    def converted(run: slice) -> Partition:
        require_finite(part := numeric_matrix(X[run]), f"X[{run.start}:]")
        return Partition(part, y[run], weights[run])

    return LocalHolder(spooled(map(converted, converted_runs(X, svm.memory_limit)), svm.memory_limit))


def partitions_of(svm: Any, X: Any, y: Any, sample_weight: Any) -> Holder:
    if isinstance(X, Stream):
        return _of_stream(clone(svm), X)
    if blocks.is_dask(X):
        return blocks.with_aligned(partial(_of_blocks, clone(svm)), X, y, sample_weight)
    if needs_converting(X):
        return _of_converted(svm, X, y, sample_weight)
    return LocalHolder([_checked(svm, X, y, sample_weight)])
