"""Checking y and the sample weights."""

import warnings
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import type_of_target

from ..backends.cuda.device_matrix import DeviceMatrix, is_on_device
from ..matrices import require_finite, require_no_mask

#: One-vs-one makes 8 million problems of this many classes. More are almost surely not classes.
MOST_CLASSES = 4096
# Up to here, training on a quantity by mistake takes seconds.
_FEW_CLASSES = 256


def host_array(values: Any) -> Any:
    """Labels, targets or weights on the host. They are small beside X."""
    require_no_mask(values)
    return DeviceMatrix.to_host(values) if is_on_device(values) else values


def checked_weights(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    require_some_weight((weights := row_weights(sample_weight, count)).any())
    return weights


def require_some_weight(has_any: Any) -> None:
    if not has_any:
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. Give some a positive weight."
        )


def row_weights(sample_weight: Any, count: int) -> np.ndarray:
    """A weight for each row. As in scikit-learn, a negative one counts as 0."""
    weights = np.asarray(host_array(sample_weight), np.float64)
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {count} rows: give one weight for each."
        )
    require_finite(weights, "sample_weight")
    return np.maximum(weights, 0.0)


def _is_text(y: np.ndarray) -> bool:
    return all(isinstance(label, str) for label in y.flat)


def _unboxed(y: np.ndarray) -> np.ndarray:
    """Objects as numbers, if all are. pandas gives objects for nullable columns and for mixed ones."""
    from pandas import isna

    if (missing := np.argwhere(isna(y))).size:
        raise ValueError(
            f"Input y contains NaN in row {missing[0, 0]}. Remove that row or fill in its value."
        )
    return np.array(y.tolist()) if all(isinstance(label, Number | np.bool_) for label in y.flat) else y


def _shaped(y: Any, count: int) -> np.ndarray:
    """One row of y for each row of X, with a single column flattened."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.ndim not in (1, 2) or not y.size:
        raise ValueError(
            f"y should be a 1d array, or have one column for each target; its shape is {y.shape}."
        )
    if len(y) != count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {count} rows and y has {len(y)}."
        )
    if y.dtype.kind == "O" and not _is_text(y):
        y = _unboxed(y)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must be real.")
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
        return y[:, 0]
    return y


def checked_targets(y: Any, count: int) -> np.ndarray:
    """Regression targets, as rows x outputs."""
    y = _shaped(y, count).astype(np.float64)
    require_finite(y, "y")
    return y.reshape(count, -1)


def checked_labels(y: Any, count: int) -> np.ndarray:
    """A label for each row, or rows x labels of 0 and 1."""
    y = _shaped(y, count)
    if y.dtype.kind == "f":
        require_finite(y, "y")
    if y.dtype.kind == "O" and not _is_text(y):
        raise ValueError("Unknown label type: y is neither all text nor all numbers. Convert it with astype.")
    if y.dtype.kind == "f" and (y != np.floor(y)).any():
        raise ValueError(
            "Unknown label type: continuous. A classifier needs classes; use SVR for such targets."
        )
    if y.ndim == 2 and not np.isin(y, (0, 1)).all():
        raise ValueError(
            f"Unknown label type: {type_of_target(y)}. Several columns must be multi-label, all 0 and 1."
        )
    return y


def _is_quantity(classes: np.ndarray, counts: np.ndarray) -> bool:
    """Numbers that name classes run on without wide gaps, or else each names several rows."""
    if classes.dtype.kind not in "iuf":
        return False
    return bool(float(classes[-1]) - float(classes[0]) > 2 * len(classes) and (counts == 1).mean() > 0.1)


def distinct_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted labels, their counts, and each row's place among them. Small whole numbers need no sort."""
    if y.dtype.kind in "iuf" and -MOST_CLASSES <= (least := int(y.min())) <= int(y.max()) <= MOST_CLASSES:
        above_least = y.astype(np.intp) - least
        counts = np.bincount(above_least)
        present = np.flatnonzero(counts)
        return (
            (present + least).astype(y.dtype),
            counts[present],
            ((counts > 0).cumsum() - 1).take(above_least),
        )
    classes, counts = np.unique(y, return_counts=True)
    return classes, counts, np.searchsorted(classes, y)


def require_classes(classes: np.ndarray, counts: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got 1 class ({classes.tolist()[0]!r}). "
            "Add rows of another class, or use OneClassSVM."
        )
    if len(classes) > _FEW_CLASSES and _is_quantity(classes, counts):
        raise ValueError(
            f"y looks like a quantity, not classes: it has {len(classes):,} different numbers from "
            f"{classes[0]:g} to {classes[-1]:g}, many in one row only. Use SVR for regression. "
            "If they are classes, pass them as text, or number them 0, 1, 2, ..."
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "If it is a quantity use SVR; if it is an identifier, choose another target."
        )
