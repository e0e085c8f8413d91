"""A CSV or Parquet file as data sets."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from gpusvm.files.data.columns import Roles, later_roles, training_roles
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.formats import Table, open_table
from gpusvm.files.data.schema import Column, LabelKind, Schema, label_kind
from gpusvm.files.data.source import Source
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.data.tables.features import (
    feature_matrix,
    learn_categories,
    learn_numbers,
    note_similar_spellings,
    refuse_total_row,
)
from gpusvm.files.errors import FileError, quoted


def read_whole(source: Source) -> tuple[Dataset, Schema]:
    table, options = open_table(source, None), source.options
    roles = training_roles(table.header, options)
    categorical = {table.header.resolve(name, "--categorical") for name in options.categorical}
    numeric = {table.header.resolve(name, "--numeric") for name in options.numeric}
    rows = table.whole()
    if rows.num_rows == 0:
        raise FileError("has a header and no rows of data; add some, or use --no-header")
    cells = _cells(table, rows, first_row=1)
    if 0 not in categorical:
        refuse_total_row(cells[0])

    features: list[tuple[Column, Cells]] = []
    for position in roles.features:
        column = cells[position]
        numbers = None
        if position not in categorical:
            numbers = column.numbers() if position in numeric else learn_numbers(column)
        if numbers is None and (categories := learn_categories(column)):
            features.append((Column(column.name, categories), column))
            note_similar_spellings(source, column.name, categories)
        elif numbers is not None and numbers.null_count < len(numbers):
            features.append((Column(column.name), replace(column, values=numbers)))
        else:
            source.note(f"Column {quoted(column.name)} is empty and was left out.")

    schema = table.header.schema(roles, [column for column, _ in features])
    X = feature_matrix(source, features, rows.num_rows, schema.n_features)
    kind: LabelKind | None = (
        "number" if options.regression else "text" if roles.target in categorical else None
    )
    data = _with_other_columns(Dataset(X), cells, roles, kind)
    if data.y is not None and roles.target is not None and label_kind(data.y) == "text":
        target = cells[roles.target]
        note_similar_spellings(source, target.name, learn_categories(target))
    return data, schema


def read_chunks(source: Source, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    table = open_table(source, schema)
    roles = later_roles(table.header, source.options, schema, labelled=labelled)
    columns = schema.columns or [Column(table.header.names[position]) for position in roles.features]
    first_row, step = 1, rows_per_chunk(schema.n_features)
    for part, progress in table.parts():
        for start in range(0, part.num_rows, step):  # one-hot encoding can make a short part very wide
            rows = part.slice(start, step)
            cells = _cells(table, rows, first_row)
            features = zip(columns, (cells[position] for position in roles.features), strict=True)
            X = feature_matrix(source, features, rows.num_rows, schema.n_features)
            yield _with_other_columns(Dataset(X, progress=progress), cells, roles, schema.label_kind)
            first_row += rows.num_rows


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
