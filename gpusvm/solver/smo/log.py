"""What a solve has found so far: by problem, by variable and by round."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..batch import Batch
from ..settings import Progress
from ..solution import HISTORY, REPORT, Solution
from .certificate import violation_of
from .states import State


class WaveLog:
    """The states and reports of the problems `ids`, numbered from 0 as the wave numbers them."""

    def __init__(
        self, ids: np.ndarray, reports: np.ndarray, history: list[tuple[np.ndarray, ...]],
        report_progress: Callable[[int, int, float], None] | None,
    ) -> None:  # fmt: skip
        self.ids, self.reports, self.states = ids, reports, np.full(len(ids), State.RUNNING)
        self._steps, self._rounds, self._objective = reports["steps"], reports["rounds"], reports["objective"]
        self._history, self._report_progress = history, report_progress

    def add_round(self, problems: np.ndarray, status: np.ndarray) -> None:
        violations = np.maximum(violation_of(status), 0)
        self._history.append(
            (self.ids[problems], self._rounds[problems], self._objective[problems], violations)
        )
        self._steps[problems] += status["steps"]
        self._rounds[problems] += 1
        self._objective[problems] -= status["decrease"]
        if self._report_progress:
            self._report_progress(len(self.ids) - len(problems), int(self._steps.sum()), violations.max())


class Log:
    def __init__(self, batch: Batch, progress: Callable[[Progress], None] | None) -> None:
        self._batch, self._progress = batch, progress
        self.beta = batch.start.copy()
        #: In float64, for the held-out rows and for problems that are SLOW.
        self.gradient = np.zeros(len(batch.start))
        self.states, self.reports = np.full(len(batch), State.RUNNING), np.zeros(len(batch), REPORT)
        self._history: list[tuple[np.ndarray, ...]] = []

    def restart(self, problems: np.ndarray) -> None:
        if len(problems):
            variables = self._batch.variables(problems)
            self.beta[variables], self.reports["objective"][problems] = self._batch.start[variables], 0

    def of_wave(self, ids: np.ndarray) -> WaveLog:
        report = None
        if self._progress:
            steps = self.reports["steps"]
            finished = int(np.count_nonzero(self.states != State.RUNNING))
            report = partial(self._report, finished, int(steps.sum() - steps[ids].sum()))
        return WaveLog(ids, self.reports[ids], self._history, report)

    def _report(
        self, finished_before: int, steps_before: int, finished: int, steps: int, violation: float
    ) -> None:
        assert self._progress
        self._progress(
            Progress(finished_before + finished, len(self._batch), steps_before + steps, violation)
        )

    def close_wave(self, wave: WaveLog) -> None:
        self.states[wave.ids], self.reports[wave.ids] = wave.states, wave.reports

    def solution(self) -> Solution:
        history = np.empty(sum(len(entry[0]) for entry in self._history), HISTORY)
        for name, columns in zip(HISTORY.names or (), zip(*self._history, strict=True), strict=True):
            history[name] = np.concatenate(columns)
        return Solution(
            self.beta, self.gradient, self.reports, history[np.argsort(history["problem"], kind="stable")]
        )
