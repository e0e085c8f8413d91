"""What the formats that store arrays share: checks of type and shape, and rows copied out of a memory map."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from scipy import sparse

from gpusvm.files.data.dataset import Matrix
from gpusvm.files.errors import FileError, library_errors, require_memory
from gpusvm.matrices import canonical_csr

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


def require_vector(array: np.ndarray, name: str, length: int) -> None:
    if array.shape not in ((length,), (length, 1), (1, length)):
        raise FileError(f"{name} has shape {array.shape}; it needs one value for each of {length:,} rows")
    if array.dtype.kind not in "US":
        require_numbers(array, name)


def rows_of(array: np.ndarray, rows: Any) -> np.ndarray:
    """Those rows in memory, in this machine's byte order."""
    native = array.dtype.newbyteorder("=")
    if not isinstance(array, np.memmap):
        return array[rows].astype(native, copy=False)
    # A map of its own, since the pages that a map has touched count as our memory until it is closed.
    part = open_memmap(str(array.filename), "r")[rows]
    require_memory(part.nbytes, f"an array of shape {part.shape}")
    return np.array(part, native)


def values_of(vector: np.ndarray, rows: slice) -> np.ndarray:
    """`rows_of` for a vector, which may be stored as a row or a column. Bytes become text."""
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
