"""Missing and non-finite values, treated alike in every format."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpusvm.files.data.dataset import Dataset, Matrix
from gpusvm.files.data.options import Missing
from gpusvm.files.data.schema import Schema
from gpusvm.files.errors import FileError, quoted


def column_sums(X: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.einsum("ij->j", X, dtype=np.float64, casting="same_kind")


def fill_values(X: Matrix, schema: Schema, sums: np.ndarray | None = None) -> tuple[float, ...]:
    """The mean of each feature's known values, or 0 where it has none. `sums` saves a pass over X.

    Sparse categories are filled with 0, since their frequencies would fill the matrix.
    """
    if not schema.has_sparse_categories:
        return tuple(_column_means(X, column_sums(X) if sums is None else sums).tolist())
    means, numbers = np.zeros(schema.n_features), X[:, schema.numeric_features]
    numbers = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
    means[schema.numeric_features] = _column_means(numbers, column_sums(numbers))
    return tuple(means.tolist())


def _column_means(X: np.ndarray, sums: np.ndarray) -> np.ndarray:
    means = sums / len(X)
    for column in np.flatnonzero(~np.isfinite(means)):
        known = X[~np.isnan(X[:, column]), column].astype(np.float64)
        means[column] = (known / max(len(known), 1)).sum()  # divided first, as the sum may overflow
    return means


def resolve_missing(
    data: Dataset, schema: Schema, policy: Missing, first_row: int, *, X_is_finite: bool
) -> Dataset:
    """Refuse or drop incomplete rows, or count those that stay. Messages number the rows from `first_row`."""
    incomplete = np.zeros(data.n_rows, dtype=bool)
    blank = np.zeros_like(incomplete) if data.blank is None else data.blank
    if not X_is_finite:
        rows, features, values = _non_finite(data.X)
        kept = ~blank[rows]
        rows, features, values = rows[kept], features[kept], values[kept]

        def refuse(at: int, problem: str) -> FileError:
            column = quoted(schema.feature_name(features[at]))
            return FileError(f"row {first_row + rows[at]}, column {column}: {problem}")

        if np.isinf(values).any():
            raise refuse(
                int(np.isinf(values).argmax()), "the value is infinite; correct it or remove the row"
            )
        if len(rows) and policy == "error":
            raise refuse(0, "the value is missing (empty or NaN); use --missing fill or --missing drop")
        if len(rows) and policy == "fill" and data.sparse and not schema.has_categories:
            raise refuse(0, "the value is NaN, and sparse data is not filled; correct it or remove the row")
        incomplete[rows] = True

    drop = incomplete if policy == "drop" else np.zeros_like(incomplete)
    unmasked: dict[str, Any] = {}
    for field, what in (("y", "target"), ("sample_weight", "weight"), ("groups", "group")):
        column = getattr(data, field)
        if column is not None:
            unmasked[field] = np.ma.getdata(column)
            drop = drop | _absent(column, blank, what, policy, first_row)
    data = replace(data, **unmasked)
    if data.sample_weight is not None and (negative := data.sample_weight < 0).any():
        raise FileError(
            f"row {first_row + negative.argmax()}: the weight is negative; weights must be 0 or more"
        )
    data = data.take(~drop & ~blank) if drop.any() or blank.any() else data
    return replace(
        data, dropped_rows=int(np.count_nonzero(drop)), filled_rows=int(np.count_nonzero(incomplete & ~drop))
    )


def filled(data: Dataset, schema: Schema) -> Dataset:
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


def _non_finite(X: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and value of each NaN or infinity, in row order."""
    if isinstance(X, np.ndarray):
        rows, columns = np.nonzero(~np.isfinite(X))
        return rows, columns, X[rows, columns]
    finite = np.isfinite(X.data)
    places = np.empty(0, dtype=int) if finite.all() else np.flatnonzero(~finite)
    return np.searchsorted(X.indptr, places, side="right") - 1, X.indices[places], X.data[places]


def _absent(column: np.ndarray, blank: np.ndarray, what: str, policy: Missing, first_row: int) -> np.ndarray:
    """Rows with no target, weight or group. Those are never made up, so both drop and fill leave them out."""
    values, absent = np.ma.getdata(column), np.ma.getmaskarray(column)
    if values.dtype.kind == "f":
        if (infinite := np.isinf(values)).any():
            raise FileError(f"row {first_row + infinite.argmax()}: the {what} is infinite; correct it")
        absent = absent | np.isnan(values)
    absent = (absent if absent.ndim == 1 else absent.any(axis=1)) & ~blank
    if policy == "error" and absent.any():
        raise FileError(
            f"row {first_row + absent.argmax()}: the {what} is missing (empty or NaN); use --missing drop"
        )
    return absent
