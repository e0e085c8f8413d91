"""An .npy file: a table of numbers with no header, or the features alone with the labels in a second file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from gpusvm.files.data.array_stream import ArrayStream
from gpusvm.files.data.columns import Header, Roles, later_roles, position_names, stated_roles, training_roles
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.labels import whole_as_integers
from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.data.source import Source, open_source
from gpusvm.files.errors import FileError, reading

MAX_COLUMNS = 2_000_000  # each gets a name, so a damaged header must not ask for billions


def read_whole(source: Source) -> tuple[Dataset, Schema]:
    array, header = _open(source)
    roles = (stated_roles if source.options.labels else training_roles)(header, source.options)
    with _labels(source, array.shape[0], wanted=True) as labels:
        table, target, sums = array.read_table(roles.target or 0)
        data = _split(table, roles, labels, target=target)
    data = data if sums is None else replace(data, column_sums=sums[roles.features])
    columns = [Column(header.names[position]) for position in roles.features]
    return data, header.schema(roles, columns)


def read_chunks(source: Source, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    array, header = _open(source)
    if any(column.categories for column in schema.columns):
        raise FileError(
            "holds only numbers, and the model takes text columns too; give a CSV or Parquet file"
        )
    roles = later_roles(header, source.options, schema, labelled=labelled and not source.options.labels)
    n_rows, step = array.shape[0], rows_per_chunk(array.shape[1])
    with _labels(source, n_rows, wanted=labelled) as labels:
        for start in range(0, n_rows, step):
            yield _split(array.read(step), roles, labels, progress=min((start + step) / n_rows, 1.0))


def _open(source: Source) -> tuple[ArrayStream, Header]:
    array = ArrayStream(source.stream, "the array").require_matrix()
    if array.shape[1] > MAX_COLUMNS:
        raise FileError(f"has over {MAX_COLUMNS:,} columns; save it as an .npz file")
    return array, Header(position_names(array.shape[1]), given=False)


@contextmanager
def _labels(source: Source, n_rows: int, *, wanted: bool) -> Iterator[ArrayStream | None]:
    path = source.options.labels
    if path is None or not wanted:
        yield None
        return
    with ExitStack() as stack:
        with reading(path):
            stream = stack.enter_context(open_source(path, source.options)).stream
            labels = ArrayStream(stream, "the array of --labels").require_vector(n_rows)
        yield labels


def _split(
    table: np.ndarray,
    roles: Roles,
    labels: ArrayStream | None,
    progress: float | None = None,
    target: np.ndarray | None = None,
) -> Dataset:
    def column(position: int | None) -> np.ndarray | None:
        if position is None:
            return None
        return whole_as_integers(
            table[:, position].copy() if target is None or position != roles.target else target
        )

    features = roles.features
    adjacent = features and features == list(range(features[0], features[-1] + 1))
    X = table[:, features[0] : features[-1] + 1] if adjacent else table[:, features]  # a slice copies nothing
    y = column(roles.target) if labels is None else labels.read_vector(len(table))
    return Dataset(X, y, column(roles.weights), column(roles.groups), column(roles.ids), progress=progress)
