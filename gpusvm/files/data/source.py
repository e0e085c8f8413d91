"""An open data file: decompressed, recognised, and read once from start to end, so that pipes work too."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.errors import FileError, FilePath, library_errors, listed, require_memory

BLOCK_CHARACTERS = 1 << 22  # so that a block holds at most about a chunk's cells
MAX_LINE_CHARACTERS = 1 << 26  # a row of millions of values; a file with no line ends is not read whole

_COMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d": bz2, rb"\xfd7zXZ": lzma}
_SIGNATURES = {
    rb"\x93NUMPY": "npy",
    rb"PAR1\x15": "parquet",
    rb"MATLAB \d\.\d MAT-file": "mat",
    rb"\xd0\xcf\x11\xe0": "xlsx",  # .xls, and any workbook with a password
}
_TIMESTAMP = re.compile(r"\b\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ \t]\d\d?:\d\d")
_BINARY_SUFFIXES = (".npz", ".npy", ".parquet", ".xlsx")
_ARFF_START = re.compile(r"(?i)(\s|%.*\n)*+@relation\b")
_LIBSVM_LINE = re.compile(
    r"^[ \t]*(([^\s,;#]+|\d+(,\d+)+)[ \t]+)?(qid:\d+[ \t]+)?\d+:[^\s,;:]+(\s|$)", re.MULTILINE
)


class DataFile(ExitStack):
    """With a model's `schema` it is read in chunks, and without one whole, for training."""

    def __init__(
        self, path: FilePath, options: ReadOptions, schema: Schema | None = None, labelled: bool = True
    ) -> None:
        super().__init__()
        self.path, self.options, self.schema, self.labelled = Path(path), options, schema, labelled
        self.n_rows = 0  # set by the formats that state it
        self._notes: dict[str, str] = {}
        self.is_folder = self.path.is_dir()
        if self.is_folder:
            return
        self.stream = self._file = self.enter_context(self.path.open("rb"))
        self._size = os.fstat(self._file.fileno()).st_size if self._file.seekable() else 0
        for signature, compressor in _COMPRESSORS.items():
            if re.match(signature, self._file.peek(8)):
                self.stream = self.enter_context(compressor.open(self._file))

    @cached_property
    def start(self) -> bytes:
        with library_errors():
            return self.stream.peek(32)

    @cached_property
    def format(self) -> str:
        if self.is_folder:
            if self.options.format not in (None, "parquet"):
                raise FileError("is a folder, which is read only as Parquet; give one file")
            return "parquet"
        if not self.start:
            raise FileError("is empty; give a file with at least one row of data")
        if self.options.format:
            return self.options.format
        for signature, name in _SIGNATURES.items():
            if re.match(signature, self.start):
                return name
        if re.match(rb"PK(\x03\x04|\x05\x06)", self.start):
            return self._zip_format()
        if re.match(rb"\x80[\x02-\x05]", self.start):
            raise FileError("is a pickle, which could run code; save the data as .npz, CSV or Parquet")
        suffixes = [suffix.lower() for suffix in self.path.suffixes]
        if suffixes and suffixes[-1] in _BINARY_SUFFIXES:
            raise FileError(
                f"is not a {suffixes[-1]} file; export it again, or name its format with --format"
            )
        if suffixes[-1:] == [".mat"] and (b"\0" in self.start[:20] or self.start.startswith(b"# Created by")):
            return "mat"  # version 4 has no signature, and Octave's text gets advice there
        if _ARFF_START.match(self.first_block):
            return "arff"
        is_table = ".csv" in suffixes or ".tsv" in suffixes
        sample = _TIMESTAMP.sub("time", self.first_block[:100_000])  # which would pass for a label and a pair
        return "libsvm" if not is_table and _LIBSVM_LINE.search(sample) else "csv"

    def _zip_format(self) -> str:
        path = self.on_disk
        with library_errors(), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "content.xml" in names or any(name.startswith("xl/") for name in names):
            return "xlsx"
        if names and not any(name.endswith(".npy") for name in names):
            raise FileError(f"is a ZIP archive of {listed(names)}; unpack it and give the data file")
        return "npz"

    @cached_property
    def on_disk(self) -> Path:
        """The content as a plain file, for the libraries that seek in it or map it."""
        return self.path.absolute() if self.is_plain else self.temporary_copy(self.stream)

    @property
    def is_plain(self) -> bool:
        """Whether it is neither compressed nor a pipe."""
        return self.is_folder or (self.stream is self._file and self.path.is_file())

    def temporary_copy(self, stream: Any) -> Path:
        cure = "copy it again, or set TMPDIR to a folder with room for it"
        with library_errors("is damaged or cut short, or cannot be unpacked", cure):
            copy = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gpusvm-")), "data")
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
        return copy

    @property
    def share_read(self) -> float | None:
        return min(self._file.tell() / self._size, 1.0) if self._size else None

    def note(self, text: str, topic: str | None = None) -> None:
        """Keep a remark for the user, unless one on the same topic has been made."""
        self._notes.setdefault(topic or text, text)

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes = tuple(filter(None, self._notes.values())), dict.fromkeys(self._notes, "")
        return notes

    @cached_property
    def first_block(self) -> str:
        return self._read_block()

    def text_blocks(self) -> Iterator[str]:
        """The text in blocks of whole lines."""
        block, characters = self.first_block, 0
        while block:
            characters += len(block)
            if self.schema is None:
                # Projected from the share read, so that a file that expands too far is refused early.
                require_memory(2 * characters / (self.share_read or 1), "reading the whole text")
            yield block
            block = self._read_block()

    @cached_property
    def _text(self) -> io.TextIOWrapper:
        try:
            return io.TextIOWrapper(self.stream, encoding=self.options.encoding)
        except LookupError:
            raise FileError(
                f"unknown --encoding {self.options.encoding}; try utf-8, cp1252 or utf-16"
            ) from None

    def _read_block(self) -> str:
        with library_errors():
            try:
                block = self._text.read(BLOCK_CHARACTERS)
                rest = self._text.readline(MAX_LINE_CHARACTERS)
            except UnicodeError:
                raise FileError(
                    f"is not {self.options.encoding} text; give its --encoding, such as cp1252 or utf-16"
                ) from None
        if len(rest) == MAX_LINE_CHARACTERS:
            raise FileError(
                f"has a line of over {MAX_LINE_CHARACTERS:,} characters; put each row on its own line"
            )
        return block + rest
