"""Several working sets of one problem at once, each from one neighbourhood, and their merge.

Under a local kernel, steps in one neighbourhood hardly change the gradient in another. So each block is
solved as a problem of its own, in the change Δ of its members' β, and all their changes are added up.
"""

import numpy as np

from ...backends.layout import STATUS, jobs_for
from ...precision import ErrorBounds
from ..batch import Batch
from ..data import TrainingData
from .gradient import Gradient
from .slicing import SlicedStages
from .waves import first_status, flags_of, place_wave

# A whole change is kept while the best share of it is above this, where it still gains half of the most.
# Any smaller share takes variables off their bounds.
_WHOLE_SHARE = 2 - 2**0.5
# All blocks wait for the slowest, and neighbours undo fine steps. On covtype, more steps save no rounds.
_STEPS_PER_MEMBER = 0.6
# Of the members, those that stay for the next round: the free ones that moved furthest.
_KEPT_SHARE = 0.25


def _best_shares(slopes: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Where in [0, 1] a parabola is least that starts with this slope, and has changed by that much at 1."""
    curvatures = 2 * (changes - slopes)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(curvatures > np.maximum(-slopes, 0), np.maximum(-slopes / curvatures, 0), 1.0)


def _empty_batch(problems: int, size: int, gamma: float, groups: int) -> Batch:
    linear, lower, upper, start = np.zeros((4, problems * size))
    offsets, sizes, rows = (
        size * np.arange(problems + 1),
        np.zeros(problems, np.int32),
        start.astype(np.int32),
    )
    return Batch(
        offsets, sizes, np.full(problems, gamma), rows, linear, lower, upper, start, start > 0, groups
    )


class Blocks:
    """For one problem of a wave. The blocks are a wave of their own, with room for `most`."""

    def __init__(
        self, data: TrainingData, batch: Batch, gradient: Gradient, stages: SlicedStages,
        problem: int, most: int,
    ) -> None:  # fmt: skip
        assert data.locality
        self._cells, self._batch, self._gradient, self._stages = data.locality.cells, batch, gradient, stages
        self._backend, self._problem, self._capacity = data.backend, problem, gradient.wave.capacity
        self._random, self._kept = np.random.default_rng(0), np.zeros(0, np.int32)
        empty = _empty_batch(most, self._capacity, batch.gamma[problem], batch.groups)
        bounds = ErrorBounds(*np.zeros((2, len(empty.rows))))
        self._wave = place_wave(self._backend, empty, empty.start, self._capacity, bounds)
        self._picks = self._backend.empty(len(empty.rows), np.int32)

    def select(self, count: int) -> bool:
        """Choose the members of up to `count` blocks, and set up their problems. False if there are none."""
        backend, batch, whole, wave = self._backend, self._batch, self._gradient.wave, self._wave
        if not len(members := self._choose_members(count * self._capacity)):
            return False
        self._blocks = np.arange(-(-len(members) // self._capacity))
        order, sizes = self._cells.neighbourhoods(batch.rows[members], len(self._blocks), self._random)
        is_member = (np.arange(self._capacity) < sizes[:, None]).ravel()
        #: Where each member is among the blocks' variables.
        self._members, self._places = members, np.empty(len(members), np.intp)
        self._places[order] = np.flatnonzero(is_member)
        self._variables = self._by_place(members)  # a spare place holds variable 0, and is never looked at
        self._before = self._after = self._beta_of(members)

        self._fall, self._rise = batch.lower[members] - self._before, batch.upper[members] - self._before
        flags = flags_of(np.zeros(len(members)), self._fall, self._rise, batch.second_group[members])
        backend.write(wave.sizes, sizes)
        backend.write(wave.status, first_status(sizes, batch.groups))
        backend.write(wave.rows, batch.rows[self._variables])
        backend.write(wave.beta, np.zeros(len(is_member)))
        for array, values in (wave.lower, self._fall), (wave.upper, self._rise), (wave.flags, flags):
            backend.write(array, self._by_place(values))
        backend.gather(whole.gradient, self._variables, wave.linear)
        for name in "gradient", "scales", "errors":
            backend.gather(getattr(whole, name), self._variables, getattr(wave, name))
        return True

    def _by_place(self, values: np.ndarray) -> np.ndarray:
        placed = np.zeros(len(self._blocks) * self._capacity, values.dtype)
        placed[self._places] = values
        return placed

    def _beta_of(self, variables: np.ndarray) -> np.ndarray:
        return self._backend.read(self._backend.gather(self._gradient.wave.beta, variables, self._wave.beta))

    def _choose_members(self, width: int) -> np.ndarray:
        """Those that were kept, and each bucket's worst violators, in rising order."""
        backend, batch, whole = self._backend, self._batch, self._gradient.wave
        status, beta = self._gradient.read_status()[self._problem], self._beta_of(self._kept)
        # A single working set may have moved some to a bound since, where they may have become inactive.
        kept = self._kept[(batch.lower[self._kept] < beta) & (beta < batch.upper[self._kept])][: width // 2]
        first = 0
        if status["active"] > width:
            width, first = width - len(kept), status["kept"]
            if first:  # `select` passes over those that a single working set has kept
                kept = np.append(kept, backend.read(whole.members)[self._problem * self._capacity :][:first])
        # An infinite margin counts nothing as shrinkable: only single working sets decide on that.
        job = jobs_for(np.array([self._problem]), width=width, margin=np.inf)
        backend.select(whole._replace(members=self._picks), job)
        picks = backend.read(self._picks)[first:width]
        chosen = np.sort(np.append(kept, picks))
        return chosen[np.diff(chosen, prepend=-1) > 0]  # without repeats, and the -1 of an empty bucket

    def descend(self, job: np.void, steps_left: int) -> tuple[np.ndarray, int]:
        """Step in each block as `job` asks. Returns the problem's status, and the longest block's steps."""
        backend, wave, count = self._backend, self._wave, len(self._blocks)
        jobs = np.full(count, job)
        jobs["problem"], jobs["first_member"] = self._blocks, self._blocks * self._capacity
        jobs["max_steps"] = min(steps_left // count, int(_STEPS_PER_MEMBER * self._capacity))
        backend.select(wave, jobs)
        self._stages.descend(wave, jobs, self._gradient.working, None)
        blocks, changes = backend.read(wave.status)[:count], backend.read(wave.beta)[self._places]

        lower, upper = self._batch.lower[self._members], self._batch.upper[self._members]
        beta = np.clip(self._before + changes, lower, upper)
        status = self._move(
            np.where(changes >= self._rise, upper, np.where(changes <= self._fall, lower, beta))
        )
        status["low"], status["high"] = blocks["low"].min(axis=0), blocks["high"].max(axis=0)
        status["steps"] = blocks["steps"].sum()
        self._gradient.kernel_values[self._problem] += blocks["active"] ** 2.0 @ (blocks["steps"] > 0)
        self._slopes = self._objective_changes()
        return status, int(blocks["steps"].max())

    def _move(self, beta: np.ndarray) -> np.ndarray:
        """Give the members these β, and list those that move as the problem's sources. Returns its status."""
        backend, batch, whole, members = self._backend, self._batch, self._gradient.wave, self._members
        changes, self._after = beta - self._after, beta
        lower, upper, moved = batch.lower[members], batch.upper[members], np.flatnonzero(changes)
        backend.scatter(whole.beta, members, beta)
        backend.scatter(whole.flags, members, flags_of(beta, lower, upper, batch.second_group[members]))
        sources = np.arange(len(moved), dtype=np.int32) + np.int32(batch.offsets[self._problem])
        backend.scatter(whole.source_rows, sources, batch.rows[members[moved]])
        backend.scatter(whole.source_coefficients, sources, changes[moved])

        free = np.flatnonzero((lower < beta) & (beta < upper) & (beta != self._before))
        by_distance = np.argsort(-np.abs(beta - self._before)[free], kind="stable")
        self._kept = members[free[by_distance[: int(_KEPT_SHARE * len(members))]]]
        status, last = np.zeros((), STATUS), self._gradient.status[self._problem]
        status["active"], status["low"], status["high"] = last["active"], last["low"], last["high"]
        status["sources"], status["travel"] = len(moved), self._measure(changes)["mass"].sum(axis=0)
        return status

    def _measure(self, changes: np.ndarray) -> np.ndarray:
        self._backend.write(self._wave.beta, self._by_place(changes))
        self._backend.measure(self._wave, jobs_for(self._blocks))
        return self._backend.read(self._wave.status)[self._blocks]

    def _objective_changes(self) -> np.ndarray:
        """For each block, its Δ times the mean of the gradient before the round and now."""
        self._backend.gather(self._gradient.wave.gradient, self._variables, self._wave.gradient)
        return self._measure(self._after - self._before)["objective"]

    def _keep_shares(self, by_block: np.ndarray) -> None:
        """Take back the rest of each block's change."""
        shares = by_block[self._places // self._capacity]
        beta = np.where(shares < 1, self._before + shares * (self._after - self._before), self._after)
        self._gradient.set_status(self._problem, self._move(beta))
        self._gradient.update(np.array([self._problem]))

    def merge(self) -> tuple[float, float]:
        """Once the gradient has followed the whole change: the mean best share, and the objective's decrease.

        Neighbouring blocks that pull the same way overshoot together, and their gradients then show it.
        """
        slopes, changes = self._slopes, self._objective_changes()
        best = _best_shares(slopes, changes)
        mean_best = float((best * slopes).sum() / min(slopes.sum(), -1e-300))
        if (best < _WHOLE_SHARE).any():
            shares = np.where(best < _WHOLE_SHARE, best, 1.0)
            self._keep_shares(shares)
            slopes, changes = slopes * shares, self._objective_changes()
        # Each block's share was judged as if the others took the same, so the sum has the last word.
        share = float(_best_shares(slopes.sum(), changes.sum()))
        if share >= _WHOLE_SHARE:
            return mean_best, -float(changes.sum())
        self._keep_shares(np.full(len(best), share))
        return mean_best, -share * float(slopes.sum()) / 2
