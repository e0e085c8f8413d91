"""How good predictions are. The keys are those of `evaluate --json`."""

import warnings
from typing import Any

import numpy as np
from sklearn import metrics

from ..inspection.class_scores import ClassScores, comparable
from .scoring import Answers

#: The figures that are better when they are less.
LOSSES = ("rmse", "mae", "hamming_loss")
_CURVES = ("pr_auc", "roc_auc")


def metrics_of(answers: Answers, positive: Any) -> dict[str, Any]:
    """Precision, recall, F1 and PR-AUC are those of the class `positive`, or else means over the classes."""
    y, predicted, weights = answers.y, answers.predicted, answers.weights
    if answers.classes is None:
        return _regression_metrics(y, predicted, weights)
    scores = answers.class_scores
    if scores.is_multilabel:
        overall = _multilabel_metrics(y, predicted, scores)
    else:
        overall = _confusion_metrics(y, predicted, answers.classes, weights)
    return overall | _class_metrics(scores, positive, len(overall.get("unknown_labels", ())))


def one_metric(answers: Answers, positive: Any, name: str) -> float:
    """One of `metrics_of`. An area is computed alone, since the others can cost more than predicting."""
    if name not in _CURVES:
        return metrics_of(answers, positive)[name]
    scores = answers.class_scores
    return _area(scores.areas(name), scores, positive)


def _area(areas: np.ndarray, scores: ClassScores, positive: Any) -> float:
    """That of the positive class, or else the mean of those that are defined."""
    if positive is not None:
        return areas[scores.classes.index(positive)]
    return np.nan if np.isnan(areas).all() else np.nanmean(areas)


def _regression_metrics(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    mean = np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape)
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "baseline_rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if np.ptp(y) else np.nan,
    }


def _class_metrics(scores: ClassScores, positive: Any, unknown: int) -> dict[str, Any]:
    """`unknown` counts the file's classes that the model lacks, whose rates are 0."""
    rates, areas = scores.rates(), {curve: scores.areas(curve) for curve in _CURVES}
    # As in scikit-learn, a class counts if it is in the file or predicted, and an undefined rate is then 0.
    counted = np.count_nonzero(~np.isnan(rates["f1"])) + unknown
    means = {name: np.nansum(rate) / counted if counted else np.nan for name, rate in rates.items()}
    macro = {f"{name}_macro": mean for name, mean in means.items()}
    areas["baseline_pr_auc"] = np.where(np.isnan(areas["pr_auc"]), np.nan, scores.shares)
    by_class = {"rows": scores.totals(scores.members), **rates, **areas}
    if positive is not None:
        means = {name: rate[scores.classes.index(positive)] for name, rate in rates.items()}
    chosen = means | {name: _area(values, scores, positive) for name, values in areas.items()}
    table = [
        {"class": label, **{name: values[place] for name, values in by_class.items()}}
        for place, label in enumerate(scores.classes)
    ]
    return {"positive_class": positive, **chosen, **macro, "by_class": table}


def _multilabel_metrics(y: np.ndarray, predicted: np.ndarray, scores: ClassScores) -> dict[str, Any]:
    return {
        "accuracy": metrics.accuracy_score(y, predicted, sample_weight=scores.weights),
        "hamming_loss": metrics.hamming_loss(y, predicted, sample_weight=scores.weights),
        **{f"{name}_micro": rate for name, rate in scores.rates(pooled=True).items()},
    }


def _confusion_metrics(
    y: np.ndarray, predicted: np.ndarray, classes: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    classes, y, predicted = map(comparable, (classes, y, predicted))
    labels = np.union1d(classes, y)
    truth, guesses = (np.searchsorted(labels, values) for values in (y, predicted))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes that the file lacks
        confusion = metrics.confusion_matrix(
            truth, guesses, labels=np.arange(len(labels)), sample_weight=weights
        )
        balanced = metrics.balanced_accuracy_score(truth, guesses, sample_weight=weights)
        mcc = metrics.matthews_corrcoef(truth, guesses, sample_weight=weights)
    totals = confusion.sum(axis=1)
    return {
        "accuracy": confusion.trace() / totals.sum(),
        "baseline_accuracy": totals.max() / totals.sum(),
        "majority_class": labels[totals.argmax()],
        "balanced_accuracy": balanced,
        "mcc": mcc,
        "labels": labels,
        "unknown_labels": np.setdiff1d(labels, classes),
        "confusion_matrix": confusion,
    }
