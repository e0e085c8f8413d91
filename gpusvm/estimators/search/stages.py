"""Sorting trials into stages: those whose SVMs can read one matrix, loaded once on one device.

A bare SVM reads the search's own X. After a Pipeline's earlier steps, each fold has a matrix of its own;
narrow ones are stacked, so that the folds still share a batch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import _routing_enabled
from sklearn.utils.validation import _num_samples

from ...matrices import checked_matrix
from ...solver.limits import memory_budget
from ..base import BaseSVM
from ..classifiers import SVC, NuSVC
from ..one_class import OneClassSVM
from ..regressors import SVR, NuSVR
from .study import Candidate, Split, Study, Trial, rows_of

# Wider folds each want a cache of kernel values, which grows with the square of the rows that are stacked.
_WIDEST_STACKED = 80


class Entry(NamedTuple):
    """A trial in terms of its stage's matrix."""

    trial: Trial
    svm: BaseSVM
    train: np.ndarray
    judged: list[np.ndarray]
    sample_weight: Any  # of the training rows
    front: Pipeline | None  # the fitted steps before the SVM
    sample: Any  # some of the SVM's input as it was given, for the features' names


@dataclass(frozen=True)
class Stage:
    X: Any
    entries: list[Entry]


def _identity(value: Any) -> Any:
    """The same for equal plain values, and otherwise only for the very same object."""
    return (type(value), value) if value is None or isinstance(value, str | Number) else id(value)


def _svm_of(estimator: Any) -> Any:
    return estimator.steps[-1][1] if type(estimator) is Pipeline else estimator


def _weight_keyword(estimator: Any) -> str:
    return f"{estimator.steps[-1][0]}__sample_weight" if type(estimator) is Pipeline else "sample_weight"


def _can_be_batched(estimator: Any, fit_params: Mapping[str, Any]) -> bool:
    """A subclass may change `fit`, a kernel function may adapt to its rows, and a time limit is one fit's."""
    svm = _svm_of(estimator)
    if type(svm) not in (SVC, NuSVC, SVR, NuSVR, OneClassSVM) or svm._has_kernel_function or svm.max_time:
        return False
    try:
        svm._validate_params()
    except ValueError:
        return False
    others = fit_params.keys() - {_weight_keyword(estimator)}
    if svm is estimator:
        return not others
    plain = len(estimator) > 1 and estimator.transform_input is None and svm.kernel != "precomputed"
    return plain and not (fit_params and _routing_enabled())


def _stage_key(candidate: Candidate, fit_params: Mapping[str, Any]) -> Hashable | None:
    """Equal for candidates that can share a stage, and None for one that must be fitted alone."""
    estimator, svm = candidate.estimator, _svm_of(candidate.estimator)
    if not _can_be_batched(estimator, fit_params):
        return None
    front = None
    if svm is not estimator:
        front = frozenset(
            (name, _identity(value))
            for name, value in candidate.parameters.items()
            if name.partition("__")[0] != estimator.steps[-1][0]
        )
    return front, svm._native_kernel(), svm._sums_are_zero, svm.device, svm.memory_limit


def _has_distinct_rows(split: Split, count: int) -> bool:
    """A bootstrap sample repeats rows, which a model's tables by row cannot express."""
    sides = split.train, split.test
    if not all(
        side.size and side.dtype.kind in "iu" and 0 <= side.min() <= side.max() < count for side in sides
    ):
        return False
    return np.bincount(split.train).max() == 1


def stages_of(study: Study, trials: Iterable[Trial], alone: list[Trial]) -> Iterator[Stage]:
    """Stages for the trials that can be batched. The others are added to `alone`."""
    by_candidate: dict[int, Hashable] = {}
    groups: dict[Hashable, dict[Split, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.candidate not in by_candidate:
            by_candidate[trial.candidate] = _stage_key(study.candidates[trial.candidate], study.fit_params)
        groups[by_candidate[trial.candidate]][trial.split].append(trial)

    count = _num_samples(study.X)
    for key, by_split in groups.items():
        folds = []
        for split, fold in by_split.items():
            if key is not None and _has_distinct_rows(split, count):
                folds.append(fold)
            else:
                alone += fold
        if folds and type(study.candidates[folds[0][0].candidate].estimator) is Pipeline:
            yield from _stacked(_transformed(study, folds, alone))
        elif folds:
            yield Stage(study.X, [entry for fold in folds for entry in _bare_entries(study, fold)])


def _bare_entries(study: Study, fold: list[Trial]) -> list[Entry]:
    split = fold[0].split
    judged, weights = study.judge.judged_rows(split), study.fit_params_for(split).get("sample_weight")
    return [
        Entry(trial, study.candidates[trial.candidate].estimator, split.train, judged, weights, None, study.X)
        for trial in fold
    ]


def _transformed(study: Study, folds: list[list[Trial]], alone: list[Trial]) -> Iterator[Stage]:
    for fold in folds:
        try:
            stage = _transformed_fold(study, fold)
        except Exception:  # a user's steps may raise anything; fitted alone, each trial reports it
            alone += fold
        else:
            yield stage


def _transformed_fold(study: Study, fold: list[Trial]) -> Stage:
    """Fit the steps before the SVM on one training fold, once for all its candidates."""
    split, pipeline = fold[0].split, study.candidates[fold[0].candidate].estimator
    front, params = clone(pipeline[:-1]), study.fit_params_for(split)
    weights = params.pop(_weight_keyword(pipeline), None)
    training = front.fit_transform(rows_of(study.X, split.train), rows_of(split.y, split.train), **params)
    # Judged training rows are transformed anew, since `fit_transform` may differ, as TargetEncoder's does.
    blocks = [training, *(front.transform(rows_of(study.X, rows)) for rows in study.judge.judged_rows(split))]
    blocks = [checked_matrix(block) for block in blocks]
    X = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
    train, *judged = np.split(np.arange(X.shape[0]), np.cumsum([block.shape[0] for block in blocks[:-1]]))
    sample = rows_of(training, train[:1])
    svms = (_svm_of(study.candidates[trial.candidate].estimator) for trial in fold)
    return Stage(
        X,
        [
            Entry(trial, svm, train, judged, weights, front, sample)
            for trial, svm in zip(fold, svms, strict=True)
        ],
    )


def _stacked(stages: Iterable[Stage]) -> Iterator[Stage]:
    pile: list[Stage] = []
    for stage in stages:
        if sparse.issparse(stage.X) or stage.X.shape[1] > _WIDEST_STACKED:
            yield stage
            continue
        room = memory_budget(None, stage.entries[0].svm.memory_limit) // 8
        if pile and (pile[0].X.shape[1] != stage.X.shape[1] or (len(pile) + 1) * stage.X.nbytes > room):
            yield _joined(pile)
            pile = []
        pile.append(stage)
    if pile:
        yield _joined(pile)


def _joined(stages: list[Stage]) -> Stage:
    entries, first = [], 0
    for stage in stages:
        train, judged = stage.entries[0].train + first, [rows + first for rows in stage.entries[0].judged]
        entries += [entry._replace(train=train, judged=judged) for entry in stage.entries]
        first += len(stage.X)
    return Stage(np.vstack([stage.X for stage in stages]), entries)
