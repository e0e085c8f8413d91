"""The rows of an ARFF file, as Weka and OpenML write it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

import arff
import pyarrow as pa

from gpusvm.files.data.columns import Header, training_roles
from gpusvm.files.data.dataset import rows_per_chunk
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import library_errors, require_memory

_DECLARATION = re.compile(r"^[ \t]*@.*", re.MULTILINE)
_INTEGER_TYPE = re.compile(r"(?i)(?<= )integer *$")


class ArffTable:
    decimal = "."

    def __init__(self, source: DataFile, schema: Schema | None) -> None:
        self._source, self._line = source, 0
        with self._errors():
            content = arff.load(self._lines(all_held=schema is None), return_type=arff.DENSE_GEN)
        self._types = [
            pa.float64() if kind in ("NUMERIC", "REAL") else pa.string() for _, kind in content["attributes"]
        ]
        self._rows = content["data"]
        self.header = Header([name for name, _ in content["attributes"]], given=True)
        if schema is None:
            nominal = {p for p, (_, kind) in enumerate(content["attributes"]) if isinstance(kind, list)}
            source.options = _with_categories(source.options, self.header, nominal)

    def whole(self) -> pa.Table:
        parts = [self._table([])]
        for rows, _ in self.parts():
            parts.append(rows)
            require_memory(len(parts) * rows.nbytes, "reading the whole table")  # sparse rows expand
        return pa.concat_tables(parts)

    def parts(self) -> Iterator[tuple[pa.Table, float | None]]:
        while True:
            with self._errors():
                rows = list(islice(self._rows, rows_per_chunk(len(self.header.names))))
            if not rows:
                return
            yield self._table(rows), self._source.progress

    def _table(self, rows: list[list[Any]]) -> pa.Table:
        columns = [pa.array([row[place] for row in rows], kind) for place, kind in enumerate(self._types)]
        return pa.table(columns, self.header.names)

    def _lines(self, *, all_held: bool) -> Iterator[str]:
        for block in self._source.text_blocks(all_held=all_held):
            for line in _DECLARATION.sub(_tidied, block).removesuffix("\n").split("\n"):
                self._line += 1
                yield line

    @contextmanager
    def _errors(self) -> Iterator[None]:
        cure = "correct it, and remove any date or relational attributes and instance weights"
        with library_errors("is not ARFF that can be read", cure):
            try:
                yield
            except arff.ArffException as error:
                error.line = self._line  # the library loses count once it yields rows
                raise


def _with_categories(options: ReadOptions, header: Header, nominal: set[int]) -> ReadOptions:
    """A nominal feature is read as if --categorical named it, even where its values look like numbers."""
    numeric = {header.resolve(name, "--numeric") for name in options.numeric}
    positions = nominal.intersection(training_roles(header, options).features) - numeric
    names = [header.names[position] for position in sorted(positions)]
    return replace(options, categorical=(*options.categorical, *names))


def _tidied(declaration: re.Match[str]) -> str:
    """Weka allows tabs between the words, and fractions in an integer attribute. The library does not."""
    return _INTEGER_TYPE.sub("numeric", declaration[0].replace("\t", " "))
