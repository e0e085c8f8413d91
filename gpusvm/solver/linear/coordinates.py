"""A first attempt by coordinate descent on the dual, for problems with many weights for their rows.

Where that converges it takes a few dozen passes, which is less than factorisations or conjugate gradients.
"""

import numpy as np

from ...backends.linear_stages import Variables
from ..batch import Batch, Primal
from ..costs import PIECE_SECONDS
from ..settings import Deadline, Event, overrides
from .features import LoadedFeatures, Losses
from .newton import SQUARED_WIDTH
from .path import Goal, Path
from .penalties import penalty_of

# In a row's values: what visiting it costs beside those, and a Newton step's calls. A factorisation's
# multiply-adds are this many times quicker than a value.
_VISIT_WORK, _STEP_WORK, _FACTORISING_SPEED = 20, 3e5, 10
# The attempt may take the time of this many Newton steps, for a hinge and for a squared loss: half of theirs.
_STEPS = (15, 4)
# It is made if that is enough for this many passes.
_LEAST_PASSES = 15
# The time of a value on the host, and an estimate for a visit on a GPU, which makes one at a time too.
_VALUE_SECONDS, _DEVICE_VISIT_SECONDS = 5e-10, 2e-6
# That is for rows of about this many values, which a block takes in a few turns.
_DEVICE_ENTRIES = 2048
# A GPU's attempt ends after this long for each problem: about what conjugate gradients should take there.
_MOST_DEVICE_SECONDS = 1.0
# The intercept's share of a row's curvature. Its full share slowed sector's classes down by up to half.
_COUPLING = 0.05


def _visit_seconds(features: LoadedFeatures) -> float:
    on_host = features.backend.profile.on_host
    return (
        _VALUE_SECONDS * (features.entries + _VISIT_WORK)
        if on_host
        else _DEVICE_VISIT_SECONDS * (1 + features.entries / _DEVICE_ENTRIES)
    )


def attempt_by_coordinates(
    features: LoadedFeatures, batch: Batch, norm: float, goal: Goal, tol: float,
    ids: np.ndarray, path: Path, deadline: Deadline,
) -> None:  # fmt: skip
    """An `Attempt`. A problem that it settles counts its passes as steps."""
    primal, sizes = batch.primal, batch.sizes[ids].astype(float)
    if not primal or primal.is_l1 or primal.intercept_scale is None:
        return
    step = _VALUE_SECONDS * (_STEP_WORK + features.width**3 / 6 / _FACTORISING_SPEED)
    seconds = min(
        _STEPS[primal.is_squared] * step, np.inf if features.backend.profile.on_host else _MOST_DEVICE_SECONDS
    )
    passes = np.minimum(seconds / _visit_seconds(features) / sizes, goal.max_steps)
    if not len(chosen := np.flatnonzero(passes >= _LEAST_PASSES)):
        return
    losses = Losses.of(batch).of_problems(ids[chosen])
    descent = _CoordinateDescent(features, losses, primal, norm)
    descent.run((passes * sizes)[chosen], goal.gap, deadline)
    is_done = descent.gaps < tol * descent.primal
    # With no time left, it is better than a single Newton step only if it is well on its way.
    is_kept = is_done | ((deadline.seconds_left < 0) & (descent.gaps < descent.primal / 2))
    kept, done = chosen[is_kept], chosen[is_done]
    path.weights[kept] = descent.weights[is_kept]
    path.steps[kept] = np.minimum(np.ceil(descent.visits[is_kept] / sizes[kept]), goal.max_steps - 1)
    path.primal[done], path.dual[done] = descent.primal[is_done], (descent.primal - descent.gaps)[is_done]
    path.is_done[done] = True


class _CoordinateDescent:
    """Of problems whose intercept is penalised, if they have one. The arrays have an entry for each."""

    def __init__(self, features: LoadedFeatures, losses: Losses, primal: Primal, norm: float) -> None:
        self._features, backend = features, features.backend
        self._penalty = penalty = penalty_of(primal, features.width, 1)
        self._losses = losses = losses if losses.bounds.all() else losses.at(np.flatnonzero(losses.bounds))
        intercepts, count, none = (
            len(penalty.strengths) - features.width,
            len(losses.lengths),
            backend.empty(0, float),
        )
        self._points, rows = features.points, losses.rows
        self._variables = Variables(
            backend.upload(rows), backend.upload(losses.bounds), backend.upload(losses.linear),
            backend.empty(len(rows), float), backend.upload(np.zeros(len(rows))), none, none, intercepts,
            primal.is_squared,
        )  # fmt: skip
        self._jobs = jobs = losses.jobs()
        jobs["width"], jobs["strength"] = SQUARED_WIDTH, penalty.strengths[-1]
        jobs["coupling"] = intercepts * min(1 / penalty.strengths[-1], _COUPLING * norm or np.inf)
        self.weights, self.visits = np.zeros((count, len(penalty.strengths))), np.zeros(count)
        self.primal, self.gaps = np.full(count, np.inf), np.full(count, np.inf)

    def run(self, allowed: np.ndarray, goal: float, deadline: Deadline) -> None:
        """Until each gap is that share of its objective, or the visits or the time are used up."""
        backend, jobs, losses = self._features.backend, self._jobs, self._losses
        # A squared loss has a gap of about the violation's square.
        sizes = losses.totals(np.abs(losses.linear)) / np.maximum(losses.lengths, 1)
        jobs["tolerance"] = (sizes + 1e-300) * (goal**0.5 if self._variables.is_squared else 30 * goal)
        piece = np.maximum(PIECE_SECONDS / _visit_seconds(self._features), _LEAST_PASSES * losses.lengths)
        while len(live := np.flatnonzero((self.visits < allowed) & ~(self.gaps < goal * self.primal))):
            overrides().trace(Event("round", len(live), np.float64, "coordinates"))
            jobs["visits"] = np.minimum(np.ceil(allowed - self.visits), piece)
            weights = self.weights[live]
            visits = backend.linear.descend(self._points, self._variables, jobs[live], weights)
            self.weights[live] = weights
            self.visits[live] += np.maximum(visits, losses.lengths[live] + 1)
            jobs["tolerance"][live[visits < jobs["visits"][live]]] /= 4
            self._measure(live, weights)
            if deadline.seconds_left < 0:
                break

    def _measure(self, live: np.ndarray, weights: np.ndarray) -> None:
        backend, variables, jobs = self._features.backend, self._variables, self._jobs[live]
        backend.linear.products(self._points, variables, jobs, weights, variables.changes)
        pulls = backend.linear.sums(self._points, variables, jobs, variables.beta)
        # The other problems' variables are as they were.
        losses, masses = self._losses, np.abs(backend.read(variables.beta))
        slacks = -np.sign(losses.bounds) * (backend.read(variables.changes) + losses.linear)
        costs, excess = np.abs(losses.bounds), np.maximum(slacks, 0)
        own = costs * excess**2 if variables.is_squared else costs * excess
        gaps = own - masses * (slacks - masses / (4 * costs) if variables.is_squared else slacks)
        loss = losses.totals(own)[live]
        self.primal[live] = self._penalty.value(weights) + loss + np.finfo(float).tiny
        self.gaps[live] = self._penalty.gaps(weights, pulls, loss)[0] + losses.totals(gaps)[live]
