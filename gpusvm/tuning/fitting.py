"""Training the choice in the time that is left: on all rows, on a budget of vectors, or on a sample."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..files.data.dataset import Dataset
from ..files.models.steps import svm_of
from ..solver import Deadline, Ending, TimeUp
from .held_out import Tested
from .job import Job, abandoned_at
from .rows import part_of
from .search import FIRST_ROWS
from .setting import Setting

#: A fit of up to this many rows is made whatever the time, so that there is always a model.
SURE_ROWS = 3 * FIRST_ROWS
# Choices. A fit of all rows is begun if it is expected to take this share of the time that is left.
_TIME_SHARE = 0.75
# A sample gets this much of what is spare: a fit that is abandoned loses far more than a few rows do.
_SAMPLE_SHARE = 0.7
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 2.5
_BUDGETS = (256, 1024)
# The time grows with the budget to a power from 1 to 2.
_NEXT_BUDGET_COST = 8
_VALIDATED_ROWS = 5000
# A budget may lose this much on a sample, in a score of about 1, and still gain on all the rows.
_BUDGET_LOSS = 0.002


class Fit(NamedTuple):
    model: Any
    setting: Setting
    rows: int
    seconds: float

    def seconds_for(self, rows: int) -> float:
        return self.seconds * (rows / self.rows) ** self.power

    @property
    def power(self) -> int:
        """Of the rows, with which the time grows at the most."""
        return 1 if self.setting.is_linear or self.setting.max_vectors else 2


def fit_in_time(job: Job, setting: Setting, data: Dataset, deadline: Deadline) -> Fit:
    """Raises TimeUp, and otherwise gives the model of a fit without a limit."""
    job.show(f"training on {data.n_rows:,} rows")
    before = (watch := Deadline(0)).seconds_left
    if data.n_rows <= SURE_ROWS:
        model = job.fitted(setting, data)
    elif setting.is_linear or setting.max_vectors:  # these may go by partitions, which only `max_time` ends
        if (seconds := deadline.seconds_left) <= 0:
            raise TimeUp
        model = job.fitted(setting, data, max_time=seconds if math.isfinite(seconds) else None)
        if svm_of(model).model_.ending == Ending.TIME_LIMIT:
            raise TimeUp
    else:
        with abandoned_at(deadline):
            model = job.fitted(setting, data)
    return Fit(model, setting, data.n_rows, max(before - watch.seconds_left, 1e-9))


class Growth:
    """Fits on ever more of `pool`, whose rows are in sampling order, before one on `total` rows."""

    def __init__(self, job: Job, pool: Dataset, total: int, deadline: Deadline) -> None:
        self._job, self._pool, self._total, self._deadline = job, pool, total, deadline

    def _first(self, rows: int) -> Dataset:
        return part_of(self._pool, np.arange(rows))

    def _fit(self, setting: Setting, rows: int) -> Fit:
        return fit_in_time(self._job, setting, self._first(rows), self._deadline)

    def _spare_seconds(self, fit: Fit, rows: int) -> float:
        """After a fit like this one on that many rows."""
        return _TIME_SHARE * self._deadline.seconds_left - fit.seconds_for(rows)

    def allows_all_rows(self, fit: Fit) -> bool:
        return self._total <= SURE_ROWS or self._spare_seconds(fit, self._total) > 0

    def largest_fit(self, setting: Setting) -> Fit:
        """That leaves time for a fit on all rows. If nothing would, it takes the time itself."""
        most = self._pool.n_rows
        fit, has_economised = self._fit(setting, min(most, SURE_ROWS)), False
        with suppress(TimeUp):
            while fit.rows < most:
                # The later, the better a sample tells what all rows would cost, and what a budget would lose.
                is_late = self._next_rows(fit) < _MOST_GROWTH**2 * fit.rows
                if is_late and not (has_economised or self.allows_all_rows(fit)):
                    fit, has_economised = self._with_fixed_threshold(fit), True
                    if not (fit.setting.is_linear or self.allows_all_rows(fit)):
                        fit = self._restricted(fit) or fit
                if (rows := min(self._next_rows(fit), most)) < min(most, _LEAST_GROWTH * fit.rows):
                    break
                if rows > _MOST_GROWTH * fit.rows:  # too far to foresee; a step between must cost little
                    rows = min(_MOST_GROWTH * fit.rows, rows / 2)
                fit = self._fit(fit.setting, int(rows))
        return fit

    def _next_rows(self, fit: Fit) -> float:
        """The most that a sample can afford."""
        spare = max(self._spare_seconds(fit, self._total if self.allows_all_rows(fit) else 0), 0)
        return fit.rows * (_SAMPLE_SHARE * spare / fit.seconds) ** (1 / fit.power)

    def _with_fixed_threshold(self, fit: Fit) -> Fit:
        """At the number that this sample gave, so that larger fits need no folds."""
        if fit.setting.threshold is None or fit.setting.probability:
            return fit
        return self._fit(replace(fit.setting, threshold=round(svm_of(fit.model).threshold_, 4)), fit.rows)

    def _restricted(self, exact: Fit) -> Fit | None:
        """On the same rows, the least budget that scores as well, if there is time for it on all rows."""
        rest = np.arange(exact.rows, min(exact.rows + _VALIDATED_ROWS, self._pool.n_rows))
        goal, trained, validated = self._job.goal, self._first(exact.rows), part_of(self._pool, rest)

        def score(fit: Fit) -> float:
            return Tested(fit.model, goal, trained, validated).score(goal.metric)

        # Each pair of classes would be a problem over the whole basis.
        setting = replace(exact.setting, multiclass="ovr") if goal.class_count > 2 else exact.setting
        wanted = None
        for budget in (budget for budget in _BUDGETS if budget < len(svm_of(exact.model).support_)):
            # A slower fit of the sample could not be repeated on all rows in time.
            limit = Deadline(_TIME_SHARE * self._deadline.seconds_left * exact.rows / self._total)
            try:
                fit = fit_in_time(self._job, replace(setting, max_vectors=budget), trained, limit)
            except TimeUp:
                break
            wanted = score(exact) if wanted is None else wanted
            if self.allows_all_rows(fit) and score(fit) >= wanted - _BUDGET_LOSS * abs(wanted):
                return fit
            if not self.allows_all_rows(fit._replace(seconds=_NEXT_BUDGET_COST * fit.seconds)):
                break
        return None
