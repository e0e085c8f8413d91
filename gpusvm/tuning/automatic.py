"""The course of an automatic fit: hold rows out, search on the others, score the choice, and train it."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..files.data.dataset import Dataset
from ..files.errors import quoted
from ..sklearn_compat import metric_needs_probabilities
from ..solver import Deadline, TimeUp, overrides, overriding
from .fitting import SURE_ROWS, Fit, Growth, fit_in_time
from .goal import Goal, metric_for, positive_of
from .held_out import HeldOutScore, Tested, held_out_score
from .job import Job
from .rows import FOLDS, Split, part_of, sampling_order, splits_of
from .search import Findings, Search, default_settings
from .setting import Setting

# Choices. Of the time, the search may take the first share, and the second is kept for scoring and saving.
_SEARCH_SHARE, _RESERVED_SHARE = 0.5, 0.06
# The first grids may take this share, since without them no RBF model is tried.
_GRID_SHARE = 0.8
# A score on more rows than this is no more use, and the rows are missed in training.
_MOST_HELD_OUT = 10_000
# With fewer, a fold of a fold has a row or two.
_LEAST_ROWS = 25
# One for each fold of a search, after up to two are held out.
_LEAST_OF_A_CLASS = FOLDS + 2


@dataclass(frozen=True)
class Choice:
    job: Job
    found: Findings
    fit: Fit  # the model to keep
    total_rows: int
    tests: list[Tested]
    scores: list[HeldOutScore]
    is_time_bound: bool
    compile_seconds: float = 0.0  # beyond the time that was allowed

    @property
    def is_of_sample(self) -> bool:
        return self.fit.rows < self.total_rows


def goal_for(data: Dataset, is_regression: bool, metric: str | None, probability: bool) -> Goal:
    """With the user's metric, if there is one."""
    y: Any = data.y
    goal = Goal.of(y, data.sample_weight, is_regression)
    if metric is None:
        return goal
    svm = Setting("svr", None).svm() if is_regression else Setting("svc", None).svm(probability=probability)
    if goal.classes is not None and (positive := positive_of(y, data.sample_weight)) is not None:
        goal = replace(goal, classes=goal.classes[np.argsort(goal.classes == positive)])
    metric_for(svm, goal.coded(y), metric)
    if goal.class_count > 2 and metric_needs_probabilities(metric):
        _require_each_class_in_each_fold(y, metric)
    decides = goal.decision_metric if metric in ("roc_auc", "average_precision") else None
    return replace(goal, metric=metric, reason="as asked", decision_metric=decides)


def _require_each_class_in_each_fold(y: np.ndarray, metric: str) -> None:
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < _LEAST_OF_A_CLASS:
        raise ValueError(
            f"--metric {metric} needs every class in every fold, which takes {_LEAST_OF_A_CLASS} rows of "
            f"each, and {quoted(classes[counts.argmin()])} has {counts.min()}; merge it with another class, "
            "or use balanced_accuracy"
        )


def _divided(data: Dataset, has_classes: bool, seed: int, most: int) -> tuple[Dataset, list[Split]]:
    """The rows in sampling order, and the splits that hold some out."""
    shuffled = part_of(data, sampling_order(data, has_classes, seed))
    return shuffled, splits_of(shuffled, has_classes, most, max(FOLDS, shuffled.n_rows // _MOST_HELD_OUT))


def sample_of(data: Dataset, has_classes: bool, seed: int, rows: int) -> Dataset:
    """The sample of that size that `choose` trains on. The rows that it holds out come last."""
    shuffled, splits = _divided(data, has_classes, seed, 1)
    return part_of(shuffled, (np.concatenate(splits[0]) if splits else np.arange(shuffled.n_rows))[:rows])


def choose(job: Job, data: Dataset, deadline: Deadline) -> Choice:
    """The clock stands still while loops are compiled, which says nothing of what a fit costs."""
    seconds = deadline.seconds_left
    from ..backends.cpu.compile_time import timing_compiler

    with timing_compiler(overrides().clock) as compiler, overriding(clock=compiler.other_time):
        return replace(_choose(job, data, seconds), compile_seconds=compiler.seconds)


def _choose(job: Job, data: Dataset, seconds: float) -> Choice:
    searching, training = Deadline(_SEARCH_SHARE * seconds), Deadline((1 - _RESERVED_SHARE) * seconds)
    is_small = data.n_rows <= SURE_ROWS
    limits = (training, training) if is_small else (searching, Deadline(_GRID_SHARE * seconds))
    shuffled, splits = _divided(data, job.has_classes, job.seed, FOLDS if is_small else 1)
    if shuffled.n_rows < _LEAST_ROWS or not splits:
        found = Findings(default_settings(job, data)[0])
        fit = fit_in_time(job, replace(found.best, probability=job.probability or None), data, Deadline())
        return Choice(job, found, fit, data.n_rows, [], [], False)

    tests: list[Tested] = []
    is_cut_short = False
    with warnings.catch_warnings(action="ignore"):  # of fits that are not kept
        # Small data is all held out in turn, each time after a search of its own. It is quick to train.
        for train, test in splits:
            pool = part_of(shuffled, train)
            latest = Search(job, pool, *limits).run()
            if (is_cut_short := latest.is_cut_short) and tests:
                break
            found, growth = latest, Growth(job, pool, data.n_rows, training)
            fit = growth.largest_fit(job.finished(found.best))
            trained = part_of(pool, np.arange(fit.rows))
            tests.append(Tested(fit.model, job.goal, trained, part_of(shuffled, test)))
        if is_small and not (is_cut_short := (latest := Search(job, shuffled, *limits).run()).is_cut_short):
            found, fit = latest, fit._replace(setting=job.finished(latest.best))
        metrics = filter(None, (job.goal.metric, job.goal.decision_metric))
        scores = [held_out_score(tests, metric) for metric in metrics]

    with warnings.catch_warnings(), suppress(TimeUp):
        warnings.filterwarnings("ignore", ".*max_time")
        if growth.allows_all_rows(fit):
            fit = fit_in_time(job, fit.setting, data, training)
    has_fewer_rows = tests[0].trained_rows < len(splits[0][0]) or fit.rows < data.n_rows
    is_time_bound = is_cut_short or has_fewer_rows or fit.setting != job.finished(found.best)
    return Choice(job, found, fit, data.n_rows, tests, scores, is_time_bound)
