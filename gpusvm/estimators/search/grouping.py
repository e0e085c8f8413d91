"""Grouping the trials whose SVMs can read one matrix, loaded once on one device.

A bare SVM reads the search's own X. Inside wrappers, each fold has a matrix of its own; narrow ones are
stacked, so that the folds still share a batch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config

from ...backends.cuda.device_matrix import is_on_device
from ...matrices import checked_matrix
from ...sklearn_compat import check_parameters, row_count
from ...solver.memory import host_budget, room_for_copy
from .. import ESTIMATORS
from ..base import BaseSVM
from ..training_input import is_user_function
from .splits import Split, rows_of
from .study import Candidate, Study, Trial, Unbatched, svms_within
from .wrappers import final_estimator, final_prefix, fit_wrappers, transformed_features

# Wider folds each want a cache of kernel values, which grows with the square of the rows that are stacked.
_WIDEST_STACKED = 80
ROUTED_METADATA = "metadata is routed. Turn enable_metadata_routing off and pass it by name"


class Fold(NamedTuple):
    """A split as the SVM sees it, with rows of a shared matrix, and the trials to run on it."""

    trials: list[Trial]
    train: np.ndarray
    evaluated: list[np.ndarray]
    y: Any  # of the training rows, as are the weights
    sample_weight: Any
    sample: Any  # some of the SVM's input as it was given, for the features' names
    wrappers: Any = None  # fitted on this fold


class SharedMatrix(NamedTuple):
    X: Any
    folds: list[Fold]


def gains_from_batching(estimator: Any) -> bool:
    """False without an SVM of ours, and for a nested search, which has batches of its own."""
    return any(svms_within(estimator)) and not hasattr(final_estimator(estimator), "_fit_in_batches")


def _obstacle(estimator: Any, fit_params: Mapping[str, Any]) -> str | None:
    """Why a candidate cannot be batched, and the cure. It is empty where nothing is lost."""
    svm = final_estimator(estimator)
    if type(svm) not in ESTIMATORS.values():
        reason = (
            f"{type(svm).__name__} has its own way to fit. Only gpusvm's own estimators are batched, "
            "by themselves or at the end of a Pipeline or TransformedTargetRegressor"
        )
        return reason if gains_from_batching(estimator) else ""
    try:
        check_parameters(svm)
        svm._check_combination()
    except ValueError:
        return ""  # each fit fails at once
    if getattr(svm, "max_vectors", None):
        return ""  # each fit has a basis of its own
    if is_user_function(svm.kernel):
        return "the kernel is a Python function. Use gpusvm.kernels, or kernel='precomputed'"
    if svm.max_time:
        return "max_time limits each fit by itself. Leave it out, or limit the steps with max_iter"
    if svm is estimator:
        return "" if fit_params.keys() - {"sample_weight"} else None  # each fit fails at once
    if svm.kernel == "precomputed":
        return "the kernel is precomputed inside another estimator. Search over the SVM itself"
    return ROUTED_METADATA if fit_params and get_config()["enable_metadata_routing"] else None


def _identity(value: Any) -> Any:
    """The same for equal plain values, and otherwise only for the very same object."""
    return (type(value), value) if value is None or isinstance(value, str | Number) else id(value)


def _matrix_key(candidate: Candidate) -> Hashable:
    """Equal for candidates that can share a matrix."""
    svm, prefix = final_estimator(candidate.estimator), final_prefix(candidate.estimator)
    wrapper_parameters = frozenset(
        (name, _identity(value))
        for name, value in candidate.parameters.items()
        if not f"{name}__".startswith(prefix)
    )
    return prefix, wrapper_parameters, svm._data_options()


def _split_obstacle(split: Split, count: int) -> str | None:
    for rows in (split.train, split.test):
        if not (rows.size and rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < count):
            return f"a split is not two lists of row numbers from 0 to {count - 1:,}"
    if np.bincount(split.train).max() > 1:  # a model's tables by row cannot express that
        return "a training fold repeats rows. List each row once"
    return None


def shared_matrices(
    study: Study, trials: Iterable[Trial], unbatched: list[Unbatched]
) -> Iterator[SharedMatrix]:
    """The matrices of the trials that can be batched. The others are added to `unbatched`."""
    by_candidate = defaultdict(list)
    for trial in trials:
        by_candidate[trial.candidate].append(trial)
    by_matrix: dict[Hashable, dict[Split, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for number, its_trials in by_candidate.items():
        candidate = study.candidates[number]
        if (reason := _obstacle(candidate.estimator, study.fit_params)) is not None:
            unbatched.append(Unbatched(its_trials, reason))
            continue
        by_split = by_matrix[_matrix_key(candidate)]
        for trial in its_trials:
            by_split[trial.split].append(trial)

    for by_split in by_matrix.values():
        folds = []
        for split, its_trials in by_split.items():
            if reason := _split_obstacle(split, row_count(study.X)):
                unbatched.append(Unbatched(its_trials, reason))
            else:
                folds.append(its_trials)
        if folds and isinstance(study.estimator_of(folds[0][0]), BaseSVM):
            yield SharedMatrix(study.X, [_plain_fold(study, its_trials) for its_trials in folds])
        else:
            yield from _stacked(study, _transformed(study, folds, unbatched))


def _plain_fold(study: Study, trials: list[Trial]) -> Fold:
    split = trials[0].split
    evaluated, weights = study.evaluator.rows(split), study.fit_params_for(split).get("sample_weight")
    return Fold(trials, split.train, evaluated, rows_of(split.y, split.train), weights, study.X)


def _transformed(
    study: Study, folds: list[list[Trial]], unbatched: list[Unbatched]
) -> Iterator[SharedMatrix]:
    """Fit the wrappers on each training fold, once for all its candidates."""
    for trials in folds:
        split, estimator = trials[0].split, study.estimator_of(trials[0])
        X, y = rows_of(study.X, split.train), rows_of(split.y, split.train)
        params = study.fit_params_for(split)
        inputs = [rows_of(study.X, rows) for rows in study.evaluator.rows(split)]
        try:
            wrappers, (X, y, weights) = fit_wrappers(estimator, X, y, params)
            # To be scored, training rows are transformed anew: TargetEncoder's `fit_transform` differs.
            blocks = [X, *(transformed_features(wrappers, part) for part in inputs)]
            blocks = [checked_matrix(block) for block in blocks]
        except Exception as error:  # the user's transformers may raise anything, or return no matrix
            unbatched.append(Unbatched(trials, f"the steps before the SVM failed with {error!r}"))
            continue
        if any(map(is_on_device, blocks)):
            reason = "the steps before the SVM return GPU arrays. Let them return NumPy arrays"
            unbatched.append(Unbatched(trials, reason))
            continue
        matrix = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        ends = np.cumsum([block.shape[0] for block in blocks])
        train, *evaluated = np.split(np.arange(ends[-1]), ends[:-1])
        yield SharedMatrix(
            matrix, [Fold(trials, train, evaluated, y, weights, rows_of(X, train[:1]), wrappers)]
        )


def _stacked(study: Study, matrices: Iterable[SharedMatrix]) -> Iterator[SharedMatrix]:
    stack: list[SharedMatrix] = []
    for shared in matrices:
        X, svm = shared.X, study.svm_of(shared.folds[0].trials[0])
        if sparse.issparse(X) or X.shape[1] > _WIDEST_STACKED:
            yield shared
            continue
        room = room_for_copy(host_budget(svm.memory_limit))
        if stack and (stack[0].X.shape[1] != X.shape[1] or (len(stack) + 1) * X.nbytes > room):
            yield _joined(stack)
            stack = []
        stack.append(shared)
    if stack:
        yield _joined(stack)


def _joined(matrices: list[SharedMatrix]) -> SharedMatrix:
    folds, first = [], 0
    for X, (fold,) in matrices:
        folds.append(
            fold._replace(train=fold.train + first, evaluated=[rows + first for rows in fold.evaluated])
        )
        first += len(X)
    return SharedMatrix(np.vstack([shared.X for shared in matrices]), folds)
