"""A table's rows as data sets, whichever format they came from."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from gpusvm.files.data.columns import Header, Roles, later_roles, training_roles
from gpusvm.files.data.dataset import Dataset, Matrix, Note, rows_per_chunk
from gpusvm.files.data.schema import LabelKind, Schema, label_kind
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.cells import Cells, blank_rows
from gpusvm.files.data.tables.features import learn_encoding, note_similar_spellings, refuse_total_row
from gpusvm.files.data.tables.matrix import feature_matrix
from gpusvm.files.errors import FileError, require_memory


def read_table(
    source: DataFile, header: Header, parts: Iterator[pa.Table], decimal: str = "."
) -> Iterator[tuple[Dataset, Schema]]:
    def cells_of(rows: pa.Table, first_row: int = 1) -> list[Cells]:
        return [Cells(*column, decimal, first_row) for column in zip(header.names, rows.columns, strict=True)]

    if (schema := source.schema) is None:
        training_roles(header, source.options)  # a wrong option stops the command before the rows are read
        yield _learned(source, header, cells_of(_joined(parts)))
        return
    roles, first_row = later_roles(header, source.options, schema, labelled=source.labelled), 1
    for part in parts:
        cells = cells_of(part, first_row)
        for data in encoded_runs(cells, schema, roles, schema.label_kind, source.labelled, source.note):
            yield data, schema
        first_row += part.num_rows


def encoded_runs(
    columns: list[Cells], schema: Schema, roles: Roles, kind: LabelKind | None, labelled: bool, note: Note
) -> Iterator[Dataset]:
    step = rows_per_chunk(len(schema.columns) if schema.has_sparse_categories else schema.n_features)
    for start in range(0, len(columns[0].values), step):  # one-hot encoding can make a short part very wide
        cells = [
            replace(own, values=own.values.slice(start, step), first_row=own.first_row + start)
            for own in columns
        ]
        X = feature_matrix(schema, [cells[position] for position in roles.features], note)
        yield _dataset(X, cells, roles, kind, labelled)


def _joined(parts: Iterator[pa.Table]) -> pa.Table:
    held = []
    for rows in filter(len, parts):
        held.append(rows)
        require_memory(len(held) * rows.nbytes, "reading the whole table")  # a small file may expand far
    if not held:
        raise FileError("has a header and no rows of data; add some, or use --no-header")
    return pa.concat_tables(held)


def _learned(source: DataFile, header: Header, cells: list[Cells]) -> tuple[Dataset, Schema]:
    categorical = {header.resolve(name, "--categorical") for name in source.options.categorical}
    if 0 not in categorical | header.nominal:
        refuse_total_row(cells[0])
    X, schema, roles = learn_encoding(header, cells, source.options, source.note)
    kind: LabelKind | None = "text" if roles.target in categorical else None
    data = _dataset(X, cells, roles, "number" if source.options.regression else kind, labelled=True)
    if data.y is not None and roles.target is not None and label_kind(data.y) == "text":
        note_similar_spellings(source.note, cells[roles.target].name, cells[roles.target].categories())
    return data, schema


def _dataset(X: Matrix, cells: list[Cells], roles: Roles, kind: LabelKind | None, labelled: bool) -> Dataset:
    return Dataset(
        X,
        y=None if roles.target is None else cells[roles.target].labels(kind),
        sample_weight=None if roles.weights is None else cells[roles.weights].numbers().to_numpy().copy(),
        groups=None if roles.groups is None else cells[roles.groups].names(),
        ids=None if roles.ids is None else cells[roles.ids].text().to_numpy(),
        blank=blank_rows(cells) if labelled else None,
    )
