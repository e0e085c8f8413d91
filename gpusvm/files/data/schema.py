"""What a model remembers of its training file, so that any later file becomes the same feature matrix."""

import json
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from gpusvm.files.data.options import Missing
from gpusvm.files.errors import require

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
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        """The inverse of `to_json`, for values that may come from a damaged file."""
        schema = _typed({"label_names": [], **stored}, cls, "fields")  # version 1 had no label names
        names, widths = [column.name for column in schema.columns], (0, schema.n_features)
        require(0 < schema.n_features <= MAX_FEATURES, "n_features")
        require(len(set(names)) == len(names) and len(schema.feature_names) in widths, "columns")
        require(all(column.width for column in schema.columns), "categories")
        require(len(schema.fill_values) in widths and np.isfinite(schema.fill_values).all(), "fill_values")
        require(schema.index_base in (None, 0, 1), "index_base")
        require(set(names) <= set(schema.file_columns or names), "file_columns")
        return schema


def label_kind(labels: np.ndarray) -> LabelKind:
    return "boolean" if labels.dtype.kind == "b" else "number" if labels.dtype.kind in "iuf" else "text"


def label_kind_of(estimator: Any) -> LabelKind:
    classes = getattr(estimator, "classes_", None)
    return "number" if classes is None else label_kind(np.array(list(classes)))


def _typed(value: Any, hint: Any, name: str) -> Any:
    """A JSON value as the annotated type, so that a field's annotation is also its check."""
    if is_dataclass(hint):
        hints = get_type_hints(hint)
        require(type(value) is dict and value.keys() == hints.keys(), name)
        return hint(**{key: _typed(value[key], hints[key], key) for key in hints})  # type: ignore[operator]
    arguments = get_args(hint)
    if type(None) in arguments:
        return None if value is None else _typed(value, arguments[0], name)
    if get_origin(hint) is tuple:
        require(type(value) is list, name)
        entries = tuple(_typed(entry, arguments[0], name) for entry in value)
        require(arguments[0] is not str or len(set(entries)) == len(entries), name)  # names are distinct
        return entries
    require(value in arguments if get_origin(hint) is Literal else type(value) is hint, name)
    return value
