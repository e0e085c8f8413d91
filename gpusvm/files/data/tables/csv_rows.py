"""The rows of a CSV file, as text: what a column holds is decided from all of it, or by the model."""

import csv
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import MAX_LINE_CHARACTERS, DataFile
from gpusvm.files.data.tables.cells import Cells, blank_rows
from gpusvm.files.data.tables.csv_layout import Layout, csv_reader, detect_layout
from gpusvm.files.data.tables.reader import read_table
from gpusvm.files.errors import FileError


def read(source: DataFile, blocks: Iterator[str] | None = None) -> Iterator[tuple[Dataset, Schema]]:
    """`blocks` are text to read in the place of the file's own."""
    blocks = blocks or source.text_blocks()
    text = next(blocks, "")
    layout = detect_layout(text, source.options, source.schema, source.note)
    return read_table(source, layout.header, _without_padding(_parts(text, blocks, layout)), layout.decimal)


def _without_padding(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Empty rows are kept, so that predictions line up, but for those after the last filled row."""
    padding: list[pa.Table] = []
    for rows in parts:
        if len(filled := np.flatnonzero(~blank_rows([Cells("", column) for column in rows.columns]))):
            yield pa.concat_tables([*padding, rows[: filled[-1] + 1]])
            padding, rows = [], rows[filled[-1] + 1 :]
        padding.append(rows)


def _parts(first: str, blocks: Iterator[str], layout: Layout) -> Iterator[pa.Table]:
    fields = pa.schema([(str(position), pa.string()) for position in range(len(layout.header.names))])
    text: str | None = "".join(first.split("\n", layout.data_line)[layout.data_line :])
    line = layout.data_line + 1
    while text is not None:
        try:
            yield _parse_tidy(text, layout.delimiter, fields) or _parse(text, layout.delimiter, fields, line)
        except _OpenQuote:  # perhaps the block ends inside a cell of several lines
            if len(text) > MAX_LINE_CHARACTERS or not (more := next(blocks, None)):
                raise
            text += more
        else:
            line, text = line + text.count("\n"), next(blocks, None)


def _parse_tidy(text: str, delimiter: str, fields: pa.Schema) -> pa.Table | None:
    """Arrow's fast parse, or None for what it rejects or would misread."""
    if delimiter == " " or text.count('"') % 2 or f'{delimiter} "' in text:
        return None
    data = text.encode()
    with suppress(pa.ArrowInvalid):
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=fields.names, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=len(fields) > 1
            ),
            arrow_csv.ConvertOptions(column_types=fields),
        )
    return None


def _parse(text: str, delimiter: str, fields: pa.Schema, first_line: int) -> pa.Table:
    """Python's parser allows blank lines, spare delimiters and spaces before quotes, and counts lines."""
    reader, width = csv_reader(text, delimiter, strict=True), len(fields)
    rows, line = [], first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise FileError(
                        f"line {line} has {len(cells)} cells and the table has {width} columns; correct "
                        "it, quote cells that hold the delimiter, or check --delimiter and --skip-rows"
                    )
                rows.append(cells[:width])
            elif len(cells) > 1 or width == 1:  # a blank line is a row only in a table of one column
                rows.append([""] * width)
            line = first_line + reader.line_num
    except csv.Error as error:
        kind = _OpenQuote if "end of data" in str(error) else FileError
        raise kind(f"line {line} has a misplaced or unclosed quote ({error}); correct the quotes") from None
    return pa.table(list(zip(*rows, strict=True)), schema=fields) if rows else fields.empty_table()


class _OpenQuote(FileError):
    """The text ends inside a quoted cell."""
