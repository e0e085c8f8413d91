"""A CSV or Parquet file as data sets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpusvm.files.data.columns import Roles, later_roles, training_roles
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.formats import Table, open_table
from gpusvm.files.data.schema import LabelKind, Schema, label_kind
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.data.tables.features import (
    learn_categories,
    learn_encoding,
    note_similar_spellings,
    refuse_total_row,
)
from gpusvm.files.data.tables.matrix import feature_matrix
from gpusvm.files.errors import FileError


def read_whole(source: DataFile) -> tuple[Dataset, Schema]:
    table, options = open_table(source, None), source.options
    training_roles(table.header, options)  # a wrong option stops the command before the rows are read
    categorical = {table.header.resolve(name, "--categorical") for name in options.categorical}
    rows = table.whole()
    if rows.num_rows == 0:
        raise FileError("has a header and no rows of data; add some, or use --no-header")
    cells = _cells(table, rows, first_row=1)
    if 0 not in categorical:
        refuse_total_row(cells[0])

    X, schema, roles = learn_encoding(table.header, cells, options, source.note)
    kind: LabelKind | None = (
        "number" if options.regression else "text" if roles.target in categorical else None
    )
    data = _with_other_columns(Dataset(X, blank=_blank_rows(cells)), cells, roles, kind)
    if data.y is not None and roles.target is not None and label_kind(data.y) == "text":
        target = cells[roles.target]
        note_similar_spellings(source.note, target.name, learn_categories(target))
    return data, schema


def read_chunks(source: DataFile, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    table = open_table(source, schema)
    roles = later_roles(table.header, source.options, schema, labelled=labelled)
    first_row = 1
    step = rows_per_chunk(len(schema.columns) if schema.has_sparse_categories else schema.n_features)
    for part, progress in table.parts():
        for start in range(0, part.num_rows, step):  # one-hot encoding can make a short part very wide
            rows = part.slice(start, step)
            cells = _cells(table, rows, first_row)
            X = feature_matrix(schema, [cells[position] for position in roles.features], source.note)
            data = Dataset(X, blank=_blank_rows(cells) if labelled else None, progress=progress)
            yield _with_other_columns(data, cells, roles, schema.label_kind)
            first_row += rows.num_rows


def _blank_rows(cells: list[Cells]) -> np.ndarray:
    blank = cells[0].empty()
    for column in cells[1:]:
        if blank.any():
            blank = blank & column.empty()
    return blank


def _cells(table: Table, rows: pa.Table, first_row: int) -> list[Cells]:
    named = zip(table.header.names, rows.columns, strict=True)
    return [Cells(name, values, table.decimal, first_row) for name, values in named]


def _with_other_columns(data: Dataset, cells: list[Cells], roles: Roles, kind: LabelKind | None) -> Dataset:
    return replace(
        data,
        y=None if roles.target is None else cells[roles.target].labels(kind),
        sample_weight=None if roles.weights is None else cells[roles.weights].numbers().to_numpy().copy(),
        groups=None if roles.groups is None else cells[roles.groups].names(),
        ids=None if roles.ids is None else cells[roles.ids].text().to_numpy(),
    )
