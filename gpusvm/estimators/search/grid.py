"""GridSearchCV and RandomizedSearchCV: scikit-learn's classes, with a `fit` that trains in batches."""

import math
import operator
import time
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid, ParameterSampler, check_cv

from ...sklearn_compat import check_parameters, has_callbacks, params_for_rows, results_table, routed_params
from ..interval_wrappers import OffersIntervals
from .evaluators import Scoring, metrics_by_name
from .runner import converged, run_trials, warn_of_no_batching
from .splits import numbered_splits, splittable, splittable_params
from .study import Candidate, Study, Trial, TrialResults, svms_within
from .validation import in_order

#: Candidates times splits. Their results alone take about a gigabyte.
MOST_FITS = 1_000_000

#: The values of the SVMs' parameters that have nothing beyond them, apart from 0 and infinity.
_ENDS = {"nu": 1, "degree": 1, "max_iter": -1}


def grid_edges(
    tried: Sequence[Mapping[str, Any]], best: Mapping[str, Any], tied: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    """The parameters whose best value is the "lowest" or "highest" of three or more, and could go further.

    `tied` are the points that score as well as the best. With another value among them, the score is level.
    """
    edges: dict[str, str] = {}
    for name, value in best.items():
        if not isinstance(value, Real) or value in (0, math.inf, _ENDS.get(name.rpartition("__")[2])):
            continue
        values = {point[name] for point in tried if isinstance(point.get(name), Real)}
        is_level = any(point.get(name, value) != value for point in tied)
        if len(values) >= 3 and value in (min(values), max(values)) and not is_level:
            edges[name] = "lowest" if value == min(values) else "highest"
    return edges


class _BatchedSearch(OffersIntervals, BaseEstimator):
    """Comes before one of scikit-learn's search classes among the bases."""

    def _points(self) -> Any:
        """The parameter settings to try, as an iterable that knows its length."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """As in scikit-learn. It also sets `cv_results_["converged"]` and `best_on_edge_`."""
        check_parameters(self)
        if not any(svms_within(self.get_params(deep=False))):
            super().fit(X, y, **params)
        elif has_callbacks(self):
            warn_of_no_batching("callbacks follow each fit. Leave them out; verbose=1 shows progress")
            super().fit(X, y, **params)
        else:
            self._fit_in_batches(X, y, splittable_params(params))
        self.best_on_edge_ = self._edges()
        if self.verbose:
            for name, side in self.best_on_edge_.items():
                print(f"The best {name} is the {side} that was tried; a better one may lie beyond it.")
        return self

    def _edges(self) -> dict[str, str]:
        points = self.cv_results_["params"]
        if not hasattr(self, "best_params_"):
            return {}
        # A function that chooses among several metrics leaves no one ranking.
        ranks = self.cv_results_.get(f"rank_test_{self._metric}", np.arange(len(points)))
        tied = [points[number] for number in np.flatnonzero(ranks == ranks[self.best_index_])]
        return grid_edges(points, self.best_params_, tied)

    @property
    def _metric(self) -> str:
        return self.refit if self.multimetric_ else "score"

    def _routed(self, params: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """The keywords for the estimator, the splitter and the scorer."""
        return routed_params(self, params)

    def _fit_in_batches(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        X, y, _ = splittable(X, y)
        fit_params, split_params, score_params = self._routed(params_for_rows(X, params))
        scoring = Scoring(
            self.estimator, self.scoring, X, score_params, self.error_score, self.return_train_score
        )
        self.scorer_ = scoring.scorer
        if metrics := metrics_by_name(self.scoring):
            self._check_refit(metrics)
            self.scorer_ = {name: check_scoring(self.estimator, metric) for name, metric in metrics.items()}
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        self.n_splits_ = cv.get_n_splits(X, y, **split_params)
        candidates = self._candidates()

        splits = numbered_splits(cv.split(X, y, **split_params), y)
        trials = (Trial(number, split) for split in splits for number in range(len(candidates)))
        count = len(candidates) * self.n_splits_
        results = in_order(self._run(Study(candidates, X, fit_params, scoring), trials, count))
        if len(results) != count or not count:
            raise ValueError(
                f"{len(results)} fits were performed for {len(candidates)} candidates and {self.n_splits_} "
                "splits. Is either empty, or are cv.split and cv.get_n_splits inconsistent?"
            )
        scoring.score_failures(results)
        flags = np.reshape([converged(result) for result in results], (len(candidates), -1)).all(axis=1)
        points = [dict(candidate.parameters) for candidate in candidates]
        self.cv_results_ = results_table(self, points, results, {"converged": flags})
        self.multimetric_ = isinstance(results[0]["test_scores"], dict)
        if self.multimetric_:
            self._check_refit(results[0]["test_scores"])
        if self.refit or not self.multimetric_:
            self._choose()
        if self.refit:
            self._refit(X, y, fit_params)

    def _run(self, study: Study, trials: Iterable[Trial], count: int) -> TrialResults:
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

    def _check_refit(self, metrics: Mapping[str, Any]) -> None:
        if self.refit is not False and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key "
                f"({', '.join(metrics)}), a function that picks the best index, or False; not {self.refit!r}."
            )

    def _choose(self) -> None:
        table = self.cv_results_
        if callable(self.refit):
            self.best_index_ = operator.index(self.refit(table))
            if not 0 <= self.best_index_ < len(table["params"]):
                raise IndexError(f"best_index_ index out of range: refit returned {self.best_index_}.")
        else:
            self.best_index_ = table[f"rank_test_{self._metric}"].argmin()
            self.best_score_ = table[f"mean_test_{self._metric}"][self.best_index_]
        self.best_params_ = table["params"][self.best_index_]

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
