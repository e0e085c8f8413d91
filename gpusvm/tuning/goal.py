"""What a target asks for: classes or a quantity, and the metric by which models are compared."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor

from ..estimators.decisions.thresholds import usual_positive
from ..files.data.labels import looks_like_quantity
from ..files.data.schema import label_kind
from ..files.errors import quoted
from ..sklearn_compat import metric_needs_probabilities

# Choices. Below the first share of the rows, accuracy says little of a class; below the second, ROC-AUC too.
_UNEVEN_SHARE, _RARE_SHARE = 1 / 3, 1 / 5
# The largest of many classes over the smallest. It is the ratio of two classes at the second share.
_UNEVEN_RATIO = 4
# The scorers that take the class 1 as positive, unless they are told another.
_OF_ONE_CLASS: dict[str, tuple[Any, dict[str, Any]]] = {
    "precision": (metrics.precision_score, {}),
    "recall": (metrics.recall_score, {}),
    "f1": (metrics.f1_score, {}),
    "jaccard": (metrics.jaccard_score, {}),
    "average_precision": (
        metrics.average_precision_score,
        {"response_method": ("decision_function", "predict_proba")},
    ),
    "neg_brier_score": (
        metrics.brier_score_loss,
        {"response_method": "predict_proba", "greater_is_better": False},
    ),
}


def positive_of(y: np.ndarray, weights: np.ndarray | None) -> Any:
    """The usual positive class, or None unless there are two classes."""
    classes, places = np.unique(y, return_inverse=True)
    if y.ndim != 1 or len(classes) != 2:
        return None
    return classes.tolist()[usual_positive(classes, np.bincount(places, weights))]


def scoring_for(metric: str, positive: Any) -> Any:
    """The name, or a scorer where the metric depends on which class is positive."""
    if positive is None or metric not in _OF_ONE_CLASS:
        return metric
    function, options = _OF_ONE_CLASS[metric]
    return metrics.make_scorer(function, pos_label=positive, **options)


def is_quantity(y: np.ndarray) -> bool:
    if y.ndim == 2:
        return not np.isin(y, (0, 1)).all()
    if label_kind(y) != "number":
        return False
    values, counts = np.unique(y, return_counts=True)
    return bool((values != np.rint(values)).any()) or looks_like_quantity(counts)


def metric_for(svm: Any, y: Any, given: str | None, positive: Any = None) -> str:
    """A metric that suits the target. A model that needs no training tries it, before any real fit."""
    usual = "r2" if is_regressor(svm) else "accuracy" if is_classifier(svm) else "roc_auc"
    metric = given or usual
    if metric_needs_probabilities(metric) and not hasattr(svm, "predict_proba"):
        raise ValueError(f"--metric {metric} needs a classifier with --probability")
    if given and y.ndim == 1:
        dummy = DummyRegressor() if is_regressor(svm) else DummyClassifier()
        try:
            with warnings.catch_warnings(action="ignore"):
                metrics.get_scorer(scoring_for(metric, positive))(dummy.fit(y, y), y, y)
        except (ValueError, AttributeError):
            other = "neg_mean_absolute_error" if is_regressor(svm) else "balanced_accuracy or f1_macro"
            raise ValueError(f"--metric {metric} cannot score this target; try {usual}, {other}") from None
    return metric


@dataclass(frozen=True)
class Goal:
    is_regression: bool
    metric: str
    reason: str  # for the metric
    #: Of a target with one class a row. With two, the positive one is last, where scorers expect it.
    classes: np.ndarray | None = None
    is_uneven: bool = False
    decision_metric: str | None = None  # for the predictions, where `metric` judges only their ranking

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, is_regression: bool) -> "Goal":
        if is_regression:
            return cls(True, "r2", "the share of the target's variance that is explained")
        if y.ndim == 2:
            return cls(False, "f1_micro", "it pools the decisions of all labels")
        classes, places = np.unique(y, return_inverse=True)
        shares = (totals := np.bincount(places, weights)) / totals.sum()
        reason = f"{quoted(classes[shares.argmin()])} has only {shares.min():.1%} of the rows"
        if len(classes) == 2 and shares.min() < _UNEVEN_SHARE:
            names = ("average_precision", "f1") if shares.min() < _RARE_SHARE else ("roc_auc", "accuracy")
            return cls(False, names[0], reason, classes[np.argsort(-shares)], True, names[1])
        if shares.max() > _UNEVEN_RATIO * shares.min():
            return cls(False, "balanced_accuracy", reason, classes, True)
        return cls(False, "accuracy", "the classes are of similar size", classes)

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def coded(self, y: np.ndarray) -> np.ndarray:
        """Each label as its place in `classes`."""
        if self.classes is None:
            return y
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, y, sorter=order)]
