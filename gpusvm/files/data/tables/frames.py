"""A pandas, polars or Arrow data frame as a table."""

from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from gpusvm.files.data.columns import Header
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.errors import FileError, listed, quoted

# The words that pandas.read_csv turns into NaN unless it is given keep_default_na=False.
_PANDAS_MISSING = {
    "#N/A",
    "#NA",
    "-NaN",
    "-nan",
    "<NA>",
    "N/A",
    "NA",
    "NULL",
    "NaN",
    "None",
    "n/a",
    "nan",
    "null",
}


def is_frame(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


class Frame:
    """Columns are converted one at a time, so that those that a model ignores may hold anything."""

    def __init__(self, frame: Any) -> None:
        self._frame = nw.from_native(frame, eager_only=True)
        self._labels = self._frame.columns
        self.names = [str(label).strip() for label in self._labels]
        self.has_names = self._labels != list(range(len(self._labels)))  # pandas numbers unnamed columns

    @property
    def is_numeric(self) -> bool:
        return all(dtype.is_numeric() or dtype == nw.Boolean for dtype in self._frame.schema.dtypes())

    def cells(self, header: Header, position: int, written: Collection[str] = ()) -> Cells:
        """`written` are the column's categories in a file, some of which pandas may have read as NaN."""
        name, column = header.names[position], self._frame.get_column(self._labels[position])
        try:
            values = column.to_arrow()
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Python objects of several types
            values = pa.array(map(str, column.to_list()), pa.string(), mask=column.is_null().to_numpy())
        cells = Cells(name, pa.chunked_array([values]))
        if not values.null_count or not self._frame.implementation.is_pandas():
            return cells
        if len(lost := sorted(_PANDAS_MISSING.intersection(written))) > 1:
            raise FileError(
                f"NaN in column {quoted(name)} could be any of the categories {listed(lost)}; "
                "read the file with keep_default_na=False"
            )
        return Cells(name, cells.values.cast(pa.string()).fill_null(lost[0])) if lost else cells
