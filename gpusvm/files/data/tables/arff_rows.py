"""The rows of an ARFF file, as Weka and OpenML write it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import arff
import pyarrow as pa

from gpusvm.files.data.columns import Header
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.reader import read_table
from gpusvm.files.errors import library_errors

_DECLARATION = re.compile(r"^[ \t]*@.*", re.MULTILINE)
_INTEGER_TYPE = re.compile(r"(?i)(?<= )integer *$")
_CURE = "correct it, and remove any date or relational attributes and instance weights"


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    line_number = 0

    def lines() -> Iterator[str]:
        nonlocal line_number
        for block in source.text_blocks():
            for line in _DECLARATION.sub(_tidied, block).removesuffix("\n").split("\n"):
                line_number += 1
                yield line

    @contextmanager
    def arff_errors() -> Iterator[None]:
        with library_errors("is not ARFF that can be read", _CURE):
            try:
                yield
            except arff.ArffException as error:
                error.line = line_number  # the library loses count once it yields rows
                raise

    def parts() -> Iterator[pa.Table]:
        with arff_errors():
            while rows := list(islice(content["data"], rows_per_chunk(len(types)))):
                yield pa.table(list(map(pa.array, zip(*rows, strict=True), types)), names)

    with arff_errors():
        content = arff.load(lines(), return_type=arff.DENSE_GEN)
    names, kinds = [name for name, _ in content["attributes"]], [kind for _, kind in content["attributes"]]
    types = [pa.float64() if kind in ("NUMERIC", "REAL") else pa.string() for kind in kinds]
    nominal = {position for position, kind in enumerate(kinds) if isinstance(kind, list)}
    return read_table(source, Header(names, given=True, nominal=nominal), parts())


def _tidied(declaration: re.Match[str]) -> str:
    """Weka allows tabs between the words, and fractions in an integer attribute. The library does not."""
    return _INTEGER_TYPE.sub("numeric", declaration[0].replace("\t", " "))
