"""Class probabilities from those of two-class tasks."""

import numpy as np
from scipy.special import softmax

from ..backends.blas import one_blas_thread

#: More steps of `couple_code` would fit the columns' own errors.
CODE_STEPS = 3


def couple(chances: np.ndarray, classes: int) -> np.ndarray:
    """Class probabilities from each pair's chance that its first wins: Wu, Lin and Weng's second method."""
    first, second = np.triu_indices(classes, 1)
    wins = np.zeros((len(chances), classes, classes))
    wins[:, first, second], wins[:, second, first] = chances, 1 - chances
    # They minimise pᵀQp subject to Σp = 1. Adding 1 to Q keeps that minimum and makes the matrix regular.
    quadratic = 1 - wins * wins.transpose(0, 2, 1)
    diagonal = np.arange(classes)
    quadratic[:, diagonal, diagonal] += np.square(wins).sum(axis=1)
    with one_blas_thread():
        solution = np.maximum(np.linalg.solve(quadratic, np.ones((classes, 1)))[:, :, 0], 1e-15)
    return solution / solution.sum(axis=1, keepdims=True)


def code_sides(code: np.ndarray) -> np.ndarray:
    """Classes x twice the outputs: 1 where a class is on an output's positive side, then on its negative."""
    return np.hstack([code > 0, code < 0]).astype(np.float64)


def couple_code(chances: np.ndarray, code: np.ndarray) -> np.ndarray:
    """Class probabilities from each output's chance of its positive side. `code` is classes x outputs."""
    sides, chances = code_sides(code), np.hstack([chances, 1 - chances])
    # Two code words differ in half their bits, whose models err together: count those as two.
    shares = softmax(np.log(chances) @ sides.T * min(4 / code.shape[1], 1), axis=1)
    # That counts the classes' priors twice as well. EM steps bring each side's total towards its chance.
    for _ in range(CODE_STEPS):
        shares *= (chances / np.maximum(shares @ sides, 1e-300)) @ sides.T
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
