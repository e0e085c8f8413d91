"""The decision DAG without its other pairs: each row gets only the k − 1 decision values on its path."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels import Linear
from ..sklearn_compat import row_count
from ..solver.batch import ranges
from .expansion import Expansion

# Gathering a term costs far more than a back end's sweep over it, so the pairs must be very many.
_PAIRS_PER_VECTOR = 3
_LEAST_PAIRS = 10_000
_LEAST_ROWS = 64


def walking_pays(expansion: Expansion, X: Any) -> bool:
    pairs, vectors = expansion.coefficients.shape
    many_pairs = vectors > 0 and pairs >= max(_PAIRS_PER_VECTOR * vectors, _LEAST_PAIRS)
    return many_pairs and not isinstance(expansion.kernel, Linear) and row_count(X) >= _LEAST_ROWS


def kernel_values(expansion: Expansion) -> Expansion:
    """The expansion whose outputs are the kernel values of this one's vectors."""
    vectors = expansion.coefficients.shape[1]
    return replace(
        expansion, coefficients=sparse.eye_array(vectors, format="csr"), intercepts=np.zeros(vectors)
    )


class ValuesOnDemand:
    """Stands for decision values as rows x pairs, given the kernel values `K` as rows x vectors."""

    def __init__(self, expansion: Expansion, K: np.ndarray) -> None:
        self._expansion, self._rows, self._by_vector = expansion, len(K), K.T.ravel()

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, places: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        (rows, pairs), coefficients = places, self._expansion.coefficients
        starts = coefficients.indptr[pairs]
        lengths = coefficients.indptr[pairs + 1] - starts
        terms, owners = ranges(starts, lengths), np.arange(len(rows)).repeat(lengths)
        K = self._by_vector[coefficients.indices[terms].astype(np.intp) * self._rows + rows[owners]]
        return (
            np.bincount(owners, K * coefficients.data[terms], len(rows)) + self._expansion.intercepts[pairs]
        )
