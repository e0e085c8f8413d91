"""One column of a table as numbers, text or labels."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusvm.files.data.schema import LabelKind
from gpusvm.files.errors import FileError, quoted, require_memory

# These mean "missing" only among numbers. In a text column, "NA" is Namibia.
MISSING_MARKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")


def number_pattern(decimal: str) -> str:
    """A number as people write it, thousands marks included. Valid in Python's and in Arrow's dialect."""
    point, thousands = re.escape(decimal), "[," if decimal == "." else "[."
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({thousands} '\xa0{chr(0x202F)}][0-9]{{3}})+)"
    return rf"(?i)^[-+−]?(({whole}({point}[0-9]*)?|{point}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"


def is_number_type(kind: pa.DataType) -> bool:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(kind) for is_kind in kinds)


@dataclass(frozen=True)
class Cells:
    name: str
    values: pa.ChunkedArray
    decimal: str = "."
    first_row: int = 1
    row_numbers: np.ndarray | None = None  # of a sample, whose rows are not consecutive

    @property
    def is_typed_number(self) -> bool:
        return is_number_type(self.values.type)

    def error(self, row: int, problem: str) -> FileError:
        value = quoted(self.values[int(row)].as_py())
        number = self.first_row + row if self.row_numbers is None else self.row_numbers[row]
        return FileError(f"row {number}, column {quoted(self.name)}: {value} {problem}")

    def empty(self) -> np.ndarray:
        is_text = self.values.type in (pa.string(), pa.large_string())
        return (pc.equal(self.text(), "") if is_text else self.values.is_null(nan_is_null=True)).to_numpy()

    def text(self) -> pa.ChunkedArray:
        """The cells without the spaces around them; a missing one is empty."""
        values = self.values
        if pa.types.is_floating(values.type):
            values = pc.if_else(self.empty(), None, values)
        try:
            return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise FileError(
                f"column {quoted(self.name)} holds {quoted(self.values.type)}, not text; "
                f"use --ignore {shlex.quote(self.name)}"
            ) from None

    def parse(self) -> tuple[pa.ChunkedArray, np.ndarray]:
        """The cells as float64 with nulls for the missing, and the rows of those that are not numbers."""
        if self.is_typed_number:
            return self.values.cast(pa.float64(), safe=False), np.empty(0, dtype=int)
        if self.decimal == "." and pa.types.is_string(self.values.type):
            with suppress(pa.ArrowInvalid):  # a tidy column needs none of the work below
                return self.values.cast(pa.float64()), np.empty(0, dtype=int)
        text = self.text()
        is_number = pc.match_substring_regex(text, number_pattern(self.decimal))
        is_missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING_MARKS))
        numbers = self._plain_digits(pc.if_else(is_number, text, None)).cast(pa.float64())
        return numbers, np.flatnonzero(~pc.or_(is_number, is_missing).to_numpy())

    def numbers(self, cure: str = "correct it, or check --decimal") -> pa.ChunkedArray:
        numbers, words = self.parse()
        if len(words) == 0:
            return numbers
        if (flags := self.flags()) is not None:
            return flags
        raise self.error(words[0], f"is not a number; {cure}")

    def flags(self) -> pa.ChunkedArray | None:
        """A column of true and false, in any program's spelling, as 1 and 0. None for any other column."""
        text = pc.ascii_lower(self.text())
        values = pc.index_in(text, pa.array(["false", "true"]))
        is_known = pc.or_(values.is_valid(), pc.is_in(text, pa.array(MISSING_MARKS)))
        return values.cast(pa.float64()) if pc.all(is_known).as_py() else None

    def plain_values(self) -> pa.ChunkedArray:
        """What programs that type a column keep of each cell: a number, true as 1 and false as 0, or null."""
        numbers = self.parse()[0]
        flags = pc.index_in(pc.ascii_lower(self.text()), pa.array(["false", "true"])).cast(pa.float64())
        return pc.coalesce(flags, pc.if_else(pc.less(pc.abs(numbers), 2.0**53), numbers, None))

    def labels(self, kind: LabelKind | None) -> np.ndarray:
        """Labels of the model's kind, or else of one that keeps them as written. Missing ones are masked."""
        if pa.types.is_boolean(self.values.type):
            return _masked(self.values, False)
        if self.is_typed_number:
            return _masked(self.values if pa.types.is_integer(self.values.type) else self.numbers(), 0)
        if kind in ("text", "boolean"):
            return self.names()
        numbers, words = (self.numbers("correct it, or check --target"), ()) if kind else self.parse()
        if kind is None and (len(words) or numbers.null_count == len(numbers)):
            return self.names()
        digits = pc.if_else(pc.is_null(numbers, nan_is_null=True), None, self.text())
        if kind is None and pc.any(pc.match_substring_regex(digits, r"^[-+]?(0[0-9]|[0-9]{19,}$)")).as_py():
            return self.names()  # "007" and codes too long for an integer would not come back as written
        with suppress(pa.ArrowInvalid):
            return _masked(pc.ascii_ltrim(digits, "+").cast(pa.int64()), 0)
        return _masked(numbers, 0)

    def names(self) -> np.ndarray:
        """The cells as NumPy strings, with the empty ones masked."""
        distinct, places = self.distinct()
        longest = max(map(len, distinct), default=0)
        require_memory(4 * longest * len(places), f"the text of column {quoted(self.name)}")
        # Two Unicode forms of one word look the same, so the first stands for both.
        forms: dict[str, str] = {}
        names = np.array([forms.setdefault(composed(name), name) for name in distinct], str)
        return np.ma.array(names[places], mask=(names == "")[places])

    def categories(self) -> tuple[str, ...]:
        return tuple(sorted(set(map(composed, self.distinct()[0])) - {""}))

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different texts, and each cell's place among them."""
        encoded = self.text().combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def _plain_digits(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        thousands = "," if self.decimal == "." else "."
        text = pc.replace_substring_regex(text, f"[{thousands} '\xa0\u202f]", "")
        return pc.replace_substring(pc.replace_substring(text, "−", "-"), ",", ".")


def composed(text: str) -> str:
    """One form for text that is the same: macOS writes é as e and an accent."""
    return unicodedata.normalize("NFC", text)


def blank_rows(columns: Sequence[Cells]) -> np.ndarray:
    blank = columns[0].empty()
    for column in columns[1:]:
        if blank.any():
            blank = blank & column.empty()
    return blank


def _masked(values: pa.ChunkedArray, placeholder: object) -> np.ndarray:
    return np.ma.array(values.fill_null(placeholder).to_numpy(), mask=values.is_null().to_numpy(), copy=True)
