"""The arrays that scipy.sparse.save_npz writes. Every index is checked before compiled code sees it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpusvm.files.data.array_stream import ArrayStream
from gpusvm.files.data.dataset import Matrix
from gpusvm.files.data.schema import MAX_FEATURES
from gpusvm.files.errors import FileError, quoted, require_memory


class SparseStream:
    """CSR is read some rows at a time; CSC and COO have to be converted whole."""

    def __init__(self, member: Callable[[str], ArrayStream], keys: list[str]) -> None:
        shape = _integers(member("shape")).read().tolist()
        if np.shape(shape) != (2,) or shape[0] < 0 or not 0 < shape[1] <= MAX_FEATURES:
            raise _broken(f"its shape is not rows by 1 to {MAX_FEATURES:,} features")
        self.shape = n_rows, n_features = tuple(shape)
        require_memory(8 * n_rows, f"a matrix of {n_rows:,} rows")
        self._values = member("data").require_numbers()
        if len(self._values.shape) != 1:
            raise _broken("'data' is not a vector")
        n_values = self._values.shape[0]
        self.values_per_row = n_values / max(n_rows, 1)
        self._row = 0
        self._converted: Matrix = None

        layout = "".join(member("format").read_vector().astype(str))
        if layout in ("csr", "csc"):
            self._indices = _integers(member("indices"), (n_values,))
            self._starts = _starts(member("indptr"), n_rows if layout == "csr" else n_features, n_values)
            if layout == "csc":
                self._converted = self._read_compressed(0, n_features, n_rows).T.tocsr()
        elif layout == "coo":
            if "coords" in keys:
                rows, columns = _integers(member("coords"), (2, n_values)).read()
            else:
                rows, columns = (_integers(member(key), (n_values,)).read() for key in ("row", "col"))
            places = _below(rows, n_rows), _below(columns, n_features)
            self._converted = sparse.coo_array((self._read_values(None), places), shape=self.shape).tocsr()
        else:
            raise FileError(f"holds a sparse matrix in {quoted(layout)} layout; save it after .tocsr()")

    def read(self, rows: int | None = None) -> Matrix:
        """The next `rows` rows, or all of them. Indices may be unsorted or repeated, as SciPy allows."""
        start = self._row
        self._row = self.shape[0] if rows is None else min(start + rows, self.shape[0])
        if self._converted is not None:
            return self._converted[start : self._row]
        return self._read_compressed(start, self._row, self.shape[1])

    def _read_compressed(self, start: int, stop: int, width: int) -> Matrix:
        starts = self._starts[start : stop + 1] - self._starts[start]
        count = int(starts[-1])
        indices = _below(self._indices.read(count), width)
        index_type = sparse.get_index_dtype(maxval=max(count, width))
        parts = self._read_values(count), indices.astype(index_type, copy=False), starts.astype(index_type)
        return sparse.csr_array(parts, shape=(stop - start, width))

    def _read_values(self, count: int | None) -> np.ndarray:
        values = self._values.read(count)
        # Repeated entries are summed, which small integers would overflow.
        return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def _broken(cause: str) -> FileError:
    return FileError(f"the sparse matrix is inconsistent: {cause}; save it again with scipy.sparse.save_npz")


def _integers(array: ArrayStream, shape: tuple[int, ...] | None = None) -> ArrayStream:
    if array.dtype.kind not in "iu":
        raise _broken(f"{array.name} does not hold integers")
    if shape is not None and array.shape != shape:
        raise _broken(f"{array.name} has shape {array.shape} in place of {shape}")
    return array


def _starts(array: ArrayStream, count: int, n_values: int) -> np.ndarray:
    starts = _integers(array, (count + 1,)).read().astype(np.int64, copy=False)
    if starts[0] != 0 or starts[-1] != n_values or (starts[1:] < starts[:-1]).any():
        raise _broken("'indptr' does not rise from 0 to the number of values")
    return starts


def _below(indices: np.ndarray, limit: int) -> np.ndarray:
    # As unsigned, a negative index exceeds every signed one, so that one pass checks both ends.
    limit = min(limit, np.iinfo(indices.dtype).max + 1)
    if indices.view(f"u{indices.itemsize}").max(initial=0) >= limit and len(indices):
        raise _broken(f"an index is outside 0 to {limit - 1}")
    return indices
