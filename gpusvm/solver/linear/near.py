"""The variables near the margin, which are all that Newton's steps look at between two screenings."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ...backends.linear_stages import CHANGED, CURVED, LENGTHS, LOSS, MASS, Variables
from .features import Features, Losses

#: The memory of a near variable.
NEAR_BYTES = 60
# 2³² over the golden ratio: its multiples spread the rows evenly, and a smaller sample lies within a larger.
_SPREADER = np.uint32(0x9E3779B9)
# A sum is made anew once its terms have shrunk to this share, which has cost it two digits.
_WORN_SHARE = 1e-2


class Screen(NamedTuple):
    """Which variables are near. The arrays have an entry for each of `problems`."""

    number: int  # tells one screen from the next
    problems: np.ndarray
    weights: np.ndarray
    reaches: np.ndarray  # a variable is near if its gradient is within this of a curved part of its loss
    probes: tuple[
        np.ndarray, ...
    ]  # moves of the weights: the reach grows by the most that any moves a variable
    shares: np.ndarray  # x 2: the sample's share of the variables with a positive bound, and with a negative
    is_squared: bool


class Iterate(NamedTuple):
    """Where some of a screen's problems are now. The arrays have an entry for each of `live`."""

    number: int  # counts the iterates of one screen
    live: np.ndarray  # places among the screen's problems
    weights: np.ndarray
    steps: np.ndarray  # since the last iterate, along the directions of the last `slopes`
    zones: np.ndarray
    widths: np.ndarray


class Sums(NamedTuple):
    """Over the variables of each live problem. Those of several pieces add up."""

    pulls: np.ndarray  # Σ β·x̃
    losses: np.ndarray  # the columns that `LinearStages.losses` has
    near: np.ndarray  # the number of near variables


def unscreened(
    number: int, problems: np.ndarray, weights: np.ndarray, widths: np.ndarray, is_squared: bool
) -> tuple[Screen, Iterate]:
    """A screen on which every variable is near, and its first iterate."""
    count = len(problems)
    screen = Screen(number, problems, weights, np.full(count, np.inf), (), np.ones((count, 2)), is_squared)
    return screen, Iterate(0, np.arange(count), weights, np.zeros(count), widths, widths)


def _sample(losses: Losses, shares: np.ndarray) -> Losses:
    """Each variable that is drawn bears the cost of those that are not."""
    if shares.min() == 1:
        return losses
    limits, draws = (shares * (2**32 - 1)).astype(np.uint32), losses.rows.view(np.uint32) * _SPREADER
    is_drawn = draws <= losses.by_variable(limits[:, 0])
    is_drawn ^= (losses.bounds < 0) & (is_drawn ^ (draws <= losses.by_variable(limits[:, 1])))
    drawn = losses.at(np.flatnonzero(is_drawn))
    own = np.where(drawn.bounds < 0, drawn.by_variable(shares[:, 1]), drawn.by_variable(shares[:, 0]))
    return drawn._replace(bounds=drawn.bounds / own)


def _screened(features: Features, losses: Losses, screen: Screen) -> tuple[Losses, np.ndarray, Sums | None]:
    """The near variables, their gradient, and the sums of the far ones whose β is at its bound."""
    losses, weights, far = _sample(losses.of_problems(screen.problems), screen.shares), screen.weights, None
    gradient = features.values(losses, weights) + losses.linear if weights.any() else losses.linear.copy()
    is_near = losses.bounds != 0
    if np.isfinite(screen.reaches).any():
        slacks, reaches = np.where(losses.bounds > 0, -gradient, gradient), losses.by_variable(screen.reaches)
        if screen.probes:
            reaches = reaches + reduce(np.maximum, (abs(features.values(losses, p)) for p in screen.probes))
        is_near &= slacks > -reaches
        if not screen.is_squared:
            is_near &= slacks < reaches
            full, totals = (
                losses.at(places := np.flatnonzero(slacks >= reaches)),
                np.zeros((len(weights), CHANGED + 1)),
            )
            costs = np.abs(full.bounds)
            totals[:, LOSS], totals[:, MASS] = full.totals(costs * slacks.take(places)), full.totals(costs)
            far = Sums(
                features.sums(full, full.bounds, weights.shape[1] - features.width), totals, 0 * full.lengths
            )
    if is_near.all():
        return losses, gradient, far
    return losses.at(places := np.flatnonzero(is_near)), gradient.take(places), far


