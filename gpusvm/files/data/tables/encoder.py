"""A table's encoding as a scikit-learn transformer."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends.cuda.device_matrix import DeviceMatrix, is_on_device
from gpusvm.files.data.columns import Header, later_roles
from gpusvm.files.data.dataset import Dataset, Matrix
from gpusvm.files.data.missing import fill_values, filled, resolve_missing
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.scaler import MeasurementScaler
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.features import learn_encoding
from gpusvm.files.data.tables.frames import Frame, is_frame
from gpusvm.files.data.tables.matrix import feature_matrix
from gpusvm.files.errors import FileError, library_errors

SCALERS = {"standard": StandardScaler, "minmax": MinMaxScaler}

_FLOATS = [np.float64, np.float32]
_SHELL_WORD = r"(?:'([^']*)'|(?!one of)(\S+))"


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a pandas or polars data frame into features, as the command line does with a file.

    A column of numbers or booleans is one feature, and a column of text is one for each category. Row labels
    are left out. Later frames are matched by name; an array is taken to be the feature matrix already, in
    the order of `get_feature_names_out()`, and is only filled and scaled. Many categories give a CSR array.

    Parameters
    ----------
    scale : {"standard", "minmax"} or None, default=None
        How to scale the numbers. Categories and other columns of 0 and 1 stay as they are.
    missing : {"error", "fill"}, default="error"
        Whether a missing value is refused or filled with the feature's training mean.
    categorical, numeric, ignore : sequence of str, default=()
        Columns to one-hot encode whatever they hold, to keep as numbers even if they look like identifiers,
        and to leave out.
    id_column : str or None, default=None
        A column that is not a feature, and that `gpusvm predict` copies to its output.
    schema : Schema or None, default=None
        The columns and categories of a training file, in a model from the command line. With it, `fit` learns
        only the means and the scaling.

    Attributes
    ----------
    feature_names_in_, n_features_in_
        The columns that give features, and their number.
    categories_ : dict
        The categories of each one-hot encoded column.
    origins_, units_ : ndarray
        Scaling turns each feature x into (x - origin) / unit.
    schema_ : Schema
        The columns, categories and fill values.
    """

    def __init__(
        self,
        *,
        scale: Literal["standard", "minmax"] | None = None,
        missing: Literal["error", "fill"] = "error",
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        ignore: Sequence[str] = (),
        id_column: str | None = None,
        schema: Schema | None = None,
    ) -> None:
        self.scale = scale
        self.missing = missing
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.id_column = id_column
        self.schema = schema

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def transform(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if is_on_device(X) and not self._scales and self.missing == "error":  # the SVM checks it where it is
            return X
        with _in_python_terms():
            data = resolve_missing(Dataset(self._encoded(X, self.schema_)), self.schema_, self.missing)
            return self._scaled(filled(data, self.schema_).X)

    def inverse_transform(self, X: Matrix) -> np.ndarray:
        """The dense feature matrix in the table's units."""
        return (X.toarray() if sparse.issparse(X) else np.asarray(X)) * self.units_ + self.origins_

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A number's column name, and `column=category` for each category."""
        check_is_fitted(self)
        return np.array(self.schema_.feature_names, object)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.schema_.columns], object)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.columns)

    @property
    def categories_(self) -> dict[str, tuple[str, ...]]:
        return {column.name: column.categories for column in self.schema_.columns if column.categories}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        if self.scale not in (None, *SCALERS) or self.missing not in ("error", "fill"):
            raise ValueError(
                "TableEncoder takes scale='standard', 'minmax' or None, and missing='error' or 'fill'; "
                f"got scale={self.scale!r} and missing={self.missing!r}."
            )
        with _in_python_terms():
            X, schema = (self._encoded(X, self.schema), self.schema) if self.schema else self._learned(X, y)
            data = resolve_missing(Dataset(X), schema, self.missing)
        self.schema_ = replace(schema, fill_values=fill_values(X, schema))
        self.origins_, self.units_ = np.zeros(schema.n_features), np.ones(schema.n_features)
        X = filled(data, self.schema_).X
        if self.scale and len(numeric := schema.numeric_features):
            numbers = X[:, numeric].toarray() if sparse.issparse(X) else X[:, numeric]
            standard = self.scale == "standard"
            scaler = (MeasurementScaler() if standard else MinMaxScaler()).fit(numbers.astype(np.float64))
            self.origins_[numeric] = scaler.mean_ if standard else scaler.data_min_
            self.units_[numeric] = scaler.scale_ if standard else 1 / scaler.scale_
        return self._scaled(X)

    def _learned(self, X: Any, y: Any) -> tuple[Matrix, Schema]:
        if not is_frame(X):
            raise TypeError(
                f"TableEncoder learns from a pandas or polars DataFrame, not from {type(X).__name__}. "
                "Use pandas.DataFrame(X), or leave this step out."
            )
        frame = Frame(X)
        header = Header(frame.names, given=True)
        options = ReadOptions(
            categorical=column_names(self.categorical),
            numeric=column_names(self.numeric),
            ignore=column_names(self.ignore),
            id_column=self.id_column,
            unlabelled=True,
        )
        cells = [frame.cells(position, name) for position, name in enumerate(header.names)]
        header.nominal = {p for p, column in enumerate(cells) if pa.types.is_dictionary(column.values.type)}
        has_labels = not is_on_device(y) and np.shape(y) == (len(X),)
        target = np.asarray(y).astype(str) if has_labels else None
        return learn_encoding(header, cells, options, _warn, target)[:2]

    def _encoded(self, X: Any, schema: Schema) -> Matrix:
        if is_frame(X) and not _holds_features(frame := Frame(X), schema):
            header = Header(frame.names, given=frame.has_names)
            positions = later_roles(header, ReadOptions(), schema, labelled=False).features
            cells = [
                frame.cells(position, column.name, (self.schema and column.categories) or ())
                for position, column in zip(positions, schema.columns, strict=True)
            ]
            return feature_matrix(schema, cells, _warn)
        if is_on_device(X):
            X = (X if isinstance(X, DeviceMatrix) else DeviceMatrix(X))[np.arange(X.shape[0])]
        with library_errors("is not a feature matrix", "give the table as a pandas or polars DataFrame"):
            X = check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=False)
        if X.shape[1] != schema.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but TableEncoder is expecting {schema.n_features} features as "
                "input. Give a data frame with named columns, or the matrix of get_feature_names_out()."
            )
        return X.toarray() if sparse.issparse(X) and not schema.has_sparse_categories else X

    @property
    def _scales(self) -> bool:
        return bool(self.origins_.any() or (self.units_ != 1).any())

    def _scaled(self, X: Matrix) -> Matrix:
        if not self._scales:
            return X
        if not sparse.issparse(X):
            return (X - self.origins_) / self.units_
        origins = sparse.csr_array([self.origins_])[np.zeros(X.shape[0], int)]
        X = sparse.csr_array(X) - origins
        X.data /= self.units_[X.indices]
        return X


