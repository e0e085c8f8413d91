"""Advice on the two commonest ways to get a poor model. Import this inside a command."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..files.data.dataset import Dataset
from ..files.data.schema import Schema
from ..files.errors import quoted
from ..files.models.steps import svm_of
from .messages import say

_SAMPLE_ROWS = 500
_WILD_RATIO = 100  # between two features' ranges
_WILD_RANGE = 100  # of one feature, where γ does not adapt to it
_ADVICE = "--scale standard, a larger -C, another --gamma or --class-weight balanced"


def _sample(data: Dataset, rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(data.n_rows)[:rows]


def hint_at_scaling(svm: Any, data: Dataset, schema: Schema) -> None:
    if svm.kernel == "precomputed":
        return
    X = data.X[_sample(data, _SAMPLE_ROWS)].astype(np.float64)
    if data.sparse:  # of the columns in use, since the others may be millions
        columns, places = np.unique(X.indices, return_inverse=True)
        low, high = np.zeros((2, len(columns)))
        np.fmin.at(low, places, X.data)
        np.fmax.at(high, places, X.data)
    else:
        columns, low, high = np.arange(X.shape[1]), np.fmin.reduce(X), np.fmax.reduce(X)
    with np.errstate(over="ignore"):
        varies = high > low
        columns, ranges = columns[varies], (high - low)[varies]
    if not len(ranges):
        return
    # A quartile, so that the nearly blank corners of images do not count.
    order = np.argsort(ranges, kind="stable")
    wide, narrow = order[-1], order[(len(order) - 1) // 4]
    if ranges[wide] / _WILD_RATIO > ranges[narrow]:
        first, second = (
            f"{quoted(schema.feature_name(columns[at]))} spans {ranges[at]:.3g}" for at in (wide, narrow)
        )
        say(
            "Hint",
            f"feature {first} and feature {second}, so the first drowns the second; try --scale standard",
        )
    elif ranges[wide] > _WILD_RANGE and (svm.gamma != "scale" or svm.kernel == "linear"):
        say(
            "Hint",
            f"the features span up to {ranges[wide]:.3g}; try --scale standard if the fit is poor or slow",
        )


def hint_at_one_class(model: Any, data: Dataset) -> None:
    """Try rows of every class, so that a rare class that the model does find is not missed."""
    if not is_classifier(model) or data.y is None or svm_of(model).fit_status_:  # that has its own warning
        return
    rows = _sample(data, data.n_rows)
    classes, labels = np.unique(data.y[rows], return_inverse=True)
    by_class, starts = rows[np.argsort(labels, kind="stable")], np.bincount(labels).cumsum()
    count = -(-_SAMPLE_ROWS // len(classes))
    rows = np.concatenate([members[:count] for members in np.split(by_class, starts[:-1])])
    hint_if_constant(
        set(model.predict(data.X[rows]).tolist()), f"all {len(rows):,} training rows that were tried"
    )


def hint_if_constant(predicted: set[Any], rows: str) -> None:
    if len(predicted) == 1:
        say("Hint", f"the model predicts {quoted(*predicted)} for {rows}; try training with {_ADVICE}")
