"""How a CSV file is laid out, judged from its first lines. What they leave in doubt is asked, not guessed."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from gpusvm.files.data.columns import Header, plain_name, position_names
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.cells import MISSING_MARKS, number_pattern
from gpusvm.files.errors import FileError, quoted

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 18
# Where two split the rows equally well the earlier wins: a comma may be a decimal mark.
_DELIMITERS = "\t;|,"
_POINT_NUMBER, _COMMA_NUMBER = re.compile(number_pattern(".")), re.compile(number_pattern(","))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    header: Header
    title_lines: int  # above the table
    data_line: int  # the first line of data, from 0
    trailing_delimiters: bool


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int
    next_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def csv_reader(text: str, delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def detect_layout(text: str, options: ReadOptions, schema: Schema | None) -> Layout:
    if "\0" in text[:100].partition("\n")[0]:
        raise FileError(
            "is not text in a known format; give CSV, LIBSVM, Parquet or NumPy data, or check --encoding"
        )
    skipped, delimiter = options.skip_rows or 0, options.delimiter
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the delimiter
        skipped, delimiter = max(skipped, 1), delimiter or declared[1]
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n' or not delimiter.isascii()):
        raise FileError(
            f"cannot be split at {quoted(delimiter)}; give --delimiter one ASCII character, or 'tab'"
        )
    sample = "".join(islice(io.StringIO(text), skipped, skipped + _SAMPLE_ROWS))
    delimiter = delimiter or _detect_delimiter(sample)
    rows = _rows(sample, delimiter, skipped)
    if not rows:
        raise FileError("has no rows of data; give a file with at least one, or check --skip-rows")

    table = rows if options.skip_rows is not None else _below_title(rows)
    has_header = _has_header(table, schema) if options.header is None else options.header
    if not has_header and options.skip_rows is None:
        # With no header to mark the start, a short or half-empty row may be data: skip only lone text.
        titles = takewhile(_is_lone_text, rows[: len(rows) - len(table)])
        table = rows[len(list(titles)) :]
        if table[0].filled == 1 < table[-1].filled and not any(map(_is_number, table[0].cells)):
            raise FileError(
                f"line {table[0].line + 1}, {quoted(table[0].cells[0])}, could be a title or a row of "
                "missing values; give the number of lines above the table with --skip-rows"
            )
    body = table[1:] if has_header else table

    # Delimiters at the end of every row add no column.
    width = max(max(p + 1 for p, cell in enumerate(row.cells) if cell) for row in table)
    width = min(width, len(table[0].cells) if has_header else _usual_width(table))
    names = position_names(width)
    if has_header:
        names = [cell or position for cell, position in zip(table[0].cells, names, strict=False)]
    return Layout(
        delimiter=delimiter,
        decimal=options.decimal or _detect_decimal(body, delimiter),
        header=Header(names, given=has_header),
        title_lines=0 if table[0] is rows[0] else table[0].line,
        trailing_delimiters=len(table[0].cells) > width,
        data_line=table[0].next_line if has_header else table[0].line,
    )


def _rows(sample: str, delimiter: str, first_line: int = 0) -> list[_Row]:
    """The rows that are not empty."""
    reader = csv_reader(sample, delimiter)
    rows, line, characters = [], first_line, 0
    with suppress(csv.Error):  # a wrong delimiter makes overlong cells; real faults are reported on reading
        for cells in reader:
            row = _Row([cell.strip() for cell in cells], line, first_line + reader.line_num)
            line, characters = row.next_line, characters + sum(map(len, cells))
            if row.filled:
                rows.append(row)
            if characters > _SAMPLE_CHARACTERS and len(rows) > 20:
                break
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _detect_delimiter(sample: str) -> str:
    def evenly_split_rows(delimiter: str) -> int:
        rows = _rows(sample, delimiter)
        width = _usual_width(rows)
        return sum(len(row.cells) == width for row in rows) if width > 1 else 0

    scores = {delimiter: evenly_split_rows(delimiter) for delimiter in _DELIMITERS}
    best = max(scores.values())
    if best == 0:
        return " " if evenly_split_rows(" ") else ","
    return next(delimiter for delimiter, score in scores.items() if score >= 0.9 * best)


def _is_number(cell: str) -> bool:
    return bool(_POINT_NUMBER.match(cell) or _COMMA_NUMBER.match(cell))


def _is_lone_text(row: _Row) -> bool:
    return row.cells[0].startswith("#") or (len(row.cells) == 1 and not _is_number(row.cells[0]))


def _below_title(rows: list[_Row]) -> list[_Row]:
    """The rows from the first that is as wide as the table and more than half filled."""
    width = _usual_width(rows)
    fullest = min(max(row.filled for row in rows), width)
    for start, row in enumerate(rows):
        is_wide = len(row.cells) >= fullest and row.filled > fullest / 2
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width
        if is_wide and not is_comment:
            return rows[start:]
    return rows


def _has_header(rows: list[_Row], schema: Schema | None) -> bool:
    first = rows[0].cells
    if schema and schema.has_header:
        known = {plain_name(column.name) for column in schema.columns}
        found = known & {plain_name(cell) for cell in first}
        if found == known or any(not _is_number(name) for name in found):
            return True
    if len(rows) == 1:
        return schema is None and not any(map(_is_number, first))

    # A header shows as a word above numbers, or as a value that a column of categories never has again.
    above_numbers, above_categories = [], []
    for position, top in enumerate(first):
        below = [row.cells[position] for row in rows[1:] if position < len(row.cells)]
        below = [cell for cell in below if cell.lower() not in MISSING_MARKS]
        if not below or top.lower() in MISSING_MARKS:
            continue
        if sum(map(_is_number, below)) > len(below) / 2:
            above_numbers.append(not _is_number(top))
        elif len(set(below)) <= len(below) / 5:
            above_categories.append(top not in below)
    if not above_numbers:
        return schema is None and all(above_categories)
    if sum(above_numbers) >= len(above_numbers) / 2:
        return True
    is_numbered = len(first) > 3 and first[:-1] == [str(p) for p in range(len(first) - 1)]  # pandas' default
    has_new_categories = schema is None and above_categories and all(above_categories)
    if any(above_numbers) or is_numbered or has_new_categories:
        raise FileError(
            f"line {rows[0].line + 1}, {quoted(', '.join(first))}, could be column names or data; "
            "use --header or --no-header"
        )
    return False


def _detect_decimal(rows: list[_Row], delimiter: str) -> str:
    votes: Counter[str] = Counter()
    doubtful = None
    for row in rows:
        for cell in row.cells:
            with_point, with_comma = bool(_POINT_NUMBER.match(cell)), bool(_COMMA_NUMBER.match(cell))
            if with_point != with_comma:
                votes["." if with_point else ","] += 1
            elif with_point and ("," in cell or ("." in cell and delimiter == ";")):
                doubtful = doubtful or f"line {row.line + 1}: {quoted(cell)}"
    if doubtful and not votes:
        raise FileError(
            f"{doubtful} could have a decimal or a thousands mark; use --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."
