"""Cross-validating a grid on a data file, for `tune` and `train --cv`. Import this inside a command."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from ..estimators.search.grid import GridSearchCV
from ..estimators.search.journal import Journal
from ..estimators.search.runner import run_trials
from ..estimators.search.study import Findings, Study, Trial
from ..files.data.dataset import Dataset
from ..files.models.input_schema import SVM_STEP
from ..files.models.steps import svm_of
from ..sklearn_compat import metric_needs_probabilities, metric_takes_weights
from .messages import say, shows_progress
from .recipe import svm_keywords
from .results import counted


class _Search(GridSearchCV):
    journal: Journal | None = None

    def _routed(self, params: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Weights count in the scores, whatever wraps the SVM and on every version of scikit-learn."""
        fit_params = {name: value for name, value in params.items() if name != "groups"}
        score_params = {}
        if fit_params and metric_takes_weights(self.scoring):
            (score_params["sample_weight"],) = fit_params.values()
        elif fit_params:
            say("Note", f"{self.scoring} cannot use weights, so they count in training only")
        return fit_params, {"groups": params["groups"]}, score_params

    def _run(self, study: Study, trials: Iterable[Trial], count: int) -> Findings:
        def run(waiting: list[Trial]) -> Findings:
            return run_trials(study, waiting, len(waiting), self.n_jobs, shows_progress())

        return run(list(trials)) if self.journal is None else self.journal.run(study, trials, run)


def _metric_for(model: Any, data: Dataset, given: str | None) -> str:
    svm = svm_of(model)
    is_one_class = not is_classifier(svm) and not is_regressor(svm)
    if is_one_class and (data.y is None or set(data.y.tolist()) != {-1, 1}):
        raise ValueError("scoring a one-class model needs a target of 1 for inliers and -1 for outliers")
    metric = given or ("roc_auc" if is_one_class else "accuracy" if is_classifier(svm) else "r2")
    if metric_needs_probabilities(metric) and not hasattr(svm, "predict_proba"):
        raise ValueError(f"--metric {metric} needs a classifier with --probability")
    return metric


def _splitter(model: Any, data: Dataset, folds: int, seed: int) -> Any:
    plain, grouped = (KFold, GroupKFold) if is_regressor(model) else (StratifiedKFold, StratifiedGroupKFold)
    return (plain if data.groups is None else grouped)(folds, shuffle=True, random_state=seed)


def _fingerprint(search: _Search, data: Dataset) -> str:
    model = clone(search.estimator)
    svm_of(model).set_params(device="auto", memory_limit=None)  # a search may resume on another machine
    arrays = (data.X.data, data.X.indices, data.X.indptr) if data.sparse else data.X
    parameters = {name: repr(value) for name, value in svm_of(model).get_params().items()}
    settings = version("gpusvm"), repr(model), parameters, repr(search.cv), search.scoring
    return joblib.hash((settings, arrays, data.y, data.sample_weight, data.groups))


def _without_tracebacks(message: object) -> str:
    """scikit-learn's report of failed fits or scores as its first line and the last error's."""
    lines = str(message).strip().splitlines()
    if not any(line.startswith("Traceback") for line in lines):
        return str(message)
    last_frame = max(number for number, line in enumerate(lines) if line.startswith("  "))
    return " ".join([lines[0], *lines[last_frame + 1 :]])


@contextmanager
def _brief_failures() -> Iterator[None]:
    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
        warnings.showwarning = lambda message, *rest, **more: show(
            _without_tracebacks(message), *rest, **more
        )
        try:
            yield
        except ValueError as error:
            raise ValueError(_without_tracebacks(error)) from error


def cross_validated(
    model: Any, data: Dataset, grid: dict[str, list[Any]], folds: int, metric: str | None, seed: int,
    jobs: int | None = None, journal: Path | None = None,
) -> dict[str, Any]:  # fmt: skip
    """The scores of each point of the SVM's `grid`, best first, under the keys of `--json`."""
    metric = _metric_for(model, data, metric)
    search = _Search(
        model, svm_keywords(model, **grid), scoring=metric, cv=_splitter(model, data, folds, seed),
        refit=False, n_jobs=jobs, return_train_score=True,
    )  # fmt: skip
    if journal:
        search.journal = Journal(journal, _fingerprint(search, data))
        if len(search.journal):
            say("Note", f"resuming with {counted(len(search.journal), 'finished fit')} from {journal}")
    weights = {} if data.sample_weight is None else svm_keywords(model, sample_weight=data.sample_weight)
    with _brief_failures():
        search.fit(data.X, data.y, groups=data.groups, **weights)
    if np.isnan(search.best_score_):
        raise ValueError(f"no setting could be trained and scored by {metric} on every fold")

    table = search.cv_results_
    results = [
        {
            "rank": table["rank_test_score"][row],
            "params": _unprefixed(table["params"][row]),
            **{name: table[name][row] for name in ("mean_test_score", "std_test_score", "mean_train_score")},
            "test_scores": [table[f"split{fold}_test_score"][row] for fold in range(folds)],
            "converged": table["converged"][row],
        }
        for row in np.argsort(table["rank_test_score"], kind="stable")
    ]
    return {
        "metric": metric,
        "folds": folds,
        "best_on_edge": _unprefixed(search.best_on_edge_),
        "results": results,
    }


def _unprefixed(by_parameter: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(f"{SVM_STEP}__"): value for name, value in by_parameter.items()}


def score_line(scores: dict[str, Any]) -> str:
    """The best setting's scores for people, from what `cross_validated` gave."""
    best = scores["results"][0]
    return (
        f"{scores['metric']} {best['mean_test_score']:.5g} ± {best['std_test_score']:.2g} over "
        f"{scores['folds']} folds (training {best['mean_train_score']:.5g})"
        + ("" if best["converged"] else ", NOT CONVERGED")
    )
