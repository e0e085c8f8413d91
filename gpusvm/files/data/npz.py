"""An .npz archive from numpy.savez or scipy.sparse.save_npz."""

import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.data import dataset
from gpusvm.files.data.arrays import INCONSISTENT, checked_csr, mapped, numpy_errors, rows_of
from gpusvm.files.data.dataset import Dataset, Matrix
from gpusvm.files.data.named_arrays import read_arrays
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, library_errors, quoted, require_memory


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    path = source.on_disk
    with library_errors():
        archive = source.enter_context(zipfile.ZipFile(path))
    sizes = {m.filename[:-4]: m.file_size for m in archive.infolist() if m.filename.endswith(".npy")}
    is_sparse = "X" not in sizes and {"format", "data"} <= sizes.keys()

    def stays_on_disk(name: str) -> bool:
        return source.schema is not None and sizes[name] > 8 * dataset.CHUNK_CELLS

    def load(name: str) -> Any:
        if name == "X" and is_sparse:
            return load_sparse()
        with numpy_errors(quoted(name)), archive.open(f"{name}.npy") as member:
            if stays_on_disk(name):  # NumPy cannot map a member of an archive
                return mapped(source.temporary_copy(member), quoted(name))
            require_memory(sizes[name], quoted(name))
            return np.lib.format.read_array(member, allow_pickle=False)

    def load_sparse() -> Any:
        if stays_on_disk("data") and load("format").tolist() in (b"csr", "csr"):
            return _MappedCsr(*map(load, ("data", "indices", "indptr", "shape")))
        require_memory(sum(sizes.values()), "the sparse matrix")
        with library_errors(INCONSISTENT):
            X = sparse.load_npz(path)
        if X.format not in ("csr", "csc", "coo"):
            raise FileError(f"holds a sparse matrix in {X.format} layout; save it after .tocsr()")
        return checked_csr(X)

    return read_arrays(source, ["X"] * is_sparse + list(sizes), load)


class _MappedCsr:
    """A CSR matrix that stays on disk but for the rows asked for."""

    def __init__(self, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: np.ndarray) -> None:
        self.shape, self.dtype, self.nnz = tuple(shape.ravel().tolist()), data.dtype, data.size
        self._data, self._indices, self._indptr = data, indices, indptr
        are_integers = {indices.dtype.kind, indptr.dtype.kind, shape.dtype.kind} <= set("iu")
        are_vectors = data.ndim == indices.ndim == indptr.ndim == 1
        if not (are_integers and are_vectors and self.shape[:1] == (len(indptr) - 1,)):
            raise FileError(f"{INCONSISTENT}; save it again with scipy.sparse.save_npz")

    def __getitem__(self, rows: slice) -> Matrix:
        starts = rows_of(self._indptr, slice(rows.start, rows.stop + 1))
        entries = slice(starts[0], starts[-1])
        parts = rows_of(self._data, entries), rows_of(self._indices, entries), starts - starts[0]
        with library_errors(INCONSISTENT):
            X = sparse.csr_array(parts, shape=(len(starts) - 1, self.shape[1]))
        return checked_csr(X)
