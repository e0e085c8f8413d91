"""How good predictions are. The keys are those of `evaluate --json`."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics


def regression_metrics(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    mean = np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape)
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "baseline_rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if np.ptp(y) else np.nan,
    }


def _mean_roc_auc(members: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> float:
    """Over the columns of the boolean `members` that have both values."""
    areas = [
        metrics.roc_auc_score(truth, column, sample_weight=weights)
        for truth, column in zip(members.T, scores.T, strict=True)
        if 0 < np.average(truth, weights=weights) < 1
    ]
    return float(np.mean(areas)) if areas else np.nan


def multilabel_metrics(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    f1 = partial(metrics.f1_score, y, predicted, sample_weight=weights, zero_division=np.nan)
    return {
        "accuracy": metrics.accuracy_score(y, predicted, sample_weight=weights),
        "hamming_loss": metrics.hamming_loss(y, predicted, sample_weight=weights),
        "f1_micro": f1(average="micro"),
        "f1_macro": f1(average="macro"),
        "roc_auc": _mean_roc_auc(y == 1, scores, weights),
    }


def classification_metrics(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """`scores` has a column for each of the model's `classes`, or is that of the second of two."""
    classes, y, predicted = (
        array.astype(str) if array.dtype.kind in "OS" else array for array in (classes, y, predicted)
    )
    labels = np.union1d(classes, y)
    truth, guesses, known = (np.searchsorted(labels, values) for values in (y, predicted, classes))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes that the file lacks
        confusion = metrics.confusion_matrix(
            truth, guesses, labels=np.arange(len(labels)), sample_weight=weights
        )
        balanced = metrics.balanced_accuracy_score(truth, guesses, sample_weight=weights)
        mcc = metrics.matthews_corrcoef(truth, guesses, sample_weight=weights)
    totals = confusion.sum(axis=1)
    scores = scores.reshape(len(y), -1)
    return {
        "accuracy": confusion.trace() / totals.sum(),
        "baseline_accuracy": totals.max() / totals.sum(),
        "majority_class": labels[totals.argmax()],
        "balanced_accuracy": balanced,
        "mcc": mcc,
        "roc_auc": _mean_roc_auc(truth[:, None] == known[-scores.shape[1] :], scores, weights),
        "labels": labels,
        "unknown_labels": np.setdiff1d(labels, classes),
        "confusion_matrix": confusion,
    }
