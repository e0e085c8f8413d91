"""svm-train's order of labels and its folds, so that -v prints the figure that it prints on Linux."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import PredefinedSplit


def label_order(y: np.ndarray) -> np.ndarray:
    """Positions in the sorted classes, by first appearance. Of just -1 and 1, the latter is always first."""
    classes, first_rows = np.unique(y, return_index=True)
    return np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(first_rows)


def _c_random() -> Iterator[int]:
    """The GNU C library's unseeded `rand`: an additive generator with lags 31 and 3."""
    seeds = [pow(16807, place, 2**31 - 1) for place in range(31)]
    state = deque(seeds + seeds[:3], maxlen=31)

    def step() -> int:
        state.append((state[0] + state[-3]) % 2**32)
        return state[-1] >> 1

    for _ in range(310):
        step()
    return iter(step, None)


def libsvm_folds(y: np.ndarray, folds: int, stratified: bool) -> PredefinedSplit:
    """Each class, or else the whole, is shuffled and cut into `folds` runs."""
    folds, random, fold_of = min(folds, len(y)), _c_random(), np.empty(len(y), int)
    groups = [np.arange(len(y))]
    if stratified and folds < len(y):
        groups = [np.flatnonzero(y == label) for label in np.unique(y)[label_order(y)]]
    for rows in groups:
        for place in range(len(rows)):
            other = place + next(random) % (len(rows) - place)
            rows[place], rows[other] = rows[other], rows[place]
        fold_of[rows] = np.arange(folds).repeat(np.diff(np.arange(folds + 1) * len(rows) // folds))
    return PredefinedSplit(fold_of)
