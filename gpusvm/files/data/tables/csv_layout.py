"""How a CSV file is laid out, judged from its first lines. What they leave in doubt is asked, not guessed."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice, takewhile
from typing import Any

from gpusvm.files.data.columns import Header, plain_name, position_names
from gpusvm.files.data.dataset import Note
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.cells import MISSING_MARKS, number_pattern
from gpusvm.files.errors import FileError, quoted

_SAMPLE_ROWS = 200  # a choice: room for a long title and a fair vote below it
_SAMPLE_CHARACTERS = 1 << 18  # ends the sample early in a wide table, once it has 20 rows
# Where two split the rows equally well the earlier wins: a comma may be a decimal mark.
_DELIMITERS = "\t;|,"
_TABS_AND_LINE_END = re.compile(
    r'(?P<quoted>(?<!\S)"(""|[^"])*+")|(?<![ \t])[ \t]++$|(?P<tabs>\t+)', re.MULTILINE
)
_POINT_NUMBER, _COMMA_NUMBER = re.compile(number_pattern(".")), re.compile(number_pattern(","))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    header: Header
    data_line: int  # the first line of data, from 0


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int
    next_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def csv_reader(text: str, delimiter: str, *, strict: bool = False) -> Any:
    """A space as the delimiter stands for any run of spaces and tabs."""
    if delimiter == " ":
        text = _TABS_AND_LINE_END.sub(lambda found: found["quoted"] or (" " if found["tabs"] else ""), text)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def detect_layout(text: str, options: ReadOptions, schema: Schema | None, note: Note) -> Layout:
    if "\0" in text[:100].partition("\n")[0]:
        raise FileError(
            "is not text in a known format; give a format that --format lists, or check --encoding"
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

    if options.header is not False and (labelled := _with_row_labels(rows, schema)):
        table, has_header = labelled, True
    else:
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
    names = table[0].cells[:width] if has_header else position_names(width)
    if table[0].line > rows[0].line:
        skipped = table[0].line
        note(f"The table was read from line {skipped + 1}; --skip-rows changes that.")
    if len(table[0].cells) > width and not has_header:
        note(f"The columns after column {width} are empty and were left out.")
    decimal = options.decimal or _detect_decimal(body, delimiter)
    data_line = table[0].next_line if has_header else skipped
    return Layout(delimiter, decimal, Header(names, given=has_header), data_line)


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
    splits = {delimiter: _rows(sample, delimiter) for delimiter in _DELIMITERS + " "}
    widths = {delimiter: _usual_width(rows) for delimiter, rows in splits.items()}
    even_rows = {
        delimiter: sum(len(row.cells) == widths[delimiter] > 1 for row in rows)
        for delimiter, rows in splits.items()
    }
    most = max(even_rows[delimiter] for delimiter in _DELIMITERS)
    if most == 0:
        return " " if even_rows[" "] else ","
    # A tenth of the rows may be title or footnotes, which a comma happens to split evenly.
    best = next(delimiter for delimiter in _DELIMITERS if even_rows[delimiter] >= 0.9 * most)
    is_as_even = even_rows[" "] >= even_rows[best] and widths[" "] >= widths[best]
    return " " if is_as_even and _whitespace_is_better(splits[" "], splits[best], best) else best


def _whitespace_is_better(spaced: list[_Row], rows: list[_Row], delimiter: str) -> bool:
    """Cells may hold spaces, so it is only where the delimiter leaves numbers joined, or tabs ragged rows."""
    if any(cell.endswith(delimiter) for row in spaced for cell in row.cells):
        return False
    if any(_holds_several_columns(cell) for row in rows for cell in row.cells):
        return True
    width, spaced_width = _usual_width(rows), _usual_width(spaced)
    ragged = {row.line for row in dropwhile(_is_lone_text, rows) if len(row.cells) != width}
    return delimiter == "\t" and any(row.line in ragged and len(row.cells) == spaced_width for row in spaced)


def _holds_several_columns(cell: str) -> bool:
    """Whether it has a number set off by a run of spaces, or only numbers and perhaps a quoted name."""
    if "  " in cell and '"' not in cell and any(_is_number(part.strip()) for part in cell.split("  ")):
        return True
    numbers, quote, _ = cell.partition(' "')
    words = [word for word in numbers.split() if word.lower() not in MISSING_MARKS]
    return len(words) + bool(quote) > 1 and all(map(_is_number, words)) and not _is_number(cell)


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


def _with_row_labels(rows: list[_Row], schema: Schema | None) -> list[_Row] | None:
    """The table with an unnamed first column, if its header is a name short, as from R's write.table."""
    width = _usual_width(rows)
    start = next(place for place, row in enumerate(rows) if len(row.cells) == width)
    names, body = rows[start - 1], rows[start:]
    labels = [row.cells[0] for row in body]
    is_short = start > 0 and names.filled == len(names.cells) == width - 1 and names.next_line == body[0].line
    are_labels = all(labels) and len(set(labels)) == len(labels)
    are_measured = any(_is_number(label) and not label.isdecimal() for label in labels)
    if not (is_short and are_labels and any(row.cells[-1] for row in body)) or are_measured:
        return None
    if not _names_model_columns(names, schema):
        # A title can be as short, but a header follows it.
        above_numbers, above_categories = _header_signs(body)
        header_follows = any(above_numbers) if above_numbers else all(above_categories)
        is_title = width == 2 or names.cells[0].startswith("#") or any(map(_is_number, names.cells))
        if header_follows or is_title:
            return None
    return [replace(names, cells=["", *names.cells]), *body]


def _names_model_columns(row: _Row, schema: Schema | None) -> bool:
    if not (schema and schema.has_header):
        return False
    known = {plain_name(column.name) for column in schema.columns}
    found = known & {plain_name(cell) for cell in row.cells}
    return found == known or any(not _is_number(name) for name in found)


def _header_signs(rows: list[_Row]) -> tuple[list[bool], list[bool]]:
    """Whether a word tops each column of numbers, and a value that never recurs each column of categories."""
    above_numbers, above_categories = [], []
    for position, top in enumerate(rows[0].cells):
        below = [row.cells[position] for row in rows[1:] if position < len(row.cells)]
        below = [cell for cell in below if cell.lower() not in MISSING_MARKS]
        if not below or top.lower() in MISSING_MARKS:
            continue
        if sum(map(_is_number, below)) > len(below) / 2:
            above_numbers.append(not _is_number(top))
        elif len(set(below)) <= len(below) / 5:
            above_categories.append(top not in below)
    return above_numbers, above_categories


def _has_header(rows: list[_Row], schema: Schema | None) -> bool:
    first = rows[0].cells
    numbered = [str(position) for position in range(len(first))]  # as pandas names columns by default
    if _names_model_columns(rows[0], schema) or (len(first) > 4 and first[:-1] == ["", *numbered[:-2]]):
        return True
    if len(rows) == 1:
        return schema is None and not any(map(_is_number, first))
    above_numbers, above_categories = _header_signs(rows)
    if not above_numbers:
        return schema is None and all(above_categories)
    if sum(above_numbers) >= len(above_numbers) / 2:
        return True
    is_numbered = len(first) > 3 and first[:-1] == numbered[:-1]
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
