"""Running a study's trials: in batches where they can be, alone where not, here or on workers."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _num_samples
from tqdm import tqdm

from ...solver import Ending
from ..base import BaseSVM
from ..workers import Workers
from .batches import StageRunner, judge_fitted
from .stages import stages_of
from .study import Findings, Result, Study, Trial, svms_within

# Splits are drawn as they are needed, with about this many row numbers at a time.
_ROWS_AT_ONCE = 1 << 22
# A worker gets its trials in a few pieces, to even out the load, if each piece still fills a GPU.
_PIECES_PER_WORKER, _FULL_PIECE = 8, 256


def run_trials(
    study: Study, trials: Iterable[Trial], count: int, n_jobs: int | None, verbose: int
) -> Findings:
    """Each of about `count` trials with its result, in any order. Those of one split should be adjacent."""
    svm = next(svms_within([candidate.estimator for candidate in study.candidates]), None)
    workers = Workers(n_jobs, svm.device if svm else "cpu", study.X)
    pieces = _pieces(study, iter(trials), count, workers.count)
    endings: Counter[int] = Counter()
    with tqdm(total=count, unit="fit", leave=False, disable=not verbose) as bar:

        def show(running: float) -> None:
            bar.update(max(endings.total() + int(running) - bar.n, 0))

        if workers.count:
            findings = workers.map(_run_on_worker, study, pieces)
        else:
            findings = (_run_piece(study, piece, show if verbose else None) for piece in pieces)
        for trial, result in chain.from_iterable(findings):
            endings[result["ending"]] += 1
            if verbose:
                show(0)
            yield trial, result
    _warn_of_limits(endings)


def _warn_of_limits(endings: Counter[int]) -> None:
    if stopped := sorted(ending for ending in endings if ending != Ending.CONVERGED):
        causes = " and ".join(f"{endings[ending]:,} at the {Ending(ending).label}" for ending in stopped)
        warnings.warn(
            f"Of {endings.total():,} fits, some ended before they converged: {causes}. Their scores are of "
            "models that are not optimal. Raise the limit, scale the features, or try a smaller C.",
            ConvergenceWarning,
            stacklevel=2,
        )


def _pieces(study: Study, trials: Iterator[Trial], count: int, workers: int) -> Iterator[list[Trial]]:
    size = max(_ROWS_AT_ONCE // max(_num_samples(study.X), 1), 1) * len(study.candidates)
    if workers:
        turns = min(math.ceil(count / workers / _FULL_PIECE), _PIECES_PER_WORKER)
        size = min(size, math.ceil(count / (workers * turns or 1)))
    while piece := list(islice(trials, size or 1)):
        yield piece


def _run_on_worker(study: Study, trials: list[Trial]) -> list[tuple[Trial, Result]]:
    return list(_run_piece(study, trials, None))


def _run_piece(study: Study, trials: list[Trial], progress: Callable[[float], None] | None) -> Findings:
    alone: list[Trial] = []
    for stage in stages_of(study, trials, alone):
        yield from StageRunner(study, stage, alone, progress).run()
    for trial in alone:
        yield trial, _run_alone(study, trial)


def _run_alone(study: Study, trial: Trial) -> Result:
    """By the estimator's own `fit`."""
    estimator, split = clone(study.candidates[trial.candidate].estimator), trial.split
    started = time.perf_counter()
    X, y = _safe_split(estimator, study.X, split.y, split.train)
    try:
        estimator.fit(*([X] if y is None else [X, y]), **study.fit_params_for(split))
    except Exception as error:
        failure = study.judge.failure(estimator, error)
        return {**failure, "fit_time": time.perf_counter() - started, "ending": int(Ending.CONVERGED)}
    seconds = time.perf_counter() - started
    return {**judge_fitted(study, estimator, trial), "fit_time": seconds, "ending": _ending_of(estimator)}


def _ending_of(estimator: Any) -> int:
    """That of the SVM at the end of any searches and pipelines. Another model counts as converged."""
    if isinstance(estimator, BaseSVM):
        return int(estimator._fitted.summaries["ending"].max())
    inner = estimator[-1] if isinstance(estimator, Pipeline) else getattr(estimator, "best_estimator_", None)
    return int(Ending.CONVERGED) if inner is None else _ending_of(inner)


def converged(result: Result) -> bool:
    return result["fit_error"] is None and result["ending"] == Ending.CONVERGED
