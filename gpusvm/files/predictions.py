"""Predictions written a chunk at a time: .npy, CSV, TSV or plain text, by the output's name."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.lib import format as npy_format

from gpusvm.files.atomic import atomic_write
from gpusvm.files.errors import FileError, FilePath

_COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@＝＋－＠].", re.DOTALL)  # a lone sign is no formula
_SIGNED_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LINE_ESCAPES = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t"})


class WriteChunk(Protocol):
    def __call__(
        self, predictions: np.ndarray, scores: np.ndarray | None = None, ids: np.ndarray | None = None
    ) -> None:
        """Append rows. Every call gives the same arguments; `scores` has a column for each score name."""


@contextmanager
def prediction_writer(
    path: FilePath,
    *,
    classes: np.ndarray | None = None,
    prediction_names: Sequence[str] = ("prediction",),
    score_names: Sequence[str] = (),
    id_name: str = "id",
) -> Iterator[WriteChunk]:
    """A function that appends predictions to `path`, which appears only if the block ends well.

    `classes` is a classifier's `classes_`: an .npy file needs the longest label before its first row.
    """
    name = Path(Path(path).name.lower())
    compressor = _COMPRESSORS.get(name.suffix)
    suffix = Path(name.stem).suffix if compressor else name.suffix
    if suffix in (".npz", ".parquet", ".xlsx", ".json"):
        raise FileError(f"predictions are not written as {suffix}; use .csv, .tsv, .npy or .txt", path)
    with atomic_write(path) as file, ExitStack() as stack:
        if suffix == ".npy":
            if compressor or not file.seekable():
                raise FileError("an .npy output must be a plain file; use .csv or .txt here", path)
            yield _NpyWriter(file, classes)
            return
        stream = stack.enter_context(compressor.open(file, "wb")) if compressor else file
        yield _TextWriter(stream, _DELIMITERS.get(suffix), [id_name, *prediction_names, *score_names])


class _NpyWriter:
    """One array: the scores where there are any, and otherwise the predictions."""

    def __init__(self, file: BinaryIO, classes: np.ndarray | None) -> None:
        self._file, self._classes = file, classes
        self._dtype: np.dtype | None = None
        self._rows = 0

    def __call__(
        self, predictions: np.ndarray, scores: np.ndarray | None = None, ids: np.ndarray | None = None
    ) -> None:
        values = predictions if scores is None else scores
        if values.dtype.hasobject:  # would be pickled
            values = np.array(values.tolist())
        if self._dtype is None:
            is_text = values.dtype.kind == "U" and self._classes is not None
            self._dtype = np.array(np.asarray(self._classes).tolist()).dtype if is_text else values.dtype
        self._rows += len(values)
        # NumPy pads the header so that the row count can grow in place.
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *values.shape[1:])}
        self._file.seek(0)
        npy_format.write_array_header_1_0(self._file, header)
        self._file.seek(0, io.SEEK_END)
        self._file.write(values.astype(self._dtype, casting="safe").tobytes())


class _TextWriter:
    """A table with a header where there is a delimiter, and otherwise bare tab-separated lines."""

    def __init__(self, stream: BinaryIO, delimiter: str | None, names: list[str]) -> None:
        self._stream, self._delimiter = stream, delimiter
        self._unwritten_names = names

    def __call__(
        self, predictions: np.ndarray, scores: np.ndarray | None = None, ids: np.ndarray | None = None
    ) -> None:
        blocks = (block for block in (ids, predictions, scores) if block is not None)
        columns = [column for block in blocks for column in (block.T if block.ndim == 2 else [block])]
        escape = _as_spreadsheet_text if self._delimiter else _as_one_cell
        rows = zip(*(_cells(column, escape) for column in columns), strict=True)
        text = io.StringIO()
        if self._delimiter:
            writer = csv.writer(text, delimiter=self._delimiter, lineterminator="\n")
            if self._unwritten_names:
                writer.writerow(map(escape, self._unwritten_names[ids is None :]))
                self._unwritten_names = []
            writer.writerows(rows)
        else:
            text.writelines("\t".join(row) + "\n" for row in rows)
        self._stream.write(text.getvalue().encode())


def _cells(column: np.ndarray, escape: Callable[[str], str]) -> Iterator[str]:
    cells = map(str, column.tolist())
    return cells if column.dtype.kind in "biuf" else map(escape, cells)


def _as_spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    # The csv module quotes for its own line terminator, so a lone carriage return could start a new row.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if is_formula else text


def _as_one_cell(text: str) -> str:
    return text.translate(_LINE_ESCAPES)
