"""Missing and non-finite values, treated alike in every format."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.data.dataset import Dataset, Matrix, rows_per_chunk
from gpusvm.files.data.options import Missing
from gpusvm.files.data.schema import Schema
from gpusvm.files.errors import FileError, quoted


def fill_values(X: Matrix, schema: Schema) -> tuple[float, ...]:
    """The mean of each feature's known values, or 0 where it has none.

    Sparse categories are filled with 0, since their frequencies would fill the matrix.
    """
    if sparse.issparse(X) and not schema.has_categories:
        return ()
    features = schema.numeric_features if schema.has_sparse_categories else slice(None)
    numbers = X[:, features].toarray() if sparse.issparse(X) else X[:, features]
    means, sums, counts = np.zeros(schema.n_features), 0.0, 0
    with np.errstate(all="ignore"):
        for _, run in _runs(numbers):
            known = ~np.isnan(run)
            sums, counts = sums + run.sum(axis=0, dtype=np.float64, where=known), counts + known.sum(axis=0)
        means[features] = np.divide(sums, counts)
    return tuple(np.nan_to_num(means).tolist())


def resolve_missing(data: Dataset, schema: Schema, policy: Missing, first_row: int = 1) -> Dataset:
    """Refuse or drop incomplete rows, or count those that stay. Messages number the rows from `first_row`."""
    is_data = np.ones(data.n_rows, bool) if data.blank is None else ~data.blank

    def refuse(faults: np.ndarray, problem: str) -> None:
        if len(rows := np.flatnonzero(faults)):
            raise FileError(f"row {first_row + rows[0]}: {problem}")

    def refuse_cell(faults: np.ndarray, problem: str) -> None:
        if len(places := np.flatnonzero(faults & is_data[rows])):
            column = quoted(schema.feature_name(features[places[0]]))
            raise FileError(f"row {first_row + rows[places[0]]}, column {column}: the value is {problem}")

    rows, features, values = _non_finite(data.X)
    refuse_cell(np.isinf(values), "infinite; correct it or remove the row")
    if policy == "error":
        refuse_cell(np.isnan(values), "missing (empty or NaN); use --missing fill or --missing drop")
    if policy == "fill" and data.sparse and not schema.has_categories:
        refuse_cell(np.isnan(values), "NaN, and sparse data is not filled; correct it or remove the row")
    incomplete = np.bincount(rows, minlength=data.n_rows) > 0
    keep = is_data & ~incomplete if policy == "drop" else is_data

    # A target, weight or group is never made up, so both drop and fill leave its row out.
    unmasked: dict[str, Any] = {}
    for field, what in (("y", "target"), ("sample_weight", "weight"), ("groups", "group")):
        if (column := getattr(data, field)) is None or column.ndim == 2:  # a matrix of labels has no gaps
            continue
        values, absent = np.ma.getdata(column), np.ma.getmaskarray(column)
        unmasked[field] = values
        if values.dtype.kind == "f":
            refuse(np.isinf(values), f"the {what} is infinite; correct it")
            absent = absent | np.isnan(values)
        if policy == "error":
            refuse(absent & is_data, f"the {what} is missing (empty or NaN); use --missing drop")
        keep = keep & ~absent
    data = replace(data, **unmasked)
    if data.sample_weight is not None:
        refuse(data.sample_weight < 0, "the weight is negative; weights must be 0 or more")
    dropped, to_fill = int((is_data & ~keep).sum()), int((incomplete & keep).sum())
    return replace(data if keep.all() else data.take(keep), dropped_rows=dropped, filled_rows=to_fill)


def filled(data: Dataset, schema: Schema) -> Dataset:
    if not data.filled_rows:
        return data
    if not schema.fill_values:
        raise FileError(
            "has missing values, and the model holds nothing to fill them with; complete those rows"
        )
    X, values = data.X, np.array(schema.fill_values)
    if not data.sparse:
        return replace(data, X=np.where(np.isnan(X), values, X))
    X = X.copy()
    X.data = np.where(np.isnan(X.data), values[X.indices], X.data)
    return replace(data, X=X)


def _runs(X: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """With their first rows. Even a flag for each value of a memory map may not fit in memory."""
    step = rows_per_chunk(X.shape[1]) if isinstance(X, np.memmap) else max(len(X), 1)
    return [(first, X[first : first + step]) for first in range(0, max(len(X), 1), step)]


def _non_finite(X: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and value of each NaN or infinity, in row order."""
    if isinstance(X, np.ndarray):
        found = [first * X.shape[1] + np.flatnonzero(~np.isfinite(run)) for first, run in _runs(X)]
        rows, columns = np.divmod(np.concatenate(found), X.shape[1])
        return rows, columns, X[rows, columns]
    places = np.flatnonzero(~np.isfinite(X.data))
    return np.searchsorted(X.indptr, places, side="right") - 1, X.indices[places], X.data[places]
