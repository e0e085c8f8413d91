"""Learn what each column of a training table is, for a file and a data frame alike."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpusvm.files.data.columns import Header, Roles, plain_name, stated_roles, training_roles
from gpusvm.files.data.dataset import Matrix, Note
from gpusvm.files.data.identifiers import (
    MIN_ROWS_TO_JUDGE,
    identifier_error,
    is_row_number,
    may_be_identifier,
)
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.data.tables.matrix import feature_matrix
from gpusvm.files.errors import FileError, UnusableColumn, quoted

# A dense row takes at most 1 KB, or ten times the memory of its cells. Wider ones are sparse.
_DENSE_FEATURES, _DENSE_FEATURES_PER_COLUMN = 128, 10
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
# Text that stands for a quantity, whose order and distances one-hot encoding would silently throw away.
_QUANTITIES = {
    UnusableColumn.DATE: r"^[0-9]{1,4}([-/.][0-9]{1,2}[-/.]| \pL{3,9} |:[0-9]{2}:)[0-9]{1,4}([ T.].*)?$",
    "not a plain number": r"^[-(]?\p{Sc}? ?-?\p{Nd}[\p{Nd}.,' ]*(%|\p{Sc}|\)|-|°.?| \pL[\pL/]{0,3})?$",
}


def learn_encoding(
    header: Header, cells: Sequence[Cells], options: ReadOptions, note: Note, target: np.ndarray | None = None
) -> tuple[Matrix, Schema, Roles]:
    """The feature matrix, its schema, and the other columns' roles. `target` is for a table that lacks it."""
    categorical = header.nominal | {header.resolve(name, "--categorical") for name in options.categorical}
    numeric = {header.resolve(name, "--numeric") for name in options.numeric}
    undecided = [p for p in stated_roles(header, options).features if p not in categorical | numeric]
    named = [p for p in undecided if p not in header.row_labels]
    numbered = set(takewhile(lambda p: is_row_number(cells[p].name, cells[p].parse()[0].to_numpy()), named))
    row_labels = [p for p in undecided if p in header.row_labels or p in numbered]
    for column in (cells[position] for position in row_labels):
        keep = f"{'--categorical' if len(column.parse()[1]) else '--numeric'} {shlex.quote(column.name)}"
        if not column.empty().all():
            note(f"Column {quoted(column.name)} labels the rows and was left out; {keep} trains on it.")
    roles = training_roles(header, options, row_labels)
    if roles.target is not None and not options.regression:
        target = cells[roles.target].names()

    features: list[tuple[Column, Cells]] = []
    for position in roles.features:
        column, numbers = cells[position], None
        if position in numeric:
            numbers = column.numbers()
        elif position not in categorical:
            numbers = _learn_numbers(column, target, is_first=position == roles.features[0])
        if numbers is None and (categories := column.categories()):
            features.append((Column(column.name, categories), column))
            note_similar_spellings(note, column.name, categories)
        elif numbers is not None and not pc.all(numbers.is_null(nan_is_null=True), min_count=0).as_py():
            features.append((Column(column.name), replace(column, values=numbers)))
        else:
            note(f"Column {quoted(column.name)} is empty and was left out.")
    if not features:
        raise FileError("has no feature column with a value in it; give it at least one")

    schema = with_columns(header.schema(roles, []), [column for column, _ in features])
    return feature_matrix(schema, [column for _, column in features], note), schema, roles


def most_dense_features(columns: int) -> int:
    return max(_DENSE_FEATURES, _DENSE_FEATURES_PER_COLUMN * columns)


def with_columns(schema: Schema, columns: Sequence[Column]) -> Schema:
    width = sum(column.width for column in columns)
    is_sparse = width > most_dense_features(len(columns))
    return replace(schema, n_features=width, columns=tuple(columns), sparse=is_sparse)


def _learn_numbers(cells: Cells, target: np.ndarray | None, *, is_first: bool) -> pa.ChunkedArray | None:
    """The column's numbers, or None if it holds categories. A column that is neither is refused."""
    name = shlex.quote(cells.name)
    numbers, words = cells.parse()
    if len(words) == 0:
        if may_be_identifier(cells.name, numbers.to_numpy(), target, is_first=is_first):
            raise identifier_error(cells.name, "--numeric")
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
    for kind, pattern in _QUANTITIES.items():
        if pc.all(pc.match_substring_regex(distinct, pattern)).as_py():
            error = cells.error(
                words[0], f"is {kind}; write plain numbers, or use --categorical {name} or --ignore {name}"
            )
            raise UnusableColumn(str(error), cells.name, kind) if kind == UnusableColumn.DATE else error
    if len(words) >= MIN_ROWS_TO_JUDGE and len(distinct) > 0.9 * len(words):
        raise identifier_error(cells.name, "--categorical")
    return None


def note_similar_spellings(note: Note, column: str, values: Iterable[str]) -> None:
    """Spellings such as "Male" and "MALE" stay apart, as they may be meant to, but the user should know."""
    seen: dict[str, str] = {}
    for value in values:
        other = seen.setdefault(plain_name(value).rstrip("."), value)
        if other != value:
            both = f"{quoted(other)} and {quoted(value)}"
            note(f"Column {quoted(column)} has both {both}, which count as different values.")
            return


def refuse_total_row(first_column: Cells) -> None:
    """A spreadsheet's sums would otherwise be trained on as one extreme row."""
    last = len(first_column.values) - 1
    value = first_column.values[last]
    is_total = _TOTAL.fullmatch(str(value.as_py()).strip())
    if is_total and first_column.values.to_pylist().count(value.as_py()) == 1:
        keep = f"--categorical {shlex.quote(first_column.name)}"
        raise first_column.error(last, f"looks like a row of totals; remove it, or keep it with {keep}")
