"""Divisions of the rows into those that train and those that test."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import indexable

from ...sklearn_compat import take_rows
from ..partitioned.blocks import is_dask
from ..targets import host_array


def by_position(values: Any) -> Any:
    """A Dask frame or series cannot give rows by their position, so it is brought into memory."""
    return values.compute() if is_dask(values) and hasattr(values, "index") else values


def splittable(X: Any, y: Any, groups: Any = None) -> list[Any]:
    return indexable(by_position(X), by_position(host_array(y)), by_position(groups))


def splittable_params(params: dict[str, Any] | None) -> dict[str, Any]:
    return {name: by_position(value) for name, value in (params or {}).items()}


def rows_of(values: Any, rows: np.ndarray) -> Any:
    if values is None:
        return None
    return values[rows] if type(values) is np.ndarray else take_rows(values, rows)


@dataclass(frozen=True, eq=False)
class Split:
    """It has its own y, since a permutation test changes that."""

    number: int
    y: Any
    train: np.ndarray
    test: np.ndarray


def numbered_splits(pairs: Iterable[tuple[Any, Any]], y: Any, first: int = 0) -> Iterator[Split]:
    """From a splitter's lists, masks or indices."""
    for number, pair in enumerate(pairs, first):
        sides = map(np.asarray, pair)
        yield Split(number, y, *(np.flatnonzero(side) if side.dtype == bool else side for side in sides))
