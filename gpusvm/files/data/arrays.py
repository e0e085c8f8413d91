"""What the formats that store arrays share: checks of type and shape, and rows copied out of a memory map."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from scipy import sparse

from gpusvm.files.data.dataset import Matrix, rows_per_chunk
from gpusvm.files.data.source import DataFile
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


def by_row(array: np.ndarray, name: str, length: int, field: str) -> np.ndarray:
    """That field of a data set, in memory: a row or column of numbers or text, or a 0/1 label matrix."""
    is_matrix = field == "y" and array.ndim == 2 and array.shape[0] == length and array.shape[1] > 1
    if not is_matrix and array.shape not in ((length,), (length, 1), (1, length)):
        raise FileError(f"{name} has shape {array.shape}; it needs one value for each of {length:,} rows")
    if is_matrix or field == "sample_weight" or array.dtype.kind not in "US":
        require_numbers(array, name)
    values = rows_of(array, slice(None))
    if is_matrix and not np.isin(values, (0, 1)).all():
        raise FileError(f"{name} has shape {array.shape}; it needs one value a row, or 0 or 1 for each label")
    if values.dtype.kind in "US":
        with library_errors("holds text that is not Unicode"):
            values = np.char.decode(values if values.dtype.kind == "S" else np.char.encode(values))
    return values.astype(np.int8) if is_matrix else values.ravel()


def row_chunks(source: DataFile, X: Any) -> Iterator[tuple[slice, Matrix]]:
    """Runs of rows, each with its part of X in memory. For training there is one."""
    source.n_rows, is_dense = X.shape[0], isinstance(X, np.ndarray)
    if source.schema is None:
        yield slice(None), rows_of(X, slice(None)) if is_dense else X
        return
    step = rows_per_chunk(X.shape[1] if is_dense else X.nnz / max(source.n_rows, 1))
    for start in range(0, source.n_rows, step):
        rows = slice(start, min(start + step, source.n_rows))
        yield rows, rows_of(X, rows) if is_dense else X[rows]


def rows_of(array: np.ndarray, rows: slice) -> np.ndarray:
    """Those rows in memory, in this machine's byte order."""
    native = array.dtype.newbyteorder("=")
    if not isinstance(array, np.memmap):
        return array[rows].astype(native, copy=False)
    # A map of its own, since the pages that a map has touched count as our memory until it is closed.
    part = open_memmap(str(array.filename), "r")[rows]
    require_memory(part.nbytes, f"an array of shape {part.shape}")
    return np.array(part, native)


def checked_csr(X: Any, name: str = "the sparse matrix") -> Matrix:
    """A sparse matrix from a file, as CSR that compiled code can trust."""
    require_matrix(X, name)
    require_memory(8 * X.shape[0], f"a matrix of {X.shape[0]:,} rows")
    if X.dtype != np.float32:
        X.data = X.data.astype(np.float64, copy=False)  # small integers overflow when repeats are summed
    with library_errors(INCONSISTENT):
        return sparse.csr_array(canonical_csr(X))
