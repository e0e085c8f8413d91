"""Learn what each column of a training table is, and turn columns into the feature matrix."""

import re
import shlex
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusvm.files.data.columns import plain_name
from gpusvm.files.data.schema import Column
from gpusvm.files.data.source import Source
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.errors import FileError, quoted, require_memory

_MIN_ROWS_TO_JUDGE = 10  # in fewer, any column's values may all differ
_ID_NAME = re.compile(r"(?i:^(.*[\s_.-])?(id|uuid)$|^(index|idx|row|unnamed: 0)$)|[a-z]I[dD]$")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
# Text that stands for a quantity, whose order and distances one-hot encoding would silently throw away.
_QUANTITIES = {
    "is a date or a time": r"^[0-9]{1,4}([-/.][0-9]{1,2}[-/.]| \pL{3,9} |:[0-9]{2}:)[0-9]{1,4}([ T.].*)?$",
    "is not a plain number": r"^[-(]?\p{Sc}? ?-?\p{Nd}[\p{Nd}.,' ]*(%|\p{Sc}|\)|-|°.?| \pL[\pL/]{0,3})?$",
}


def learn_numbers(cells: Cells) -> pa.ChunkedArray | None:
    """The column's numbers, or None if it holds categories. A column that is neither is refused."""
    name = shlex.quote(cells.name)
    numbers, words = cells.parse()
    if len(words) == 0:
        if _is_numeric_identifier(cells.name, numbers):
            raise _identifier_error(cells, "--numeric")
        return numbers
    if len(numbers) - numbers.null_count >= len(words):
        raise cells.error(
            words[0],
            "is not a number, unlike most of the column; correct it, "
            f"check --decimal and --skip-rows, or use --categorical {name} or --ignore {name}",
        )
    if (flags := cells.flags()) is not None:
        return flags
    distinct = pc.unique(cells.text().take(words))
    for problem, pattern in _QUANTITIES.items():
        if pc.all(pc.match_substring_regex(distinct, pattern)).as_py():
            raise cells.error(
                words[0], f"{problem}; write plain numbers, or use --categorical {name} or --ignore {name}"
            )
    if len(words) >= _MIN_ROWS_TO_JUDGE and len(distinct) > 0.9 * len(words):
        raise _identifier_error(cells, "--categorical")
    return None


def learn_categories(cells: Cells) -> tuple[str, ...]:
    return tuple(sorted(set(pc.unique(cells.text()).to_pylist()) - {""}))


def note_similar_spellings(source: Source, column: str, values: Iterable[str]) -> None:
    """Spellings such as "Male" and "MALE" stay apart, as they may be meant to, but the user should know."""
    seen: dict[str, str] = {}
    for value in values:
        other = seen.setdefault(plain_name(value).rstrip("."), value)
        if other != value:
            both = f"{quoted(other)} and {quoted(value)}"
            source.note(f"Column {quoted(column)} has both {both}, which count as different values.")
            return


def refuse_total_row(first_column: Cells) -> None:
    """A spreadsheet's sums would otherwise be trained on as one extreme row."""
    last = len(first_column.values) - 1
    value = first_column.values[last]
    is_total = _TOTAL.fullmatch(str(value.as_py()).strip())
    if is_total and first_column.values.to_pylist().count(value.as_py()) == 1:
        keep = f"--categorical {shlex.quote(first_column.name)}"
        raise first_column.error(last, f"looks like a row of totals; remove it, or keep it with {keep}")


def feature_matrix(
    source: Source, columns: Iterable[tuple[Column, Cells]], n_rows: int, n_features: int
) -> np.ndarray:
    """Numbers as they are and categories one-hot, with NaN for a missing cell of either kind."""
    require_memory(8 * n_rows * n_features, f"a matrix of {n_rows:,} rows and {n_features:,} features")
    X = np.empty((n_rows, n_features), order="F")  # in the table's own order, so that columns copy fast
    start = 0
    for column, cells in columns:
        stop = start + len(column.feature_names)
        if column.categories is None:
            pieces = [piece.to_numpy(zero_copy_only=False) for piece in cells.numbers().chunks]
            np.concatenate(pieces or [np.empty(0)], out=X[:, start])
        else:
            _one_hot(source, cells, column.categories, X[:, start:stop])
        start = stop
    return X


def _one_hot(source: Source, cells: Cells, categories: tuple[str, ...], out: np.ndarray) -> None:
    text = cells.text()
    codes = pc.index_in(text, pa.array(categories)).fill_null(-1).to_numpy()
    empty = pc.equal(text, "").to_numpy()
    out[:] = codes[:, None] == np.arange(len(categories))
    out[empty] = np.nan
    unseen = np.flatnonzero((codes < 0) & ~empty)
    if len(unseen):
        example = quoted(text[int(unseen[0])].as_py())
        source.note(
            f"Column {quoted(cells.name)} has values that training did not, such as {example}; "
            "they count as none of its categories.",
            topic=f"unseen {cells.name}",
        )


def _is_numeric_identifier(name: str, numbers: pa.ChunkedArray) -> bool:
    """Whether the column counts the rows, or has an identifier's name and a new whole number in each."""
    if len(numbers) < _MIN_ROWS_TO_JUDGE or numbers.null_count:
        return False
    has_id_name = _ID_NAME.search(name)
    if not has_id_name and numbers[:3].to_pylist() not in ([0, 1, 2], [1, 2, 3]):
        return False
    values = numbers.to_numpy()
    if has_id_name:
        return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)
    return np.array_equal(values, values[0] + np.arange(len(values)))


def _identifier_error(cells: Cells, keep_option: str) -> FileError:
    name = shlex.quote(cells.name)
    return FileError(
        f"column {quoted(cells.name)} looks like an identifier, with a new value in almost every row; "
        f"use --id-column {name} or --ignore {name}, or {keep_option} {name} to train on it"
    )
