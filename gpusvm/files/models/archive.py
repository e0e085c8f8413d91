"""The model file's container: an uncompressed ZIP of one JSON header and named .npy arrays."""

import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse

from gpusvm.files.data.arrays import numpy_errors
from gpusvm.files.errors import FileError, library_errors, quoted, require, require_memory
from gpusvm.matrices import canonical_csr

VERSION = 3

_FORMAT = "gpusvm model"
_HEADER = "header.json"
_JSON_GROWTH = 30  # Python objects can take this many times the bytes of their JSON


@dataclass(frozen=True)
class Part:
    """The JSON fields and the arrays of one step of a model. Reading checks each value's type and shape."""

    fields: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def value(self, name: str, *types: type) -> Any:
        value = self.fields.get(name)
        require(type(value) in types, name)
        return value

    def choice(self, name: str, choices: Collection[str]) -> str:
        require(self.value(name, str) in choices, f"{name} {quoted(self.fields[name])}")
        return self.fields[name]

    def count(self, name: str, least: int = 0) -> int:
        require(least <= self.value(name, int) < 2**31, name)
        return self.fields[name]

    def names(self, name: str) -> list[str]:
        require(all(type(entry) is str for entry in self.value(name, list)), name)
        return self.fields[name]

    def array(self, name: str, dtypes: str, *shape: int | None, finite: bool = True) -> np.ndarray:
        """`dtypes` lists the types allowed, such as "f4 f8". A `shape` of None is a vector of any length."""
        require(name in self.arrays, f"no {name}")
        array = self.arrays[name]
        require(array.dtype in dtypes.split(), f"type of {name}")
        require(array.ndim == len(shape), f"shape of {name}")
        require(None in shape or array.shape == shape, f"shape of {name}")
        require(not finite or np.isfinite(array).all(), f"{name} is not finite")
        require(array.dtype != bool or array.view(np.uint8).max(initial=0) <= 1, name)
        return array

    def matrix(self, name: str, rows: int, columns: int) -> sparse.csr_array:
        """Sound CSR with no index twice in a row. Their order is kept, since it sets a sum's bits."""
        values = self.array(f"{name}.values", "f8", None)
        parts = values, self.array(f"{name}.columns", "i4", None), self.array(f"{name}.offsets", "i8", None)
        index_type = np.int32 if len(values) < 2**31 else np.int64
        with library_errors(f"the model is damaged in {name}.columns or {name}.offsets"):
            matrix = sparse.csr_array(parts, shape=(rows, columns))
            require(canonical_csr(matrix).nnz == len(values), f"{name}.columns or {name}.offsets")
            matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, index_type)
        return matrix


def matrix_arrays(name: str, matrix: Any) -> dict[str, np.ndarray]:
    return {
        f"{name}.values": matrix.data,
        f"{name}.columns": matrix.indices.astype(np.int32, copy=False),
        f"{name}.offsets": matrix.indptr.astype(np.int64, copy=False),
    }


def write_archive(file: BinaryIO, steps: list[Part], fields: dict[str, Any]) -> None:
    header = {"format": _FORMAT, "version": VERSION, **fields, "steps": [step.fields for step in steps]}
    # A ZipInfo's date is fixed, so that the same model gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for place, step in enumerate(steps):
            for name, array in step.arrays.items():
                with archive.open(zipfile.ZipInfo(f"{place}/{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def read_archive(file: BinaryIO) -> tuple[list[Part], Part]:
    """The steps, and the header's other fields."""
    start, size = file.read(4), file.seek(0, 2)
    if start[:1] == b"\x80":
        raise FileError("is a pickle, which could run code; save the model with gpusvm.save")
    not_a_model = FileError("is not a gpusvm model; give a file written by gpusvm train or gpusvm.save")
    if start != b"PK\x03\x04":
        raise not_a_model
    with library_errors():
        archive: Any = np.lib.npyio.NpzFile(file)
    if _HEADER not in archive:
        raise not_a_model
    # With no compression and no overlap, the file's size bounds the memory that it can ask for.
    require(archive.zip.getinfo(_HEADER).compress_type == zipfile.ZIP_STORED, "its header is compressed")
    require_memory(_JSON_GROWTH * archive.zip.getinfo(_HEADER).file_size, "the model's header")
    with library_errors():
        header = Part(json.loads(archive[_HEADER]))
    if type(header.fields) is not dict or header.fields.get("format") != _FORMAT:
        raise not_a_model
    if (version := header.count("version", least=1)) > VERSION:
        raise FileError(
            f"has format version {version}, and this gpusvm reads up to {VERSION}; upgrade gpusvm"
        )
    members = archive.zip.infolist()
    require(all(member.compress_type == zipfile.ZIP_STORED for member in members), "it is compressed")
    require(sum(max(member.file_size, member.compress_size) for member in members) <= size, "sizes")
    with library_errors():
        require(archive.zip.testzip() is None, "a checksum")

    require(all(type(fields) is dict for fields in header.value("steps", list)), "steps")
    steps = {str(place): Part(fields) for place, fields in enumerate(header.fields["steps"])}
    for key in sorted(archive.keys() - {_HEADER}):
        place, _, name = key.partition("/")
        require(place in steps, f"a stray {quoted(key)}")
        with numpy_errors(quoted(key)):
            array = archive[key]
            steps[place].arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return list(steps.values()), header
