"""A table's raw columns as an ONNX graph's inputs, encoded as `tables.matrix` encodes them."""

import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.data.tables.frames import Frame
from gpusvm.files.data.tables.matrix import feature_matrix
from gpusvm.files.errors import FileError
from gpusvm.files.exchange.onnx_graph import Graph, Tensor

_OUTPUTS = ("prediction", "scores", "probabilities", "prediction_interval")
# ONNX text has no null. Its runtimes for Python pass on str() of whatever marks a gap.
_NULLS_AS_TEXT = ("nan", "None", "<NA>")
_GAP, _UNSEEN = -2, -1


def input_names(schema: Schema) -> list[str]:
    """The columns' names. ONNX allows no empty name, nor an output's, so those get underscores."""
    names = [column.name for column in schema.columns]
    for place, name in enumerate(names):
        if name in ("", *_OUTPUTS):
            while name in names or name in _OUTPUTS:
                name += "_"
            names[place] = name
    return names


def table_features(graph: Graph, schema: Schema, is_from_file: bool) -> Tensor:
    """Rows x features, with NaN for a gap. `is_from_file` says that pandas did not read the categories."""
    blocks = []
    for name, column in zip(input_names(schema), schema.columns, strict=True):
        if column.categories is None:
            blocks.append(graph.input(name, np.float64, []).as_column())
            continue
        codes = _codes_by_spelling(column, is_from_file)
        code = _trimmed(graph.input(name, object, [])).op(
            "LabelEncoder",
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=_UNSEEN,
        )
        blocks.append(
            code.op("Equal", _GAP).op("Where", np.nan, code.op("Equal", range(column.width)).cast())
        )
    return graph.op("Concat", *blocks, axis=1)


def _trimmed(texts: Tensor) -> Tensor:
    """As a column, without the spaces around each. A split of blank texts alone has no column."""
    parts = texts.op("StringSplit", maxsplit=0, outputs=2)
    blanks = texts.graph.op("Expand", np.array([""], object), texts.op("Shape")).as_column()
    return parts.op("Concat", blanks, axis=1).take([0])


def _codes_by_spelling(column: Column, is_from_file: bool) -> dict[str, int]:
    """ONNX compares bytes, so this lists the other ways in which programs write each category."""
    categories = list(column.categories or ())
    spellings = ["", *categories, *(unicodedata.normalize("NFD", name) for name in categories)]
    for value in _cells(column, categories).plain_values().drop_null().to_pylist():
        spellings += [str(value), f"{value:.17g}"]
        if value in (0, 1):
            spellings += [case(str(bool(value))) for case in (str.lower, str.title, str.upper)]
    null = ""
    with suppress(FileError):  # pandas reads a category such as "NA" as a gap
        frame = Frame(pd.DataFrame({column.name: [None]}))
        null = frame.cells(0, column.name, categories if is_from_file else ()).text()[0].as_py()
    meanings = dict.fromkeys(_NULLS_AS_TEXT, null) | {text: text for text in spellings}
    alone = Schema(column.width, (column,), sparse=True)  # which stores one value a row
    encoded: Any = feature_matrix(alone, [_cells(column, list(meanings.values()))], lambda *_, **__: None)
    codes = np.select([np.isnan(encoded.data), encoded.data == 0], [_GAP, _UNSEEN], encoded.indices)
    return dict(zip(meanings, codes.tolist(), strict=True))


def _cells(column: Column, texts: list[str]) -> Cells:
    return Cells(column.name, pa.chunked_array([texts], pa.string()))
