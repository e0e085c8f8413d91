"""Keeping a wave's gradient current: updates, shrinking, and a bound on its rounding error."""

import numpy as np
from numpy.typing import DTypeLike

from ...backends.layout import FROM_SCRATCH, Cache, Evaluator, jobs_for
from ...precision import UNDERFLOW, UNIT_ROUNDOFF, negligible_beyond
from ..batch import Batch
from ..data import TrainingData
from .cache import RowCache
from .slicing import SlicedStages
from .waves import LEVELS, place_wave

# A shrink must set this share of the active variables aside, so that the levels reach a twentieth.
_SHRINK_SHARE = 0.3
# Where the certificate needs this share of the gradient in float64, the rest is worth having exact too.
# The share is higher for wide rows, where the cost goes with its square.
_MOSTLY, _MOSTLY_IF_WIDE = 0.75, 0.9


class Gradient:
    """g = Kβ + p for one wave, on the back end. Rounds keep it current for the active variables only.

    Each shrink makes a level of variables inactive and snapshots β, so that a level comes back for the price
    of the variables that moved since. `ids` are the problems' numbers in the whole batch, for the cache.
    """

    def __init__(
        self, data: TrainingData, batch: Batch, start: np.ndarray, capacity: int, dtype: DTypeLike,
        stages: SlicedStages, cache: RowCache | None, ids: np.ndarray, shrinking: bool,
    ) -> None:  # fmt: skip
        self._backend, self._batch, self._stages, self.dtype = data.backend, batch, stages, dtype
        self._cache, self._ids, self._evictions = cache, ids, cache.evictions if cache else 0
        self._through_w, self._most_levels = data.is_linear and not data.gram, LEVELS * shrinking
        bounds, self.error_ratio = data.error_bounds(batch, dtype)
        data.backend.release_scratch()
        self.wave = place_wave(data.backend, batch, start, capacity, bounds)
        self.exact = data.evaluator(np.float64, batch.gamma.max())
        self.working = self.exact if dtype == np.float64 else data.evaluator(dtype, batch.gamma.max())
        self._kernel, self._gaps = data.kernel, data.gaps
        self._mostly = _MOSTLY_IF_WIDE if data.is_wide else _MOSTLY
        self.kernel_values = np.zeros(len(batch))
        self._levels = np.zeros(len(batch), np.int32)
        # Level k is the positions [active_before[k + 1], active_before[k]) of `order`.
        self._active_before = np.zeros((len(batch), LEVELS + 1), np.int32)
        # The travel and the number of the updates since the whole gradient was last computed in float64.
        self._travel, self._updates = np.zeros((len(batch), 2)), np.zeros(len(batch))
        self.read_status()

        #: The problems that do not start from β = 0. Their status is measured.
        self.started = np.flatnonzero(np.logical_or.reduceat(start != 0, batch.offsets[:-1]))
        if len(self.started):
            sizes = batch.sizes[self.started]
            self._refresh(self.started, FROM_SCRATCH, sizes, 0, sizes, self.working)
            self._travel[self.started] = self.measure(self.started)["mass"]

    def read_status(self) -> np.ndarray:
        #: The host's copy of the wave's status.
        self.status, self._has_shrunk = self._backend.read(self.wave.status), False
        return self.status

    def active_counts(self) -> np.ndarray:
        return (self.read_status() if self._has_shrunk else self.status)["active"]

    def read_beta(self) -> np.ndarray:
        return self._backend.read(self.wave.beta)

    def read_gradient(self) -> np.ndarray:
        return self._backend.read(self.wave.gradient)

    def set_status(self, problem: int, status: np.ndarray) -> None:
        self.status[problem] = status
        self._backend.write(self.wave.status, self.status)

    @property
    def has_row_cache(self) -> bool:
        return self._cache is not None

    @property
    def moved_rows(self) -> Cache | None:
        """The row cache, if it still holds every row that has moved in this wave."""
        return self._cache.stored if self._cache and self._cache.evictions == self._evictions else None

    def _add_sources(self, jobs: np.ndarray, evaluator: Evaluator) -> None:
        problems = jobs["problem"]
        sources = self.status["sources"][problems].astype(float)
        self._updates[problems] += 1.0
        if self._through_w:
            self._stages.update_linear(self.wave, jobs, sources, evaluator.points)
        else:
            self.kernel_values[problems] += (jobs["last"] - jobs["first"]) * sources
            if self._gaps:
                jobs["reach"] = negligible_beyond(
                    self._kernel, self._batch.gamma[problems], evaluator.points.norms.dtype
                )
            self._stages.update(self.wave, jobs, sources, evaluator, self._gaps)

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
        self._backend.collect(self.wave, jobs_for(problems, last=among, level=level))
        self.read_status()
        jobs = jobs_for(problems, first=first, last=last, level=level)
        if level == FROM_SCRATCH and evaluator is self.exact and not jobs["first"].any():
            jobs["mutual_end"] = last
        self._add_sources(jobs, evaluator)

    def update(self, problems: np.ndarray) -> None:
        """Update the active variables for the steps that these problems just took."""
        if not len(problems):
            return
        status, evaluator, capacity = self.status, self.working, self.wave.capacity
        if self._cache:
            counts = status["sources"][problems]
            moved = self._backend.read(self.wave.moved_rows).reshape(-1, capacity)[problems]
            if self._cache.admit(
                moved[np.arange(capacity) < counts[:, None]], self._ids[problems].repeat(counts)
            ):
                evaluator = evaluator._replace(cache=self._cache.stored)
        self._add_sources(jobs_for(problems, last=status["active"][problems]), evaluator)
        self._travel[problems] = self._travel.take(problems, 0) + status["travel"].take(problems, 0)

    def update_unseen(self, jobs: np.ndarray) -> None:
        """`update` for steps whose status has not been read. `count_unseen` must follow."""
        if self._through_w:
            self._backend.update_linear(self.wave, jobs, self.working.points)
        else:
            self._backend.update(self.wave, jobs, self.working)

    def count_unseen(self, problems: np.ndarray, updates: np.ndarray) -> None:
        """Once the status has been read. The next `update` takes the travel of those that still move."""
        status = self.status.take(problems)
        self._updates[problems] += updates
        self._travel[problems] += status["travel"] * (status["sources"] == 0)[:, None]
        if not self._through_w:
            self.kernel_values[problems] += status["active"] * status["earlier_sources"].astype(float)

    def shrink(self, problems: np.ndarray) -> None:
        """Set aside the variables that are pressed against a bound, in the problems that have enough."""
        is_worthwhile = self.status["shrinkable"][problems] > _SHRINK_SHARE * self.status["active"][problems]
        if len(problems := problems[is_worthwhile & (self._levels[problems] < self._most_levels)]):
            self._add_level(problems)

    def _add_level(self, problems: np.ndarray, **beyond: np.ndarray) -> None:
        """The new number of active variables comes with the next status."""
        self._active_before[problems, self._levels[problems]] = self.status["active"][problems]
        self._backend.shrink(self.wave, jobs_for(problems, level=self._levels[problems], **beyond))
        self._levels[problems] += 1
        self._has_shrunk = True

    def _activate_all(self, problems: np.ndarray) -> None:
        self.status["active"][problems], self._levels[problems] = self._batch.sizes[problems], 0
        self._backend.write(self.wave.status, self.status)

    def unshrink(self, problems: np.ndarray) -> np.ndarray:
        """Bring every level up to date in the working precision. Returns which problems had any."""
        had_shrunk = self._levels[problems] > 0
        if len(problems := problems[had_shrunk]):
            bounds, levels = self._active_before, self._levels[problems]
            bounds[problems, levels] = self.status["active"][problems]
            evaluator = self.working._replace(cache=self.moved_rows or self.working.cache)
            for level in range(levels.max()):
                some = problems[levels > level]
                survivors = bounds[some, level + 1]
                self._refresh(some, level, survivors, survivors, bounds[some, level], evaluator)
            self._activate_all(problems)
        return had_shrunk

    def recompute(self, problems: np.ndarray) -> None:
        """Compute the whole gradient in float64, and make all variables active."""
        sizes = self._batch.sizes[problems]
        self._refresh(problems, FROM_SCRATCH, sizes, 0, sizes, self.exact)
        self._travel[problems] = self._updates[problems] = 0
        self._activate_all(problems)

    def measure(self, problems: np.ndarray) -> np.ndarray:
        """The status of these problems over all their variables."""
        self._backend.measure(self.wave, jobs_for(problems, error_ratio=self.error_ratio))
        return self.read_status()[problems]

    def peek(self) -> np.ndarray:
        """`measure` for all problems, between two rounds and without their noticing."""
        status, measured = self.status, self.measure(np.arange(len(self.status)))
        self.status = status
        self._backend.write(self.wave.status, status)
        return measured

    def measure_exactly(self, problems: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """The status with g in float64 wherever rounding could hide a violation. The rest become inactive.

        All variables must be active, and the status must be measured. An inactive variable is proven to lie
        `slack` beyond the present extremes, so the exact ones must not move further than that.
        """
        before, sizes = self.status[problems], self._batch.sizes[problems]
        travel, updates = self._travel[problems], self._updates[problems]
        # No earlier β had more than this mass. The last exact gradient and each addition to it erred by it.
        most_mass = before["mass"] + travel
        travel = travel + self.error_ratio * most_mass
        travel[:, 1] += updates * UNIT_ROUNDOFF * most_mass[:, 0]
        drift = (updates + 1) * (UNIT_ROUNDOFF * self._batch.largest_linear()[problems] + UNDERFLOW * sizes)
        self._add_level(problems, margin=slack + drift, travel=travel)
        near = self.read_status()["active"][problems]

        if (proven := near <= self._mostly * sizes).any():
            self._refresh(problems[proven], FROM_SCRATCH, sizes[proven], 0, near[proven], self.exact)
            after, low, high = self.measure(problems[proven]), before["low"][proven], before["high"][proven]
            low_holds = after["low"] <= np.maximum(low, high) + slack[proven, None]
            high_holds = after["high"] >= np.minimum(low, high) - slack[proven, None]
            proven[proven] = (low_holds & high_holds).all(axis=1)
        if not proven.all():
            self.recompute(problems[~proven])
            self.measure(problems[~proven])
        return self.status[problems]

    def compute_held_out(self) -> None:
        lengths, sizes = self._batch.lengths, self._batch.sizes
        if len(problems := np.flatnonzero(lengths > sizes)):
            self._refresh(
                problems, FROM_SCRATCH, sizes[problems], sizes[problems], lengths[problems], self.exact
            )
