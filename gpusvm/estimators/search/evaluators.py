"""The two things that a search does with a trained candidate: score it, or keep its predictions.

Each evaluator names the sets of `rows` that it asks about, and `evaluate` gets an input for each set. With
`needs_model`, it wants more of an estimator than its answers for those rows.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from traceback import format_exception
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring, get_scorer

from ...sklearn_compat import checked_score, params_for_rows, report_failed_fits, with_all_classes
from ..classifiers import SVC, NuSVC
from ..linear import LinearSVC
from .held_out import HeldOutEstimator
from .splits import Split, rows_of

#: The keys that scikit-learn's result tables are built from, and "ending", which is None if the fit failed.
Result = dict[str, Any]


def metrics_by_name(scoring: Any) -> Mapping[str, Any] | None:
    """The members of a `scoring` argument that lists several metrics."""
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in scoring}
    return scoring if isinstance(scoring, Mapping) else None


def _uses_only_predictions(scoring: Any) -> bool:
    """True of a name and of what `make_scorer` returns. A user's function may do anything with a model."""
    if metrics := metrics_by_name(scoring):
        return all(map(_uses_only_predictions, metrics.values()))
    return scoring is None or isinstance(scoring, str) or type(scoring) is type(get_scorer("accuracy"))


def _accuracy(estimator: Any, X: Any, y: Any) -> float:
    """Without scikit-learn's checks of the labels, which take longer than a small fit."""
    return np.count_nonzero(estimator.predict(X) == np.asarray(y)) / len(y)


@dataclass
class Scoring:
    estimator: Any
    scoring: Any  # as the user gave it
    X: Any  # only to tell which of `score_params` have a value for each row
    score_params: Mapping[str, Any]
    error_score: str | float = "raise"
    train_scores: bool = False
    keeps_estimator: bool = False

    def __post_init__(self) -> None:
        self.scorer = check_scoring(self.estimator, self.scoring, raise_exc=self.error_score == "raise")

    @cached_property
    def needs_model(self) -> bool:
        return self.keeps_estimator or not _uses_only_predictions(self.scoring)

    def rows(self, split: Split) -> list[np.ndarray]:
        return [split.test, split.train] if self.train_scores else [split.test]

    def evaluate(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        started = time.perf_counter()
        result = {"test_scores": self._scores(estimator, inputs[0], split.y, split.test)}
        result["score_time"] = time.perf_counter() - started
        if self.train_scores:
            result["train_scores"] = self._scores(estimator, inputs[1], split.y, split.train)
        return self._completed(result, estimator, None)

    def failure(self, estimator: Any, error: Exception) -> Result:
        """It has no scores until `score_failures` gives it some."""
        if self.error_score == "raise":
            raise error
        return self._completed({"score_time": 0.0}, estimator, "".join(format_exception(error)))

    def score_failures(self, results: list[Result]) -> None:
        """Warn of the fits that failed and give them `error_score`, or raise if all did."""
        report_failed_fits(results, self.error_score)
        # Only a fit that worked shows whether a user's function returns several scores.
        example = next(result["test_scores"] for result in results if result["fit_error"] is None)
        scores = dict.fromkeys(example, self.error_score) if isinstance(example, dict) else self.error_score
        for result in results:
            result.setdefault("test_scores", scores)
            if self.train_scores:
                result.setdefault("train_scores", scores)

    def _completed(self, result: Result, estimator: Any, error: str | None) -> Result:
        return {**result, "fit_error": error, **({"estimator": estimator} if self.keeps_estimator else {})}

    def _scores(self, estimator: Any, X: Any, y: Any, rows: np.ndarray) -> Any:
        y, params = rows_of(y, rows), params_for_rows(self.X, self.score_params, rows)
        svm = getattr(estimator, "svm", estimator)
        is_accuracy = self.scoring in (None, "accuracy") and type(svm) in (SVC, NuSVC, LinearSVC)
        scorer = _accuracy if is_accuracy and np.ndim(y) == 1 and not params else self.scorer
        return checked_score(estimator, X, y, scorer, params, self.error_score)


@dataclass(frozen=True)
class Predicting:
    """`classes` are those of all of y, for the methods that give each a column."""

    method: str
    classes: np.ndarray | None

    @property
    def needs_model(self) -> bool:
        return not hasattr(HeldOutEstimator, self.method)

    def rows(self, split: Split) -> list[np.ndarray]:
        return [split.test]

    def evaluate(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        predictions = getattr(estimator, self.method)(inputs[0])
        if self.classes is not None:
            columns = np.searchsorted(self.classes, estimator.classes_)  # a fold may lack some
            predictions = with_all_classes(columns, predictions, len(self.classes), self.method)
        return {"predictions": predictions}

    def failure(self, estimator: Any, error: Exception) -> Result:
        raise error
