"""The formats of data files, and what reads each."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol, cast

from gpusvm.files.data.columns import Header
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError

if TYPE_CHECKING:
    import pyarrow as pa

_COLUMN_OPTIONS = {"target", "id_column", "weight_column", "group_column"}
_TABLE_OPTIONS = _COLUMN_OPTIONS | {"ignore", "categorical", "numeric"}

# Each format's module, imported on use because Arrow and scikit-learn are slow to load, and the options that
# change which values it reads. Such an option is refused by other formats rather than ignored.
_FORMATS = {
    "npz": ("npz", _COLUMN_OPTIONS | {"array"}),
    "mat": ("mat", _COLUMN_OPTIONS | {"array"}),
    "npy": ("npy", _COLUMN_OPTIONS | {"ignore", "labels"}),
    "libsvm": ("libsvm_text", set()),
    "csv": ("tables.reader", _TABLE_OPTIONS),
    "parquet": ("tables.reader", _TABLE_OPTIONS),
    "xlsx": ("tables.reader", _TABLE_OPTIONS),
    "arff": ("tables.reader", _TABLE_OPTIONS),
}


class _Reader(Protocol):
    """A format's module. It leaves missing values in: NaN in X, and NaN or a mask in the other arrays."""

    def read_whole(self, source: DataFile) -> tuple[Dataset, Schema]: ...

    def read_chunks(self, source: DataFile, schema: Schema, *, labelled: bool) -> Iterator[Dataset]: ...


class Table(Protocol):
    header: Header
    decimal: str

    def whole(self) -> "pa.Table": ...

    def parts(self) -> Iterator[tuple["pa.Table", float | None]]:
        """Runs of rows, each with the share of the file read so far."""


def format_reader(source: DataFile) -> _Reader:
    module, accepted = _FORMATS[source.format]
    for name in sorted((_TABLE_OPTIONS | {"array", "labels"}) - accepted):
        if getattr(source.options, name) not in (getattr(ReadOptions(), name), []):
            raise FileError(
                f"--{name.replace('_', '-')} does not apply to {source.format} files; leave it out"
            )
    return cast(_Reader, importlib.import_module(f"gpusvm.files.data.{module}"))


def open_table(source: DataFile, schema: Schema | None) -> Table:
    if source.format == "parquet":
        from gpusvm.files.data.tables.parquet import ParquetTable

        return ParquetTable(source, schema)
    if source.format == "xlsx":
        from gpusvm.files.data.tables.spreadsheet import spreadsheet_table

        return spreadsheet_table(source, schema)
    if source.format == "arff":
        from gpusvm.files.data.tables.arff_rows import ArffTable

        return ArffTable(source, schema)
    from gpusvm.files.data.tables.csv_rows import CsvTable

    return CsvTable(source, schema, source.text_blocks(all_held=schema is None), source.options)
