"""Samples and folds of the rows. Unlike scikit-learn's, they suit rare classes and many groups."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..estimators.search.splits import rows_of
from ..files.data.dataset import Dataset

FOLDS = 5
# A sample begins with this many rows of each class: two for each fold.
_ROWS_OF_EACH_CLASS = 2 * FOLDS

Split = tuple[np.ndarray, np.ndarray]  # the rows that train, and those that test


def part_of(data: Dataset, rows: np.ndarray) -> Dataset:
    """`Dataset.take`, for an X that may be a data frame."""
    return replace(replace(data, X=np.arange(data.n_rows)).take(rows), X=rows_of(data.X, rows))


def strata_of(data: Dataset, has_classes: bool) -> np.ndarray:
    y: Any = data.y
    return np.unique(y, return_inverse=True)[1] if has_classes else np.zeros(data.n_rows, int)


def sampling_order(data: Dataset, has_classes: bool, seed: int) -> np.ndarray:
    """The rows that have weight, shuffled so that the first of them are a sample with every class's share."""
    random, strata = np.random.default_rng(seed), strata_of(data, has_classes)
    rows = random.permutation(data.n_rows)
    rows = rows if data.sample_weight is None else rows[data.sample_weight[rows] > 0]
    rows, counts = rows[np.argsort(strata[rows], kind="stable")], np.bincount(strata[rows])
    ranks = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    shares = (ranks + random.random(len(rows))) / counts.repeat(counts)
    places = np.where(ranks < _ROWS_OF_EACH_CLASS, ranks - _ROWS_OF_EACH_CLASS, shares)
    return rows[np.argsort(places, kind="stable")]


def splits_of(data: Dataset, has_classes: bool, most: int, folds: int = FOLDS) -> list[Split]:
    """Up to `most` splits of shuffled rows. One that has a single class on either side is left out."""
    strata = strata_of(data, has_classes)
    if data.groups is None:
        places = np.argsort(np.argsort(strata, kind="stable"))
    else:
        _, firsts, groups = np.unique(data.groups, return_index=True, return_inverse=True)
        places = np.argsort(np.lexsort((firsts, strata[firsts])))[groups]
    splits: list[Split] = []
    for fold in range(folds):
        split = np.flatnonzero(places % folds != fold), np.flatnonzero(places % folds == fold)
        if all(len(rows) > 1 and (not has_classes or np.ptp(strata[rows])) for rows in split):
            splits.append(split)
        if len(splits) == most:
            break
    return splits


def growing_sizes(total: int, least: int, growth: int) -> list[int]:
    """From `least` or more up to `total`. They count down from that, so that the last two are not alike."""
    steps = max(math.floor(math.log(total / least, growth)), 0)
    return [math.ceil(total / growth**step) for step in range(steps, -1, -1)]
