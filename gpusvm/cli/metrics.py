"""How good predictions are. The keys are those of `evaluate --json`. Import this inside a command."""

import warnings
from typing import Any

import numpy as np
from sklearn import metrics

from ..estimators.targets import MOST_CLASSES


def regression_metrics(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    mean = np.full(len(y), np.average(y, weights=weights))
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "baseline_rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if np.ptp(y) else np.nan,
    }


def classification_metrics(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """`scores` has a column for each of the model's `classes`, or is that of the second of two."""
    classes, y, predicted = (
        array.astype(str) if array.dtype.kind in "OS" else array for array in (classes, y, predicted)
    )
    labels = np.union1d(classes, y)
    if len(labels) > 2 * MOST_CLASSES:
        raise ValueError(f"the target has {len(np.unique(y)):,} different values; check --target")
    truth, guesses, known = (np.searchsorted(labels, values) for values in (y, predicted, classes))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes that the file lacks
        confusion = metrics.confusion_matrix(
            truth, guesses, labels=np.arange(len(labels)), sample_weight=weights
        )
        balanced = metrics.balanced_accuracy_score(truth, guesses, sample_weight=weights)
        mcc = metrics.matthews_corrcoef(truth, guesses, sample_weight=weights)
    totals = confusion.sum(axis=1)
    by_class = [(known[1], scores)] if scores.ndim == 1 else zip(known, scores.T, strict=True)
    areas = [
        metrics.roc_auc_score(truth == label, column, sample_weight=weights)
        for label, column in by_class
        if totals[label] and np.count_nonzero(totals) > 1
    ]
    return {
        "accuracy": confusion.trace() / totals.sum(),
        "baseline_accuracy": totals.max() / totals.sum(),
        "majority_class": labels[totals.argmax()],
        "balanced_accuracy": balanced,
        "mcc": mcc,
        "roc_auc": np.mean(areas) if areas else np.nan,
        "labels": labels,
        "unknown_labels": np.setdiff1d(labels, classes),
        "confusion_matrix": confusion,
    }
