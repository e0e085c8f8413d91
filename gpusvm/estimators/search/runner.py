"""Running a study's trials: in batches where they can be, one at a time where not, here or on workers."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, EfficiencyWarning

from ...sklearn_compat import row_count, split_rows
from ...solver import Ending
from ..progress import status_display
from ..workers import Workers
from .batches import BatchRunner
from .evaluators import Result
from .grouping import shared_matrices
from .study import Study, Trial, TrialResults, Unbatched, svms_within

# Splits are drawn as they are needed, with about this many row numbers at a time: 32 MB of them.
_ROWS_AT_ONCE = 1 << 22
# A worker gets its trials in a few chunks, to even out the load, if each chunk still fills a GPU.
_CHUNKS_PER_WORKER, _FULL_CHUNK = 8, 256

_ADVICE = {
    Ending.PRECISION_FLOOR: "raise tol or nu, or lower C or degree",
    Ending.STEP_LIMIT: "raise max_iter, or scale the features",
    Ending.TIME_LIMIT: "raise max_time",
}


def run_trials(
    study: Study, trials: Iterable[Trial], count: int, n_jobs: int | None, verbose: int
) -> TrialResults:
    """Each of about `count` trials with its result, in any order. Those of one split should be adjacent."""
    svm = next(svms_within([candidate.estimator for candidate in study.candidates]), None)
    workers = Workers(n_jobs, svm.device if svm else "cpu", study.X)
    chunks = _chunks(study, iter(trials), count, workers.count)
    endings: Counter[int | None] = Counter()
    slow_fits = 0
    with status_display("cross-validating", verbose, count) as show:

        def show_fits(in_running_batch: float = 0) -> None:
            done = endings.total() + int(in_running_batch)
            show(f"{done:,} of {count:,} fits", done)

        if workers.count:
            results = workers.map(_run_on_worker, study, chunks)
        else:
            results = (_run_chunk(study, chunk, show_fits if verbose else None) for chunk in chunks)
        show_fits()
        for trial, result in chain.from_iterable(results):
            endings[result["ending"]] += 1
            show_fits()
            if reason := result.pop("unbatched_because", None):
                slow_fits += 1
                if slow_fits == 2:  # a single one has lost nothing
                    warn_of_no_batching(reason)
            yield trial, result
    _warn_of_limits(endings)


def warn_of_no_batching(reason: str) -> None:
    message = f"Fits run one at a time, which is slower than in batches, because {reason}."
    warnings.warn(message, EfficiencyWarning, stacklevel=2)


def _warn_of_limits(endings: Counter[int | None]) -> None:
    causes = [
        f"{endings[ending]:,} at the {ending.label} ({advice})"
        for ending, advice in _ADVICE.items()
        if endings[ending]
    ]
    if causes:
        warnings.warn(
            f"Of {endings.total():,} fits, some ended before they converged, so their scores may be off: "
            f"{' and '.join(causes)}.",
            ConvergenceWarning,
            stacklevel=2,
        )


def _chunks(study: Study, trials: Iterator[Trial], count: int, workers: int) -> Iterator[list[Trial]]:
    size = max(_ROWS_AT_ONCE // max(row_count(study.X), 1), 1) * len(study.candidates)
    if workers:
        per_worker = min(math.ceil(count / workers / _FULL_CHUNK), _CHUNKS_PER_WORKER)
        size = min(size, math.ceil(count / (workers * per_worker or 1)))
    while chunk := list(islice(trials, size or 1)):
        yield chunk


def _run_on_worker(study: Study, trials: list[Trial]) -> list[tuple[Trial, Result]]:
    return list(_run_chunk(study, trials, None))


def _run_chunk(study: Study, trials: list[Trial], progress: Callable[[float], None] | None) -> TrialResults:
    unbatched: list[Unbatched] = []
    for shared in shared_matrices(study, trials, unbatched):
        yield from BatchRunner(study, shared, unbatched, progress).run()
    for its_trials, reason, unconfirmed_error in unbatched:
        for trial in its_trials:
            result = _run_unbatched(study, trial)
            if result["ending"] is None:
                unconfirmed_error = None
            else:
                result["unbatched_because"] = reason
            yield trial, result
        if unconfirmed_error:
            unconfirmed_error.add_note("No fit fails outside the batch, so this may be a bug in gpusvm.")
            raise unconfirmed_error


def _run_unbatched(study: Study, trial: Trial) -> Result:
    """By the estimator's own `fit`."""
    estimator, split = clone(study.estimator_of(trial)), trial.split
    X, y = split_rows(estimator, study.X, split.y, split.train)
    params, started = study.fit_params_for(split), time.perf_counter()
    try:
        estimator.fit(*([X] if y is None else [X, y]), **params)
    except Exception as error:  # as in scikit-learn, `error_score` says whether it is raised or reported
        failure = study.evaluator.failure(estimator, error)
        return {**failure, "fit_time": time.perf_counter() - started, "ending": None}
    seconds = time.perf_counter() - started
    return {**study.evaluate(estimator, split), "fit_time": seconds, "ending": _ending_of(estimator)}


def _ending_of(estimator: Any) -> int:
    """The worst of any fitted SVM inside it. Another model counts as converged."""
    fitted = (svm for svm in svms_within(estimator) if hasattr(svm, "n_iter_"))
    return int(max((svm.model_.ending for svm in fitted), default=Ending.CONVERGED))


def converged(result: Result) -> bool:
    return result["ending"] == Ending.CONVERGED
