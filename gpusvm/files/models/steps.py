"""A model's steps: those that prepare the features, the SVM, and any scaler of the targets."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gpusvm.estimators.interval_wrappers import scales_target


def steps_of(model: Any) -> list[Any]:
    """In order, with a TransformedTargetRegressor before the steps of its fitted regressor."""
    if isinstance(model, Pipeline):
        *front, last = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [*front, *steps_of(last)]
    return [model, *steps_of(model.regressor_)] if scales_target(model) else [model]


def svm_of(model: Any) -> Any:
    return steps_of(model)[-1]


def feature_steps(model: Any) -> list[Any]:
    return [step for step in steps_of(model)[:-1] if not scales_target(step)]


def target_scalers(model: Any) -> list[Any]:
    """In the order in which they turn the SVM's predictions into the model's."""
    return [step.transformer_ for step in reversed(steps_of(model)) if scales_target(step)]


def svm_input(model: Any, X: Any) -> Any:
    """X as `svm_of(model)` takes it."""
    for step in feature_steps(model):
        X = step.transform(X)
    return X


def in_target_units(model: Any, predictions: np.ndarray) -> np.ndarray:
    """What the model predicts where its SVM gives `predictions`."""
    columns = predictions.reshape(len(predictions), -1)
    for scaler in target_scalers(model):
        columns = scaler.inverse_transform(columns)
    return columns.reshape(predictions.shape)


def output_count(model: Any) -> int:
    """Predictions for one row: more than 1 for a multi-label or multi-output model, fitted in Python."""
    fitted = svm_of(model).model_
    return 1 if fitted.class_decoder and fitted.decoder.scheme != "multilabel" else len(fitted.summaries)
