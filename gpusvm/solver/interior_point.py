"""Mehrotra's interior-point method for one dual problem, on the host in float64.

Its number of iterations hardly depends on conditioning, which is all that slows SMO down.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import linalg

Solver = Callable[[np.ndarray], np.ndarray]

_ITERATIONS = 80
_EPSILON = np.finfo(np.float64).eps


class Hessian(Protocol):
    largest: float  # of its diagonal

    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def solver(self, diagonal: np.ndarray) -> Solver:
        """Solves (K + diag(diagonal)) x = b for columns b. Raises LinAlgError if K is indefinite."""


def _cholesky(matrix: np.ndarray, diagonal: np.ndarray | float) -> Solver:
    """Rounding leaves a singular matrix slightly indefinite. The shift that mends it only damps the step."""
    for shift in (1e1, 1e3, 1e5, 1e7):
        shifted = matrix.T.copy(order="F")
        shifted.flat[:: len(matrix) + 1] += diagonal + shift * _EPSILON * matrix.diagonal()
        factor, failed_at = linalg.lapack.dpotrf(shifted, lower=True, overwrite_a=True, clean=False)
        if not failed_at:
            return lambda columns: linalg.lapack.dpotrs(factor, columns, lower=True)[0]
    raise linalg.LinAlgError("the kernel matrix is indefinite")


class DenseHessian:
    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix, self.largest = matrix, float(matrix.diagonal().max())

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self._matrix @ vector

    def solver(self, diagonal: np.ndarray) -> Solver:
        return _cholesky(self._matrix, diagonal)


class FactoredHessian:
    """K = FFᵀ for a tall F, as the linear kernel has. An iteration is linear in the number of rows."""

    def __init__(self, factor: np.ndarray) -> None:
        self._factor, self.largest = factor, float(np.einsum("ij,ij->i", factor, factor).max())

    @classmethod
    def of_matrix(cls, matrix: np.ndarray, floor: float) -> "FactoredHessian | None":
        """By pivoted Cholesky, if a semi-definite matrix is within `floor` of a fifth of full rank."""
        factor, pivots, rank, _ = linalg.lapack.dpstrf(matrix.T, floor, lower=True, overwrite_a=True)
        return cls(np.tril(factor[:, :rank])[np.argsort(pivots)]) if 0 < 5 * rank <= len(matrix) else None

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self._factor @ (vector @ self._factor)

    def solver(self, diagonal: np.ndarray) -> Solver:
        # Woodbury's identity divides by the diagonal, which tends to 0 for the few free variables.
        # So it eliminates only the others, and those few keep a dense system of their own.
        factor, count = self._factor, min(2 * self._factor.shape[1] + 8, len(diagonal) - 1)
        few = np.argpartition(diagonal, count)[:count]
        inverse = 1 / diagonal
        inverse[few] = 0
        scaled = factor * np.sqrt(inverse)[:, None]
        by_feature = _cholesky(scaled.T @ scaled, 1.0)
        by_few = _cholesky(factor[few] @ by_feature(factor[few].T), diagonal[few])

        def solve(columns: np.ndarray) -> np.ndarray:
            pull = factor.T @ (inverse[:, None] * columns)
            of_few = by_few(columns[few] - factor[few] @ by_feature(pull))
            solution = inverse[:, None] * (columns - factor @ by_feature(pull + factor[few].T @ of_few))
            solution[few] = of_few
            return solution

        return solve


def _longest_step(values: np.ndarray, changes: np.ndarray) -> float:
    """The greatest share of `changes`, up to all, that keeps the values positive."""
    return 1 / max(float((-changes / values).max()), 1.0)


def minimise(
    hessian: Hessian, linear: np.ndarray, lower: np.ndarray, upper: np.ndarray,
    groups: np.ndarray, sums: np.ndarray, tolerance: float, check_time: Callable[[], None],
) -> np.ndarray:  # fmt: skip
    """Minimise ½ xᵀKx + linearᵀx within finite bounds, with groupsᵀx = sums. `groups` is variables x groups.

    Variables that end against a bound are exactly on it, so the sums hold only nearly.
    """
    sides = np.array([[1.0], [-1.0]])
    # The distances to both bounds are kept apart, since either can be far smaller than x.
    slacks = np.tile((upper - lower) / 2, (2, 1))
    x = lower + slacks[0]
    gradient = hessian.times(x) + linear
    prices = np.maximum(sides * gradient, 0) + np.abs(gradient).mean() + tolerance
    multipliers = np.zeros(len(sums))

    for _ in range(_ITERATIONS):
        excess, shortfall = gradient - groups @ multipliers, sums - x @ groups
        # Each bound must be so near, or so cheap, that the gradient would not notice the difference.
        undecided = np.minimum(slacks * hessian.largest, prices).max()
        residual = np.abs(excess - prices[0] + prices[1]).max()
        rounding = _EPSILON * hessian.largest * np.abs(x).sum()
        solved = undecided < max(1e-3 * tolerance, 1e-2 * rounding) and residual < max(
            0.1 * tolerance, rounding
        )
        if solved or undecided < 1e-6 * rounding:
            break
        check_time()
        solve = hessian.solver((prices / slacks).sum(axis=0))
        along_groups = solve(groups)
        targets = np.zeros_like(slacks)
        for corrector in (False, True):
            step = solve(((sides * targets / slacks).sum(axis=0) - excess)[:, None])[:, 0]
            multiplier_step = np.linalg.lstsq(groups.T @ along_groups, shortfall - step @ groups)[0]
            slack_steps = sides * (step + along_groups @ multiplier_step)
            price_steps = (targets - prices * slack_steps) / slacks - prices
            length = min(_longest_step(slacks, slack_steps), _longest_step(prices, price_steps))
            if not corrector:
                now, then = (
                    (slacks * prices).mean(),
                    ((slacks + length * slack_steps) * (prices + length * price_steps)).mean(),
                )
                targets = now * (then / now) ** 3 - slack_steps * price_steps
        length *= 0.995
        if not np.isfinite(length * slack_steps).all():
            break
        slacks, prices = slacks + length * slack_steps, prices + length * price_steps
        multipliers = multipliers + length * multiplier_step
        x = np.where(slacks[0] < slacks[1], lower + slacks[0], upper - slacks[1])
        gradient = hessian.times(x) + linear

    at_lower, at_upper = (slacks * hessian.largest < prices) & (slacks < 1e-4 * (upper - lower))
    return np.where(at_lower, lower, np.where(at_upper, upper, np.clip(x, lower, upper)))
