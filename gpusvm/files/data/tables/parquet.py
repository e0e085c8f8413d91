"""The rows of a Parquet file."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from gpusvm.files.data.columns import Header
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.reader import read_table
from gpusvm.files.errors import library_errors

_BUFFER_BYTES = 1 << 20  # any buffer keeps a file with one huge row group from being loaded whole


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    path, options = str(source.on_disk), source.options
    with library_errors():
        file = pq.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        names, source.n_rows = file.schema_arrow.names, max(file.metadata.num_rows, 0)
        index = list((file.schema_arrow.pandas_metadata or {}).get("index_columns", []))
    # pandas stores its index last, where it would pass for the target. It is a column only if named.
    named = {options.target, options.id_column, options.weight_column, options.group_column}
    named |= {*options.ignore, *options.numeric, *options.categorical}
    if source.schema:
        named |= {*source.schema.file_columns, *source.schema.feature_names}
    names = [name for name in names if name in named or name not in index]
    return read_table(source, Header(names, given=True), _parts(file, names))


def _parts(file: pq.ParquetFile, names: list[str]) -> Iterator[pa.Table]:
    with library_errors():
        for batch in file.iter_batches(rows_per_chunk(len(names))):
            batch.validate(full=True)  # Arrow's compute functions trust dictionary indices and UTF-8
            yield pa.table(batch).select(names)
