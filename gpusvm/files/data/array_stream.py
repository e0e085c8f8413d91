"""One NumPy array in a file or an archive, read some rows at a time. Nothing here can unpickle."""

import io
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from gpusvm.files.errors import FileError, require_memory

_PIECE_BYTES = 1 << 18  # a decompressor copies what it is asked for, so ask for what fits in the cache


class ArrayStream:
    def __init__(self, stream: Any, name: str) -> None:
        self.name = name
        self._stream = stream
        self._row = 0
        self._whole: np.ndarray | None = None
        old = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise FileError(
                f"{name} holds pickled Python objects, which could run code; "
                "save it with .astype(float) or .astype(str), or by scipy.sparse.save_npz if it is sparse"
            )
        if self.dtype.kind not in "biufUS" or self.dtype.itemsize == 0 or min(self.shape, default=0) < 0:
            raise FileError(
                f"{name} has type {self.dtype} and shape {self.shape}; save plain numbers or text"
            )

    def require_numbers(self) -> "ArrayStream":
        if self.dtype.kind not in "biuf":
            raise FileError(f"{self.name} holds text; save it as numbers")
        return self

    def require_matrix(self) -> "ArrayStream":
        if len(self.shape) != 2 or self.shape[1] == 0:
            raise FileError(
                f"{self.name} has shape {self.shape}; save it as rows by features, in two dimensions"
            )
        return self.require_numbers()

    def require_vector(self, length: int) -> "ArrayStream":
        if self.shape not in ((length,), (length, 1)):
            raise FileError(
                f"{self.name} has shape {self.shape}; it needs one value for each of {length:,} rows"
            )
        return self

    def read(self, rows: int | None = None) -> np.ndarray:
        """The next `rows` rows, or the whole array."""
        if not self.shape:
            return self._read_values(())
        start = self._row
        self._row = self.shape[0] if rows is None else min(start + rows, self.shape[0])
        if not self._by_column:
            return self._read_values((self._row - start, *self.shape[1:]))
        if self._whole is None:
            # Column order scatters each row over the file: only a plain file can be read by parts.
            if rows is not None and isinstance(self._stream, io.BufferedReader) and self._stream.seekable():
                self._whole = np.memmap(self._stream, self.dtype, "r", self._stream.tell(), self.shape, "F")
            else:
                self._whole = self._read_values(self.shape[::-1]).T
        return np.asarray(self._whole[start : self._row], dtype=self.dtype.newbyteorder("="))

    def read_table(self, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The whole matrix, a copy of one column, and every column's sum if that comes cheap.

        Taken from each piece while it is in the processor's cache, those two cost no further pass.
        """
        if self._by_column or self.dtype != np.float64:
            table = self.read()
            return table, table[:, column].copy(), None
        table = self._allocate(self.shape)
        taken, sums = np.empty(len(table)), np.zeros(self.shape[1])
        ones = np.ones(max(8 * _PIECE_BYTES // table.strides[0], 1) if len(table) else 1)
        with np.errstate(all="ignore"):
            for first in range(0, len(table), len(ones)):
                piece = self._fill(table[first : first + len(ones)], 8 * _PIECE_BYTES)
                sums += ones[: len(piece)] @ piece
                taken[first : first + len(piece)] = piece[:, column]
        return table, taken, sums

    def read_vector(self, rows: int | None = None) -> np.ndarray:
        values = self.read(rows).ravel()
        return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values

    def _allocate(self, shape: tuple[int, ...]) -> np.ndarray:
        require_memory(math.prod(shape) * self.dtype.itemsize, f"{self.name}, of shape {self.shape},")
        return np.empty(shape, self.dtype)

    def _fill(self, values: np.ndarray, step: int = _PIECE_BYTES) -> np.ndarray:
        buffer = values.reshape(-1).view(np.uint8)
        for start in range(0, len(buffer), step):
            piece = buffer[start : start + step]
            if self._stream.readinto(piece.data) != len(piece):
                raise FileError(f"{self.name} is cut short; copy or save the file again")
        return values

    def _read_values(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._fill(self._allocate(shape)).astype(self.dtype.newbyteorder("="), copy=False)
