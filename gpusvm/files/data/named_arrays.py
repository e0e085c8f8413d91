"""A file of named arrays: the features, beside arrays with one value for each row."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from gpusvm.files.data.arrays import require_matrix, require_numbers, rows_of, target_reader, vector_reader
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.errors import FileError, listed, quoted


class NamedArrays(Protocol):
    names: list[str]

    def matrix(self, name: str) -> Any:
        """An array, or a sparse matrix whose slices of rows are sound CSR."""

    def vector(self, name: str) -> np.ndarray: ...


def whole(arrays: NamedArrays, options: ReadOptions) -> tuple[Dataset, Schema]:
    (data,) = chunks(arrays, options, None, labelled=True)
    return data, Schema(data.X.shape[1], target=options.target, id_column=options.id_column)


def chunks(
    arrays: NamedArrays, options: ReadOptions, schema: Schema | None, *, labelled: bool
) -> Iterator[Dataset]:
    """With no schema yet, the one chunk has all the rows."""
    X = arrays.matrix(_present(arrays, options.array, "--array"))
    require_matrix(X, quoted(options.array))
    n_rows, is_dense = X.shape[0], isinstance(X, np.ndarray)
    readers = {}
    for field, name in _vector_names(arrays, options, schema, labelled).items():
        array = arrays.vector(name)
        readers[field] = (target_reader if field == "y" else vector_reader)(array, quoted(name), n_rows)
        if field == "sample_weight":
            require_numbers(array, quoted(name))

    def take(start: int, stop: int) -> Dataset:
        rows = slice(start, stop)
        values: dict[str, Any] = {field: read(rows) for field, read in readers.items()}
        part = rows_of(X, rows) if is_dense else X if schema is None else X[rows]
        return Dataset(part, **values, progress=stop / max(n_rows, 1))

    if schema is None:
        yield take(0, n_rows)
        return
    step = rows_per_chunk(X.shape[1] if is_dense else X.nnz / max(n_rows, 1))
    for start in range(0, n_rows, step):
        yield take(start, min(start + step, n_rows))


def _vector_names(
    arrays: NamedArrays, options: ReadOptions, schema: Schema | None, labelled: bool
) -> dict[str, str]:
    """The array for each field of a data set that the file fills."""
    suffix = options.array[1:] if options.array.startswith("X") else ""  # X_test goes with y_test

    def find(option: str, stated: str | None, usual: str | None) -> str | None:
        if stated:
            return _present(arrays, stated, option)
        return f"{usual}{suffix}" if usual and f"{usual}{suffix}" in arrays.names else None

    names = {"ids": find("--id-column", options.id_column, schema.id_column if schema else None)}
    if labelled:
        target = find("--target", options.target, schema.target if schema else None)
        names["y"] = target or find("--target", None if options.unlabelled else f"y{suffix}", "y")
        names["sample_weight"] = find("--weight-column", options.weight_column, "sample_weight")
        names["groups"] = find("--group-column", options.group_column, "groups")
    return {field: name for field, name in names.items() if name}


def _present(arrays: NamedArrays, name: str, option: str) -> str:
    if name not in arrays.names:
        raise FileError(
            f"has no array {quoted(name)} (found: {listed(arrays.names)}); "
            f"add it, or name another with {option}"
        )
    return name
