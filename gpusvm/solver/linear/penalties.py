"""The part of the objective that is not a sum over rows. Weights are problems x (features + intercepts)."""

import numpy as np

from ..batch import Primal

#: A penalty's part of the duality gap, what the smoothing alone would leave of that, and the factor that
#: makes β feasible.
Gaps = tuple[np.ndarray, np.ndarray | float, np.ndarray | float]


class SquaredNorm:
    """½‖w‖². A free intercept has a strength of 0."""

    def __init__(self, strengths: np.ndarray) -> None:
        self.strengths, self.is_free = strengths, strengths == 0
        self._inverses = 1 / np.where(self.is_free, np.inf, strengths)

    def value(self, weights: np.ndarray) -> np.ndarray:
        return np.vecdot(self.strengths * weights, weights) / 2

    def derivatives(
        self, weights: np.ndarray, last: np.ndarray, smoothing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the Hessian's diagonal. The weights were found for the `last` smoothing."""
        return self.strengths * weights, self.strengths

    def slopes(
        self, weights: np.ndarray, directions: np.ndarray, lengths: np.ndarray, smoothing: np.ndarray
    ) -> np.ndarray:
        """Along each direction, after steps of those lengths."""
        scaled = self.strengths * directions
        return np.vecdot(scaled, weights)[:, None] + lengths * np.vecdot(scaled, directions)[:, None]

    def gaps(self, weights: np.ndarray, pulls: np.ndarray, smoothing: np.ndarray) -> Gaps:
        residuals = self.strengths * weights - pulls
        gaps = np.vecdot(residuals * self._inverses, residuals) / 2
        return gaps + np.abs(residuals[:, self.is_free] * weights[:, self.is_free]).sum(axis=1), 0.0, 1.0


class AbsoluteNorm:
    """‖w‖₁, smoothed by the logarithmic barrier of −u ≤ w ≤ u, with u eliminated. The loss is squared."""

    def __init__(self, strengths: np.ndarray) -> None:
        self.strengths, self.is_free = strengths, strengths == 0

    def value(self, weights: np.ndarray) -> np.ndarray:
        return np.abs(weights) @ self.strengths

    def _gradient(self, weights: np.ndarray, smoothing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = self.strengths * weights / smoothing[:, None]
        roots = np.sqrt(1 + scaled * scaled)
        return self.strengths * scaled / (1 + roots), roots

    def derivatives(
        self, weights: np.ndarray, last: np.ndarray, smoothing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the smoothing has changed, these give the tangent of the path of minima."""
        gradient, roots = self._gradient(weights, last)
        curvature = self.strengths**2 / (last[:, None] * roots * (1 + roots))
        return gradient + curvature * weights * (1 - smoothing / last)[:, None], curvature

    def slopes(
        self, weights: np.ndarray, directions: np.ndarray, lengths: np.ndarray, smoothing: np.ndarray
    ) -> np.ndarray:
        trials = (weights + length[:, None] * directions for length in lengths.T)
        return np.column_stack(
            [np.vecdot(self._gradient(trial, smoothing)[0], directions) for trial in trials]
        )

    def gaps(self, weights: np.ndarray, pulls: np.ndarray, smoothing: np.ndarray) -> Gaps:
        """β is feasible if no pull is over its weight's strength."""
        scales, value = 1 / np.maximum(np.abs(pulls / self.strengths).max(axis=1), 1), self.value(weights)
        smoothing_gaps = value - np.vecdot(self._gradient(weights, smoothing)[0], weights)
        return value - scales * np.vecdot(pulls, weights), smoothing_gaps, scales

    def zeroed(self, weights: np.ndarray, pulls: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
        """The barrier leaves no weight at 0. These are the ones that a step of their own would put there."""
        return np.where(np.abs(weights * diagonals + pulls) <= self.strengths, 0, weights)


Penalty = SquaredNorm | AbsoluteNorm


def penalty_of(primal: Primal, width: int, groups: int) -> Penalty:
    scale = primal.intercept_scale
    intercepts = [0.0] * groups if scale is None else [scale ** (primal.is_l1 - 2.0)] if scale else []
    return (AbsoluteNorm if primal.is_l1 else SquaredNorm)(np.concatenate([np.ones(width), intercepts]))
