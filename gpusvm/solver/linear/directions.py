"""Newton's direction: by Cholesky's method where the Hessian is small, and by conjugate gradients if not."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg import lapack

from ...backends.blas import thread_count
from ..settings import Deadline

# Rounding can leave a Hessian slightly indefinite. A shift by these shares of its diagonal only damps a step.
_SHIFTS = (1e-15, 1e-13, 1e-11, 1e-8, 1e-5, 1e-2, 1e1)
# The sum of the widths' cubes from which factorisations take ten times as long as starting threads.
_WORTH_THREADS = 1e8
# Conjugate gradients stop when one more, repeated as often as all so far, would gain under a share in this
# range. The stiffer the system, the longer its plateaus.
_LEAST_GAINS, _MOST_ITERATIONS = (1e-6, 0.1), 500
# Even with no time left, so that a first step gives a usable model.
_LEAST_ITERATIONS = 10
# A feature's curvature is evened out beyond this many times its penalty's. That is LIBLINEAR's ratio.
_EVENED_FROM = 100
# With fewer curved rows than features, most eigenvalues are equal, and evening out would split them. It is
# then done for this many features, which is enough for a few unscaled columns beside text.
_OUTLIERS = 32
_TINY = np.finfo(float).tiny


def by_cholesky(squares: np.ndarray, diagonals: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Each Hessian is a lower triangle of `squares` plus a diagonal."""
    diagonals, directions = np.maximum(squares.diagonal(0, 1, 2), 0) + diagonals, np.zeros_like(gradients)

    def solve(problem: int) -> None:
        for shift in _SHIFTS:
            matrix = np.array(
                squares[problem], order="F"
            )  # LAPACK's lower form is twice as quick as its upper
            matrix.T.ravel()[:: len(matrix) + 1] = diagonals[problem] * (1 + shift)
            factor, failed_at = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
            if not failed_at:
                directions[problem] = -lapack.dpotrs(factor, gradients[problem], lower=True)[0]
                return

    if len(squares) > 1 and squares.size * squares.shape[1] >= _WORTH_THREADS:
        with ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(solve, range(len(squares))))
    else:
        for problem in range(len(squares)):
            solve(problem)
    return directions


def by_conjugate_gradients(
    times: Callable[[np.ndarray, np.ndarray], np.ndarray], ranks: np.ndarray, deadline: Deadline,
    own: np.ndarray, diagonals: np.ndarray, gradients: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Each Hessian is a diagonal plus a matrix, of at most that rank and with the diagonal `own`.

    `times` multiplies some of those matrices.
    """
    place = max(own.shape[1] - _OUTLIERS, 0)
    stiffness = np.maximum(np.partition(own / np.maximum(diagonals, _TINY), place)[:, place], 1)
    is_deficient = ranks < np.count_nonzero(own, axis=1)
    least_gains = np.clip(np.where(is_deficient, 1 / stiffness, _LEAST_GAINS[1] / 10), *_LEAST_GAINS)
    inverses = 1 / np.maximum(diagonals, own / np.where(is_deficient, stiffness, _EVENED_FROM)[:, None])
    directions, residuals, some = np.zeros_like(gradients), -gradients, np.arange(len(gradients))
    found, searches = np.zeros_like(gradients), residuals * inverses
    norms, gains = np.vecdot(residuals, searches), np.zeros(len(some))
    for iteration in range(1, _MOST_ITERATIONS + 1):
        products = times(some, searches) + diagonals * searches
        lengths = norms / np.maximum(np.vecdot(searches, products), _TINY)
        found += lengths[:, None] * searches
        residuals -= lengths[:, None] * products
        gains += lengths * norms
        goes_on = (iteration * lengths * norms > least_gains[some] * gains) & (iteration < _MOST_ITERATIONS)
        goes_on &= deadline.seconds_left > 0 or iteration < _LEAST_ITERATIONS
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
