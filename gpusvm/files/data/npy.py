"""An .npy file: a table of numbers with no header, or the features alone with the labels in a second file."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusvm.files.data.arrays import RowReader, mapped, require_matrix, rows_of, target_reader
from gpusvm.files.data.columns import Header, Roles, later_roles, position_names, stated_roles, training_roles
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.labels import whole_as_integers
from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.data.source import DataFile, open_source
from gpusvm.files.errors import FileError, reading

MAX_COLUMNS = 2_000_000  # each gets a name, so a damaged header must not ask for billions


def read_whole(source: DataFile) -> tuple[Dataset, Schema]:
    array, header = _open(source)
    roles = (stated_roles if source.options.labels else training_roles)(header, source.options)
    data = _take(array, slice(None), roles, _labels(source, len(array)))
    columns = [Column(header.names[position]) for position in roles.features]
    return data, header.schema(roles, columns)


def read_chunks(source: DataFile, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    array, header = _open(source)
    if any(column.categories for column in schema.columns):
        raise FileError(
            "holds only numbers, and the model takes text columns too; give a CSV or Parquet file"
        )
    roles = later_roles(header, source.options, schema, labelled=labelled and not source.options.labels)
    labels, step = _labels(source, len(array)) if labelled else None, rows_per_chunk(array.shape[1])
    for start in range(0, len(array), step):
        data = _take(array, slice(start, start + step), roles, labels)
        yield replace(data, progress=(start + data.n_rows) / len(array))


def _open(source: DataFile) -> tuple[np.ndarray, Header]:
    array = mapped(source.on_disk, "the array")
    require_matrix(array, "the array")
    if array.shape[1] > MAX_COLUMNS:
        raise FileError(f"has over {MAX_COLUMNS:,} columns; save it as an .npz file")
    return array, Header(position_names(array.shape[1]), given=False)


def _labels(source: DataFile, n_rows: int) -> RowReader | None:
    if (path := source.options.labels) is None:
        return None
    with reading(path):
        file = source.resources.enter_context(open_source(path, source.options))
        return target_reader(mapped(file.on_disk, "the array of --labels"), "the array of --labels", n_rows)


def _take(array: np.ndarray, rows: slice, roles: Roles, labels: RowReader | None) -> Dataset:
    table = rows_of(array, rows)

    def column(position: int | None) -> np.ndarray | None:
        return None if position is None else whole_as_integers(table[:, position].copy())

    features = roles.features
    adjacent = features and features == list(range(features[0], features[-1] + 1))
    X = table[:, features[0] : features[-1] + 1] if adjacent else table[:, features]  # a slice copies nothing
    y = column(roles.target) if labels is None else labels(rows)
    return Dataset(X, y, column(roles.weights), column(roles.groups), column(roles.ids))
