"""scikit-learn's cross-validation functions, with all folds and permutations in shared batches."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import _validation, check_cv
from sklearn.utils import check_random_state, indexable
from sklearn.utils._param_validation import validate_params
from sklearn.utils.metadata_routing import _routing_enabled
from sklearn.utils.validation import _num_samples

from ..source import host_array
from .judges import Predicting, Scoring
from .runner import converged, run_trials
from .study import Candidate, Findings, Judge, Result, Split, Study, Trial, svms_within

MOST_PERMUTATIONS = 1_000_000


def numbered_splits(pairs: Iterable[tuple[Any, Any]], y: Any) -> Iterator[Split]:
    return (Split.of(number, y, train, test) for number, (train, test) in enumerate(pairs))


def in_order(findings: Findings) -> list[Result]:
    """The results by candidate, then by split."""
    results = {(trial.candidate, trial.split.number): result for trial, result in findings}
    return [results[key] for key in sorted(results)]


def settle_failures(results: list[Result], scoring: Any, error_score: str | float) -> None:
    """Warn of the fits that failed, or raise if all did."""
    _validation._warn_or_raise_about_fit_failures(results, error_score)
    if callable(scoring):  # only a fit that worked shows whether it returns several scores
        _validation._insert_error_scores(results, error_score)


def _in_place_of(original: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Check arguments as scikit-learn's function does, and leave to it other models and routed metadata."""

    def decorate(batched: Callable[..., Any]) -> Callable[..., Any]:
        checked = validate_params(original._skl_parameter_constraints, prefer_skip_nested_validation=False)

        @checked
        @wraps(batched)
        def choose(*arguments: Any, **keywords: Any) -> Any:
            given = inspect.signature(batched).bind(*arguments, **keywords).arguments
            routed = _routing_enabled() and (given.get("params") or given.get("groups") is not None)
            is_ours = any(svms_within(given["estimator"])) and not routed
            return (batched if is_ours else original)(*arguments, **keywords)

        return choose

    return decorate


def _run(
    estimator: Any, X: Any, params: dict[str, Any] | None, judge: Judge,
    splits: Iterable[Split], count: int, n_jobs: int | None, verbose: int,
) -> Findings:  # fmt: skip
    study = Study([Candidate(clone(estimator), {})], X, params or {}, judge)
    return run_trials(study, (Trial(0, split) for split in splits), count, n_jobs, verbose)


@_in_place_of(model_selection.cross_validate)
def cross_validate(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, scoring: Any = None, cv: Any = None,
    n_jobs: int | None = None, verbose: int = 0, params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs", return_train_score: bool = False, return_estimator: bool = False,
    return_indices: bool = False, error_score: str | float = np.nan,
) -> dict[str, Any]:  # fmt: skip
    """`sklearn.model_selection.cross_validate`. The key "converged" says which fits were certified."""
    X, y = indexable(X, host_array(y))
    cv = check_cv(cv, y, classifier=is_classifier(estimator))
    scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
    judge = Scoring(scorer, X, {}, error_score, return_train_score, return_estimator)
    pairs = list(cv.split(X, y, groups))
    results = in_order(
        _run(estimator, X, params, judge, numbered_splits(pairs, y), len(pairs), n_jobs, verbose)
    )
    settle_failures(results, scoring, error_score)

    columns = _validation._aggregate_score_dicts(results)
    table = {name: columns[name] for name in ("fit_time", "score_time", "estimator") if name in columns}
    if return_indices:
        table["indices"] = dict(zip(("train", "test"), zip(*pairs, strict=True), strict=True))
    for side in ("test", "train") if return_train_score else ("test",):
        scores = _validation._normalize_score_results(columns[f"{side}_scores"])
        table |= {f"{side}_{name}": values for name, values in scores.items()}
    return {**table, "converged": np.array([converged(result) for result in results])}


@_in_place_of(model_selection.cross_val_score)
def cross_val_score(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, scoring: Any = None, cv: Any = None,
    n_jobs: int | None = None, verbose: int = 0, params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs", error_score: str | float = np.nan,
) -> np.ndarray:  # fmt: skip
    """`sklearn.model_selection.cross_val_score`."""
    return cross_validate(
        estimator, X, y, groups=groups, scoring={"score": check_scoring(estimator, scoring)}, cv=cv,
        n_jobs=n_jobs, verbose=verbose, params=params, error_score=error_score,
    )["test_score"]  # fmt: skip


@_in_place_of(model_selection.cross_val_predict)
def cross_val_predict(
    estimator: Any, X: Any, y: Any = None, *, groups: Any = None, cv: Any = None, n_jobs: int | None = None,
    verbose: int = 0, params: dict[str, Any] | None = None, pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:  # fmt: skip
    """`sklearn.model_selection.cross_val_predict`."""
    X, y = indexable(X, host_array(y))
    pairs = list(check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups))
    tested = np.concatenate([test for _, test in pairs])
    if not np.array_equal(np.sort(tested), np.arange(_num_samples(X))):
        raise ValueError("cross_val_predict only works for partitions: each row must be tested exactly once.")
    classes = None
    if method != "predict" and is_classifier(estimator) and np.ndim(y) == 1:
        # Numbered, the classes say which columns a fold that lacks one has filled.
        names, y = np.unique(y, return_inverse=True)
        classes = len(names)
    judge = Predicting(method, classes)
    results = in_order(
        _run(estimator, X, params, judge, numbered_splits(pairs, y), len(pairs), n_jobs, verbose)
    )
    answers, by_row = [result["answers"] for result in results], np.argsort(tested)
    if isinstance(answers[0], list):  # MultiOutputClassifier has an array for each target
        return [np.concatenate(target)[by_row] for target in zip(*answers, strict=True)]
    return np.concatenate(answers)[by_row]


@_in_place_of(model_selection.permutation_test_score)
def permutation_test_score(
    estimator: Any, X: Any, y: Any, *, groups: Any = None, cv: Any = None, n_permutations: int = 100,
    n_jobs: int | None = None, random_state: Any = 0, verbose: int = 0, scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, np.ndarray, float]:  # fmt: skip
    """`sklearn.model_selection.permutation_test_score`, with the same permutations for the same seed."""
    if n_permutations > MOST_PERMUTATIONS:
        raise ValueError(f"n_permutations is {n_permutations:,}, and the limit is {MOST_PERMUTATIONS:,}.")
    X, y, groups = indexable(X, host_array(y), groups)
    cv, random = check_cv(cv, y, classifier=is_classifier(estimator)), check_random_state(random_state)
    judge, folds = Scoring(check_scoring(estimator, scoring), X, {}), cv.get_n_splits(X, y, groups)

    def splits() -> Iterator[Split]:
        for turn in range(n_permutations + 1):
            labels = _validation._shuffle(y, groups, random) if turn else y
            for fold, (train, test) in enumerate(cv.split(X, labels, groups)):
                yield Split.of(turn * folds + fold, labels, train, test)

    scores = np.full((n_permutations + 1, folds), np.nan)
    for trial, result in _run(estimator, X, params, judge, splits(), scores.size, n_jobs, verbose):
        scores.flat[trial.split.number] = result["test_scores"]
    means = scores.mean(axis=1)
    return means[0], means[1:], (np.count_nonzero(means[1:] >= means[0]) + 1) / (n_permutations + 1)