class NearSet:
    """The other variables are taken to stay on their side, where β is constant and the loss linear.

    Where a method takes `some`, those are places among the iterate's live problems.
    """

    def __init__(self, features: Features, losses: Losses, screen: Screen) -> None:
        self.screen, self._backend, weights = screen, (backend := features.backend), screen.weights
        losses, gradient, self._far = _screened(features, losses, screen)
        intercepts = weights.shape[1] - features.width
        count, self._jobs = len(gradient), losses.jobs()
        self._rows = features.stages(losses)
        self._variables = Variables(
            rows=backend.upload(losses.rows),
            bounds=backend.upload(losses.bounds),
            gradient=backend.upload(gradient),
            changes=backend.empty(count, np.float64),
            beta=backend.upload(np.zeros(count)),
            curvature=backend.upload(np.zeros(count)),
            curvature_changes=backend.empty(count, np.float64),
            intercepts=intercepts,
            is_squared=screen.is_squared,
        )
        self.bytes = NEAR_BYTES * count
        self.keeps_curvature = True
        self._at = -1  # the number of the iterate that the variables are at
        self._is_aimed = np.zeros(len(weights), bool)  # whether `changes` has that iterate's direction
        self._live_jobs, self._losses = self._jobs, np.zeros(0)
        self._pulls, self._greatest_masses = np.zeros_like(weights), np.zeros(len(weights))
        self._squared_at = np.full(len(weights), -2)
        self._squares: np.ndarray | None = None

    def can_reach(self, iterate: Iterate) -> bool:
        """Whether it has missed no step."""
        is_next = self._at == iterate.number - 1 and self._is_aimed[iterate.live].all()
        return is_next or self._at == iterate.number

    def _jobs_at(self, iterate: Iterate) -> np.ndarray:
        """Those of the live problems, whose variables it brings to the iterate."""
        if self._at == iterate.number:
            return self._live_jobs
        stages, variables, live = self._rows, self._variables, iterate.live
        self._live_jobs = jobs = self._jobs[live]
        jobs["zone"], jobs["width"], jobs["step"] = iterate.zones, iterate.widths, iterate.steps
        if self._at < 0 < iterate.number:  # an earlier set was dropped, or lost with its worker
            moves = iterate.weights - self.screen.weights[live]
            stages.products(variables, jobs, moves, variables.changes)
            jobs["step"] = 1
        self._at, self._is_aimed[:], self._losses = (
            iterate.number,
            False,
            self._backend.linear.losses(variables, jobs),
        )
        self._pulls[live] += stages.sums(variables, jobs, variables.changes)
        # A running sum keeps the rounding errors of its largest terms.
        masses = self._losses[:, MASS]
        if (is_worn := masses < _WORN_SHARE * self._greatest_masses[live]).any():
            self._pulls[live[is_worn]] = stages.sums(variables, jobs[is_worn], variables.beta)
        self._greatest_masses[live] = np.maximum(masses, self._greatest_masses[live] * ~is_worn)
        return jobs

    def sums(self, iterate: Iterate) -> Sums:
        jobs, live = self._jobs_at(iterate), iterate.live
        pulls, losses = self._pulls[live], self._losses.copy()
        if self._far:
            far_pulls = self._far.pulls[live]
            pulls += far_pulls
            losses += self._far.losses[live]
            losses[:, LOSS] -= np.vecdot(far_pulls, iterate.weights - self.screen.weights[live])
        return Sums(pulls, losses, jobs["last"] - jobs["first"])

    def curvature_diagonals(self, iterate: Iterate, some: np.ndarray) -> np.ndarray:
        jobs, variables = self._jobs_at(iterate)[some], self._variables
        return self._rows.sums(variables, jobs, variables.curvature, power=2)

    def curvature(self, iterate: Iterate, some: np.ndarray) -> np.ndarray:
        """Σ curvature·x̃ x̃ᵀ as a lower triangle: from the last, where fewer rows changed than are curved."""
        stages, variables, jobs = self._rows, self._variables, self._jobs_at(iterate)[some]
        losses, problems = self._losses[some], iterate.live[some]
        if not self.keeps_curvature:
            return stages.squares(variables, jobs, variables.curvature)
        if self._squares is None:
            self._squares = np.empty((len(self._jobs), *self._pulls.shape[1:] * 2))
        ages, self._squared_at[problems] = iterate.number - self._squared_at[problems], iterate.number
        is_new = (ages != 1) | (losses[:, CHANGED] >= losses[:, CURVED])
        if is_new.any():
            squares = stages.squares(variables, jobs[is_new], variables.curvature)
            self._squares[problems[is_new]] = squares
        if (is_stale := ~is_new & (losses[:, CHANGED] > 0)).any():
            changes = stages.squares(variables, jobs[is_stale], variables.curvature_changes)
            for problem, change in zip(problems[is_stale].tolist(), changes, strict=True):
                self._squares[problem] += change
        return self._squares if len(problems) == len(self._squares) else self._squares[problems]

    def curvature_times(self, iterate: Iterate, some: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        stages, variables, jobs = self._rows, self._variables, self._jobs_at(iterate)[some]
        stages.products(variables, jobs, vectors, variables.changes, variables.curvature)
        return stages.sums(variables, jobs, variables.changes)

    def slopes(
        self, iterate: Iterate, some: np.ndarray, directions: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """`LinearStages.slopes`. A problem has one direction at each iterate."""
        stages, variables, jobs = self._rows, self._variables, self._jobs_at(iterate)[some]
        if not self._is_aimed[problems := iterate.live[some]].all():
            stages.products(variables, jobs, directions, variables.changes)
            self._is_aimed[problems] = True
        slopes = self._backend.linear.slopes(variables, jobs, lengths)
        if self._far:
            slopes[:, :LENGTHS] += np.vecdot(self._far.pulls[problems], directions)[:, None]
        return slopes

    def beta(self, iterate: Iterate) -> np.ndarray:
        """Of the near variables."""
        self._jobs_at(iterate)
        return self._backend.read(self._variables.beta)
