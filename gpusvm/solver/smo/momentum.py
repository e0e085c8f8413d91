"""Nesterov's momentum across rounds, for problems on which SMO crawls.

There the free variables drift one way for millions of steps. So after each stretch of steps they leap ahead,
by most of the way that they came since the last leap began. Bounds cut some leaps short, which raises the
objective, but only in the steep directions that SMO repairs first.
"""

import numpy as np

from ...backends.layout import HAS_MOVED, Array
from .. import costs
from ..batch import Batch, ranges
from ..data import TrainingData
from ..feasible import with_sums
from ..settings import Event, overrides
from .certificate import violation_of
from .gradient import Gradient
from .waves import flags_of

# Well beyond what a well-conditioned round takes. It bounds the time between two looks at the limits.
_STEPS_PER_MEMBER = 32

# These were tuned on magic and cadata, at C from 100 to 10,000.
# A problem crawls once this many stretches' worth of steps have gone to variables that had just moved.
_STRETCHES_BEFORE = 14
# A stretch has at least this many steps for each free variable, and this many working sets.
_STEPS_PER_FREE, _ROUNDS = 8, 5
# Leap k of a run goes k / (k + _RAMP) of the last way, up to the greatest share.
_RAMP, _GREATEST_SHARE = 3, 0.9
# Leaps go far, so a review brings the inactive variables back after this many.
_LEAPS_A_REVIEW = 3
# It keeps those active whose gradient lies in this middle share of the violation, or that violate.
_ACTIVE_SHARE = 0.1
# Leaps add up rounding, so it recomputes the gradient whenever the violation has fallen to this share.
_RECOMPUTE_SHARE = 0.3
# Leaps that help halve the violation in a dozen or two. After this many without that, a problem is stuck.
_FRUITLESS_LEAPS = 45


