"""A model's answers on a labelled file, for `evaluate` and for plots."""

from dataclasses import dataclass, replace
from typing import Any, Self

import click
import numpy as np
from sklearn.base import is_classifier, is_outlier_detector, is_regressor

from ..files.data.labels import as_inliers
from ..files.data.numbered import joined
from ..files.data.options import ReadOptions
from ..files.data.schema import Schema
from ..files.models.steps import output_count, svm_of
from ..inspection.class_scores import ClassScores
from .inputs import Sample, as_model_labels, stream
from .outputs import predict_with


@dataclass(frozen=True)
class Answers:
    """`classes` names the columns of `scores`. A regression has neither."""

    model: Any
    classes: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray | None
    predicted: np.ndarray
    scores: np.ndarray

    @property
    def class_scores(self) -> ClassScores:
        return ClassScores.of(self.classes, self.y, self.predicted, self.scores, self.weights)

    def again(self, rows: np.ndarray, X: Any) -> Self:
        """For some of the rows, were X their features."""
        weights, (predicted, scores) = (
            None if self.weights is None else self.weights[rows],
            _ask(self.model, X),
        )
        return replace(self, y=self.y[rows], weights=weights, predicted=predicted, scores=scores)


def _ask(model: Any, X: Any) -> tuple[np.ndarray, Any]:
    return predict_with(model, X, [] if is_regressor(model) else ["score"])


def answers_on(
    path: str,
    model: Any,
    schema: Schema,
    reading: ReadOptions,
    outlier: str | None,
    sample: Sample | None = None,
) -> Answers:
    """The features are not kept, except by `sample`. A one-class model's labels become 1 and -1."""
    if output_count(model) > 1 and not schema.label_names:
        raise ValueError("the model predicts several targets; score it in Python")
    if is_outlier_detector(model):
        schema = replace(schema, label_kind="text", label_names=())
    elif outlier:
        raise click.UsageError("--outlier applies only to a one-class model.")
    elif hasattr(svm_of(model), "decision_function_shape"):
        svm_of(model).set_params(decision_function_shape="ovr")
    chunks = []
    for chunk in stream(path, schema, reading, labelled=True):
        chunks.append((chunk.y, chunk.sample_weight, *_ask(model, chunk.X)))
        if sample:
            sample.add(chunk)
    y, weights, predicted, scores = map(joined, zip(*chunks, strict=True))
    if weights is not None and not weights.any():
        raise ValueError(f"{path}: every weight is 0; give some rows a positive weight")

    classes = None
    if is_outlier_detector(model):
        classes, y = np.array([-1, 1]), as_inliers(y, outlier)
    elif not is_classifier(model):
        y = y.astype(np.float64)
    elif schema.label_names:
        classes = np.array(schema.label_names)
    else:
        classes, y = model.classes_, as_model_labels(y, model)
    return Answers(model, classes, y, weights, predicted, scores)


def positive_class(answers: Answers, named: str | None) -> Any:
    """The label that `--positive` names. By default, that of a threshold, or else any outliers."""
    if named is not None and answers.classes is None:
        raise click.UsageError("--positive does not apply to a regression model.")
    if answers.classes is None:
        return None
    scores = answers.class_scores
    usual = -1 if is_outlier_detector(answers.model) else None
    if not scores.is_multilabel:
        usual = getattr(svm_of(answers.model), "pos_label_", usual)
    place = scores.positive(usual if named is None else named)
    return None if place is None else scores.classes[place]
