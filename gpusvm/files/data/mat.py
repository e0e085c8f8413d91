"""A MATLAB file, whose variables play the parts of an .npz archive's arrays."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from joblib.externals import loky
from scipy import io, sparse

from gpusvm.files.data.arrays import checked_csr
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.labels import whole_as_integers
from gpusvm.files.data.named_arrays import read_arrays
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, library_errors, quoted, require_memory

_SAVE = "save it in MATLAB or Octave by save('data.mat', 'X', 'y', '-v7')"


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    if source.start.startswith(b"MATLAB 7.3"):
        raise FileError(f"is a MATLAB v7.3 file, which is HDF5 and is not read; {_SAVE}")
    path = str(source.on_disk)
    with library_errors("is damaged, or is not a MATLAB file", _SAVE):
        try:
            variables = _worker().submit(io.loadmat, path, appendmat=False, spmatrix=False).result()
        except loky.BrokenProcessPool:
            _worker.cache_clear()
            raise FileError("is damaged, or too large for the memory; copy or save it again") from None
    names = [name for name in variables if not name.startswith("__")]
    return read_arrays(source, names, lambda name: _array(variables[name], name, source.options.array))


@cache
def _worker() -> Any:
    """SciPy's reader trusts the file's type codes, and one damaged byte can kill its process."""
    return loky.ProcessPoolExecutor(1, timeout=5, env={"PYTHONFAULTHANDLER": ""})  # seconds of idleness


def _array(values: Any, name: str, features_name: str) -> Any:
    if sparse.issparse(values):
        values = checked_csr(values, quoted(name))
    elif not isinstance(values, np.ndarray) or values.dtype.names:
        raise FileError(f"{quoted(name)} is a struct, table or object; make X and y matrices, and {_SAVE}")
    if name == features_name:
        return values
    if sparse.issparse(values):
        require_memory(8 * values.shape[0] * values.shape[1], quoted(name))
        values = values.toarray()
    if values.dtype == object and all(map(_is_text, values.flat)):  # a cell array of labels
        values = np.array(["".join(cell) for cell in values.flat], str).reshape(values.shape)
    # MATLAB pads the rows of a character matrix, and keeps whole numbers as doubles.
    return np.char.rstrip(values) if values.dtype.kind == "U" else whole_as_integers(values)


def _is_text(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.shape in ((0,), (1,))
