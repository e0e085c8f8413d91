"""What a user can say about a data file."""

from dataclasses import dataclass
from typing import Literal

from gpusvm.files.errors import FilePath

Format = Literal["npz", "npy", "mat", "libsvm", "csv", "parquet", "xlsx", "arff"]
Missing = Literal["error", "drop", "fill"]


@dataclass(frozen=True)
class ReadOptions:
    """Messages refer to each field as the command-line option of the same name. None means "work it out"."""

    format: Format | None = None
    missing: Missing | None = None

    # Columns, by name or by position from 1. In an .npz, the first four name arrays.
    target: str | None = None
    id_column: str | None = None
    weight_column: str | None = None
    group_column: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()

    # Text files
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_rows: int | None = None
    index_base: Literal[0, 1] | None = None

    # NumPy files
    array: str = "X"
    labels: FilePath | None = None

    # These follow from the model to be trained, and have no option of their own.
    regression: bool = False
    unlabelled: bool = False  # training needs no target, so a column is one only if `target` says so
    dense: bool = False
