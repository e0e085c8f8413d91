"""Cross-validating a grid on a data file, for `tune` and `train --cv`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from ..estimators.search.grid import GridSearchCV
from ..estimators.search.journal import Journal
from ..estimators.search.runner import run_trials
from ..estimators.search.study import Study, Trial, TrialResults
from ..files.data.dataset import Dataset
from ..files.data.labels import as_inliers
from ..files.models.input_schema import SVM_STEP
from ..files.models.steps import svm_of
from ..sklearn_compat import metric_takes_weights
from ..tuning.goal import metric_for, positive_of, scoring_for
from .checkpoint import fingerprint
from .messages import say
from .recipe import svm_keywords
from .results import counted
from .training import Training


class _Search(GridSearchCV):
    journal: Journal | None = None
    metric: str  # the name of `scoring`

    def _routed(self, params: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Weights count in the scores, whatever wraps the SVM and on every version of scikit-learn."""
        fit_params = {name: value for name, value in params.items() if name != "groups"}
        score_params = {}
        if fit_params and metric_takes_weights(self.metric):
            (score_params["sample_weight"],) = fit_params.values()
        elif fit_params:
            say("Note", f"{self.metric} cannot use weights, so they count in training only")
        return fit_params, {"groups": params["groups"]}, score_params

    def _run(self, study: Study, trials: Iterable[Trial], count: int) -> TrialResults:
        def run(waiting: list[Trial]) -> TrialResults:
            return run_trials(study, waiting, len(waiting), self.n_jobs, verbose=True)

        return run(list(trials)) if self.journal is None else self.journal.run(study, trials, run)


def _splitter(model: Any, data: Dataset, folds: int, seed: int) -> Any:
    by_class = not is_regressor(model) and np.asarray(data.y).ndim == 1
    plain, grouped = (StratifiedKFold, StratifiedGroupKFold) if by_class else (KFold, GroupKFold)
    return (plain if data.groups is None else grouped)(folds, shuffle=True, random_state=seed)


def cross_validated(
    training: Training, grid: dict[str, list[Any]], folds: int, metric: str | None, outlier: str | None,
    jobs: int | None = None, journal: Path | None = None,
) -> dict[str, Any]:  # fmt: skip
    """The scores of each point of the SVM's `grid`, best first, under the keys of `--json`."""
    model, data, recipe = training.model, training.data, training.recipe
    if recipe.estimator == "one-class":
        data = replace(data, y=as_inliers(data.y, outlier))
        if np.ptp(np.asarray(data.y)) == 0:
            raise ValueError("scoring a one-class model needs both inliers and outliers; check --target")
    elif outlier:
        raise click.UsageError("--outlier applies only to --estimator one-class.")
    svm, positive = svm_of(model), None
    if is_classifier(svm) and (usual := positive_of(np.asarray(data.y), data.sample_weight)) is not None:
        positive = usual if svm.pos_label is None else svm.pos_label
    elif "pos_label" in recipe.parameters:
        raise click.UsageError("--positive needs two classes.")
    metric = metric_for(svm, data.y, metric, positive)
    if positive is not None and svm.threshold is not None:  # in a fold, the other class may be the rarer
        model = clone(model).set_params(**svm_keywords(model, pos_label=positive))
    search = _Search(
        model, svm_keywords(model, **grid), scoring=scoring_for(metric, positive), refit=False, n_jobs=jobs,
        return_train_score=True,
        cv=_splitter(model, data, folds, recipe.parameters.get("random_state", 0)),
    )  # fmt: skip
    search.metric = metric
    if journal:
        search.journal = Journal(journal, fingerprint(model, data, repr(search.cv), str(search.scoring)))
        if len(search.journal):
            say("Note", f"resuming with {counted(len(search.journal), 'finished fit')} from {journal}")
    weights = {} if data.sample_weight is None else svm_keywords(model, sample_weight=data.sample_weight)
    with recipe.reworded(svm_of(model)):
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
    edges = _unprefixed(search.best_on_edge_)
    return {"metric": metric, "folds": folds, "best_on_edge": edges, "results": results}


def _unprefixed(by_parameter: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(f"{SVM_STEP}__"): value for name, value in by_parameter.items()}
