"""The scikit-learn steps that may come before the SVM, stored by their documented attributes."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpusvm.files.models.archive import Part, require
from gpusvm.files.models.parameters import restored_parameters, stored_parameters


class _Layout(NamedTuple):
    module: str  # imported on use: sklearn.impute is slow to load
    parameters: str
    arrays: str  # attributes with a value for each feature, less their final underscore


_LAYOUTS = {
    "SimpleImputer": _Layout("sklearn.impute", "strategy fill_value keep_empty_features copy", "statistics"),
    "StandardScaler": _Layout("sklearn.preprocessing", "with_mean with_std copy", "mean var scale"),
    "MinMaxScaler": _Layout(
        "sklearn.preprocessing", "feature_range clip copy", "min scale data_min data_max data_range"
    ),
    "MaxAbsScaler": _Layout("sklearn.preprocessing", "clip copy", "scale max_abs"),
}


def _class_named(name: str) -> Any:
    return getattr(import_module(_LAYOUTS[name].module), name)


def stored_step(step: Any) -> Part:
    name = type(step).__name__
    if name not in _LAYOUTS or type(step) is not _class_named(name):
        raise ValueError(
            f"A model file cannot hold the step {name}; before the SVM it takes {', '.join(_LAYOUTS)}. "
            "Save the SVM alone, or pickle the pipeline."
        )
    check_is_fitted(step)
    layout = _LAYOUTS[name]
    parameters = {key: getattr(step, key) for key in layout.parameters.split()}
    fields: dict[str, Any] = {"type": name, "parameters": stored_parameters(parameters)}
    arrays = {key: array for key in layout.arrays.split() if (array := getattr(step, f"{key}_")) is not None}
    if name == "SimpleImputer":
        fills_nan = isinstance(step.missing_values, float) and np.isnan(step.missing_values)
        arrays["statistics"] = step.statistics_.astype(np.float64)
        if step.add_indicator or not fills_nan or np.isnan(arrays["statistics"]).any():
            raise ValueError(
                "A model file holds a SimpleImputer only if it fills NaN and adds or drops no feature. "
                "Use add_indicator=False and keep_empty_features=True, or pickle the pipeline."
            )
        fields["precision"] = "float32" if step._fill_dtype == np.float32 else "float64"
    else:
        arrays["rows_seen"] = np.asarray(step.n_samples_seen_, np.float64)
    return Part(fields, arrays)


def restored_step(part: Part, features: int) -> Any:
    name = part.choice("type", _LAYOUTS)
    layout, parameters = _LAYOUTS[name], restored_parameters(part)
    require(set(parameters) == set(layout.parameters.split()), f"parameters of {name}")
    step = _class_named(name)(**parameters)
    # A fit on a token row checks the parameters, and sets whatever this version of scikit-learn keeps in
    # private. It also leaves None in the attributes that these parameters do not need.
    precision = part.choice("precision", ("float32", "float64")) if name == "SimpleImputer" else "float64"
    step.fit(np.zeros((1, 1), precision))
    for key in layout.arrays.split():
        if getattr(step, f"{key}_") is not None:
            setattr(step, f"{key}_", part.array(key, "f2 f4 f8", features))
    if name != "SimpleImputer":
        by_feature = np.ndim(part.arrays.get("rows_seen", 0))  # where the training data had NaN
        step.n_samples_seen_ = part.array("rows_seen", "f8", *[features] * by_feature)[()]
    return step
