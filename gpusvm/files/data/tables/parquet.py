"""The rows of a Parquet file."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from gpusvm.files.data.columns import Header
from gpusvm.files.data.dataset import rows_per_chunk
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import library_errors, require_memory


class ParquetTable:
    decimal = "."

    def __init__(self, source: DataFile, schema: Schema | None) -> None:
        # Buffered reads keep a file with one huge row group from being loaded whole.
        buffer_size = 0 if schema is None else 1 << 20
        path = str(source.on_disk)
        with library_errors():
            self._file = pq.ParquetFile(
                path, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
            )
            names = self._file.schema_arrow.names
            index = list((self._file.schema_arrow.pandas_metadata or {}).get("index_columns", []))
        # pandas stores its index last, where it would pass for the target. It is a column only if named.
        options = source.options
        named = {options.target, options.id_column, options.weight_column, options.group_column}
        named |= {*options.ignore, *options.numeric, *options.categorical}
        if schema:
            named |= {*schema.file_columns, *schema.feature_names}
        self.header = Header([name for name in names if name in named or name not in index], given=True)

    def whole(self) -> pa.Table:
        metadata = self._file.metadata
        expanded = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        require_memory(
            max(expanded, 16 * metadata.num_rows * metadata.num_columns), "reading the whole table"
        )
        with library_errors():
            rows = self._file.read()
        return self._checked(rows)

    def parts(self) -> Iterator[tuple[pa.Table, float | None]]:
        rows_read, batches = 0, self._file.iter_batches(rows_per_chunk(len(self.header.names)))
        while True:
            with library_errors():
                batch = next(batches, None)
            if batch is None:
                return
            rows_read += batch.num_rows
            yield self._checked(pa.table(batch)), rows_read / max(self._file.metadata.num_rows, rows_read, 1)

    def _checked(self, rows: pa.Table) -> pa.Table:
        with library_errors():
            rows.validate(full=True)  # Arrow's compute functions trust dictionary indices and UTF-8
        return rows.select(self.header.names)
