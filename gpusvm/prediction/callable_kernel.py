"""A kernel that is the user's own function, which gives whole matrices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..matrices import checked_matrix
from ..sklearn_compat import row_count, take_rows
from ..solver.memory import Limit, host_budget

# For each kernel value: itself, and three temporaries of the function's.
_VALUE_BYTES = 32


class CallableKernel(NamedTuple):
    function: Callable[[Any, Any], Any]
    training_input: Any

    def matrix(self, X: Any) -> np.ndarray:
        """The function's values between X and the training input, checked."""
        K = self.function(X, self.training_input)
        K = checked_matrix(K.toarray() if sparse.issparse(K) else K.A if isinstance(K, np.matrix) else K)
        if K.shape != (wanted := (row_count(X), row_count(self.training_input))):
            raise ValueError(
                f"The kernel function returned shape {K.shape}; it must return one value a pair, {wanted}."
            )
        return K

    def matrices(self, X: Any, limit: Limit) -> Iterator[np.ndarray]:
        """`matrix` for consecutive rows of X."""
        count, row_bytes = row_count(X), _VALUE_BYTES * row_count(self.training_input)
        step = max(host_budget(limit, count * row_bytes) // row_bytes, 1)
        if count <= step:
            yield self.matrix(X)
            return
        X = X.tocsr() if sparse.issparse(X) else X
        for first in range(0, count, step):
            yield self.matrix(take_rows(X, slice(first, first + step)))
