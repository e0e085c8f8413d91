"""The length of a step: roughly where the rising slope along the direction passes 0."""

from collections.abc import Callable

import numpy as np

from ...backends.linear_stages import LENGTHS

# Each trial costs a wait, and on a cluster a message, so many lengths are tried at once.
_FIRST = np.array([0, 1e-4, 1e-3, 0.005, 0.02, 0.05, 0.1, 0.18, 0.3, 0.45, 0.6, 0.8, 1, 1.4, 2.5, 6])
_RISES = np.diff(_FIRST, prepend=0) * (_FIRST <= 1)  # times the slopes, these bound the rise up to 1
_FINER, _SHORTER = np.linspace(0, 1, LENGTHS), np.append(0, np.geomspace(1e-14, 1, LENGTHS - 1))
# A bracket will do if the slope rises over it by this share of the first, or is that near 0 at an end.
_RISE, _NEAR = 0.5, 0.05
_MOST_TRIALS = 14


def step_lengths(
    slopes_at: Callable[[np.ndarray, np.ndarray], np.ndarray], allowed: np.ndarray
) -> np.ndarray:
    """`slopes_at` takes some of the problems, at first all, and for each a row of rising lengths.

    A length of 1 is taken, without a search, if it raises the objective by less than is `allowed`.
    """
    count = len(allowed)
    some, lengths, steps = np.arange(count), _FIRST + np.zeros((count, 1)), np.zeros(count)
    for trial in range(_MOST_TRIALS):
        slopes, every = slopes_at(some, lengths), np.arange(len(some))
        if not trial:
            is_full = np.vecdot(slopes, _RISES) < allowed
            first = np.where(is_full, 0, -slopes[:, 0])
        after = (slopes[:, 1:-1] < 0).sum(axis=1) + 1
        left, right = lengths[every, after - 1], lengths[every, after]
        below, above = -slopes[every, after - 1], slopes[every, after]
        shares = np.where(above > 0, below / np.maximum(below + above, np.finfo(float).tiny), 1)
        steps[some] = np.where(below > 0, left + shares * (right - left), left)
        is_wide = (below + above > _RISE * first) & (np.minimum(below, above) > _NEAR * first) & (first > 0)
        if not is_wide.any():
            break
        some, first = some[is_wide], first[is_wide]
        steps[some] = left = left[is_wide]  # a step that surely gains, should no bracket do
        lengths = left[:, None] + (right[is_wide] - left)[:, None] * np.where(left[:, None], _FINER, _SHORTER)
    return np.where(is_full, 1, steps)
