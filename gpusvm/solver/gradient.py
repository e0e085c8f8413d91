"""Keeping a wave's gradient current: updates, shrinking, and a bound on its rounding error."""

import numpy as np
from numpy.typing import DTypeLike

from ..backends.layout import FROM_SCRATCH, JOB, Cache, Evaluator, Wave
from .batch import Batch, ranges
from .cache import READ_WORK, RowCache
from .certificate import ROUNDING, largest_linear
from .data import TrainingData
from .deadline import Deadline, pieces, runs
from .precision import UNDERFLOW
from .waves import LEVELS

# A product with w uses each loaded value once, so it runs this many times slower than a tile.
_LINEAR_COST = 8
_SAMPLED = 32


def jobs_for(problems: np.ndarray, **fields: object) -> np.ndarray:
    jobs = np.zeros(len(problems), JOB)
    jobs["problem"] = problems
    for name, values in fields.items():
        jobs[name] = values
    return jobs


class Gradient:
    """g = Kβ + p on the back end. Rounds keep it current for the active variables only.

    Each shrink parks a level of variables and snapshots β, so that a level comes back for the price of the
    variables that moved since. `ids` are the problems' numbers in the whole batch, which the cache goes by.
    """

    def __init__(
        self, data: TrainingData, batch: Batch, wave: Wave, dtype: DTypeLike,
        cache: RowCache | None, ids: np.ndarray, deadline: Deadline, error_ratios: np.ndarray,
    ) -> None:  # fmt: skip
        self._data, self._backend, self._batch, self._wave = data, data.backend, batch, wave
        self._cache, self._ids, self._deadline = cache, ids, deadline
        self._losses = cache.losses if cache else 0
        gamma = batch.gamma.max()
        self.exact = data.evaluator(np.float64, gamma)
        self.working = self.exact if dtype == np.float64 else data.evaluator(dtype, gamma)
        self._error_ratios, self._largest_linear = error_ratios, largest_linear(batch)
        #: The host's copy of the wave's status.
        self.status = self._backend.read(wave.status)
        self.levels = np.zeros(len(batch), np.int32)
        # Level k is the positions [active_before[k + 1], active_before[k]) of `order`.
        self._active_before = np.zeros((len(batch), LEVELS + 1), np.int32)
        # The travel and the number of the updates since the whole gradient was last computed in float64.
        self._travel, self._updates = np.zeros((len(batch), 2)), np.zeros(len(batch))
        self.kernel_values = np.zeros(len(batch))

    def read_status(self) -> np.ndarray:
        self.status = self._backend.read(self._wave.status)
        return self.status

    @property
    def moved_rows(self) -> Cache | None:
        """The row cache, if it still holds every row that has moved in this wave."""
        return self._cache.cache if self._cache and self._cache.losses == self._losses else None

    def _update(self, jobs: np.ndarray, evaluator: Evaluator) -> None:
        first, targets = jobs["first"].copy(), jobs["last"] - jobs["first"]
        self._updates[jobs["problem"]] += 1
        sources = self.status["sources"][jobs["problem"]].astype(float)
        if self._data.is_linear and not evaluator.cache.stride:
            work = (targets + sources) * (self._data.work * _LINEAR_COST)
            for some in runs(self._backend, len(jobs), work.sum()):
                self._deadline.spend(self._backend, work[some].sum())
                self._backend.update_linear(self._wave, jobs[some], evaluator.points)
            return
        self.kernel_values[jobs["problem"]] += targets * sources
        per_value = (
            READ_WORK
            if evaluator.cache.stride
            else self._data.work * (self._backend.profile.float64_cost if evaluator is self.exact else 1)
        )
        work = targets @ sources * per_value
        for start, end in pieces(self._backend, work, self._deadline):
            if end - start < 1:
                jobs["first"], jobs["last"] = first + targets * start, first + targets * end
            self._backend.update(self._wave, jobs, evaluator)

    def _refresh(
        self,
        problems: np.ndarray,
        level: int,
        among: object,
        first: object,
        last: object,
        evaluator: Evaluator,
    ) -> None:
        """g = g₀ + K(β − β₀) at positions [first, last). Only the first `among` positions differ from β₀."""
        self._backend.collect(self._wave, jobs_for(problems, last=among, level=level))
        self.read_status()
        self._update(jobs_for(problems, first=first, last=last, level=level), evaluator)

    def follow_round(self, problems: np.ndarray) -> None:
        """Update the active variables for the steps that these problems just took."""
        status, evaluator = self.status, self.working
        if self._cache:
            counts = status["sources"][problems]
            moved = self._backend.read(self._wave.moved_rows).reshape(-1, self._wave.capacity)[problems]
            rows = moved[np.arange(self._wave.capacity) < counts[:, None]]
            if self._cache.admit(rows, np.repeat(self._ids[problems], counts), self._deadline):
                evaluator = evaluator._replace(cache=self._cache.cache)
        self._update(jobs_for(problems, last=status["active"][problems]), evaluator)
        self._travel[problems] += status["travel"][problems]

    def park(self, problems: np.ndarray, **beyond: np.ndarray) -> None:
        """Shrink. The new number of active variables comes with the next status."""
        self._active_before[problems, self.levels[problems]] = self.status["active"][problems]
        self._backend.park(self._wave, jobs_for(problems, level=self.levels[problems], **beyond))
        self.levels[problems] += 1

    def _activate_all(self, problems: np.ndarray) -> None:
        self.status["active"][problems] = self._batch.sizes[problems]
        self.levels[problems] = 0
        self._backend.write(self._wave.status, self.status)

    def unpark(self, problems: np.ndarray) -> None:
        """Bring every level up to date in the working precision, and make all variables active."""
        problems = problems[self.levels[problems] > 0]
        if not len(problems):
            return
        bounds, evaluator = self._active_before, self.working
        bounds[problems, self.levels[problems]] = self.status["active"][problems]
        evaluator = evaluator._replace(cache=self.moved_rows or evaluator.cache)
        for level in range(self.levels[problems].max()):
            some = problems[self.levels[problems] > level]
            survivors = bounds[some, level + 1]
            self._refresh(some, level, survivors, survivors, bounds[some, level], evaluator)
        self._activate_all(problems)

    def recompute(self, problems: np.ndarray) -> None:
        """Compute the whole gradient in float64, and make all variables active."""
        sizes = self._batch.sizes[problems]
        self._refresh(problems, FROM_SCRATCH, sizes, 0, sizes, self.exact)
        self._travel[problems] = self._updates[problems] = 0
        self._activate_all(problems)

    def measure_exactly(self, problems: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """The status with g in float64 wherever rounding could hide a violation. The rest is parked.

        All variables must be active, and the status must be measured. A parked variable is proven to lie
        `slack` beyond the present extremes, so the exact ones must not move further than that.
        """
        before, sizes = self.status[problems], self._batch.sizes[problems]
        travel, updates = self._travel[problems], self._updates[problems]
        # No earlier β had more than this mass. The last exact gradient and each addition to it erred by it.
        most_mass = before["mass"] + travel
        travel = travel + self._error_ratios[problems, None] * most_mass
        travel[:, 1] += updates * ROUNDING * most_mass[:, 0]
        drift = (updates + 1) * (ROUNDING * self._largest_linear[problems] + UNDERFLOW * sizes)
        self.park(problems, margin=slack + drift, travel=travel)
        near = self.read_status()["active"][problems]

        # Where that is most of them, the rest are worth a gradient that is exact all over.
        proven = near <= 0.75 * sizes
        if proven.any():
            self._refresh(problems[proven], FROM_SCRATCH, sizes[proven], 0, near[proven], self.exact)
            after = self.measure(problems[proven])
            low, high = before["low"][proven], before["high"][proven]
            within = (after["low"] <= np.maximum(low, high) + slack[proven, None]) & (
                after["high"] >= np.minimum(low, high) - slack[proven, None]
            )
            proven[proven] = within[:, : self._batch.groups].all(axis=1)
        if not proven.all():
            self.recompute(problems[~proven])
            self.measure(problems[~proven])
        return self.status[problems]

    def compute_held_out(self) -> None:
        lengths, sizes = self._batch.lengths, self._batch.sizes
        problems = np.flatnonzero(lengths > sizes)
        self._refresh(problems, FROM_SCRATCH, sizes[problems], sizes[problems], lengths[problems], self.exact)

    def sampled_multipliers(self, problems: np.ndarray) -> np.ndarray:
        """Each group's mean gradient at a few free variables, computed afresh, or NaN if it has none.

        This is for a gradient that the deadline left half updated. No round can follow it.
        """
        backend, batch, wave = self._backend, self._batch, self._wave
        beta = backend.read(wave.beta)
        free = np.flatnonzero((batch.lower < beta) & (beta < batch.upper))
        first, last = (np.searchsorted(free, batch.offsets[problems + side]) for side in (0, 1))
        counts = np.minimum(last - first, _SAMPLED)
        owners, places = np.arange(len(problems)).repeat(counts), ranges(np.zeros_like(counts), counts)
        sample = free[first[owners] + places * (last - first)[owners] // counts[owners]]
        if len(sample):
            backend.collect(wave, jobs_for(problems, last=batch.sizes[problems], level=FROM_SCRATCH))
            order = np.zeros(len(beta), np.int32)
            order[batch.offsets[problems][owners] + places] = sample
            backend.write(wave.order, order)
            backend.update(wave, jobs_for(problems, last=counts, level=FROM_SCRATCH), self.exact)
        cells, size = 2 * owners + batch.second_group[sample], 2 * len(problems)
        with np.errstate(invalid="ignore"):
            sums = np.bincount(cells, backend.read(wave.gradient)[sample], size)
            return (sums / np.bincount(cells, minlength=size)).reshape(-1, 2)

    def measure(self, problems: np.ndarray) -> np.ndarray:
        """The status of these problems over all their variables."""
        self._backend.measure(self._wave, jobs_for(problems, error_ratio=self._error_ratios[problems]))
        return self.read_status()[problems]
