"""Held-out folds, and Platt's sigmoid for each output's decision values on them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

#: Folds for the rows that are never left out: too rare, so that fold 0 scores them as it is, or not needed.
RARE, SPARE = -1, -2

# Five folds cost four more fits. Beyond this many rows, two folds of a third each have enough to calibrate.
_MANY_ROWS = 5000
_BINS = 64  # for each side; near the mean, a bin is 1/32 of a standard deviation wide
_LEAST_SLOPE = 1e-6  # any positive slope keeps the order of the decision values
_NEWTON_STEPS = 60  # a guard, like LIBSVM's 100


class HeldOut(NamedTuple):
    """Rows that folds held out, once for each output that they belong to."""

    owners: np.ndarray  # the output
    targets: np.ndarray
    weights: np.ndarray
    decisions: np.ndarray

    def where(self, keep: np.ndarray) -> "HeldOut":
        return HeldOut(*(field[keep] for field in self))

    @staticmethod
    def joined(parts: Sequence["HeldOut"]) -> "HeldOut":
        return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))

    def by_output(self, outputs: int) -> Iterator["HeldOut"]:
        """Without the rows of no weight."""
        order = np.flatnonzero(self.weights > 0)
        order = order[np.argsort(self.owners[order], kind="stable")]
        return map(self.where, np.split(order, self.owners[order].searchsorted(np.arange(1, outputs))))

    @property
    def row_weight(self) -> float:
        """What a new row is expected to weigh, if it is drawn by weight."""
        return float(np.average(self.weights, weights=self.weights / self.weights.max()))

    def shares_up_to(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct `values` in order, and the chance that a new row's is no greater than each."""
        distinct, places = np.unique(values, return_inverse=True)
        totals = np.bincount(places, self.weights).cumsum()
        return distinct, totals / (totals[-1] + self.row_weight)


def fold_count(rows: int) -> int:
    return 2 if rows > _MANY_ROWS else 5


def fold_pattern(folds: int) -> np.ndarray:
    """The folds that rows take in turn. Two folds hold out a third each."""
    return np.array([0, 1, SPARE]) if folds == 2 else np.arange(folds)


def fold_weight(folds: int) -> float:
    """What makes a fold's training rows weigh as much as all rows.

    A fold is then regularised like the model. Otherwise its values are on a smaller scale where C is low.
    """
    parts = len(fold_pattern(folds))
    return parts / (parts - 1) if parts > 1 else 1.0


def calibration_folds(
    labels: np.ndarray, taking_part: np.ndarray, random: np.random.RandomState, count: int | None = None
) -> np.ndarray:
    """Stratified folds of the rows that take part. No fold trains without a class."""
    shuffled = random.permutation(taking_part)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    by_class = by_class[np.bincount(labels[by_class])[labels[by_class]] > 1]
    folds = np.full(len(labels), RARE, np.int8)
    pattern = fold_pattern(count or fold_count(len(by_class)))
    folds[by_class] = np.resize(pattern, len(by_class))
    return folds


def fit_sigmoids(held_out: HeldOut, outputs: int) -> np.ndarray:
    """Each output's slope and offset by weighted maximum likelihood. The slope is always positive."""
    owners, decisions = held_out.owners, held_out.decisions
    counts = np.maximum(np.bincount(owners, minlength=outputs), 1)
    means = np.bincount(owners, decisions, outputs) / counts
    standard = decisions - means[owners]
    spreads = np.sqrt(np.bincount(owners, standard**2, outputs) / counts)
    spreads[spreads == 0] = 1
    standard /= spreads[owners]

    # Each side's values are pooled in narrow bins, so Newton's method runs on one small dense array.
    sides = 2 * owners + (held_out.targets > 0)
    cells = sides * _BINS + ((standard / (1 + np.abs(standard)) + 1) * (_BINS / 2)).astype(np.intp)
    weights: np.ndarray = np.bincount(cells, held_out.weights, outputs * 2 * _BINS).reshape(outputs, -1)
    x: np.ndarray = np.bincount(cells, held_out.weights * standard, weights.size).reshape(outputs, -1)
    x = x / np.where(weights > 0, weights, 1)
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    # Platt's targets stop short of 0 and 1, which keeps the slope finite on separable data.
    smoothing = 1 / (np.bincount(sides, held_out.weights > 0, 2 * outputs).reshape(outputs, 2) + 2)
    targets = np.column_stack([smoothing[:, 0], 1 - smoothing[:, 1]]).repeat(_BINS, axis=1)

    prior = np.clip((weights * targets).sum(axis=1), 1e-12, 1 - 1e-12)
    flat = np.column_stack([np.full(outputs, _LEAST_SLOPE), np.log(prior / (1 - prior))])
    fitted = _newton(flat.copy(), x, targets, weights)
    fitted = np.where(fitted[:, :1] > _LEAST_SLOPE, fitted, flat)
    slopes = fitted[:, 0] / spreads
    return np.column_stack([slopes, fitted[:, 1] - slopes * means])


def _newton(fitted: np.ndarray, x: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    def loss(parameters: np.ndarray) -> np.ndarray:
        logits = parameters[:, :1] * x + parameters[:, 1:]
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return (weights * (softplus - targets * logits)).sum(axis=1)

    best, length = loss(fitted), np.ones((len(fitted), 1))
    for _ in range(_NEWTON_STEPS):
        chances = expit(fitted[:, :1] * x + fitted[:, 1:])
        residuals, curvatures = weights * (chances - targets), weights * chances * (1 - chances)
        by_slope, by_offset = (residuals * x).sum(axis=1), residuals.sum(axis=1)
        xx, x1, ones = ((curvatures * x**power).sum(axis=1) + 1e-12 * (power != 1) for power in (2, 1, 0))
        steps = np.column_stack([ones * by_slope - x1 * by_offset, xx * by_offset - x1 * by_slope])
        steps *= length / (xx * ones - x1**2)[:, None]
        if np.abs(steps).max() < 1e-5:
            break
        trial = loss(fitted - steps)
        better = trial <= best
        fitted[better], best[better] = (fitted - steps)[better], trial[better]
        length = np.where(better[:, None], np.minimum(2 * length, 1), length / 4)
    return fitted
