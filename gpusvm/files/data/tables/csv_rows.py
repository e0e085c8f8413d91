"""The rows of a CSV file, as text: what a column holds is decided from all of it, or by the model."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import MAX_LINE_CHARACTERS, DataFile
from gpusvm.files.data.tables.csv_layout import csv_reader, detect_layout
from gpusvm.files.errors import FileError


class CsvTable:
    def __init__(
        self, source: DataFile, schema: Schema | None, blocks: Iterable[str], options: ReadOptions
    ) -> None:
        self._source, self._blocks = source, iter(blocks)
        self._first_block = next(self._blocks, "")
        self._layout = detect_layout(self._first_block, options, schema)
        self.header, self.decimal = self._layout.header, self._layout.decimal
        self._fields = pa.schema([(str(position), pa.string()) for position in range(len(self.header.names))])
        if self._layout.title_lines:
            source.note(
                f"The table was read from line {self._layout.title_lines + 1}; --skip-rows changes that."
            )
        if self._layout.trailing_delimiters and not self.header.given:
            source.note(f"The columns after column {len(self._fields)} are empty and were left out.")

    def whole(self) -> pa.Table:
        return pa.concat_tables([self._fields.empty_table(), *(rows for rows, _ in self.parts())])

    def parts(self) -> Iterator[tuple[pa.Table, float | None]]:
        """Empty rows are kept, so that predictions line up, but for the padding after the last row."""
        padding = self._fields.empty_table()
        for rows in self._tables():
            filled = np.flatnonzero(~_are_empty(rows))
            if len(filled):
                yield pa.concat_tables([padding, rows[: filled[-1] + 1]]), self._source.progress
                padding = rows[filled[-1] + 1 :]
            else:
                padding = pa.concat_tables([padding, rows])

    def _tables(self) -> Iterator[pa.Table]:
        blocks, skip = self._blocks, self._layout.data_line
        text: str | None = "".join(self._first_block.split("\n", skip)[skip:])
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
            yield rows
            line += text.count("\n")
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
                arrow_csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=len(self._fields) > 1
                ),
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
                elif (
                    len(cells) > 1 or width == 1
                ):  # a blank line is a row only where it has no delimiter to show
                    rows.append([""] * width)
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


def _are_empty(rows: pa.Table) -> np.ndarray:
    empty = np.ones(rows.num_rows, bool)
    for column in rows.columns:
        if empty.any():
            empty &= pc.equal(pc.ascii_trim_whitespace(column), "").to_numpy()
    return empty
