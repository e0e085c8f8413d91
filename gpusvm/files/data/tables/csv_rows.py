"""The rows of a CSV file, as text: what a column holds is decided from all of it, or by the model."""

import csv
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import MAX_LINE_CHARACTERS, Source
from gpusvm.files.data.tables.csv_layout import csv_reader, detect_layout
from gpusvm.files.errors import FileError


class CsvTable:
    def __init__(self, source: Source, schema: Schema | None) -> None:
        self._source = source
        self._layout = detect_layout(source.first_block, source.options, schema)
        self.header, self.decimal = self._layout.header, self._layout.decimal
        self._fields = pa.schema([(str(position), pa.string()) for position in range(len(self.header.names))])
        if self._layout.title_lines:
            source.note(
                f"The table was read from line {self._layout.title_lines + 1}; --skip-rows changes that."
            )
        if self._layout.trailing_delimiters and not self.header.given:
            source.note(f"The columns after column {len(self._fields)} are empty and were left out.")

    def whole(self) -> pa.Table:
        return pa.concat_tables([self._fields.empty_table(), *self._tables(all_held=True)])

    def parts(self) -> Iterator[tuple[pa.Table, float | None]]:
        return ((rows, self._source.progress) for rows in self._tables(all_held=False))

    def _tables(self, *, all_held: bool) -> Iterator[pa.Table]:
        blocks = self._source.text_blocks(all_held=all_held)
        skip = self._layout.data_line
        text: str | None = "".join(next(blocks).split("\n", skip)[skip:])
        line = skip + 1
        while text is not None:
            try:
                rows = self._parse_tidy(text) or self._parse_untidy(text, line)
            except _OpenQuote:  # perhaps the block ends inside a cell of several lines
                more = next(blocks, None)
                if more is None or len(text) > MAX_LINE_CHARACTERS:
                    raise
                text += more
                continue
            yield _without_empty_rows(rows)
            line += _count_lines(text)
            text = next(blocks, None)

    def _parse_tidy(self, text: str) -> pa.Table | None:
        """Arrow's fast parse, or None for what it rejects or would misread."""
        delimiter = self._layout.delimiter
        if delimiter == " " or ('"' in text and (text.count('"') % 2 or f'{delimiter} "' in text)):
            return None
        data = text.encode()
        with suppress(pa.ArrowInvalid):
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=self._fields.names, block_size=len(data) + 1, use_threads=False
                ),
                arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=self._fields, check_utf8=False),
            )
        return None

    def _parse_untidy(self, text: str, first_line: int) -> pa.Table:
        """Python's parser allows blank lines, spare delimiters and spaces before quotes, and counts lines."""
        reader, width = csv_reader(text, self._layout.delimiter, strict=True), len(self._fields)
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
                line = first_line + reader.line_num
        except csv.Error as error:
            kind = _OpenQuote if "end of data" in str(error) else FileError
            raise kind(
                f"line {line} has a misplaced or unclosed quote ({error}); correct the quotes"
            ) from None
        return (
            pa.table(list(zip(*rows, strict=True)), schema=self._fields)
            if rows
            else self._fields.empty_table()
        )


class _OpenQuote(FileError):
    """The text ends inside a quoted cell."""


def _count_lines(text: str) -> int:
    """Several times faster than str.count, which would take a tenth of the whole load."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))


def _without_empty_rows(rows: pa.Table) -> pa.Table:
    """Leave out rows of delimiters only, which spreadsheets write for empty rows."""
    empty = pa.scalar(True)
    for column in rows.columns:
        empty = pc.and_(empty, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not pc.any(empty).as_py():
            return rows
    return rows.filter(pc.invert(empty))
