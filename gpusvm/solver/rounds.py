"""One wave in one precision: rounds of SMO until every problem has an ending."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from .batch import Batch
from .cache import RowCache
from .certificate import RUNNING, Certificate, largest_linear, largest_mass, violation_of
from .data import TrainingData
from .deadline import TimeUp, runs
from .gradient import Gradient, jobs_for
from .limits import Settings
from .rescue import LEAST_PATIENCE, steps_before_rescue
from .solution import Ending
from .waves import LEVELS, place_wave

# A round cuts its working set's violation to this share, or to the second if that set is all that is active.
_REDUCTION, _WHOLE_REDUCTION = 0.1, 3e-4
_STEPS_PER_MEMBER = 32
_SHRINK_SHARE = 0.3
# A round's fixed cost in steps, so that rounds of few steps also count towards the limits.
_ROUND_STEPS = 300
# A step's cost for each member of the working set, in multiply-adds.
_STEP_WORK = 8


def _own_step_limit(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(5e7, 5000.0 * sizes)


class Rounds:
    """Solves `batch` from `start`, adding to `reports` and calling `record` with each round's figures."""

    def __init__(
        self, data: TrainingData, batch: Batch, start: np.ndarray, reports: np.ndarray, capacity: int,
        dtype: DTypeLike, settings: Settings, cache: RowCache | None, ids: np.ndarray,
        record: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], None],
    ) -> None:  # fmt: skip
        self._data, self._batch, self._settings, self._reports = data, batch, settings, reports
        self._backend, self._record = data.backend, record
        self._single = dtype == np.float32
        self._warm = np.flatnonzero(np.logical_or.reduceat(start != 0, batch.offsets[:-1]))
        bounds, self._error_ratios = data.error_bounds(batch, dtype)
        self.wave = place_wave(data.backend, batch, start, capacity, bounds)
        self._gradient = Gradient(
            data, batch, self.wave, dtype, cache, ids, settings.deadline, self._error_ratios
        )
        self._certificate = Certificate(data, batch, settings.tol)
        self._width = np.full(len(batch), min(data.backend.profile.first_width, capacity), np.int32)
        self._hard = batch.hard_margins()
        self._least_objective = np.full(len(batch), -np.inf)
        if self._hard.any():
            self._least_objective[self._hard] = -(largest_mass(data, batch) * largest_linear(batch))[
                self._hard
            ]
        self._steps, self._rounds, self._endings = reports["steps"], reports["rounds"], reports["ending"]
        self._objective = reports["objective"]
        self._step_limit = settings.max_steps if settings.max_steps >= 0 else 1 << 62
        self._effort_limit = (
            _own_step_limit(batch.sizes) if settings.max_steps < 0 else np.full(len(batch), np.inf)
        )
        self._first_effort = self._steps + _ROUND_STEPS * self._rounds

    def run(self) -> None:
        self._endings[:] = RUNNING
        self._reports["violation"] = np.nan
        try:
            if len(self._warm):
                self._gradient.recompute(self._warm)
                status = self._gradient.measure(self._warm)
                self._objective[self._warm] = status["objective"]
                self._certificate.rescale(self._warm, status)
            running = np.arange(len(self._batch))
            while len(running):
                self._descend(running)
                self._review(running)
                running = running[self._endings[running] == RUNNING]
            if self._batch.offsets[-1] > self._batch.sizes.sum():
                self._gradient.compute_held_out()
        except TimeUp:
            self._end_unmeasured()
        self._reports["kernel_values"] += self._gradient.kernel_values

    def _end_unmeasured(self) -> None:
        """Give the problems that time left no report for what a model needs: an intercept."""
        reports, unmeasured = self._reports, np.flatnonzero(np.isnan(self._reports["violation"]))
        self._endings[self._batch.lengths > self._batch.sizes] = Ending.TIME_LIMIT
        if len(unmeasured):
            self._report(unmeasured, self._gradient.measure(unmeasured))
            self._endings[unmeasured] = Ending.TIME_LIMIT
            reports["violation"][unmeasured] = reports["gap"][unmeasured] = np.nan
            sampled, stale = self._gradient.sampled_multipliers(unmeasured), reports["multiplier"][unmeasured]
            reports["multiplier"][unmeasured] = np.where(np.isnan(sampled), stale, sampled)

    def _descend(self, live: np.ndarray) -> None:
        """Rounds, until each problem is optimal on its active variables or meets a limit."""
        while len(live):
            if self._settings.deadline.has_passed and not len(live := self._in_overtime(live)):
                return
            live, status = self._round(live)
            moved = status["sources"] > 0
            live, status = live[moved], status[moved]
            if len(live):
                self._gradient.follow_round(live)
                self._widen(live, status)
                going = self._within_limits(live, status)
                live, status = live[going], status[going]
                self._shrink(live, status)

    def _in_overtime(self, live: np.ndarray) -> np.ndarray:
        """End these problems, except those that are still owed a first round and can have it cheaply."""
        self._endings[live] = Ending.TIME_LIMIT
        live = live[self._rounds[live] == 0]
        width, deadline = self._width[live].astype(float), self._settings.deadline
        own = width**2 * (self._data.work + _STEP_WORK * _STEPS_PER_MEMBER)
        work = own + width * self._batch.sizes[live] * self._data.work
        count = sum(deadline.allows(self._backend, total) for total in work.cumsum().tolist())
        deadline.spend(self._backend, own[:count].sum())  # the update counts its own work
        self._endings[live[:count]] = RUNNING
        return live[:count]

    def _take_steps(self, jobs: np.ndarray) -> int:
        """Returns how many of the jobs had their turn before the deadline."""
        width, deadline = float(jobs["width"].max()), self._settings.deadline
        work = width * (width * self._data.work / 2 + _STEP_WORK * _STEPS_PER_MEMBER * self.wave.capacity)
        in_overtime = deadline.has_passed
        for some in runs(self._backend, len(jobs), len(jobs) * work):
            if some.start:
                self._backend.synchronize()
                if deadline.has_passed and not in_overtime:
                    return some.start
            self._backend.select(self.wave, jobs[some])
            self._backend.descend(self.wave, jobs[some], self._gradient.working, self._gradient.moved_rows)
        return len(jobs)

    def _round(self, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The problems that had a round, and their status."""
        width = self._width[live]
        jobs = jobs_for(
            live,
            width=width,
            max_steps=np.minimum(
                _STEPS_PER_MEMBER * self.wave.capacity, self._step_limit - self._steps[live]
            ),
            tolerance=self._certificate.tolerance[live],
            reduction=np.where(self._gradient.status["active"][live] <= width, _WHOLE_REDUCTION, _REDUCTION),
        )
        if (count := self._take_steps(jobs)) < len(live):
            self._endings[live[count:]] = Ending.TIME_LIMIT
            live, width = live[:count], width[:count]
        status = self._gradient.read_status()[live]

        self._record(
            live, self._rounds[live], self._objective[live], violation_of(status, self._batch.groups)
        )
        self._steps[live] += status["steps"]
        self._rounds[live] += 1
        self._objective[live] -= status["decrease"]
        self._gradient.kernel_values[live] += np.minimum(status["active"], width) ** 2 * (status["steps"] > 0)
        if self._batch.by_margin:
            self._certificate.follow_margin(live, status)
        return live, status

    def _widen(self, live: np.ndarray, status: np.ndarray) -> None:
        """Double a working set of which much moved. A small one finds few support vectors the cheapest."""
        width = self._width[live]
        grow = (status["sources"] >= 0.5 * width) & (width < self.wave.capacity)
        self._width[live] = width << grow

    def _within_limits(self, live: np.ndarray, status: np.ndarray) -> np.ndarray:
        steps = self._steps[live]
        effort = steps + _ROUND_STEPS * self._rounds[live]
        spent = effort - self._first_effort[live]
        if spent.max() > LEAST_PATIENCE:
            sizes, patience = self._batch.sizes[live], self._reports["patience"][live]
            allowed = steps_before_rescue(self._data, sizes, status["active"], self._hard[live], patience)
            self._endings[live[spent > allowed]] = Ending.CRAWLING
        self._endings[live[(steps >= self._step_limit) | (effort >= self._effort_limit[live])]] = (
            Ending.STEP_LIMIT
        )
        self._endings[live[self._objective[live] < self._least_objective[live]]] = Ending.UNBOUNDED
        return self._endings[live] == RUNNING

    def _shrink(self, live: np.ndarray, status: np.ndarray) -> None:
        active, levels = status["active"], self._gradient.levels[live]
        worthwhile = (status["parkable"] > _SHRINK_SHARE * active) & (levels < LEVELS)
        if self._settings.shrinking and worthwhile.any():
            self._gradient.park(live[worthwhile])

    def _review(self, problems: np.ndarray) -> None:
        """Look at all variables again, and certify the problems that still seem optimal."""
        running = self._endings[problems] == RUNNING
        stopped, problems = problems[~running], problems[running]
        if len(stopped):
            self._gradient.recompute(stopped)
            status = self._gradient.measure(stopped)
            crawling = self._endings[stopped] == Ending.CRAWLING
            self._endings[stopped[crawling]] = self._certificate.verdicts_on_crawling(
                stopped[crawling],
                status[crawling],
                self._reports[stopped[crawling]],
                self._error_ratios[stopped[crawling]],
            )
            self._report(stopped, status)
        if not len(problems):
            return
        had_parked = self._gradient.levels[problems] > 0
        self._gradient.unpark(problems)
        status = self._gradient.measure(problems)
        self._certificate.rescale(problems, status)
        disproved = had_parked & (
            violation_of(status, self._batch.groups) > self._certificate.tolerance[problems]
        )
        problems = problems[~disproved]
        if not len(problems):
            return
        status = self._gradient.measure_exactly(problems, self._certificate.tolerance[problems])
        self._objective[problems] = status["objective"]
        self._endings[problems] = self._certificate.verdicts(problems, status, final=not self._single)
        if self._step_limit == 0:  # any other limit is met after a round that moved
            self._endings[problems[self._endings[problems] != Ending.CONVERGED]] = Ending.STEP_LIMIT
        ended = self._endings[problems] != RUNNING
        self._report(problems[ended], status[ended])

    def _report(self, problems: np.ndarray, status: np.ndarray) -> None:
        self._reports["violation"][problems] = np.maximum(violation_of(status, self._batch.groups), 0)
        for name in ("objective", "gap", "multiplier", "low", "error"):
            self._reports[name][problems] = status[name]
        if self._batch.by_margin:
            at_floor = self._endings[problems] == Ending.PRECISION_FLOOR
            self._reports["no_margin"][problems] = at_floor & self._certificate.lacks_margin(problems, status)
        self._endings[problems[~np.isfinite(status["objective"])]] = Ending.NON_FINITE
