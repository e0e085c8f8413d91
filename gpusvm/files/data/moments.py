"""What filling and scaling need to know of each feature, in a form that adds up over runs of rows."""

from typing import NamedTuple

import numpy as np

from gpusvm.files.data.scaler import LEAST_INDICATOR_VARIANCE, is_filled_in

_EPSILON = np.finfo(float).eps


class Moments(NamedTuple):
    """Of the values that are not missing."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # about the means
    lows: np.ndarray  # 2 x features: of all values, and of those other than 0 and 1
    highs: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Moments":
        is_known = ~np.isnan(X)
        counts, kinds = is_known.sum(axis=0), (is_known, is_known & (X != 0) & (X != 1))
        means = X.sum(axis=0, where=is_known) / np.maximum(counts, 1)
        return cls(
            counts,
            means,
            np.square(X - means).sum(axis=0, where=is_known),
            np.array([X.min(axis=0, where=kind, initial=np.inf) for kind in kinds]),
            np.array([X.max(axis=0, where=kind, initial=-np.inf) for kind in kinds]),
        )

    def joined(self, other: "Moments") -> "Moments":
        counts, gap = self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1)
        squares = self.squares + other.squares + gap**2 * self.counts * share
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return Moments(counts, self.means + gap * share, squares, lows, highs)

    def origins_and_units(self, scale: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """What `MeasurementScaler` or `MinMaxScaler` finds in that many rows, once their gaps are filled."""
        if scale == "minmax":
            low, high = (np.where(self.counts > 0, bounds[0], 0) for bounds in (self.lows, self.highs))
            return low, np.where(high - low < 10 * _EPSILON, 1, high - low)
        variances = self.squares / rows
        is_constant = variances <= rows * _EPSILON * variances + (rows * self.means * _EPSILON) ** 2
        low, high = self.lows[1], self.highs[1]
        has_no_others = (low > high) | (is_filled_in(low, self.means) & is_filled_in(high, self.means))
        is_indicator = has_no_others & (variances > LEAST_INDICATOR_VARIANCE)
        return np.where(is_indicator, 0, self.means), np.where(is_indicator | is_constant, 1, variances**0.5)
