"""`predict_interval` through scikit-learn's wrappers, which pass on only the methods that they know."""

from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted


def _inner(model: Any) -> Any:
    """What a wrapper or a search holds, or None."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, TransformedTargetRegressor):
        return getattr(model, "regressor_", model.regressor)
    if isinstance(model, OffersIntervals) or hasattr(model, "best_estimator_"):
        return getattr(model, "best_estimator_", model.estimator)
    return None


def has_intervals(model: Any) -> bool:
    return hasattr(model, "predict_interval") if (inner := _inner(model)) is None else has_intervals(inner)


def predict_interval(model: Any, X: Any, coverage: float = 0.9) -> np.ndarray:
    """That of a regressor, inside any Pipeline, TransformedTargetRegressor or search."""
    if not has_intervals(model):
        raise ValueError("The model has no intervals. Train a regressor with intervals=True.")
    if (inner := _inner(model)) is None:
        return model.predict_interval(X, coverage)
    check_is_fitted(model)
    if isinstance(model, Pipeline) and len(model) > 1:
        X = model[:-1].transform(X)
    ends = predict_interval(inner, X, coverage)
    if not isinstance(model, TransformedTargetRegressor):
        return ends
    sides = [model.transformer_.inverse_transform(ends[..., side].reshape(len(ends), -1)) for side in (0, 1)]
    return np.sort(np.stack(sides, axis=-1).reshape(ends.shape))  # a transform may reverse the order


class OffersIntervals:
    @available_if(has_intervals)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The ends between which that share of new targets lie."""
        return predict_interval(self, X, coverage)


class IntervalPipeline(OffersIntervals, Pipeline):
    pass


class IntervalTargetRegressor(OffersIntervals, TransformedTargetRegressor):
    pass


_OFFERING = {Pipeline: IntervalPipeline, TransformedTargetRegressor: IntervalTargetRegressor}


def scales_target(step: Any) -> bool:
    """Another package's subclass may fit or predict differently."""
    return type(step) in (TransformedTargetRegressor, IntervalTargetRegressor)


def offer_intervals(model: Any) -> None:
    """Give the outermost wrapper `predict_interval`, if its regressor has that."""
    if type(model) in _OFFERING and has_intervals(model):
        model.__class__ = _OFFERING[type(model)]
