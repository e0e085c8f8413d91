"""An .npz archive from numpy.savez or scipy.sparse.save_npz."""

import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.data import dataset, named_arrays
from gpusvm.files.data.arrays import INCONSISTENT, checked_csr, mapped, numpy_errors, require_matrix, rows_of
from gpusvm.files.data.dataset import Dataset, Matrix
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, library_errors, quoted, require_memory


def read_whole(source: DataFile) -> tuple[Dataset, Schema]:
    return named_arrays.whole(_Archive(source, in_chunks=False), source.options)


def read_chunks(source: DataFile, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    return named_arrays.chunks(_Archive(source, in_chunks=True), source.options, schema, labelled=labelled)


class _Archive:
    """NumPy cannot map a member of an archive, so for reading in chunks a large one is first copied out."""

    def __init__(self, source: DataFile, *, in_chunks: bool) -> None:
        self._source, self._in_chunks = source, in_chunks
        path = source.on_disk
        with library_errors():
            self._zip = source.resources.enter_context(zipfile.ZipFile(path))
        members = [member for member in self._zip.infolist() if member.filename.endswith(".npy")]
        self._sizes = {member.filename.removesuffix(".npy"): member.file_size for member in members}
        self._is_sparse = "X" not in self._sizes and {"format", "data"} <= self._sizes.keys()
        self.names = ["X"] * self._is_sparse + list(self._sizes)

    def _is_mapped(self, name: str) -> bool:
        return self._in_chunks and self._sizes.get(name, 0) > 8 * dataset.CHUNK_CELLS

    def vector(self, name: str) -> np.ndarray:
        if name not in self._sizes:
            raise FileError(f"has no plain array {quoted(name)}; save the file again")
        with library_errors():
            member = self._source.resources.enter_context(self._zip.open(f"{name}.npy"))
        if self._is_mapped(name):
            return mapped(self._source.temporary_copy(member), quoted(name))
        require_memory(self._sizes[name], quoted(name))
        with numpy_errors(quoted(name)):
            return np.lib.format.read_array(member, allow_pickle=False)

    def matrix(self, name: str) -> Any:
        if not (self._is_sparse and name == "X"):
            return self.vector(name)
        if self._is_mapped("data") and self.vector("format").tolist() in (b"csr", "csr"):
            return _MappedCsr(*map(self.vector, ("data", "indices", "indptr", "shape")))
        require_memory(sum(self._sizes.values()), "the sparse matrix")
        with library_errors(INCONSISTENT):
            X = sparse.load_npz(self._source.on_disk)
        if X.format not in ("csr", "csc", "coo"):
            raise FileError(f"holds a sparse matrix in {X.format} layout; save it after .tocsr()")
        require_matrix(X, "the sparse matrix")
        return checked_csr(X)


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