class Momentum:
    """For the problems of one wave. Each leaps by its own count of steps, whatever the others do."""

    def __init__(self, data: TrainingData, batch: Batch, gradient: Gradient) -> None:
        self._backend, self._batch, self._gradient = data.backend, batch, gradient
        self._least_stretch = data.profile.stretch_steps
        #: The most steps of each problem's round.
        self.round_steps = np.full(
            len(batch), min(data.profile.round_steps, _STEPS_PER_MEMBER * gradient.wave.capacity)
        )
        self._steps_to_go = np.full(len(batch), _STRETCHES_BEFORE * self._least_stretch)
        self._starts: dict[int, np.ndarray] = {}  # β before the last leap, of the problems that crawl
        self._leaps, self._runs = np.zeros((2, len(batch)), int)  # in all, and since one failed
        self._owed = np.zeros(len(batch))  # how far the objective is above its least so far
        self._violations = np.zeros(len(batch))  # the greatest since the gradient was recomputed
        # The violation that counts as halved, and the leap at which that last happened.
        self._marks, self._marked = np.full(len(batch), np.inf), np.zeros(len(batch), int)

    def follow(self, problems: np.ndarray, status: np.ndarray, steps: np.ndarray, rounds: Array = 1) -> None:
        """Count that many steps and rounds. Their decrease becomes that of the least objective so far."""
        counted = np.maximum(steps - status["sources"], 0)
        if self._starts:
            counted = np.where(self._leaps[problems] > 0, steps + costs.ROUND_STEPS * rounds, counted)
            owed = self._owed[problems]
            repaid = np.where(owed == 0, 0, np.minimum(owed, status["decrease"]))
            self._owed[problems] -= repaid
            status["decrease"] -= repaid
        self._steps_to_go[problems] -= counted

    def has_begun(self, problems: np.ndarray) -> np.ndarray:
        """Which problems have leapt, or are about to."""
        return (self._leaps.take(problems) > 0) | (self._steps_to_go.take(problems) <= 0)

    def spare_rounds(self, problems: np.ndarray) -> np.ndarray:
        """Of problems that have begun, the rounds that each is sure to take before its stretch's last."""
        longest = self.round_steps.take(problems) + costs.ROUND_STEPS
        return np.maximum(self._steps_to_go.take(problems) - 1, 0) // longest

    def is_recovering(self, problems: np.ndarray) -> np.ndarray:
        """Which problems are within the stretch after a leap, where β may be far from its best."""
        return (self._runs[problems] > 0) & (self._steps_to_go[problems] > 0)

    def is_stuck(self, problems: np.ndarray) -> np.ndarray:
        return self._leaps[problems] - self._marked[problems] > _FRUITLESS_LEAPS

    def is_swamped(self, problems: np.ndarray) -> np.ndarray:
        """Which are stuck in float32. At a large C, leaps amplify its rounding until they diverge."""
        return self.is_stuck(problems) & (self._gradient.dtype == np.float32)

    def leap(self, problems: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        """Between two rounds, move the problems whose stretch is over. Returns which those are."""
        is_due = self._steps_to_go[problems] <= 0
        if not np.count_nonzero(is_due):
            return is_due
        batch, due = self._batch, problems[is_due]
        overrides().trace(Event("leap", len(due), self._gradient.dtype))
        self._gradient.read_status()
        if len(reviewed := due[self._leaps[due] % _LEAPS_A_REVIEW == 0]):
            self._review(reviewed)
            self._gradient.read_status()
        # A leap that its stretch has not repaid ends the run, and the next stretch is plain SMO.
        self._runs[due] = np.where((self._leaps[due] == 0) | (self._owed[due] > 0), 0, self._runs[due] + 1)
        self._leaps[due] += 1
        self.round_steps[due] = np.minimum(self.round_steps[due], self._least_stretch // _ROUNDS)

        betas = self._read(self._gradient.wave.beta, ranges(batch.offsets[due], batch.sizes[due]))
        by_problem = np.split(betas, batch.sizes[due].cumsum()[:-1])
        targets = map(self._target, due.tolist(), by_problem, steps_left[is_due])
        self._move(*(np.concatenate(column) for column in zip(*targets, strict=True)))
        return is_due

    def _read(self, array: Array, variables: np.ndarray) -> np.ndarray:
        idle = self._gradient.wave.source_coefficients  # between two updates
        return self._backend.read(self._backend.gather(array, variables.astype(np.int32), idle))

    def _review(self, problems: np.ndarray) -> None:
        """Bring all variables back, and set aside those that are pressed against a bound at all firmly.

        The usual rule sets few aside while the violation stays high, as it does in a crawl.
        """
        gradient = self._gradient
        gradient.unshrink(problems)
        violations = violation_of(gradient.measure(problems))
        has_halved = violations < self._marks[problems]
        halved = problems[has_halved]
        self._marks[halved], self._marked[halved] = violations[has_halved] / 2, self._leaps[halved]
        has_fallen = violations < _RECOMPUTE_SHARE * self._violations[problems]
        self._violations[problems] = np.maximum(violations, self._violations[problems] * ~has_fallen)
        if has_fallen.any():
            gradient.recompute(problems[has_fallen])
        status = gradient.status
        gaps = status["high"][problems] - status["low"][problems]
        cuts = np.where(np.isfinite(gaps), gaps.clip(0), 0) * (1 - _ACTIVE_SHARE) / 2
        status["low"][problems] += cuts
        status["high"][problems] -= cuts
        status["shrinkable"][problems] = status["active"][problems]
        self._backend.write(gradient.wave.status, status)
        gradient.shrink(problems)

    def _target(self, problem: int, beta: np.ndarray, steps_left: int) -> tuple[np.ndarray, ...]:
        """Begin a stretch. Returns the free variables, and their β before and after its leap."""
        batch, first = self._batch, self._batch.offsets[problem]
        lower, upper = (bound[first : first + len(beta)] for bound in (batch.lower, batch.upper))
        free = np.flatnonzero((lower < beta) & (beta < upper))
        stretch = self._steps_to_go[problem] = max(self._least_stretch, _STEPS_PER_FREE * len(free))
        start, self._starts[problem] = self._starts.get(problem, beta), beta.copy()
        if steps_left < 2 * stretch:  # a fit must not stop before it has recovered
            self._runs[problem] = 0
        share = min(self._runs[problem] / (self._runs[problem] + _RAMP), _GREATEST_SHARE)
        if not (way := share * (beta[free] - start[free])).any():
            free, way = free[:0], way[:0]
        before = beta[free]
        reach = np.abs(way).sum()  # keeps a hard margin's bounds finite
        lower, upper = np.maximum(lower[free], before - reach), np.minimum(upper[free], before + reach)
        after = np.clip(before + way, lower, upper)
        return first + free, before, with_sums(after, lower, upper, batch.second_group[first + free], before)

    def _move(self, variables: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        """Change the β of some problems' free variables, which are all active, and update the gradient."""
        backend, batch, gradient, wave = self._backend, self._batch, self._gradient, self._gradient.wave
        if not len(variables):
            return
        variables, changes, count = variables.astype(np.int32), after - before, len(batch)
        owners = np.searchsorted(batch.offsets, variables, "right") - 1
        flags = flags_of(after, batch.lower[variables], batch.upper[variables], batch.second_group[variables])
        backend.scatter(wave.beta, variables, after)
        backend.scatter(wave.flags, variables, flags | np.uint8(HAS_MOVED))
        gradient.status["kept"][owners] = 0  # those were free, so they have just lost their flag

        slopes, rows = self._read(wave.gradient, variables), batch.rows[variables]
        travels = [np.abs(changes) * self._read(bound, variables) for bound in (wave.scales, wave.errors)]
        # An update takes as many sources as a working set has members.
        turns, places = np.divmod(np.arange(len(owners)) - np.searchsorted(owners, owners), wave.capacity)
        for turn in range(turns.max() + 1):
            now = turns == turn
            sources = (batch.offsets[owners] + places)[now].astype(np.int32)
            backend.scatter(wave.source_rows, sources, rows[now])
            backend.scatter(wave.source_coefficients, sources, changes[now])
            backend.scatter(
                wave.moved_rows, (owners * wave.capacity + places)[now].astype(np.int32), rows[now]
            )
            gradient.status["sources"] = np.bincount(owners[now], minlength=count)
            gradient.status["travel"].T[:] = [np.bincount(owners[now], each[now], count) for each in travels]
            backend.write(wave.status, gradient.status)
            gradient.update(np.flatnonzero(gradient.status["sources"]))
        slopes += self._read(wave.gradient, variables)
        self._owed += np.bincount(owners, changes * slopes / 2, count)
