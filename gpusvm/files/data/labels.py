"""Labels from different files, made comparable."""

from collections.abc import Sequence

import numpy as np

from gpusvm.files.data.schema import LabelKind, label_kind
from gpusvm.files.errors import FileError, quoted, require_memory

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def whole_as_integers(values: np.ndarray) -> np.ndarray:
    """Integers in place of floats where all are whole, for formats that cannot tell 1 from 1.0."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore"):  # NaN and what is too large then differ from their integer
        integers = values.astype(np.int64)
    return integers if np.all(integers == values) else values


def label_matrix(lists: Sequence[Sequence[float]], names: Sequence[str]) -> np.ndarray:
    """Each row's list of labels as 0 or 1 under each name. A label that has no name is left out."""
    require_memory(len(lists) * len(names), f"a matrix of {len(names):,} labels")
    matrix = np.zeros((len(lists), len(names)), np.int8)
    columns = {name: column for column, name in enumerate(names)}
    for row, labels in enumerate(lists):
        matrix[row, [columns[name] for name in map(label_name, labels) if name in columns]] = 1
    return matrix


def label_name(label: float) -> str:
    return f"{label:.17g}"


def as_kind(labels: np.ndarray, kind: LabelKind | None) -> np.ndarray:
    """The labels in the type of a model's own, so that 1 and "1" do not count as different classes."""
    if kind is None or label_kind(labels) == kind:
        return labels
    if kind == "number" and label_kind(labels) == "boolean":
        return labels.astype(np.int64)
    texts = whole_as_integers(labels).astype(str)
    if kind == "text":
        return texts
    distinct, places = np.unique(texts, return_inverse=True)
    values: list[float] = []
    for text in distinct:
        try:
            values.append(_BOOLEANS[text.lower()] if kind == "boolean" else float(text))
        except (KeyError, ValueError):
            raise FileError(
                f"the label {quoted(text)} is not a {kind}, as the model needs; check --target"
            ) from None
    return whole_as_integers(np.array(values))[places]
