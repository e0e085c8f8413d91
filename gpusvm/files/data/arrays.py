"""What the formats that store arrays share: checks of type and shape, and rows copied out of a memory map."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from scipy import sparse

from gpusvm.files.data.dataset import Matrix
from gpusvm.files.errors import FileError, library_errors, require_memory
from gpusvm.matrices import canonical_csr

RowReader = Callable[[slice], np.ndarray]

INCONSISTENT = "holds an inconsistent sparse matrix"


@contextmanager
def numpy_errors(name: str) -> Iterator[None]:
    """`library_errors`, for a call that loads an array without unpickling."""
    with library_errors():
        try:
            yield
        except ValueError as error:
            if "object" not in str(error).lower() or "header" in str(error).lower():
                raise
            raise FileError(
                f"{name} holds pickled Python objects, which could run code; "
                "save it with .astype(float) or .astype(str), or by scipy.sparse.save_npz if it is sparse"
            ) from None


def mapped(path: Path, name: str) -> np.ndarray:
    with numpy_errors(name):
        return open_memmap(path, "r")


def require_matrix(X: Any, name: str) -> None:
    if len(X.shape) != 2 or X.shape[1] == 0:
        raise FileError(f"{name} has shape {X.shape}; save it as rows by features, in two dimensions")
    require_numbers(X, name)


def require_numbers(array: Any, name: str) -> None:
    if array.dtype.kind not in "biuf":
        content = "text" if array.dtype.kind in "US" else f"values of type {array.dtype}"
        raise FileError(f"{name} holds {content}; save it as real numbers")


def vector_reader(array: np.ndarray, name: str, length: int) -> RowReader:
    """For a vector of numbers or text, which may be stored as a row or a column."""
    if array.shape not in ((length,), (length, 1), (1, length)):
        raise FileError(f"{name} has shape {array.shape}; it needs one value for each of {length:,} rows")
    if array.dtype.kind not in "US":
        require_numbers(array, name)
    return partial(_values_of, array)


def target_reader(array: np.ndarray, name: str, length: int) -> RowReader:
    """For a vector, or a 0/1 matrix with a column for each label."""
    if array.ndim != 2 or array.shape[0] != length or array.shape[1] < 2:
        return vector_reader(array, name, length)
    require_numbers(array, name)

    def label_rows(rows: slice) -> np.ndarray:
        if not np.isin(values := rows_of(array, rows), (0, 1)).all():
            raise FileError(
                f"{name} has shape {array.shape}; it needs one value a row, or 0 or 1 for each label"
            )
        return values.astype(np.int8)

    return label_rows


def rows_of(array: np.ndarray, rows: Any) -> np.ndarray:
    """Those rows in memory, in this machine's byte order."""
    native = array.dtype.newbyteorder("=")
    if not isinstance(array, np.memmap):
        return array[rows].astype(native, copy=False)
    # A map of its own, since the pages that a map has touched count as our memory until it is closed.
    part = open_memmap(str(array.filename), "r")[rows]
    require_memory(part.nbytes, f"an array of shape {part.shape}")
    return np.array(part, native)


def _values_of(vector: np.ndarray, rows: slice) -> np.ndarray:
    values = rows_of(vector, (0, rows) if vector.shape[:-1] == (1,) else rows).ravel()
    if values.dtype.kind in "US":
        with library_errors("holds text that is not Unicode"):
            return np.char.decode(values if values.dtype.kind == "S" else np.char.encode(values))
    return values


def checked_csr(X: Any) -> Matrix:
    """A sparse matrix from a file, as CSR that compiled code can trust."""
    require_memory(8 * X.shape[0], f"a matrix of {X.shape[0]:,} rows")
    if X.dtype != np.float32:
        X.data = X.data.astype(np.float64, copy=False)  # small integers overflow when repeats are summed
    with library_errors(INCONSISTENT):
        return sparse.csr_array(canonical_csr(X))
