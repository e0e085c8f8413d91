"""GridSearchCV and RandomizedSearchCV: scikit-learn's classes, with a `fit` that trains in batches."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.model_selection import ParameterGrid, ParameterSampler, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import indexable
from sklearn.utils.validation import _check_method_params

from ..source import host_array
from .judges import Scoring
from .runner import converged, run_trials
from .study import Candidate, Findings, Result, Study, Trial, svms_within
from .validation import in_order, numbered_splits, settle_failures

#: Candidates times splits. Their results alone take about a gigabyte.
MOST_FITS = 1_000_000


def grid_edges(tried: Sequence[Mapping[str, Any]], best: Mapping[str, Any]) -> dict[str, str]:
    """The parameters whose best value is the "lowest" or "highest" of three or more, and could go further."""
    edges: dict[str, str] = {}
    for name, value in best.items():
        values = {point[name] for point in tried if isinstance(point.get(name), Real)}
        can_go_further = isinstance(value, Real) and value not in (0, math.inf)
        if can_go_further and len(values) >= 3 and value in (min(values), max(values)):
            edges[name] = "lowest" if value == min(values) else "highest"
    return edges


class _BatchedSearch(BaseSearchCV):
    def _points(self) -> Any:
        """The parameter settings to try, as an iterable that knows its length."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """As in scikit-learn. It also sets `cv_results_["converged"]` and `best_on_edge_`."""
        self._validate_params()
        has_svm = any(svms_within(self.get_params(deep=False)))
        # Callbacks follow one fit at a time, which only scikit-learn's own loop gives them.
        if has_svm and not getattr(self, "_skl_callbacks", None):
            self._fit_in_batches(X, host_array(y), params)
        else:
            super().fit(X, y, **params)
        self.best_on_edge_ = grid_edges(self.cv_results_["params"], getattr(self, "best_params_", {}))
        if self.verbose:
            for name, side in self.best_on_edge_.items():
                print(f"The best {name} is the {side} that was tried; a better one may lie beyond it.")
        return self

    def _fit_in_batches(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        scorer, metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params))
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        self.n_splits_ = cv.get_n_splits(X, y, **routed.splitter.split)
        candidates = self._candidates()

        judge = Scoring(scorer, X, routed.scorer.score, self.error_score, self.return_train_score)
        splits = numbered_splits(cv.split(X, y, **routed.splitter.split), y)
        trials = (Trial(number, split) for split in splits for number in range(len(candidates)))
        count = len(candidates) * self.n_splits_
        results = in_order(self._run(Study(candidates, X, routed.estimator.fit, judge), trials, count))
        if len(results) != count or not count:
            raise ValueError(
                f"{len(results)} fits were performed for {len(candidates)} candidates and {self.n_splits_} "
                "splits. Is either empty, or are cv.split and cv.get_n_splits inconsistent?"
            )
        self._tabulate([dict(candidate.parameters) for candidate in candidates], results)
        self.scorer_ = scorer._scorers if isinstance(scorer, _MultimetricScorer) else scorer
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(results[0]["test_scores"])
            metric = self.refit
        if self.refit or not self.multimetric_:
            self._choose(metric)
        if self.refit:
            self._refit(X, y, routed.estimator.fit)

    def _run(self, study: Study, trials: Iterable[Trial], count: int) -> Findings:
        return run_trials(study, trials, count, self.n_jobs, self.verbose)

    def _with(self, parameters: Mapping[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def _candidates(self) -> list[Candidate]:
        points = self._points()
        count = points.__len__()  # `len` overflows on an absurd grid
        if count * self.n_splits_ > MOST_FITS:
            raise ValueError(
                f"{count:,} candidates on {self.n_splits_:,} splits make {count * self.n_splits_:,} fits; "
                f"the limit is {MOST_FITS:,}. Use a coarser grid, or a randomized search with fewer draws."
            )
        return [Candidate(self._with(point), point) for point in points]

    def _tabulate(self, points: list[dict[str, Any]], results: list[Result]) -> None:
        settle_failures(results, self.scoring, self.error_score)
        flags = np.reshape([converged(result) for result in results], (len(points), -1)).all(axis=1)
        self.cv_results_ = self._format_results(points, self.n_splits_, results, {"converged": flags})
        self.multimetric_ = isinstance(results[0]["test_scores"], dict)

    def _choose(self, metric: str) -> None:
        self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, fit_params: Mapping[str, Any]) -> None:
        self.best_estimator_, started = self._with(self.best_params_), time.perf_counter()
        self.best_estimator_.fit(*([X] if y is None else [X, y]), **fit_params)
        self.refit_time_ = time.perf_counter() - started
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_


class GridSearchCV(_BatchedSearch, model_selection.GridSearchCV):
    """`sklearn.model_selection.GridSearchCV`, with the fits of all folds and grid points in shared batches.

    `cv_results_["converged"]` says whether all of a candidate's fits were certified. `best_on_edge_` maps
    each parameter whose best value is on the grid's edge to "lowest" or "highest".
    """

    def _points(self) -> Any:
        return ParameterGrid(self.param_grid)


class RandomizedSearchCV(_BatchedSearch, model_selection.RandomizedSearchCV):
    """`sklearn.model_selection.RandomizedSearchCV`, batched and with the additions of `GridSearchCV`."""

    def _points(self) -> Any:
        return ParameterSampler(self.param_distributions, self.n_iter, random_state=self.random_state)
