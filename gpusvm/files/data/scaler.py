"""Standardisation that leaves indicator columns alone."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

#: Below it, all of a column's values may be within the rounding that `is_filled_in` allows.
LEAST_INDICATOR_VARIANCE = 1e-12


def is_filled_in(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Whether they are what a missing cell of an indicator has become, up to float32's rounding."""
    fill = means.clip(0, 1)
    return (values > fill * (1 - 1e-6)) & (values < fill * (1 + 1e-6))


class MeasurementScaler(StandardScaler):
    """Columns of 0 and 1 stay as they are: standardised, each rare 1 would outweigh every measurement.

    A model file holds it as the StandardScaler that transforms alike.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        X = sparse.coo_array(X) if sparse.issparse(X) else np.asarray(X)
        values, means = (X.data, self.mean_[X.col]) if sparse.issparse(X) else (X, self.mean_)
        is_other = (values != 0) & (values != 1) & ~is_filled_in(values, means)
        others = np.bincount(X.col, is_other, X.shape[1]) if sparse.issparse(X) else is_other.sum(axis=0)
        is_indicator = (others == 0) & (self.var_ > LEAST_INDICATOR_VARIANCE)
        self.mean_[is_indicator], self.scale_[is_indicator] = 0, 1
        return self
