"""The steps that may come before the SVM, stored by their documented attributes."""

from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.utils.validation import check_is_fitted

from gpusvm.files.data.scaler import MeasurementScaler
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.encoder import SCALERS, TableEncoder, column_names
from gpusvm.files.errors import FileError, damaged, library_errors, require
from gpusvm.files.models.archive import Part
from gpusvm.files.models.parameters import restored_parameters, stored_parameters
from gpusvm.files.models.steps import svm_of
from gpusvm.sklearn_compat import fills_in_float32, has_flat_target

# Each step's parameters, and its attributes with a value for each feature, less their final underscore.
_LAYOUTS = {
    "SimpleImputer": ("strategy fill_value keep_empty_features copy", "statistics"),
    "StandardScaler": ("with_mean with_std copy", "mean var scale"),
    "MinMaxScaler": ("feature_range clip copy", "min scale data_min data_max data_range"),
    "MaxAbsScaler": ("clip copy", "scale max_abs"),
}
_TARGET_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler")
_COLUMN_LISTS = ("categorical", "numeric", "ignore")


def _class_named(name: str) -> Any:
    return getattr(sklearn.preprocessing if name in _TARGET_SCALERS else sklearn.impute, name)


def stored_step(step: Any) -> Part:
    kind = sklearn.preprocessing.StandardScaler if type(step) is MeasurementScaler else type(step)
    if (name := kind.__name__) not in _LAYOUTS or kind is not _class_named(name):
        raise ValueError(
            f"A model file cannot hold the step {name}; before the SVM it takes a TableEncoder, then "
            f"{', '.join(_LAYOUTS)}. Save the SVM alone, or pickle the pipeline."
        )
    check_is_fitted(step)
    keys, attributes = map(str.split, _LAYOUTS[name])
    parameters = {key: getattr(step, key, False) for key in keys}
    fields: dict[str, Any] = {"type": name, "parameters": stored_parameters(parameters)}
    arrays = {key: array for key in attributes if (array := getattr(step, f"{key}_")) is not None}
    if name == "SimpleImputer":
        fills_nan = isinstance(step.missing_values, float) and np.isnan(step.missing_values)
        arrays["statistics"] = step.statistics_.astype(np.float64)
        if step.add_indicator or not fills_nan or np.isnan(arrays["statistics"]).any():
            raise ValueError(
                "A model file holds a SimpleImputer only if it fills NaN and adds or drops no feature. "
                "Use add_indicator=False and keep_empty_features=True, or pickle the pipeline."
            )
        fields["precision"] = "float32" if fills_in_float32(step) else "float64"
    else:
        arrays["rows_seen"] = np.asarray(step.n_samples_seen_, np.float64)
    return Part(fields, arrays)


def restored_step(part: Part, features: int) -> Any:
    name = part.choice("type", _LAYOUTS)
    (keys, attributes), parameters = map(str.split, _LAYOUTS[name]), restored_parameters(part)
    require(set(parameters) == set(keys), f"parameters of {name}")
    step = _class_named(name)()
    if not hasattr(step, "clip") and parameters.pop("clip", False):  # MaxAbsScaler has it from version 1.8
        raise FileError(f"has a {name} that clips, which this scikit-learn lacks; upgrade scikit-learn")
    step.set_params(**parameters)
    # A fit on a token row checks the parameters, and sets whatever this version of scikit-learn keeps in
    # private. It also leaves None in the attributes that these parameters do not need.
    precision = part.choice("precision", ("float32", "float64")) if name == "SimpleImputer" else "float64"
    with library_errors():
        step.fit(np.zeros((1, 1), precision))
    for key in attributes:
        if getattr(step, f"{key}_") is not None:
            setattr(step, f"{key}_", part.array(key, "f2 f4 f8", features))
    if name != "SimpleImputer":
        by_feature = np.ndim(part.arrays.get("rows_seen", 0))  # where the training data had NaN
        step.n_samples_seen_ = part.array("rows_seen", "f8", *[features] * by_feature)[()]
    return step


def stored_encoder(encoder: TableEncoder) -> Part:
    """Its schema is the file's."""
    check_is_fitted(encoder)
    fields = {
        "type": "TableEncoder",
        "scale": encoder.scale,
        "missing": encoder.missing,
        **{name: list(column_names(getattr(encoder, name))) for name in _COLUMN_LISTS},
        "id_column": encoder.id_column,
        "schema_given": encoder.schema is not None,
    }
    return Part(fields, {"origins": encoder.origins_, "units": encoder.units_})


def restored_encoder(part: Part, schema: Schema | None) -> TableEncoder:
    if schema is None or not schema.columns:
        raise damaged("an encoder with no columns")
    encoder = TableEncoder().set_params(
        scale=None if part.fields.get("scale") is None else part.choice("scale", SCALERS),
        missing=part.choice("missing", ("error", "fill")),
        **{name: tuple(part.names(name)) for name in _COLUMN_LISTS},
        id_column=part.value("id_column", str, type(None)),
        schema=schema if part.value("schema_given", bool) else None,
    )
    origins, units = (part.array(key, "f8", schema.n_features) for key in ("origins", "units"))
    require((units > 0).all(), "units")
    encoder.schema_, encoder.origins_, encoder.units_ = schema, origins, units
    return encoder


def stored_target_scaling(model: TransformedTargetRegressor) -> Part:
    """Without its regressor, whose steps follow it."""
    if type(model.transformer_).__name__ not in _TARGET_SCALERS:
        raise ValueError(
            "A model file holds a TransformedTargetRegressor only if its transformer is one of "
            f"{', '.join(_TARGET_SCALERS)}. Use one of those, or pickle the model."
        )
    scaler = stored_step(model.transformer_)
    fields = {
        "type": "TransformedTargetRegressor",
        "transformer": scaler.fields,
        "check_inverse": bool(model.check_inverse),
        "flat_target": has_flat_target(model),
    }
    return Part(fields, scaler.arrays)


def restored_target_scaling(part: Part, regressor: Any) -> TransformedTargetRegressor:
    part.choice("type", ["TransformedTargetRegressor"])
    stored = Part(part.value("transformer", dict), part.arrays)
    stored.choice("type", _TARGET_SCALERS)
    scaler = restored_step(stored, outputs := len(svm_of(regressor).model_.summaries))
    scaler.n_features_in_ = outputs
    # A token fit sets what scikit-learn keeps in private: whether predictions are a vector or a column.
    model = TransformedTargetRegressor(DummyRegressor())
    model.fit([[0]], [0] if part.value("flat_target", bool) else [[0]])
    model.regressor, model.transformer = clone(regressor), clone(scaler)
    model.regressor_, model.transformer_ = regressor, scaler
    model.check_inverse = part.value("check_inverse", bool)
    if hasattr(regressor, "feature_names_in_"):
        model.feature_names_in_ = regressor.feature_names_in_
    return model
