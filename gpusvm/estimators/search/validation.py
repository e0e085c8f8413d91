"""scikit-learn's cross-validation functions, with all folds and permutations in shared batches."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from ...sklearn_compat import check_arguments, row_count, shuffled_within_groups
from .evaluators import Predicting, Result, Scoring
from .grouping import ROUTED_METADATA, gains_from_batching
from .runner import converged, run_trials, warn_of_no_batching
from .splits import Split, numbered_splits, splittable, splittable_params
from .study import Candidate, Study, Trial, TrialResults, svms_within

#: As many as a search may have fits. The p-value is then as fine as 1e-6.
MOST_PERMUTATIONS = 1_000_000


def in_order(results: TrialResults) -> list[Result]:
    """The results by candidate, then by split."""
    by_trial = {(trial.candidate, trial.split.number): result for trial, result in results}
    return [by_trial[key] for key in sorted(by_trial)]


def _in_place_of(original: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Check arguments as scikit-learn's function does, and leave to it other models and routed metadata."""

    def decorate(batched: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(batched)
        def choose(*arguments: Any, **keywords: Any) -> Any:
            given = inspect.signature(batched).bind(*arguments, **keywords).arguments
            check_arguments(original, given)
            has_metadata = given.get("params") or given.get("groups") is not None
            is_routed = has_metadata and get_config()["enable_metadata_routing"]
            if is_routed and gains_from_batching(given["estimator"]):
                warn_of_no_batching(ROUTED_METADATA)
            is_ours = any(svms_within(given["estimator"])) and not is_routed
            return (batched if is_ours else original)(*arguments, **keywords)

        return choose

    return decorate


def _run(
    estimator: Any, X: Any, params: dict[str, Any] | None, evaluator: Scoring | Predicting,
    splits: Iterable[Split], count: int, n_jobs: int | None, verbose: int,
) -> TrialResults:  # fmt: skip
    study = Study([Candidate(clone(estimator), {})], X, splittable_params(params), evaluator)
    return run_trials(study, (Trial(0, split) for split in splits), count, n_jobs, verbose)


@_in_place_of(model_selection.cross_validate)
def cross_validate(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, scoring: Any = None, cv: Any = None,
    n_jobs: int | None = None, verbose: int = 0, params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs", return_train_score: bool = False, return_estimator: bool = False,
    return_indices: bool = False, error_score: str | float = np.nan,
) -> dict[str, Any]:  # fmt: skip
    """`sklearn.model_selection.cross_validate`. The key "converged" says which fits were certified."""
    X, y, groups = splittable(X, y, groups)
    cv = check_cv(cv, y, classifier=is_classifier(estimator))
    evaluator = Scoring(estimator, scoring, X, {}, error_score, return_train_score, return_estimator)
    pairs = list(cv.split(X, y, groups))
    if not pairs:
        raise ValueError("cv gave no splits. If it is a generator that was used before, pass a list.")
    results = in_order(
        _run(estimator, X, params, evaluator, numbered_splits(pairs, y), len(pairs), n_jobs, verbose)
    )
    evaluator.score_failures(results)

    table: dict[str, Any] = {
        name: np.array([result[name] for result in results]) for name in ("fit_time", "score_time")
    }
    if return_estimator:
        table["estimator"] = [result["estimator"] for result in results]
    if return_indices:
        table["indices"] = dict(zip(("train", "test"), zip(*pairs, strict=True), strict=True))
    for side in ("test", "train") if return_train_score else ("test",):
        scores = [result[f"{side}_scores"] for result in results]
        by_name = scores if isinstance(scores[0], dict) else [{"score": score} for score in scores]
        table |= {f"{side}_{name}": np.array([row[name] for row in by_name]) for name in by_name[0]}
    return {**table, "converged": np.array([converged(result) for result in results])}


@_in_place_of(model_selection.cross_val_score)
def cross_val_score(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, scoring: Any = None, cv: Any = None,
    n_jobs: int | None = None, verbose: int = 0, params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs", error_score: str | float = np.nan,
) -> np.ndarray:  # fmt: skip
    """`sklearn.model_selection.cross_val_score`."""
    return cross_validate(
        estimator, X, y, groups=groups, scoring={"score": scoring}, cv=cv,
        n_jobs=n_jobs, verbose=verbose, params=params, error_score=error_score,
    )["test_score"]  # fmt: skip


@_in_place_of(model_selection.cross_val_predict)
def cross_val_predict(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, cv: Any = None, n_jobs: int | None = None,
    verbose: int = 0, params: dict[str, Any] | None = None, pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:  # fmt: skip
    """`sklearn.model_selection.cross_val_predict`."""
    X, y, groups = splittable(X, y, groups)
    pairs = list(check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups))
    tested = np.concatenate([test for _, test in pairs])
    if not np.array_equal(np.sort(tested), np.arange(row_count(X))):
        raise ValueError("cross_val_predict only works for partitions: each row must be tested exactly once.")
    has_class_columns = method != "predict" and is_classifier(estimator) and np.ndim(y) == 1
    evaluator = Predicting(method, np.unique(y) if has_class_columns else None)
    results = in_order(
        _run(estimator, X, params, evaluator, numbered_splits(pairs, y), len(pairs), n_jobs, verbose)
    )
    predictions, by_row = [result["predictions"] for result in results], np.argsort(tested)
    if isinstance(predictions[0], list):  # MultiOutputClassifier has an array for each target
        return [np.concatenate(target)[by_row] for target in zip(*predictions, strict=True)]
    return np.concatenate(predictions)[by_row]


@_in_place_of(model_selection.permutation_test_score)
def permutation_test_score(
    estimator: Any, X: Any, y: Any, *, groups: Any = None, cv: Any = None, n_permutations: int = 100,
    n_jobs: int | None = None, random_state: Any = 0, verbose: int = 0, scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, np.ndarray, float]:  # fmt: skip
    """`sklearn.model_selection.permutation_test_score`, with the same permutations for the same seed."""
    if n_permutations > MOST_PERMUTATIONS:
        raise ValueError(f"n_permutations is {n_permutations:,}, and the limit is {MOST_PERMUTATIONS:,}.")
    X, y, groups = splittable(X, y, groups)
    cv, random = check_cv(cv, y, classifier=is_classifier(estimator)), check_random_state(random_state)
    evaluator, folds = Scoring(estimator, scoring, X, {}), cv.get_n_splits(X, y, groups)

    def splits() -> Iterator[Split]:
        for permutation in range(n_permutations + 1):
            labels = shuffled_within_groups(y, groups, random) if permutation else y
            yield from numbered_splits(cv.split(X, labels, groups), labels, permutation * folds)

    scores = np.full((n_permutations + 1, folds), np.nan)
    for trial, result in _run(estimator, X, params, evaluator, splits(), scores.size, n_jobs, verbose):
        scores.flat[trial.split.number] = result["test_scores"]
    means = scores.mean(axis=1)
    return means[0], means[1:], (np.count_nonzero(means[1:] >= means[0]) + 1) / (n_permutations + 1)
