"""The two things that a search does with a trained candidate: score it, or keep its predictions."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from traceback import format_exception
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.model_selection._validation import _enforce_prediction_order, _score
from sklearn.utils.validation import _check_method_params

from ..classifiers import SVC, NuSVC
from .study import Result, Split, rows_of


def _only_asks_for_answers(scorer: Any) -> bool:
    """True of scikit-learn's own scorers. A user's function may do anything with an estimator."""
    if type(scorer) is _MultimetricScorer:
        return all(map(_only_asks_for_answers, scorer._scorers.values()))
    return type(scorer) in (_Scorer, _PassthroughScorer)


def _accuracy(estimator: Any, X: Any, y: Any) -> float:
    """Without scikit-learn's checks of the labels, which take longer than a small fit."""
    return np.count_nonzero(estimator.predict(X) == np.asarray(y)) / len(y)


@dataclass(frozen=True)
class Scoring:
    scorer: Any
    X: Any  # only to tell which of `score_params` have a value for each row
    score_params: Mapping[str, Any]
    error_score: str | float = "raise"
    train_scores: bool = False
    keeps_estimator: bool = False

    @cached_property
    def needs_model(self) -> bool:
        return self.keeps_estimator or not _only_asks_for_answers(self.scorer)

    def judged_rows(self, split: Split) -> list[np.ndarray]:
        return [split.test, split.train] if self.train_scores else [split.test]

    def verdict(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        started = time.perf_counter()
        result = {"test_scores": self._score(estimator, inputs[0], split.y, split.test)}
        result["score_time"] = time.perf_counter() - started
        if self.train_scores:
            result["train_scores"] = self._score(estimator, inputs[1], split.y, split.train)
        return self._completed(result, estimator, None)

    def failure(self, estimator: Any, error: Exception) -> Result:
        if self.error_score == "raise":
            raise error
        scores: Any = self.error_score
        if isinstance(self.scorer, _MultimetricScorer):
            scores = dict.fromkeys(self.scorer._scorers, scores)
        result = {"test_scores": scores, "score_time": 0.0}
        if self.train_scores:
            result["train_scores"] = scores
        return self._completed(result, estimator, "".join(format_exception(error)))

    def _completed(self, result: Result, estimator: Any, error: str | None) -> Result:
        return {**result, "fit_error": error, **({"estimator": estimator} if self.keeps_estimator else {})}

    def _score(self, estimator: Any, X: Any, y: Any, rows: np.ndarray) -> Any:
        y = rows_of(y, rows)
        scorer = _accuracy if self._is_plain_accuracy(estimator) and np.ndim(y) == 1 else self.scorer
        params = _check_method_params(self.X, self.score_params, rows)
        return _score(estimator, X, y, scorer, params, self.error_score)

    def _is_plain_accuracy(self, estimator: Any) -> bool:
        scorer = self.scorer
        if self.score_params or type(estimator) not in (SVC, NuSVC):
            return False
        if type(scorer) is _Scorer:
            return scorer._score_func is accuracy_score and scorer._sign == 1 and not scorer._kwargs
        return type(scorer) is _PassthroughScorer


@dataclass(frozen=True)
class Predicting:
    """`classes` is their number in all of y, for the methods that give each a column."""

    method: str
    classes: int | None
    needs_model = False

    def judged_rows(self, split: Split) -> list[np.ndarray]:
        return [split.test]

    def verdict(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        answers = getattr(estimator, self.method)(inputs[0])
        if self.classes is not None:
            answers = _enforce_prediction_order(estimator.classes_, answers, self.classes, self.method)
        return {"answers": answers}

    def failure(self, estimator: Any, error: Exception) -> Result:
        raise error
