"""Solving a batch: float32 kernel values first, then float64 and the rescue where they are needed."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from .batch import Batch
from .cache import RowCache, keep_whole_gram
from .certificate import RUNNING
from .data import TrainingData
from .limits import Progress, Settings, with_retries
from .rescue import rescue
from .rounds import Rounds
from .solution import HISTORY, REPORT, Ending, Solution
from .waves import plan_waves, room_for_waves

# A fit that cannot be certified on kernel values this large is no model at all, and counts as an overflow.
_HOPELESS_VALUE = 1e38


def solve(data: TrainingData, batch: Batch, settings: Settings, leading: int | None = None) -> Solution:
    """Take every problem to a named ending.

    A whole Gram matrix rounds differently from other sources. Only the `leading` problems decide for or
    against it, so they get the bits that they would without the rest.
    """
    return _Driver(data, batch, settings, leading or len(batch)).run()


class _Driver:
    def __init__(self, data: TrainingData, batch: Batch, settings: Settings, leading: int) -> None:
        self._data, self._batch, self._settings, self._leading = data, batch, settings, leading
        self._beta, self._held_out = batch.start.copy(), np.zeros(len(batch.start))
        self._reports = np.zeros(len(batch), REPORT)
        self._reports["ending"], self._reports["patience"] = RUNNING, 1
        self._history: list[tuple[np.ndarray, ...]] = []

    def run(self) -> Solution:
        data, batch, endings = self._data, self._batch, self._reports["ending"]
        suits = {gamma: data.suits_float32(gamma) for gamma in set(batch.gamma.tolist())}
        single = np.array([suits[gamma] for gamma in batch.gamma.tolist()]) & ~batch.hard_margins()
        if single.any():
            self._solve_waiting(single, np.float32)
            self._promote(single)
        while (endings == RUNNING).any():
            self._solve_waiting(endings == RUNNING, np.float64)

        for gamma in set(batch.gamma[endings == Ending.PRECISION_FLOOR].tolist()):
            if data.worst_bounds(gamma).scales ** 2 > _HOPELESS_VALUE:
                endings[(endings == Ending.PRECISION_FLOOR) & (batch.gamma == gamma)] = Ending.NON_FINITE

        history = np.empty(sum(len(entry[0]) for entry in self._history), HISTORY)
        for name, columns in zip(HISTORY.names or (), zip(*self._history, strict=True), strict=False):
            history[name] = np.concatenate(columns)
        history = history[np.argsort(history["problem"], kind="stable")]
        return Solution(self._beta, self._held_out, self._reports, history)

    def _promote(self, single: np.ndarray) -> None:
        """Send the problems that float32 could not finish on to float64."""
        endings = self._reports["ending"]
        for problem in np.flatnonzero(single & (endings == Ending.NON_FINITE)):
            variables = self._batch.variables(np.array([problem]))
            self._beta[variables] = self._batch.start[variables]
            self._reports["objective"][problem] = 0
        endings[single & ((endings == Ending.PRECISION_FLOOR) | (endings == Ending.NON_FINITE))] = RUNNING

    def _solve_waiting(self, waiting: np.ndarray, dtype: DTypeLike) -> None:
        """Give each waiting problem one attempt. If an allocation fails, go on with half the memory."""
        with_retries(partial(self._solve_in_waves, waiting.copy(), dtype), self._data.halve_room)

    def _solve_in_waves(self, waiting: np.ndarray, dtype: DTypeLike) -> None:
        data, batch = self._data, self._batch
        cache = None
        if data.work >= data.backend.profile.cache_work:
            for_waves = room_for_waves(data, batch)
            leaders = batch.take(np.arange(self._leading))
            keep_whole_gram(data, leaders, data.room - for_waves, self._settings.deadline)
            data.points(dtype)
            cache = RowCache.if_worthwhile(data, batch, dtype, data.room - for_waves)
        data.points(dtype)
        room = data.room - (cache.bytes if cache else 0)
        for problems, capacity in plan_waves(
            data, batch, np.flatnonzero(waiting), np.dtype(dtype).itemsize, room
        ):
            self._solve_wave(problems, capacity, dtype, cache)
            waiting[problems] = False

    def _solve_wave(
        self, problems: np.ndarray, capacity: int, dtype: DTypeLike, cache: RowCache | None
    ) -> None:
        data, batch = self._data, self._batch.take(problems)
        variables, reports = self._batch.variables(problems), self._reports[problems]
        record = partial(self._record, problems, reports)
        rounds = Rounds(
            data,
            batch,
            self._beta[variables],
            reports,
            capacity,
            dtype,
            self._settings,
            cache,
            problems,
            record,
        )
        rounds.run()

        beta = data.backend.read(rounds.wave.beta)
        crawling = np.flatnonzero(reports["ending"] == Ending.CRAWLING)
        if len(crawling) or len(beta) > batch.sizes.sum():
            gradient = data.backend.read(rounds.wave.gradient)
            self._held_out[variables] = np.where(batch.lower == batch.upper, gradient, 0)
            for problem in crawling:
                if self._settings.deadline.has_passed:
                    reports["ending"][problem] = Ending.TIME_LIMIT
                    continue
                own = slice(batch.offsets[problem], batch.offsets[problem] + batch.sizes[problem])
                one = batch.take(np.array([problem]))
                rescue(data, one, beta[own], gradient[own], reports[problem], self._settings)
        self._beta[variables], self._reports[problems] = beta, reports

    def _record(
        self, problems: np.ndarray, reports: np.ndarray,
        live: np.ndarray, rounds: np.ndarray, objective: np.ndarray, violation: np.ndarray,
    ) -> None:  # fmt: skip
        self._history.append((problems[live], rounds, objective, np.maximum(violation, 0)))
        if self._settings.progress:
            finished = np.count_nonzero(self._reports["ending"] != RUNNING) + np.count_nonzero(
                reports["ending"] != RUNNING
            )
            steps = self._reports["steps"].sum() + (reports["steps"] - self._reports["steps"][problems]).sum()
            self._settings.progress(
                Progress(int(finished), len(self._batch), int(steps), max(violation.max(), 0.0))
            )
