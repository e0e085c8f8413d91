"""A pandas, polars or Arrow data frame as a table."""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.errors import FileError, listed, quoted

# The words that pandas.read_csv turns into NaN unless it is given keep_default_na=False.
_PANDAS_MISSING = re.compile(r"#?N/?A|<NA>|n/a|-?(NaN|nan)|NULL|null|None")


def is_frame(X: Any) -> bool:
    return hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")


class Frame:
    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "to_arrow"):  # polars streams its text as views, which Arrow 16 cannot cast
            frame = frame.to_arrow()
        # pandas' columns may hold any objects, so only those in use are converted.
        self._is_pandas = hasattr(frame, "iloc")
        self._frame = frame if self._is_pandas else pa.table(frame)
        labels = list(frame.columns) if self._is_pandas else self._frame.column_names
        self.names = [str(label).strip() for label in labels]
        self.has_names = labels != list(range(len(labels)))  # pandas numbers unnamed columns

    def cells(self, position: int, name: str, written: Collection[str] = ()) -> Cells:
        """`written` are the column's categories in a file, some of which pandas may have read as NaN."""
        if not self._is_pandas:
            return Cells(name, self._frame.column(position))
        column = self._frame.iloc[:, position]
        try:
            values = pa.table({name: column})[name]
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # Python objects of several types
            values = pa.table({name: column.astype("string")})[name]
        if not values.null_count or not (lost := list(filter(_PANDAS_MISSING.fullmatch, written))):
            return Cells(name, values)
        if len(lost) > 1:
            raise FileError(
                f"NaN in column {quoted(name)} could be any of the categories {listed(lost)}; "
                "read the file with keep_default_na=False"
            )
        return Cells(name, values.cast(pa.string()).fill_null(lost[0]))
