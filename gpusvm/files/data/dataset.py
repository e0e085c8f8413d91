"""Rows of a data file, in the form that estimators take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Matrix = Any  # a 2-D NumPy array or a SciPy CSR array
Note = Callable[..., None]  # tells the user a text, once for each optional topic

CHUNK_CELLS = 1 << 22  # 32 MB as float64: small beside the libraries, and enough to hide a chunk's overhead


@dataclass(frozen=True)
class Dataset:
    """A whole file or one chunk of it."""

    X: Matrix
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None

    blank: np.ndarray | None = None  # marks a table's rows of empty cells, which are spacing and not data
    dropped_rows: int = 0  # left out for a missing value
    filled_rows: int = 0  # kept with a missing value: NaN in training data, filled in a chunk
    notes: tuple[str, ...] = ()  # for the user; each appears in one chunk only
    progress: float | None = None  # the share of the file read so far; None for a pipe

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    def take(self, rows: slice | np.ndarray) -> "Dataset":
        arrays = {name: getattr(self, name) for name in ("X", "y", "sample_weight", "groups", "ids", "blank")}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})


def rows_per_chunk(width: float) -> int:
    return max(1, int(CHUNK_CELLS / max(width, 1)))
