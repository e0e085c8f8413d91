"""The course of a solve: Newton's steps on ever larger samples, with ever less smoothing.

Each problem goes its own way. They share only the calls of the stages.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...precision import UNIT_ROUNDOFF
from ..settings import Event, overrides
from .near import Iterate, Screen
from .newton import Newton, Point
from .screening import Screening

# These gave the least work on the benchmark's data, and none is sharp.
# A stage ends when Newton's decrement is under this share of the gap that it leaves anyway.
_SOLVED_SHARE = 0.1
# The smoothing falls by a factor in this range. It doubles after a stage of so few steps, or else halves.
_FACTORS, _FEW_STEPS = (4, 64), 2
# A sample has given what it can when under this many variables for each weight are curved.
_CURVED_PER_WEIGHT = 6
# A screen has failed if the next finds the objective worse by this many times what was left to gain.
_SURPRISE = 30
# Below these shares of the first smoothing and of the objective, rounding takes over.
_LEAST_SMOOTHING, _LEAST_DECREMENT = 1e-13, 1e-13
# A problem stops after this many steps of a stage that gain under that share of the goal.
_MOST_IDLE_STEPS, _IDLE_SHARE = 8, 1e-3
# A bound is the difference of two sums, which early on dwarf it. This share of them is allowed for rounding.
_ROUNDINGS = 64 * UNIT_ROUNDOFF
# After more steps than this, a problem's objective is certified on a gradient that is computed anew.
_FRESH_STEPS = 4
# A barrier adds about this share of the objective to the gap, as long as the costs rise.
BARRIER_SHARE = 0.01


@dataclass(frozen=True)
class Goal:
    gap: float  # as a share of the primal objective
    max_steps: int
    #: A further demand: which problems of a point are smooth enough, and which are solved enough.
    further: Callable[[Point], tuple[np.ndarray, np.ndarray]] | None = None


class Path:
    """Its arrays have an entry for each problem of `screening`."""

    def __init__(
        self, newton: Newton, screening: Screening, smoothing: np.ndarray, discounts: np.ndarray, goal: Goal
    ) -> None:
        self._newton, self._screening, self._goal, count = newton, screening, goal, len(smoothing)
        self.weights, self.smoothing = np.zeros((count, len(newton.penalty.strengths))), smoothing
        self._solved_for, self._floors = smoothing.copy(), _LEAST_SMOOTHING * smoothing
        #: The share of their true costs that the variables have so far.
        self.discounts = discounts
        self._factors = np.full(count, float(_FACTORS[0]))
        self.steps, self._first_steps, self._idle_steps = (np.zeros(count, int) for _ in range(3))
        self._least_gaps = np.full(count, np.inf)
        self._state = self.weights, self.smoothing, self._solved_for, self.discounts
        # The state as it was at the last screen, and the worst objective that the next should find.
        self._screened = [array.copy() for array in self._state]
        self._worst_expected = np.full(count, np.inf)
        #: The objective where it was last known on all variables, and the best bound under it so far.
        self.primal, self.dual = np.full(count, np.nan), np.full(count, -np.inf)
        self.is_done = np.zeros(count, bool)

    @property
    def gaps(self) -> np.ndarray:
        return np.maximum(self.primal - self.dual, 0) + _ROUNDINGS * np.abs(self.primal)

    def _must_stop(self, live: np.ndarray) -> np.ndarray:
        return (self.steps[live] >= self._goal.max_steps) | (self._idle_steps[live] >= _MOST_IDLE_STEPS)

    def follow(self, numbers: Iterator[int]) -> Iterator[np.ndarray]:
        """Before each of Newton's steps, yields the problems whose objective has just become known."""
        while len(problems := np.flatnonzero(~self.is_done)):
            overrides().trace(Event("round", len(problems), np.float64, "newton"))
            stopping = problems[self._must_stop(problems)]
            self._solved_for[stopping], self._screening.samples[stopping] = self.smoothing[stopping], np.inf
            zones = self._newton.widths(self._solved_for[problems])
            screen = self._screening.screen(next(numbers), problems, self.weights[problems], zones)
            yield from self._descend(screen, problems)

    def _descend(self, screen: Screen, problems: np.ndarray) -> Iterator[np.ndarray]:
        """Newton's steps, until each problem is done or needs another screen."""
        newton, places, lengths = self._newton, np.arange(len(problems)), np.zeros(len(problems))
        for number in itertools.count():
            live = problems[places]
            last, smoothing = self._solved_for[live], self.smoothing[live]
            iterate = Iterate(
                number, places, self.weights[live], lengths, newton.widths(last), newton.widths(smoothing)
            )
            point = newton.evaluate(screen, iterate, smoothing, self.discounts[live])
            # Just after less smoothing, β may be out of bounds. Otherwise it gives a valid bound, unless on a
            # sample. The objective is known only where no far variable can have crossed.
            is_plain, sees_all = last == smoothing, np.isinf(screen.reaches[places])
            is_valid = is_plain & np.isinf(self._screening.samples[live])
            is_known = is_valid & sees_all & (number <= _FRESH_STEPS) if number else is_valid
            has_arrived, is_smooth = self._judge(point, live, is_valid, is_known)
            if not number:
                has_arrived |= self._take_back(live, point.primal)
            if not sees_all.all():
                self._expect(point, live, is_plain, ~sees_all & ~(has_arrived & (number == 0)))
            yield live[is_known]
            if not len(going := np.flatnonzero(~has_arrived)):
                return

            live, places = live[going], places[going]
            directions, lengths, decrements, moves = newton.step(
                screen, point, going, last[going], smoothing[going]
            )
            waits = self._screening.limit(live, lengths, moves)
            self.weights[live] += lengths[:, None] * directions
            self.steps[live] += 1
            self._solved_for[live] = smoothing[going]
            if len(some := np.flatnonzero(is_plain[going] & ~waits)):
                gains = decrements[some] * (lengths[some] > 0)
                waits[some] = self._go_on(point, going[some], live[some], gains, is_smooth[going[some]])
            if waits.all():
                return
            places, lengths = places[~waits], lengths[~waits]

    def _judge(
        self, point: Point, live: np.ndarray, is_valid: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which problems take no more steps on this screen, and which need no less smoothing."""
        primal, wanted = point.primal, self._goal.gap * np.abs(point.primal)
        # The far variables' β is feasible too, so the bound holds whatever their sides are now.
        bounds = primal - point.gap - _ROUNDINGS * (np.abs(primal) + np.abs(point.gap))
        self.dual[live] = dual = np.fmax(self.dual[live], np.where(is_valid, bounds, -np.inf))
        is_smooth, is_solved = point.smoothing_gap <= wanted / 3, is_valid & (primal - dual <= wanted)
        if self._goal.further:
            also_smooth, also_solved = self._goal.further(point)
            is_smooth, is_solved = is_smooth & also_smooth, is_solved & also_smooth & also_solved
        has_arrived, has_overflowed = is_solved | self._must_stop(live), ~np.isfinite(primal)
        self.primal[live[is_known | has_overflowed]] = primal[is_known | has_overflowed]
        self.is_done[live] = (has_arrived & is_known) | has_overflowed
        return has_arrived | has_overflowed, is_smooth

    def _sampling_noise(self, point: Point, places: np.ndarray | slice, live: np.ndarray) -> np.ndarray:
        """Roughly what a sample's optimum loses on all variables."""
        return np.abs(point.primal[places]) * self.weights.shape[1] / self._screening.samples[live]

    def _expect(self, point: Point, live: np.ndarray, is_plain: np.ndarray, may_fail: np.ndarray) -> None:
        """Note the worst objective that the next screen should find."""
        left = self._sampling_noise(point, slice(None), live) + self._goal.gap * np.abs(point.primal)
        worst = point.primal + _SURPRISE * (left + point.smoothing_gap + point.discount_gap)
        self._worst_expected[live[is_plain & may_fail]] = worst[is_plain & may_fail]

    def _take_back(self, live: np.ndarray, primal: np.ndarray) -> np.ndarray:
        """Return to the last screen where it has failed, and say for which problems."""
        has_failed = (primal > self._worst_expected[live]) & ~self.is_done[live]
        failed, self._worst_expected[live] = live[has_failed], np.inf
        for problem in failed.tolist():
            self._screening.note_failure(problem, self.weights[problem] - self._screened[0][problem])
        for now, before in zip(self._state, self._screened, strict=True):
            now[failed] = before[failed]
            before[live] = now[live]
        return has_failed

    def _go_on(
        self, point: Point, places: np.ndarray, live: np.ndarray, gains: np.ndarray, is_smooth: np.ndarray
    ) -> np.ndarray:
        """After a step: a larger sample, higher costs or less smoothing. Returns which need a new screen."""
        size, gaps, left = np.abs(point.primal[places]), point.gap[places], point.smoothing_gap[places]
        gains_nothing = gains <= max(_LEAST_DECREMENT, _IDLE_SHARE * self._goal.gap) * size
        self._idle_steps[live] += gains_nothing & ~(gaps < self._least_gaps[live] / 2)
        self._least_gaps[live] = np.fmin(self._least_gaps[live], gaps)
        noise, curved = self._sampling_noise(point, places, live), point.curved[places]
        discounts, withheld = point.discounts[places], point.discount_gap[places]
        is_solved = gains <= np.maximum(_SOLVED_SHARE * (left + discounts * withheld), discounts * noise)
        if not is_solved.any():
            return is_solved

        is_sample = np.isfinite(self._screening.samples[live])
        has_few = (curved < _CURVED_PER_WEIGHT * self.weights.shape[1]) & (not self._newton.is_squared)
        raises = is_solved & (withheld > self._goal.gap * size / 3) & (is_smooth | (withheld > left))
        if raises.any():
            self._raise_costs(live[raises])
            is_solved &= ~raises
        sharpens = is_solved & ~is_smooth & (self.smoothing[live] > self._floors[live])
        sharpens &= ~is_sample | ~(has_few | (left <= noise))
        grows = is_solved & is_sample & ~sharpens
        self._sharpen(live[sharpens], self._goal.gap * size[sharpens] / left[sharpens])
        begins = grows | sharpens | raises
        self._screening.begin_stage(begun := live[begins], curved[begins])
        self._screening.grow(live[grows])
        self._first_steps[begun] = self.steps[begun]
        self._idle_steps[begun], self._least_gaps[begun] = 0, np.inf
        zones, near = point.iterate.zones[places], point.sums.near[places]
        return grows | (sharpens & self._screening.is_wasteful(live, zones, near, curved))

    def _next_factors(self, live: np.ndarray) -> np.ndarray:
        was_quick = self.steps[live] - self._first_steps[live] <= _FEW_STEPS
        self._factors[live] = (self._factors[live] * np.where(was_quick, 2, 0.5)).clip(*_FACTORS)
        return self._factors[live]

    def _raise_costs(self, live: np.ndarray) -> None:
        self.discounts[live] = np.minimum(self.discounts[live] * self._next_factors(live), 1)
        if self._newton.is_l1:
            barriers = BARRIER_SHARE * self._newton.penalty.value(self.weights[live]) / self.weights.shape[1]
            self.smoothing[live] = self._solved_for[live] = np.maximum(self.smoothing[live], barriers)

    def _sharpen(self, live: np.ndarray, enough: np.ndarray) -> None:
        """The smoothing's gap falls at least in proportion to it, and must fall to the share `enough`."""
        factors = self._next_factors(live)
        shares = np.where(enough < 3, np.clip(enough / 4, 1 / factors, 1 / 2), 1 / factors)
        self.smoothing[live] = np.maximum(self.smoothing[live] * shares, self._floors[live])
