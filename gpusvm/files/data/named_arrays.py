"""A file of named arrays: the features, beside arrays with one value for each row."""

from collections.abc import Callable, Iterator
from typing import Any

from gpusvm.files.data import arrays
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, listed, quoted


def read_arrays(
    source: DataFile, names: list[str], load: Callable[[str], Any]
) -> Iterator[tuple[Dataset, Schema]]:
    """`load` gives an array or, for the features, a sparse matrix whose slices of rows are sound CSR."""
    options, trained = source.options, source.schema
    suffix = options.array[1:] if options.array.startswith("X") else ""  # X_test goes with y_test

    def find(option: str, stated: str | None, usual: str | None = None) -> str | None:
        if stated is not None and stated not in names:
            raise FileError(
                f"has no array {quoted(stated)} (found: {listed(names)}); "
                f"add it, or name another with {option}"
            )
        return stated or (f"{usual}{suffix}" if usual and f"{usual}{suffix}" in names else None)

    find("--array", options.array)
    X = load(options.array)
    arrays.require_matrix(X, quoted(options.array))
    schema = trained or Schema(X.shape[1], target=options.target, id_column=options.id_column)
    chosen = {"ids": find("--id-column", options.id_column, schema.id_column)}
    if source.labelled:
        target = find("--target", options.target, schema.target)
        chosen["y"] = target or find("--target", None if options.unlabelled else f"y{suffix}", "y")
        chosen["sample_weight"] = find("--weight-column", options.weight_column, "sample_weight")
        chosen["groups"] = find("--group-column", options.group_column, "groups")
    vectors = {
        field: arrays.by_row(load(name), quoted(name), X.shape[0], field)
        for field, name in chosen.items()
        if name
    }
    for rows, part in arrays.row_chunks(source, X):
        values: dict[str, Any] = {field: vector[rows] for field, vector in vectors.items()}
        yield Dataset(part, **values), schema
