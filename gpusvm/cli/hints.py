"""Advice on the two commonest ways to get a poor model: unscaled features, and a constant prediction."""

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from ..estimators.linear import LinearSVM
from ..files.data.dataset import Dataset
from ..files.data.labels import target_spread
from ..files.data.schema import Schema
from ..files.errors import quoted
from ..files.models.steps import svm_of
from .description import preprocessing_names
from .messages import flag, say

_SAMPLE_ROWS = 500
_WILD_RATIO = 100  # between two features' ranges
_WILD_RANGE = 100  # of one feature, where γ does not adapt to it
_FLAT_SHARE = 0.05  # of the targets' spread; such predictions explain under 1% of their variance
_FLAT_SCORES = 0.01  # the margins are at ±1


def _sample(data: Dataset, rows: int = _SAMPLE_ROWS) -> np.ndarray:
    order = np.random.default_rng(0).permutation(data.n_rows)
    return (order if data.sample_weight is None else order[data.sample_weight[order] > 0])[:rows]


def hint_at_scaling(svm: Any, data: Dataset, schema: Schema) -> None:
    X = data.X[_sample(data)].astype(np.float64)
    if data.sparse:  # of the columns in use, since the others may be millions
        columns, places = np.unique(X.indices, return_inverse=True)
        low, high = np.zeros((2, len(columns)))
        np.fmin.at(low, places, X.data)
        np.fmax.at(high, places, X.data)
    else:
        columns, low, high = np.arange(X.shape[1]), np.fmin.reduce(X), np.fmax.reduce(X)
    if svm.kernel == "precomputed" or not (varies := high > low).any():
        return
    setting: Any = getattr(svm, "gamma", "scale")
    gamma = {"scale": 0, "auto": 1 / X.shape[1]}.get(setting, setting)
    with np.errstate(over="ignore", invalid="ignore"):
        columns, ranges = columns[varies], (high - low)[varies]
        ignores_size = svm.kernel == "linear" or gamma * (ranges @ ranges) > _WILD_RANGE**2
    # A quartile, so that the nearly blank corners of images do not count.
    wide, narrow = np.argsort(ranges, kind="stable")[[-1, (len(ranges) - 1) // 4]]
    first, second = (
        f"feature {quoted(schema.feature_name(columns[at]))} spans {ranges[at]:.3g}" for at in (wide, narrow)
    )
    if ranges[wide] / _WILD_RATIO > ranges[narrow]:
        say("Hint", f"{first} and {second}, so the first drowns the second; try --scale standard")
    elif ranges[wide] > _WILD_RANGE and ignores_size:
        say("Hint", f"{first}; try --scale standard if the fit is poor or slow")


def is_nearly_constant(regressor: Any, data: Dataset) -> bool:
    sample: Any = data.take(_sample(data))
    spread, variation = target_spread(sample.y), np.std(regressor.predict(sample.X), axis=0).max()
    return variation < _FLAT_SHARE * spread <= np.ptp(sample.y.astype(np.float64))  # the targets do vary


def hint_at_constant_fit(model: Any, data: Dataset, given: Collection[str], is_tuned: bool) -> None:
    """`given` names the parameters that the user set. An unconverged fit has a warning of its own."""
    if svm_of(model).fit_status_ or data.y is None:
        return
    if is_regressor(model) and is_nearly_constant(model, data):
        say("Hint", f"the model is nearly constant; {_advice(model, given, is_tuned)}")
    if is_classifier(model):
        # Rows of every class, so that a rare class that the model does find is not missed.
        rows = _sample(data, data.n_rows)
        labels = data.y.reshape(data.n_rows, -1)[rows, 0]
        count = -(-_SAMPLE_ROWS // len(classes := np.unique(labels)))
        rows = np.concatenate([rows[labels == label][:count] for label in classes])
        hint_if_one_class(model, model.predict(data.X[rows]), given, is_tuned)


def hint_if_one_class(
    model: Any, predicted: Any, given: Collection[str] = (), is_tuned: bool = False
) -> None:
    """For rows that are known to be of several classes."""
    if (predicted == predicted[0]).all():
        label = quoted(predicted[0]) if predicted.ndim == 1 else "the same labels"
        advice = _advice(model, given, is_tuned)
        say("Hint", f"the model predicts {label} for all {len(predicted):,} rows tried; {advice}")


def hint_if_flat(model: Any, data: Dataset) -> None:
    """For unlabelled rows that all got one class. That may be right, unless their scores are alike too."""
    if np.ptp(model.decision_function(data.X[_sample(data)]), axis=0).max() < _FLAT_SCORES:
        say("Hint", f"every row has nearly the same score; check the file's units, or {_advice(model)}")


def _advice(model: Any, given: Collection[str] = (), is_tuned: bool = False) -> str:
    """Only what has not been tried on this model."""
    svm = svm_of(model)
    suspects = [flag(name) for name in ("C", "epsilon", "tol", "gamma") if name in given]
    is_scaled = svm.kernel == "precomputed" or any("Scaler" in name for name in preprocessing_names(model))
    cures = {
        f"the default {' and '.join(suspects)}": suspects,
        "--scale standard": not is_scaled,
        "--class-weight balanced": is_classifier(svm) and svm.class_weight != "balanced",
        f"-e {'svc' if is_classifier(svm) else 'svr'}": isinstance(svm, LinearSVM),
        "-k rbf": svm.kernel not in ("rbf", "precomputed") and not isinstance(svm, LinearSVM),
        "features that say more of the target" if is_tuned else "what gpusvm tune finds": True,
    }
    return "try training with " + ", or ".join(cure for cure, applies in cures.items() if applies)
