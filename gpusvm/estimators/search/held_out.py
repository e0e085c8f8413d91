"""An estimator for scorers, over decision values that a batch has already computed."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from ..base import BaseSVM
from ..classifiers import BaseClassifier


def _mirrored(method: Any) -> Any:
    """Scorers choose by which methods an estimator has."""
    return available_if(lambda self: hasattr(self.svm, method.__name__))(method)


class HeldOutEstimator(BaseEstimator):
    """Answers as `svm` would, fitted, but takes rows x outputs of decision values in the place of X."""

    def __init__(self, svm: BaseSVM, decoder: Any) -> None:
        self.svm, self.decoder = svm, decoder

    def __sklearn_tags__(self) -> Any:
        return self.svm.__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, *arguments: Any) -> None:
        """A Pipeline takes no last step without this method."""
        raise TypeError("Decision values cannot be trained on.")

    @property
    def classes_(self) -> np.ndarray:
        return self.decoder.classes

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.decoder.predict(values, isinstance(self.svm, BaseClassifier) and self.svm._breaks_ties())

    @_mirrored
    def decision_function(self, values: np.ndarray) -> np.ndarray:
        return self.decoder.scores(values, getattr(self.svm, "decision_function_shape", None) == "ovo")

    @_mirrored
    def predict_proba(self, values: np.ndarray) -> np.ndarray:
        return self.decoder.probabilities(values)

    @_mirrored
    def score(self, values: np.ndarray, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if is_classifier(self) else r2_score
        return metric(y, self.predict(values), sample_weight=sample_weight)
