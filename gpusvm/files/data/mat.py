"""A MATLAB file, whose variables play the parts of an .npz archive's arrays."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from joblib.externals import loky
from scipy import io, sparse

from gpusvm.files.data import named_arrays
from gpusvm.files.data.arrays import checked_csr, require_matrix
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.labels import whole_as_integers
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, library_errors, quoted, require_memory

_IDLE_SECONDS = 5  # long enough to serve one file's variables in turn
_SAVE = "save it in MATLAB or Octave by save('data.mat', 'X', 'y', '-v7')"


def read_whole(source: DataFile) -> tuple[Dataset, Schema]:
    return named_arrays.whole(_Variables(source), source.options)


def read_chunks(source: DataFile, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    return named_arrays.chunks(_Variables(source), source.options, schema, labelled=labelled)


class _Variables:
    def __init__(self, source: DataFile) -> None:
        if source.start.startswith(b"MATLAB 7.3"):
            raise FileError(f"is a MATLAB v7.3 file, which is HDF5 and is not read; {_SAVE}")
        self._path = str(source.on_disk)
        with library_errors("is damaged, or is not a MATLAB file", _SAVE):
            self.names = [name for name, _, _ in _in_worker(io.whosmat, self._path, appendmat=False)]

    def _load(self, name: str) -> Any:
        with library_errors():
            value = _in_worker(
                io.loadmat, self._path, appendmat=False, variable_names=[name], spmatrix=False
            )[name]
        if sparse.issparse(value):
            require_matrix(value, quoted(name))
            return checked_csr(value)
        if not isinstance(value, np.ndarray) or value.dtype.names:
            raise FileError(
                f"{quoted(name)} is a struct, table or object; make X and y matrices, and {_SAVE}"
            )
        return value

    matrix = _load

    def vector(self, name: str) -> np.ndarray:
        values = self._load(name)
        if sparse.issparse(values):
            require_memory(8 * values.shape[0] * values.shape[1], quoted(name))
            values = values.toarray()
        if values.dtype == object and all(map(_is_text, values.flat)):  # a cell array of labels
            values = np.array(["".join(cell) for cell in values.flat], str).reshape(values.shape)
        # MATLAB pads the rows of a character matrix, and keeps whole numbers as doubles.
        return np.char.rstrip(values) if values.dtype.kind == "U" else whole_as_integers(values)


@cache
def _worker() -> Any:
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env={"PYTHONFAULTHANDLER": ""})


def _in_worker(read: Callable[..., Any], path: str, **options: Any) -> Any:
    """SciPy's reader trusts the file's type codes, and one damaged byte can kill its process."""
    try:
        return _worker().submit(read, path, **options).result()
    except loky.BrokenProcessPool:
        _worker.cache_clear()
        raise FileError("is damaged, or too large for the memory; copy or save it again") from None


def _is_text(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.shape in ((0,), (1,))
