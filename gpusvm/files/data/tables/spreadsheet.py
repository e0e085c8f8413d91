"""The first sheet of a workbook, read as the CSV file that a spreadsheet would save for it."""

from dataclasses import replace

import pandas as pd

from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import Source
from gpusvm.files.data.tables.csv_rows import CsvTable
from gpusvm.files.errors import FileError, library_errors, quoted


def spreadsheet_table(source: Source, schema: Schema | None) -> CsvTable:
    with (
        source.on_disk.open("rb") as file,
        library_errors("is damaged, locked or not a workbook", "save it again as .xlsx or CSV"),
    ):
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if not names:
        raise FileError("has only empty sheets; give a file with at least one row of data")
    if len(names) > 1:
        source.note(
            f"Only the first sheet, {quoted(names[0])}, was read; to use another, move it to the front."
        )
    text = sheets[names[0]].to_csv(header=False, index=False, lineterminator="\n")
    return CsvTable(source, schema, [text], replace(source.options, delimiter=",", decimal="."))
