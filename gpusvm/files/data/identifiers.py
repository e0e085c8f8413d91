"""Columns that number or name the rows. In a file that is sorted by class, they give the answer away."""

import re
import shlex

import numpy as np

from gpusvm.files.data.columns import plain_name
from gpusvm.files.errors import FileError, UnusableColumn, quoted

MIN_ROWS_TO_JUDGE = 10  # in fewer, any column's values may all differ

_ID_NAME = re.compile(r"(?i:^(.*[\s_.-])?(id|uuid)$)|[a-z]I[dD]$")
# What pandas' reset_index, polars' with_row_index, R, SAS and spreadsheets call a row's number.
_ROW_NUMBER_NAME = re.compile(
    r"index|idx|level \d|row([ .]?(id|index|nr|no|num|number))?|obs|#|(s[lr]?\.? ?)?no\.?"
)
# Whole numbers drawn at random, with this many repeats expected, have none once in 20,000 times.
_EXPECTED_REPEATS = 10
_THINNEST_SAMPLE = 0.01  # of a table's rows; a choice that leaves prices and incomes alone


def is_row_number(name: str, numbers: np.ndarray) -> bool:
    """Whether the column is named as a row's number and has a new whole number in every row."""
    values = _whole_numbers(numbers) if _ROW_NUMBER_NAME.fullmatch(plain_name(name)) else None
    return values is not None and len(np.unique(values)) == len(values)


def may_be_identifier(name: str, numbers: np.ndarray, target: np.ndarray | None, *, is_first: bool) -> bool:
    """Whether the numbers are like the rows' own, in any order. Only the user can tell for sure."""
    if (values := _whole_numbers(numbers)) is None:
        return False
    count, distinct = len(values), np.unique(values)
    has_row_name = _ROW_NUMBER_NAME.fullmatch(plain_name(name))
    if len(distinct) < count:  # as after sampling with replacement, or joining two tables
        return bool(has_row_name) and is_first and 2 * len(distinct) >= count
    if has_row_name or _ID_NAME.search(name) or (distinct[0] in (0, 1) and np.ptp(distinct) == count - 1):
        return True
    is_grid = np.ptp(steps := np.diff(distinct)) == 0 and steps[0] > 1
    if distinct[0] < 0 or is_grid:
        return False
    if count**2 / 2 > _EXPECTED_REPEATS * distinct[-1]:
        return True
    return count >= _THINNEST_SAMPLE * distinct[-1] and target is not None and _sorts(numbers, target)


def _sorts(numbers: np.ndarray, target: np.ndarray) -> bool:
    """Whether each class is one unbroken run of the numbers, over too many rows for chance."""
    labels = np.ma.compressed(target[np.argsort(numbers)])
    runs = 1 + int(np.count_nonzero(labels[1:] != labels[:-1]))
    return 1 < runs == len(np.unique(labels)) <= len(labels) / MIN_ROWS_TO_JUDGE


def identifier_error(column: str, keep_option: str) -> FileError:
    name = shlex.quote(column)
    return UnusableColumn(
        f"column {quoted(column)} looks like an identifier, with a new value in most rows; "
        f"use --id-column {name} or --ignore {name}, or {keep_option} {name} to train on it",
        column,
        UnusableColumn.IDENTIFIER,
    )


def _whole_numbers(numbers: np.ndarray) -> np.ndarray | None:
    """Those that are not missing, if all are whole and they are enough to judge by."""
    values = numbers[np.isfinite(numbers)].astype(np.float64)
    are_enough = len(values) >= max(MIN_ROWS_TO_JUDGE, len(numbers) / 2)
    return values if are_enough and (values == np.rint(values)).all() else None
