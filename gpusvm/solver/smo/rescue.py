"""The rescue of a problem on which SMO is slow: an interior-point solve, for SMO to polish."""

import numpy as np
from scipy import sparse

from ...backends.algebra import Algebra, host_algebra
from .. import costs
from ..batch import Batch
from ..data import TrainingData
from ..feasible import with_sums
from ..interior_point import DenseHessian, FactoredHessian, Hessian, minimise
from ..settings import Event, Settings, overrides
from ..solution import margin_of
from .certificate import LIKELY_SHARE
from .margins import VanishingMargins
from .states import State

# No problem is rescued before this many steps, which take about as long as setting a rescue up.
_LEAST_STEPS = 30_000

_HEALTHY_STEPS = 40  # for each variable; the benchmark's fits take fewer
# The variables of a dense rescue, and the work of a factored one's iteration. The upper limits keep an
# iteration short enough to interrupt. Up to the lower one, a rescue costs no more than `_LEAST_STEPS` do.
_LEAST_DENSE, _MOST_DENSE, _MOST_FACTORED_WORK = 400, 3000, 2e10
# For each entry of the matrix or the factor: itself, a scaled or shifted copy, and their temporaries.
_DENSE_BYTES, _FACTOR_BYTES = 40, 24
# The search for a vanishing margin takes a rescue only if a sample shows a low rank. The sample's rows times
# the problem's are at most this: all of 1,100, and 400 from 3,000 on.
_CHEAP_ENTRIES = _LEAST_DENSE * _MOST_DENSE
# Such a rescue is sized for this many undecided variables, and the search may end after that many of them.
# On drawn problems, larger or further rescues found no more margins.
_SEARCH_UNDECIDED, _SEARCH_RESCUES = 500, 5


def largest_mass(data: TrainingData, batch: Batch) -> np.ndarray:
    """The Σ|β| at which rounding in float64 swamps p. A hard margin that gets there counts as unbounded."""
    return 0.1 * batch.largest_linear() / np.maximum(data.value_errors(batch.gamma), 1e-100)


