"""Newton's method on the smoothed primal problems, between two screenings."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends.linear_stages import CURVED, GAP, LENGTHS, LOSS, MASS
from ..batch import Primal
from ..settings import Deadline
from .directions import by_cholesky, by_conjugate_gradients
from .line_search import step_lengths
from .near import Iterate, NearSet, Screen, Sums
from .penalties import Penalty
from .pieces import Piece, Pieces, Survey

#: A squared loss |bound|·s² has the derivative |bound|·s / ½.
SQUARED_WIDTH = 0.5
# Where no variable is curved, a free intercept takes this share of one variable's curvature.
_LEAST_CURVATURE = 1e-6
# A full step may raise the objective by this many times its size. More can take 1,000 steps to undo.
_MOST_RISE = 10
# A sum of β is kept if it is off by this share of Σ|β|: a hundredth of what SMO's certificate allows.
_DRIFT_SHARE = 1e-9


class Point(NamedTuple):
    """What is known of each live problem at an iterate. The gaps mean nothing just after less smoothing."""

    iterate: Iterate
    sums: Sums
    pulls: np.ndarray  # less the totals that β must have
    primal: np.ndarray
    gap: np.ndarray  # infinite unless β has its totals
    smoothing_gap: np.ndarray  # the part that only less smoothing can close
    discount_gap: np.ndarray  # and that which only higher costs can
    discounts: np.ndarray

    @property
    def curved(self) -> np.ndarray:
        return self.sums.losses[:, CURVED]


class Newton:
    """With `has_matrix`, the Hessians are formed."""

    def __init__(
        self,
        pieces: Pieces,
        survey: Survey,
        primal: Primal,
        penalty: Penalty,
        has_matrix: bool,
        deadline: Deadline,
    ) -> None:
        self._pieces, self.is_squared, self._has_matrix = pieces, primal.is_squared, has_matrix
        self.penalty, self.is_l1, self._free = penalty, primal.is_l1, np.flatnonzero(penalty.is_free)
        self._deadline = deadline
        totals = survey.totals if len(self._free) == 2 else survey.totals.sum(axis=1, keepdims=True)
        self._totals = totals[:, : len(self._free)]
        self._mean_costs = np.maximum(survey.costs.sum(1), np.finfo(float).tiny) / np.maximum(
            survey.counts.sum(1), 1
        )

    def widths(self, smoothing: np.ndarray) -> np.ndarray:
        return np.full_like(smoothing, SQUARED_WIDTH) if self.is_squared else smoothing

    def ask(self, method: Callable[..., Any], screen: Screen, iterate: Iterate, *arguments: Any) -> Any:
        return self._pieces.total(Piece.ask, method, screen, iterate, *arguments)

    def evaluate(
        self, screen: Screen, iterate: Iterate, smoothing: np.ndarray, discounts: np.ndarray
    ) -> Point:
        """β is that of costs times `discounts`. The objective and the gap are those of the true costs."""
        sums = self.ask(NearSet.sums, screen, iterate)
        weights, loss, free = iterate.weights, sums.losses[:, LOSS], self._free
        pulls, primal = sums.pulls * discounts[:, None], self.penalty.value(weights) + loss
        if len(free):
            totals = self._totals[screen.problems[iterate.live]]
            pulls[:, free] -= totals
            primal += np.vecdot(totals, weights[:, free])
        gap, smoothing_gap, scales = self.penalty.gaps(weights, pulls, smoothing)
        if len(free):
            gap[np.abs(pulls[:, free]).sum(axis=1) > _DRIFT_SHARE * discounts * sums.losses[:, MASS]] = np.inf
        own, power = discounts * sums.losses[:, GAP], 1 + self.is_squared
        gap += own + loss * (1 - scales * discounts) ** power
        return Point(
            iterate, sums, pulls, primal, gap, smoothing_gap + own, loss * (1 - discounts) ** power, discounts
        )

    def step(
        self, screen: Screen, point: Point, going: np.ndarray, last: np.ndarray, smoothing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For the live problems that are `going` on, which were solved for the `last` smoothing.

        Returns their directions, the best lengths, Newton's decrements, and how far a length of 1 moves the
        gradient of a typical near variable.
        """
        iterate, pulls = point.iterate, point.pulls
        weights, problems, discounts = (
            iterate.weights,
            screen.problems[iterate.live[going]],
            point.discounts[going],
        )
        if len(going) < len(weights):
            pulls, weights = pulls[going], weights[going]
        widths = iterate.widths[going] / discounts
        gradients, diagonals = self.penalty.derivatives(weights, last, smoothing)
        gradients = gradients - pulls
        # The systems are multiplied by the width, which saves a pass over the matrices.
        diagonals = diagonals * widths[:, None]
        method = NearSet.curvature if self._has_matrix else NearSet.curvature_diagonals
        curvature = self.ask(method, screen, iterate, going)
        if len(free := self._free):
            own = curvature[:, free, free] if self._has_matrix else curvature[:, free]
            diagonals[:, free] = np.maximum(_LEAST_CURVATURE * self._mean_costs[problems, None] - own, 0)

        def times(some: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            return self.ask(NearSet.curvature_times, screen, iterate, going[some], vectors)

        ranks = np.where(self.is_l1, np.inf, point.curved[going])  # a barrier repeats no eigenvalue
        solve = (
            by_cholesky if self._has_matrix else partial(by_conjugate_gradients, times, ranks, self._deadline)
        )
        directions = solve(curvature, diagonals, gradients * widths[:, None])
        constant = np.vecdot(self._totals[problems], directions[:, self._free])[:, None]
        moves = np.empty(len(going))

        def slopes_at(some: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            along = directions[some]
            slopes = self.ask(NearSet.slopes, screen, iterate, going[some], along, lengths)
            moves[some] = slopes[:, LENGTHS]
            own = self.penalty.slopes(weights[some], along, lengths, smoothing[some])
            return own + constant[some] - slopes[:, :LENGTHS] * discounts[some, None]

        # The first step with less smoothing keeps the curved variables curved, but only at full length.
        allowed = np.where(iterate.zones != iterate.widths, _MOST_RISE * np.abs(point.primal), -np.inf)
        lengths = step_lengths(slopes_at, allowed[going])
        return (
            directions,
            lengths,
            -np.vecdot(gradients, directions),
            np.sqrt(moves / np.maximum(point.sums.near[going], 1)),
        )
