"""An .npy file: a table of numbers with no header, or the features alone with the labels in a second file."""

from collections.abc import Iterator

import numpy as np

from gpusvm.backends.memory import host_memory
from gpusvm.files.data.arrays import by_row, mapped, require_matrix, row_chunks
from gpusvm.files.data.columns import Header, later_roles, position_names, stated_roles, training_roles
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.identifiers import identifier_error, may_be_identifier
from gpusvm.files.data.labels import whole_as_integers
from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, reading

MAX_COLUMNS = 2_000_000  # each gets a name, so a damaged header must not ask for billions
_MAPPED_BYTES = 1 << 30  # a choice: below it a copy costs little, and the fit may take all rows at once


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    array, options, schema = mapped(source.on_disk, "the array"), source.options, source.schema
    require_matrix(array, "the array")
    if array.shape[1] > MAX_COLUMNS:
        raise FileError(f"has over {MAX_COLUMNS:,} columns; save it as an .npz file")
    header = Header(position_names(array.shape[1]), given=False)
    if schema is None:
        roles = (stated_roles if options.labels else training_roles)(header, options)
        schema = header.schema(roles, [Column(header.names[position]) for position in roles.features])
        if not options.labels and (first := schema.columns[0].name) not in options.numeric:
            target = None if roles.target is None else array[:, roles.target]
            if may_be_identifier(first, array[:, roles.features[0]], target, is_first=True):
                raise identifier_error(first, "--numeric")
    elif schema.has_categories:
        raise FileError(
            "holds only numbers, and the model takes text columns too; give a CSV or Parquet file"
        )
    else:
        roles = later_roles(header, options, schema, labelled=source.labelled and not options.labels)
    labels, name = None, "the array of --labels"
    if options.labels and source.labelled:
        with reading(options.labels), DataFile(options.labels, options) as file:
            labels = by_row(mapped(file.on_disk, name), name, len(array), "y")

    # A slice copies nothing, so a file that just fits in memory can still be read.
    is_run = roles.features and (np.diff(roles.features) == 1).all()
    features = slice(roles.features[0], roles.features[-1] + 1) if is_run else roles.features
    is_large = array.nbytes > min(_MAPPED_BYTES, host_memory() / 4)
    stays_mapped = source.schema is None and is_large and is_run and source.is_plain and array.dtype.isnative
    for rows, table in [(slice(None), array)] if stays_mapped else row_chunks(source, array):
        y, weights, groups, ids = (
            None if position is None else whole_as_integers(np.array(table[:, position]))
            for position in (roles.target, roles.weights, roles.groups, roles.ids)
        )
        yield Dataset(table[:, features], y if labels is None else labels[rows], weights, groups, ids), schema
