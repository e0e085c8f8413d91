"""The rows of a Parquet file, or of a folder of them."""

from collections.abc import Collection, Iterator

from gpusvm.files.data.columns import Header
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.folder import Folder, batches, index_columns, opened
from gpusvm.files.data.tables.reader import read_table
from gpusvm.files.errors import FileError, library_errors, listed


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    if source.is_folder:
        folder = Folder(source.path, source.note)
        names, source.n_rows = columns_of(source, folder), folder.n_rows
        tables = (rows for part in folder.parts() for rows, _ in part.tables(names))
    else:
        file = opened(source.on_disk)
        with library_errors():
            names, source.n_rows = file.schema_arrow.names, max(file.metadata.num_rows, 0)
        names = _without_index(source, names, index_columns(file))
        tables = (rows.select(names) for rows in batches(file, rows_per_chunk(len(names))))
    return read_table(source, Header(names, given=True), tables)


def columns_of(source: DataFile, folder: Folder) -> list[str]:
    options = source.options
    if folder.keys and source.schema is None and options.target is None and not options.unlabelled:
        raise FileError(
            f"has the column {listed(folder.keys)} in its subfolders' names, so none is the last; "
            "name the target with --target"
        )
    folder.note_absent(names := _without_index(source, folder.columns.names, folder.index))
    return names


def _without_index(source: DataFile, names: list[str], index: Collection[str]) -> list[str]:
    """pandas stores its index last, where it would pass for the target. It is a column only if named."""
    options = source.options
    named = {options.target, options.id_column, options.weight_column, options.group_column}
    named |= {*options.ignore, *options.numeric, *options.categorical}
    if source.schema:
        named |= {*source.schema.file_columns, *source.schema.feature_names}
    return [name for name in names if name in named or name not in index]
