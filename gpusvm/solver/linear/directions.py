"""Newton's direction: by Cholesky's method where the Hessian is small, and by conjugate gradients if not."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

# Rounding can leave a Hessian slightly indefinite. A shift by these shares of its diagonal only damps a step.
_SHIFTS = (1e-15, 1e-13, 1e-11, 1e-8, 1e-5, 1e-2, 1e1)
# Conjugate gradients stop when one more, repeated as often as all so far, would gain under this share.
_LEAST_GAIN = 0.1
_MOST_ITERATIONS = 500
# The diagonal evens out unscaled features, but splits a repeated eigenvalue. This share is LIBLINEAR's.
_DIAGONAL_SHARE = 0.01


def by_cholesky(squares: np.ndarray, diagonals: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Each Hessian is a lower triangle of `squares`, which this changes, plus a diagonal."""
    own = squares.reshape(len(squares), -1)[:, :: squares.shape[1] + 1]
    diagonals = np.maximum(own, 0) + diagonals
    own[:] = diagonals * (1 + _SHIFTS[0])
    directions = np.zeros_like(gradients)
    for problem, matrix in enumerate(squares):
        for shift in _SHIFTS[1:]:
            # LAPACK's lower form is twice as quick as its upper.
            _, direction, failed_at = lapack.dposv(matrix, gradients[problem], lower=True)
            if not failed_at:
                directions[problem] = -direction
                break
            own[problem] = diagonals[problem] * (1 + shift)
    return directions


def by_conjugate_gradients(
    times: Callable[[np.ndarray, np.ndarray], np.ndarray], own: np.ndarray, diagonals: np.ndarray,
    gradients: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Each Hessian is a diagonal plus a matrix with the diagonal `own`. `times` multiplies some of those."""
    directions, some = np.zeros_like(gradients), np.arange(len(gradients))
    inverses, residuals = 1 / (diagonals + _DIAGONAL_SHARE * own), -gradients
    found, searches = np.zeros_like(gradients), residuals * inverses
    norms, gains = np.vecdot(residuals, searches), np.zeros(len(some))
    for iteration in range(1, _MOST_ITERATIONS + 1):
        products = times(some, searches) + diagonals * searches
        lengths = norms / np.maximum(np.vecdot(searches, products), np.finfo(float).tiny)
        found += lengths[:, None] * searches
        residuals -= lengths[:, None] * products
        gains += lengths * norms
        goes_on = (iteration * lengths * norms > _LEAST_GAIN * gains) & (iteration < _MOST_ITERATIONS)
        if not goes_on.all():
            directions[some] = found
            if not goes_on.any():
                break
            some, diagonals, inverses, residuals, found, searches, norms, gains = (
                array[goes_on]
                for array in (some, diagonals, inverses, residuals, found, searches, norms, gains)
            )
        scaled = residuals * inverses
        last_norms, norms = norms, np.vecdot(residuals, scaled)
        searches *= (norms / last_norms)[:, None]
        searches += scaled
    return directions