def _holds_features(frame: Frame, schema: Schema) -> bool:
    """Whether the frame is the one-hot encoded matrix, and not the table."""
    if frame.has_names:
        return schema.has_categories and frame.names == schema.feature_names
    is_as_wide = len(frame.names) == schema.n_features > len(schema.columns)
    return is_as_wide and all(frame.cells(*pair).is_typed_number for pair in enumerate(frame.names))


def column_names(columns: Any) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(map(str, columns))


def _warn(text: str, topic: str | None = None) -> None:
    warnings.warn(_with_parameters(text), stacklevel=2)


def _with_parameters(message: str) -> str:
    """Messages name the command line's options, and here the cure is the parameter of the same name."""
    message = message.replace("--missing fill or --missing drop", "TableEncoder's missing='fill'")
    message = re.sub(r"name the others with .*", "give only those, in the order of training", message)
    message = re.sub(r", or check --decimal|check --decimal and --skip-rows, ", "", message)
    message = re.sub(rf"--id-column {_SHELL_WORD}", r"id_column='\1\2'", message)
    return re.sub(rf"--(categorical|numeric|ignore) {_SHELL_WORD}", r"\1=['\2\3']", message)


@contextmanager
def _in_python_terms() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise ValueError(f"X: {_with_parameters(str(error))}") from None
