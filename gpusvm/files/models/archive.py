"""The model file's container: an uncompressed ZIP of one JSON header and named .npy arrays."""

import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from scipy import sparse

from gpusvm.files.data.arrays import numpy_errors
from gpusvm.files.errors import FileError, library_errors, quoted, require_memory

VERSION = 2

_FORMAT = "gpusvm model"
_HEADER = "header.json"
_JSON_GROWTH = 30  # Python objects can take this many times the bytes of their JSON


def damaged(part: str) -> FileError:
    return FileError(f"the model is damaged ({part}); copy or train it again")


def require(condition: Any, part: str) -> None:
    if not condition:
        raise damaged(part)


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
        """`dtypes` lists the types allowed, such as "f4 f8". None in `shape` is any length."""
        require(name in self.arrays, f"no {name}")
        array = self.arrays[name]
        require(array.dtype in dtypes.split(), f"type of {name}")
        fits = array.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        require(fits, f"shape of {name}")
        require(not finite or np.isfinite(array).all(), f"{name} is not finite")
        require(array.dtype != bool or array.view(np.uint8).max(initial=0) <= 1, name)
        return array

    def matrix(self, name: str, rows: int, columns: int) -> sparse.csr_array:
        """CSR with every index in range and none twice in a row. SciPy's check misses some bad offsets."""
        values = self.array(f"{name}.values", "f8", None)
        indices = self.array(f"{name}.columns", "i4", len(values))
        offsets = self.array(f"{name}.offsets", "i8", rows + 1)
        require(offsets[0] == 0 and offsets[-1] == len(values), f"{name}.offsets")
        require((offsets[:-1] <= offsets[1:]).all(), f"{name}.offsets")
        require(((indices >= 0) & (indices < columns)).all(), f"{name}.columns")
        offsets = offsets.astype(np.int32) if len(values) < 2**31 else offsets
        matrix = sparse.csr_array((values, indices, offsets), shape=(rows, columns))
        require(
            matrix.has_canonical_format or matrix.sorted_indices().has_canonical_format, f"{name}.columns"
        )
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
                    npy_format.write_array(member, array, allow_pickle=False)


def read_archive(file: BinaryIO) -> tuple[list[Part], Part]:
    """The steps, and the header's other fields."""
    start, size = file.read(4), file.seek(0, 2)
    if start[:1] == b"\x80":
        raise FileError("is a pickle, which could run code; save the model with gpusvm.save")
    not_a_model = FileError("is not a gpusvm model; give a file written by gpusvm train or gpusvm.save")
    if start != b"PK\x03\x04":
        raise not_a_model
    with library_errors():
        archive = zipfile.ZipFile(file)
    with archive:
        if _HEADER not in archive.namelist():
            raise not_a_model
        # With no compression and no overlap, the file's size bounds the memory that it can ask for.
        require(archive.getinfo(_HEADER).compress_type == zipfile.ZIP_STORED, "its header is compressed")
        require_memory(_JSON_GROWTH * archive.getinfo(_HEADER).file_size, "the model's header")
        with library_errors():
            header = Part(json.loads(archive.read(_HEADER)))
        if type(header.fields) is not dict or header.fields.get("format") != _FORMAT:
            raise not_a_model
        if header.count("version", least=1) > VERSION:
            raise FileError(
                f"has format version {header.fields['version']}, and this gpusvm reads up to {VERSION}; "
                "upgrade gpusvm"
            )
        members = archive.infolist()
        require(all(member.compress_type == zipfile.ZIP_STORED for member in members), "it is compressed")
        require(sum(max(member.file_size, member.compress_size) for member in members) <= size, "sizes")

        require(all(type(fields) is dict for fields in header.value("steps", list)), "steps")
        steps = {str(place): Part(fields) for place, fields in enumerate(header.fields["steps"])}
        for member in members:
            if member.filename != _HEADER:
                place, _, name = member.filename.removesuffix(".npy").partition("/")
                require(place in steps, f"a stray {quoted(member.filename)}")
                with numpy_errors(quoted(member.filename)), archive.open(member) as stream:
                    array = npy_format.read_array(stream, allow_pickle=False)
                    require(not stream.read(1), f"length of {quoted(name)}")  # the end checks the CRC
                steps[place].arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
        return list(steps.values()), header
