"""Dask arrays and frames as runs of whole rows. Dask is optional, so it is imported only once it is met."""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..targets import host_array

# A result of which every partition needs all, such as the features' means, is kept if it is at most this.
_SHARED_BYTES = 1 << 24


class Misaligned(ValueError):
    """The partitions of y or of the weights do not have the rows of X's."""


def is_dask(values: Any) -> bool:
    return "dask" in sys.modules and hasattr(values, "to_delayed")


def active_client() -> Any:
    """The distributed client that Dask itself would compute on, or None."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler
    from distributed import Client

    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


def plain_block(block: Any) -> Any:
    """The sparse arrays of CuPy and of PyData as SciPy's."""
    if sparse.issparse(block) or isinstance(block, np.ndarray) or not hasattr(type(block), "tocsr"):
        return block
    block = block.tocsr()
    return block if sparse.issparse(block) else block.get()


def _side_by_side(*blocks: Any) -> Any:
    plain = list(map(plain_block, blocks))
    return sparse.hstack(plain, "csr") if any(map(sparse.issparse, plain)) else np.concatenate(plain, axis=1)


def row_blocks(values: Any) -> list[Any]:
    """A delayed block for each partition."""
    from dask import delayed

    # Optimising may merge a frame's partitions, and differently for X than for y.
    grid = values.to_delayed(optimize_graph=False)
    if not isinstance(grid, np.ndarray) or grid.ndim == 1:
        return list(grid)
    if grid.ndim != 2:
        raise ValueError(f"Expected rows by features, but the Dask array has {grid.ndim} dimensions.")
    return [row[0] if len(row) == 1 else delayed(_side_by_side)(*row) for row in grid]


def known_lengths(values: Any) -> tuple[int, ...] | None:
    lengths: Any = values.chunks[0] if hasattr(values, "numblocks") else (np.nan,)
    return None if np.isnan(lengths).any() else lengths


def _length(block: Any) -> int:
    return block.shape[0]


def _lengths(values: Any) -> Iterator[int]:
    """Where they must be counted, the first comes by itself: it may be all that the caller needs."""
    from dask import delayed

    if known := known_lengths(values):
        yield from known
        return
    first, *others = map(delayed(_length), row_blocks(values))
    yield first.compute()
    yield from computed(others)


def has_more_rows(X: Any, count: int) -> bool:
    return any(total > count for total in accumulate(_lengths(X)))


def _rows_between(first: int, last: int, *blocks: Any) -> np.ndarray:
    return np.concatenate([_on_host(block) for block in blocks])[first:last]


def _on_host(values: Any) -> np.ndarray:
    values = plain_block(values)
    return values.toarray() if sparse.issparse(values) else np.asarray(host_array(values))


def _cut_like(values: Any, name: str, starts: np.ndarray) -> list[Any]:
    from dask import delayed

    if is_dask(values):
        blocks, own = row_blocks(values), np.cumsum([0, *_lengths(values)])
    else:
        own = np.array([0, len(values := _on_host(values))])
    if own[-1] != starts[-1]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {starts[-1]} rows and {name} has "
            f"{own[-1]}."
        )
    if not is_dask(values):
        return [delayed(values[first:last], traverse=False) for first, last in pairwise(starts)]
    if np.array_equal(own, starts):
        return blocks
    lows = (own.searchsorted(starts[:-1], "right") - 1).clip(max=len(blocks) - 1)
    highs = np.maximum(own.searchsorted(starts[1:]), lows + 1)
    return [
        delayed(_rows_between)(first - own[low], last - own[low], *blocks[low:high])
        for (first, last), low, high in zip(pairwise(starts), lows, highs, strict=True)
    ]


def _aligned(X: Any, columns: dict[str, Any], trusts: bool) -> list[tuple[Any, ...]]:
    blocks, starts = [row_blocks(X)], None
    for name, values in columns.items():
        if values is None or (not is_dask(values) and np.isscalar(values)):
            blocks.append([values] * len(blocks[0]))
        elif (
            trusts
            and is_dask(values)
            and not (known_lengths(X) and known_lengths(values))
            and len(own := row_blocks(values)) == len(blocks[0])
        ):
            blocks.append(own)
        else:
            starts = np.cumsum([0, *_lengths(X)]) if starts is None else starts
            blocks.append(_cut_like(values, name, starts))
    return list(zip(*blocks, strict=True))


def with_aligned(use: Callable[[list[tuple[Any, ...]]], Any], X: Any, y: Any, sample_weight: Any) -> Any:
    """Call `use` with the delayed X, y and weights of each partition.

    Counting rows takes a pass over the data, so equally many partitions are first taken to match.
    """
    columns = {"y": y, "sample_weight": sample_weight}
    try:
        return use(_aligned(X, columns, trusts=True))
    except Misaligned:
        return use(_aligned(X, columns, trusts=False))


def require_aligned(X: Any, *columns: Any) -> None:
    if any(getattr(values, "shape", ())[:1] not in ((), X.shape[:1]) for values in columns):
        raise Misaligned("X and y differ in their rows each time that they are computed. Persist them first.")


def graph_of(tasks: Sequence[Any]) -> dict[Any, Any]:
    """Of delayed objects. Those of one collection share a graph, which is read once."""
    from dask.highlevelgraph import HighLevelGraph

    graphs = {id(task.dask): task.dask for task in tasks}
    return dict(HighLevelGraph.merge(*graphs.values()))


def computed(tasks: Sequence[Any]) -> Iterator[Any]:
    """The results of a delayed task for each partition. With no cluster, one partition is held at a time."""
    import dask
    from dask.core import get_deps
    from dask.optimization import cull
    from dask.sizeof import sizeof

    if active_client() or not tasks:
        yield from dask.compute(*tasks)
        return
    graph = graph_of(tasks)
    dependents = get_deps(graph)[1]

    def keep_if_shared(key: Any, result: Any, *_: Any) -> None:
        if len(dependents[key]) >= max(len(tasks), 3) and sizeof(result) <= _SHARED_BYTES:
            graph[key] = (lambda: result,)

    for task in tasks:
        yield dask.get(
            cull(graph, [task.key])[0], task.key, callbacks=[(None, None, None, keep_if_shared, None)]
        )
