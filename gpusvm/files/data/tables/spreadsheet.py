"""A workbook's sheet of data, read as the CSV file that a spreadsheet would save for it."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables import csv_rows
from gpusvm.files.errors import FileError, library_errors, quoted


def read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    with (
        source.on_disk.open("rb") as file,
        library_errors("is damaged, locked or not a workbook", "save it again as .xlsx or CSV"),
    ):
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if not names:
        raise FileError("has only empty sheets; give a file with at least one row of data")
    # A sheet of remarks may come before the data.
    name = next((name for name in names if _has_number(sheets[name])), names[0])
    if len(names) > 1:
        source.note(f"Only the sheet {quoted(name)} was read; to use another, save it as a file of its own.")
    source.options, source.n_rows = replace(source.options, delimiter=",", decimal="."), len(sheets[name])
    return csv_rows.read(source, iter([sheets[name].to_csv(header=False, index=False, lineterminator="\n")]))


def _has_number(sheet: pd.DataFrame) -> bool:
    return any(isinstance(cell, int | float) for cell in sheet.to_numpy().flat)
