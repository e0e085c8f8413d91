"""From a fit's arguments to partitions."""

from typing import Any

import numpy as np

from ...matrices import numeric_matrix
from ..targets import checked_weights, host_array
from .partitions import Holder, LocalHolder, Partition


def stays_in_place(X: Any) -> bool:
    """Whether X may be larger than this machine's memory."""
    return isinstance(X, np.memmap)


def checked_partition(svm: Any, X: Any, y: Any, sample_weight: Any) -> Partition:
    X = numeric_matrix(X, svm)
    count = X.shape[0]
    weights = np.broadcast_to(1.0, count) if sample_weight is None else checked_weights(sample_weight, count)
    return Partition(X, svm._checked_y(host_array(y), count), weights)


def partitions_of(svm: Any, X: Any, y: Any, sample_weight: Any) -> Holder:
    return LocalHolder([checked_partition(svm, X, y, sample_weight)])
