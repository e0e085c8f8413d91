"""Scores on rows that no choice has seen, with their sampling errors, beside those of a trivial model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from ..files.data.dataset import Dataset
from ..sklearn_compat import metric_needs_probabilities
from .goal import Goal
from .job import score_weights

# The jackknife leaves out one of this many blocks of rows at a time. Its estimate is then good to a sixth.
_BLOCKS = 20


class HeldOutScore(NamedTuple):
    metric: str
    score: float
    error: float  # the standard error, from the choice of the held-out rows
    baseline: float  # of always predicting the commonest class, or the mean


class _Answers:
    """What a model said of some rows, for scorers. It takes the rows' numbers in the place of X."""

    def __init__(self, model: Any, X: Any, goal: Goal) -> None:
        self._model, self._X, self._goal = model, X, goal
        self._labels = goal.coded(model.predict(X))
        if not goal.is_regression:
            self.classes_ = model.classes_ if goal.classes is None else np.sort(goal.coded(model.classes_))

    @cached_property
    def _scores(self) -> np.ndarray:
        """For the classes in the goal's order."""
        model, goal = self._model, self._goal
        sign = -1 if goal.class_count == 2 and goal.coded(model.classes_)[0] == 1 else 1
        if metric_needs_probabilities(goal.metric):
            return model.predict_proba(self._X)[:, ::sign]
        has_scores = hasattr(model, "decision_function")
        return sign * model.decision_function(self._X) if has_scores else np.zeros(self._labels.shape)

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self._labels[rows]

    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        return self._scores[rows]

    predict_proba = decision_function


class Tested:
    """A fitted model's answers for rows that it has not seen. `trained` are those of its training."""

    def __init__(self, model: Any, goal: Goal, trained: Dataset, data: Dataset) -> None:
        y: Any = trained.y
        dummy = DummyRegressor() if goal.is_regression else DummyClassifier()
        dummy.fit(np.zeros(len(y)), y, trained.sample_weight)
        self.rows, self.trained_rows = data.n_rows, trained.n_rows
        self._data = replace(data, X=np.arange(data.n_rows), y=goal.coded(data.y))  # type: ignore[arg-type]
        self._model, self._dummy = _Answers(model, data.X, goal), _Answers(dummy, self._data.X, goal)
        units = self._data.X if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
        self._blocks = np.random.default_rng(0).permutation(max(units.max() + 1, _BLOCKS))[units] % _BLOCKS

    def score(self, metric: str, without_block: int = -1, is_baseline: bool = False) -> float:
        data = self._data.take(np.flatnonzero(self._blocks != without_block))
        answers = self._dummy if is_baseline else self._model
        try:
            return get_scorer(metric)(answers, data.X, data.y, **score_weights(data, metric))
        except ValueError:  # too few rows or classes are left
            return math.nan


def held_out_score(tests: Sequence[Tested], metric: str) -> HeldOutScore:
    """The mean over folds, since different models' decision values cannot be ranked together."""

    def mean(**options: Any) -> float:
        return float(np.nanmean([tested.score(metric, **options) for tested in tests]))

    partial = [mean(without_block=block) for block in range(_BLOCKS)]
    return HeldOutScore(metric, mean(), math.sqrt((_BLOCKS - 1) * np.nanvar(partial)), mean(is_baseline=True))
