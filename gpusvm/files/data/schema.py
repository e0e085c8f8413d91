"""What a model remembers of its training file, so that any later file becomes the same feature matrix."""

import json
import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args

import numpy as np

from gpusvm.files.data.options import Missing
from gpusvm.files.errors import FileError

LabelKind = Literal["number", "text", "boolean"]

MAX_FEATURES = 100_000_000  # the widest public LIBSVM data sets have about half as many


@dataclass(frozen=True)
class Column:
    """A table column that gives one feature, or one for each of its categories."""

    name: str
    categories: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def feature_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


@dataclass(frozen=True, repr=False)
class Schema:
    n_features: int
    columns: tuple[Column, ...] = ()  # empty where the training data was not a table
    file_columns: tuple[str, ...] = ()  # every column of the table in order, to match files by position
    has_header: bool = False  # without one, the names are positions: "1", "2", ...
    target: str | None = None
    id_column: str | None = None
    label_kind: LabelKind | None = None
    label_names: tuple[str, ...] = ()  # of the columns of a multi-label target
    index_base: int | None = None  # the LIBSVM index of the first feature
    sparse: bool = False
    any_width: bool = False  # LIBSVM's models: features that no support vector has still count in distances
    missing: Missing = "error"
    fill_values: tuple[float, ...] = ()  # each feature's training mean; empty for a sparse file

    def __repr__(self) -> str:
        """Short, since it is printed with an encoder's parameters."""
        return f"<Schema of {self.n_features:,} features>"

    @property
    def feature_names(self) -> list[str]:
        """A name for each feature where the data came from a table, and an empty list otherwise."""
        return [name for column in self.columns for name in column.feature_names]

    @property
    def numeric_features(self) -> np.ndarray:
        """The positions of a table's features that are not categories."""
        is_numeric = [column.categories is None for column in self.columns]
        return np.flatnonzero(np.repeat(is_numeric, [column.width for column in self.columns]))

    @property
    def has_categories(self) -> bool:
        return any(column.categories for column in self.columns)

    @property
    def has_sparse_categories(self) -> bool:
        return self.sparse and self.has_categories

    def feature_name(self, index: int) -> str:
        """The user's name for the column behind a feature."""
        if self.columns:
            return [column.name for column in self.columns for _ in range(column.width)][index]
        return str(index + (1 if self.index_base is None else self.index_base))

    @classmethod
    def of_estimator(cls, estimator: Any) -> "Schema":
        """What can be known of the input of a model that was fitted in Python."""
        names = tuple(str(name) for name in getattr(estimator, "feature_names_in_", ()))
        return cls(
            n_features=int(estimator.n_features_in_),
            columns=tuple(Column(name) for name in names),
            has_header=bool(names),
            label_kind=label_kind_of(estimator),
            sparse=hasattr(getattr(estimator, "support_vectors_", None), "indptr"),
        )

    def to_json(self) -> dict[str, Any]:
        """Plain lists, dicts and scalars."""
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, stored: object) -> "Schema":
        """The inverse of `to_json`, for values that may come from a damaged file."""
        if isinstance(stored, dict):
            stored = {"label_names": [], **stored}  # version 1 had none
        if not isinstance(stored, dict) or set(stored) != {field.name for field in fields(cls)}:
            raise _damaged("fields")
        for name, is_valid in _FIELD_CHECKS.items():
            if not is_valid(stored[name]):
                raise _damaged(name)
        values = _with_tuples(stored)
        values["columns"] = tuple(Column(**_with_tuples(column)) for column in stored["columns"])
        schema = cls(**values)
        if len(schema.feature_names) not in (0, schema.n_features):
            raise _damaged("columns")
        if len(schema.fill_values) not in (0, schema.n_features):
            raise _damaged("fill_values")
        if schema.file_columns and not {column.name for column in schema.columns} <= set(schema.file_columns):
            raise _damaged("file_columns")
        return schema


def label_kind(labels: np.ndarray) -> LabelKind:
    return "boolean" if labels.dtype.kind == "b" else "number" if labels.dtype.kind in "iuf" else "text"


def label_kind_of(estimator: Any) -> LabelKind:
    classes = getattr(estimator, "classes_", None)
    return "number" if classes is None else label_kind(np.array(list(classes)))


def _damaged(part: str) -> FileError:
    return FileError(f"the model's description of its input is damaged ({part}); copy or train it again")


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(type(v) is str for v in value) and len(set(value)) == len(value)


def _are_columns(value: Any) -> bool:
    return (
        isinstance(value, list)
        and all(isinstance(column, dict) and set(column) == {"name", "categories"} for column in value)
        and _are_names([column["name"] for column in value])
        and all(c["categories"] is None or (c["categories"] and _are_names(c["categories"])) for c in value)
    )


_FIELD_CHECKS = {
    "n_features": lambda value: type(value) is int and 0 < value <= MAX_FEATURES,
    "columns": _are_columns,
    "file_columns": _are_names,
    "has_header": lambda value: type(value) is bool,
    "target": lambda value: value is None or type(value) is str,
    "id_column": lambda value: value is None or type(value) is str,
    "label_kind": lambda value: value is None or value in get_args(LabelKind),
    "label_names": _are_names,
    "index_base": lambda value: value is None or (type(value) is int and value in (0, 1)),
    "sparse": lambda value: type(value) is bool,
    "any_width": lambda value: type(value) is bool,
    "missing": lambda value: value in get_args(Missing),
    "fill_values": lambda value: (
        type(value) is list and all(type(v) is float and math.isfinite(v) for v in value)
    ),
}
