"""A folder of Parquet files as one table, in the ways that Spark, Dask, Hive and pandas write one."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gpusvm.files.data.dataset import Note, rows_per_chunk
from gpusvm.files.data.tables.cells import is_number_type
from gpusvm.files.errors import FileError, library_errors, listed, quoted, reading

_BUFFER_BYTES = 1 << 20  # any buffer keeps a file with one huge row group from being loaded whole
_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def opened(path: Path) -> pq.ParquetFile:
    with library_errors():
        return pq.ParquetFile(
            str(path), buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def index_columns(file: pq.ParquetFile) -> list[str]:
    """Those in which pandas or Dask has stored a frame's index."""
    with library_errors():
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        return [name for name in index if isinstance(name, str)]


def batches(
    file: pq.ParquetFile, rows: int, groups: Sequence[int] | None = None, names: list[str] | None = None
) -> Iterator[pa.Table]:
    with library_errors():
        for batch in file.iter_batches(rows, groups, names):
            batch.validate(full=True)  # Arrow's compute functions trust dictionary indices and UTF-8
            yield pa.table(batch)


@dataclass(frozen=True)
class RowGroup:
    path: Path
    number: int
    rows: int
    keys: dict[str, str | None]  # from subfolders named key=value


@dataclass(frozen=True)
class Part:
    """Consecutive row groups. Any machine that sees the files can read it."""

    groups: tuple[RowGroup, ...]
    columns: pa.Schema
    first_row: int  # among all rows, from 1

    def tables(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, int]]:
        """Those columns in runs of about a chunk, each with the number of its first row."""
        step, first, held = rows_per_chunk(len(self.columns)), self.first_row, list[pa.Table]()
        for rows in self._pieces(names, step):
            if held and sum(map(len, held)) + len(rows) > step:
                yield (table := pa.concat_tables(held)), first
                first, held = first + len(table), []
            held.append(rows)
        if held:
            yield pa.concat_tables(held), first

    def _pieces(self, names: Sequence[str], step: int) -> Iterator[pa.Table]:
        by_file: dict[Path, list[RowGroup]] = {}
        for group in self.groups:
            by_file.setdefault(group.path, []).append(group)
        for path, groups in by_file.items():
            with reading(path), opened(path) as file:
                stored = [name for name in names if name in file.schema_arrow.names]
                numbers, keys = [group.number for group in groups], groups[0].keys
                # With no column at all, Arrow would not count the rows.
                for rows in batches(file, step, numbers, stored or file.schema_arrow.names[:1]):
                    yield pa.table({name: self._column(rows, name, keys) for name in names})

    def _column(self, rows: pa.Table, name: str, keys: dict[str, str | None]) -> pa.ChunkedArray:
        kind = self.columns.field(name).type
        if name not in rows.column_names:
            rows = pa.table({name: pa.repeat(pa.scalar(keys.get(name)), len(rows))})
        problem = f"has a column {quoted(name)} whose type does not go with the other files'"
        with library_errors(problem, "save them alike"):
            return rows[name].cast(kind, safe=not pa.types.is_floating(kind))


class Folder:
    """Or a single file. The columns of the subfolders' names come last, as pandas reads them."""

    def __init__(self, path: Path, note: Note) -> None:
        self.groups: list[RowGroup] = []
        self.index: set[str] = set()
        types: dict[str, list[pa.DataType]] = {}
        self._files: dict[Path, set[str]] = {}
        self._note, root = note, path.absolute()
        keyed: dict[str, None] = {}
        for file_path in _parquet_files(root, note) if path.is_dir() else [root]:
            pairs = [name.split("=", 1) for name in file_path.relative_to(root).parts[:-1] if "=" in name]
            keys = {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
            with reading(file_path), opened(file_path) as file, library_errors():
                fields, metadata = file.schema_arrow, file.metadata
                self.index.update(index_columns(file))
                sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
            if not any(sizes):  # its columns may have any types
                continue
            self.groups += [RowGroup(file_path, *group, keys) for group in enumerate(sizes) if group[1] > 0]
            self._files[file_path] = {*fields.names, *keys}
            keyed |= dict.fromkeys(keys)
            for name, kind in zip(fields.names, fields.types, strict=True):
                types.setdefault(name, []).append(kind.value_type if pa.types.is_dictionary(kind) else kind)
        if not self.groups:
            raise FileError("has no rows of data; give Parquet files with at least one")
        self.keys = [key for key in keyed if key not in types]
        columns = [(name, _common_type(list(dict.fromkeys(kinds)))) for name, kinds in types.items()]
        self.columns = pa.schema([*columns, *((key, pa.string()) for key in self.keys)])
        self.n_rows = sum(group.rows for group in self.groups)

    def note_absent(self, names: Collection[str]) -> None:
        for path, own in self._files.items():
            if absent := [name for name in names if name not in own]:
                self._note(
                    f"{path} has no column {listed(absent)}, so its values are missing.", topic="absent"
                )

    def parts(self, least: int = 1) -> list[Part]:
        """Of about a chunk each and at least that many, as far as the row groups allow."""
        most = min(rows_per_chunk(len(self.columns)), self.n_rows / least)
        parts, held, first, rows = [], list[RowGroup](), 1, 0
        for group in self.groups:
            if held and rows + group.rows > most:
                parts.append(Part(tuple(held), self.columns, first))
                held, first, rows = [], first + rows, 0
            held.append(group)
            rows += group.rows
        return [*parts, Part(tuple(held), self.columns, first)]


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """Numbers stay numbers, as where a gap made one file's integers floats. Anything else becomes text."""
    known = [kind for kind in kinds if not pa.types.is_null(kind)] or [pa.string()]
    if len(known) == 1:
        return known[0]
    if all(map(pa.types.is_integer, known)):
        return pa.int64()
    return pa.float64() if all(map(is_number_type, known)) else pa.string()


def _in_natural_order(name: str) -> list[str | int]:
    """Dask's part.2 comes before its part.10."""
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", name))]


def _parquet_files(root: Path, note: Note) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    files, others, seen = list[Path](), list[Path](), set()
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        if {"_delta_log", ".hoodie"} & set(subfolders) or any(n.endswith(".metadata.json") for n in names):
            raise FileError(
                "is a Delta Lake, Hudi or Iceberg table, whose files include rows that were since changed "
                "or deleted; export it as plain Parquet"
            )
        if (real := os.path.realpath(folder)) in seen:  # a link may lead back up
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = [name for name in subfolders if name[0] != "." and (name[0] != "_" or "=" in name)]
        for path in (Path(folder, name) for name in names if name[0] not in "._"):
            (files if is_parquet(path) else others).append(path)
    skipped = listed(sorted(path.name for path in others))
    if not files:
        raise FileError(
            f"is a folder with no Parquet file (found: {skipped}); give a data file, or such a folder"
        )
    if others:
        note(f"Left out what is not Parquet: {skipped}.")
    return sorted(files, key=lambda path: [_in_natural_order(name) for name in path.parts])


def is_parquet(path: Path) -> bool:
    """Hive gives its files no suffix."""
    if path.suffix.lower() in _SUFFIXES or not path.is_file():
        return path.suffix.lower() in _SUFFIXES
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