class Rescues:
    """When each problem of a batch is due a rescue, and the rescue itself."""

    def __init__(self, data: TrainingData, batch: Batch, settings: Settings) -> None:
        self._data, self._batch, self._settings = data, batch, settings
        self._counts = np.zeros(len(batch), int)
        self._objectives = np.zeros(len(batch))  # after the last rescue
        self._delays = np.ones(len(batch))  # scale the steps before the next; 0 if none can help
        self._may_use_device, self._on_device = not data.profile.on_host, np.zeros(len(batch), bool)
        self._margins = VanishingMargins(data, batch, settings) if batch.by_margin else None
        self._low_ranks: dict[int, bool] = {}

    def least_steps(self, problems: np.ndarray) -> np.ndarray:
        """`steps_allowed` is no less than this until the next attempt."""
        healthy = _HEALTHY_STEPS * self._batch.sizes[problems] * self._delays[problems]
        return _LEAST_STEPS + healthy * (not self._margins)

    def steps_allowed(self, problems: np.ndarray, status: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """SMO goes on for as long as a rescue would take, so neither choice loses more than half the time."""
        sizes = self._batch.sizes[problems]
        can_factor, features = self._can_factor(sizes), self._data.X.shape[1]
        dense = self._dense_size(sizes, status["active"], self._batch.hard_margins()[problems])
        cost = np.where(
            can_factor, costs.factored_rescue_steps(sizes, features), costs.dense_rescue_steps(dense)
        )
        if self._may_use_device:
            profile = self._data.profile
            # A GPU takes the steps of all problems at once, but their rescues in turn.
            on_device = (len(self._batch) - self._batch.auxiliary) * np.where(
                can_factor,
                costs.device_factored_rescue_steps(profile, sizes, features),
                costs.device_dense_rescue_steps(profile, dense),
            )
            self._on_device[problems], cost = on_device < cost, np.minimum(on_device, cost)
        allowed = np.maximum(cost, _HEALTHY_STEPS * sizes) * self._delays[problems]
        if self._margins:  # a small problem's rescue is cheap enough to find even the tiniest margin
            allowed[self._margins.suspect(problems, status, steps) & (sizes > _LEAST_DENSE)] = 0
        return _LEAST_STEPS + allowed

    def attempt(self, problem: int, betas: np.ndarray, gradients: np.ndarray, report: np.void) -> int:
        """Change a SLOW problem's part of `betas`, if that lowers its objective. Returns its state."""
        on_device = self._on_device[problem]
        with self._data.backend.linear_algebra() if on_device else host_algebra() as algebra:
            if on_device and algebra.on_host:  # its libraries are missing, and the host's turn comes later
                self._may_use_device, self._on_device[problem] = False, False
                return State.RUNNING
            return self._attempt(algebra, problem, betas, gradients, report)

    def _attempt(
        self, algebra: Algebra, problem: int, betas: np.ndarray, gradients: np.ndarray, report: np.void
    ) -> int:
        one, first = self._batch.take(np.array([problem])), self._batch.offsets[problem]
        resolution = 0.0
        if self._margins and one.sizes[0] > _LEAST_DENSE:
            if self._margins.is_flat(problem, report):
                return State.NO_MARGIN
            resolution = self._margins.take_suspect(problem)
            if resolution:
                is_cheap = self._has_low_rank(algebra, problem, one, resolution)
                has_hope = is_cheap and self._counts[problem] < _SEARCH_RESCUES
                if not has_hope and self._margins.give_up(problem, betas, gradients, report):
                    return State.OUT_OF_STEPS
                if not is_cheap:
                    return State.RUNNING
        by_smo = max(self._objectives[problem] - report["objective"], 0) if self._counts[problem] else 0
        rounding, delay = 2 * LIKELY_SHARE * report["objective_error"], self._delays[problem]
        # A stall shows in the objective: the violation wanders.
        is_hopeless = (
            delay == 0 or (delay > 1 and by_smo < rounding) or report["violation"] < 2 * report["error"]
        )
        is_swamped = 0 < one.largest_linear()[0] < report["error"]
        if self._counts[problem] and (is_hopeless or is_swamped):
            return State.STALLED

        beta, gradient = betas[first : first + one.sizes[0]], gradients[first : first + one.sizes[0]]
        with np.errstate(all="ignore"):
            try:
                fall, is_beyond_float64 = self._improve(
                    algebra, one, beta, gradient, report, self._counts[problem], resolution
                )
            except np.linalg.LinAlgError:  # an indefinite kernel is left to SMO
                fall, is_beyond_float64 = 0.0, False
        # The next rescue comes sooner if this one did better than SMO, and later if not.
        self._delays[problem] = (
            0 if is_beyond_float64 else 0.1 if fall > by_smo + rounding else 4 * max(delay, 0.5)
        )
        self._counts[problem] += 1
        self._objectives[problem] = report["objective"] = report["objective"] - fall
        return State.UNBOUNDED if is_beyond_float64 and one.hard_margins()[0] else State.RUNNING

    def _can_factor(self, sizes: np.ndarray) -> np.ndarray:
        """Whether the kernel matrix is the product of a tall matrix with itself, and that is at hand."""
        data, width = self._data, float(self._data.X.shape[1])
        fits = (_FACTOR_BYTES * width * sizes <= data.room) & (sizes * width**2 < _MOST_FACTORED_WORK)
        return data.is_linear & (sizes > 4 * width) & (3 * width <= _MOST_DENSE) & fits

    def _has_low_rank(self, algebra: Algebra, problem: int, one: Batch, resolution: float) -> bool:
        """w can only vanish where the kernel matrix has a low rank. A sample tells if a rescue is cheap."""
        if self._can_factor(one.sizes)[0]:
            return True
        if self._data.kernel.is_always_definite and problem not in self._low_ranks:
            size = int(one.sizes[0])
            solved = max(int(self._dense_size(one.sizes, one.sizes, one.hard_margins())[0]), 1)
            count = min(solved, _CHEAP_ENTRIES // solved)
            K = self._data.host_matrix(one.rows[np.arange(count) * size // count], one.gamma[0])
            self._low_ranks[problem] = bool(FactoredHessian.of_matrix(algebra, K, resolution / solved**0.5))
        return self._low_ranks.get(problem, False)

    def _dense_size(self, sizes: np.ndarray, undecided: np.ndarray, hard: np.ndarray) -> np.ndarray:
        """A hard margin stays small: a few rows are enough to show that data is inseparable."""
        most = min(_MOST_DENSE, int((max(self._data.room, 0) / _DENSE_BYTES) ** 0.5))
        wanted = np.clip(2.5 * undecided, _LEAST_DENSE, np.where(hard, _MOST_DENSE / 3, _MOST_DENSE))
        return np.minimum(np.minimum(wanted, most), sizes)

    def _subproblem(
        self,
        algebra: Algebra,
        problem: Batch,
        beta: np.ndarray,
        excess: np.ndarray,
        seed: int,
        resolution: float,
    ) -> tuple[np.ndarray, Hessian | None]:
        """The variables to solve for and their kernel matrix: all if possible, or else the least decided."""
        data, lower, upper = self._data, problem.lower[: len(beta)], problem.upper[: len(beta)]
        # Shuffled, so that where too many are free, both classes and each rescue get a share of them.
        movable = np.random.default_rng(seed).permutation(np.flatnonzero(lower < upper))
        if self._can_factor(problem.sizes)[0]:
            overrides().trace(Event("rescue", 1, np.float64, "factored"))
            rows = data.host_rows(problem.rows[movable])
            return movable, FactoredHessian(
                algebra, np.asarray(rows.toarray() if sparse.issparse(rows) else rows, float)
            )

        # How hard its gradient presses a variable against its bound. It is negative for a violator.
        pressure = np.where(beta <= lower, excess, np.where(beta >= upper, -excess, -np.inf))[movable]
        undecided = np.array(_SEARCH_UNDECIDED if resolution else np.count_nonzero(pressure <= 0))
        size = int(self._dense_size(np.array(len(movable)), undecided, problem.hard_margins())[0])
        if size < 2:
            return movable, None
        overrides().trace(Event("rescue", 1, np.float64, "dense"))
        chosen = np.sort(movable[np.argsort(pressure, kind="stable")[:size]])
        K = data.host_matrix(problem.rows[chosen], problem.gamma[0])
        if resolution:
            floor = resolution / np.sqrt(size)  # what is left out of a sum adds up at random
            return chosen, FactoredHessian.of_matrix(algebra, K, floor)
        return chosen, DenseHessian(algebra, K)

    def _improve(
        self,
        algebra: Algebra,
        problem: Batch,
        beta: np.ndarray,
        gradient: np.ndarray,
        report: np.void,
        seed: int,
        resolution: float,
    ) -> tuple[float, bool]:
        """Returns how far the objective fell, and whether the optimum lies beyond what float64 resolves."""
        excess = gradient - report["multiplier"][problem.second_group[: len(beta)].astype(int)]
        chosen, hessian = self._subproblem(algebra, problem, beta, excess, seed, resolution)
        if hessian is None:
            return 0.0, False
        before, excess, second = beta[chosen], excess[chosen], problem.second_group[chosen]
        groups = np.column_stack([members for members in (~second, second) if members.any()]).astype(float)
        linear, sums = excess - hessian.times(before), before @ groups
        scale = abs(float(margin_of(report["multiplier"]))) if problem.by_margin else 1.0
        tolerance = min(self._settings.tol * scale, 1e-2 * report["violation"])

        # Beyond this Σ|β| the decision values would be rounding noise, so the variables share it as a bound.
        mass, sharers = largest_mass(self._data, problem)[0] or np.inf, len(chosen)
        while True:
            far = np.maximum(mass / sharers, np.abs(before))
            lower, upper = np.maximum(problem.lower[chosen], -far), np.minimum(problem.upper[chosen], far)
            after = minimise(
                hessian, linear, lower, upper, groups, sums, tolerance, self._settings.deadline.check
            )
            held_back = np.count_nonzero(
                (np.abs(after) > 0.99 * far) & (far < (problem.upper - problem.lower)[chosen])
            )
            if not 0 < 8 * held_back < sharers:
                break
            sharers = 2 * int(held_back)

        after = with_sums(after, lower, upper, second, before)
        change = after - before
        fall = -change @ (excess + hessian.times(change) / 2)
        if not fall > 0:
            return 0.0, False
        beta[chosen] = after
        return float(fall), bool(held_back)
