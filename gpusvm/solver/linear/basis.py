"""A kernel model over a few basis vectors is linear in Nyström's features, which are made as needed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ...backends.blas import one_blas_thread
from ...backends.layout import GROUP, Points, Terms
from ...backends.protocol import Backend, Matrix
from ...kernels import Kernel
from ...loaded_rows import LoadedRows
from ...precision import require_no_overflow
from .features import Losses

# A vector is left out if it is this near the span of the others, in squared lengths. Keeping it would
# multiply the rounding of kernel values by over 1e5.
_LEAST_PIVOT = 1e-10
# Features are made this many values at a time, so that they are transposed within the processor's cache.
_TILE_VALUES = 1 << 18
# A tile is held three times over, and must stay small beside the features of all rows.
_LEAST_TILES = 8


@dataclass(frozen=True)
class Basis:
    """A row's features are `transform` · k(vectors, row)."""

    kernel: Kernel
    gamma: float
    vectors: Matrix
    transform: Matrix

    @property
    def width(self) -> int:
        return int(self.transform.shape[0])

    @classmethod
    def plain(cls, kernel: Kernel, gamma: float, vectors: Matrix) -> "Basis":
        """Its weights are the vectors' coefficients."""
        return cls(kernel, gamma, vectors, sparse.eye_array(vectors.shape[0], format="csr"))

    @classmethod
    def orthonormal(
        cls, kernel: Kernel, gamma: float, candidates: Matrix, backend: Backend
    ) -> tuple["Basis", np.ndarray]:
        """One in which a function's norm is that of its weights, and the candidates that it keeps."""
        matrix = kernel.matrix(candidates, candidates, backend, gamma)
        with one_blas_thread():
            factor, order, rank, _ = lapack.dpstrf(
                matrix, _LEAST_PIVOT * max(matrix.diagonal().max(), 0), True
            )
            if not rank or not matrix.diagonal().max() > 0:  # the model can only be constant
                return cls(kernel, gamma, candidates[[0]], np.zeros((1, 1))), np.zeros(1, int)
            transform = np.tril(lapack.dtrtri(factor[:rank, :rank], lower=True)[0])
        kept = order[:rank] - 1
        return cls(kernel, gamma, candidates[kept], transform), kept


class LoadedBasis:
    """On a back end, for all the pieces there."""

    def __init__(self, basis: Basis, backend: Backend) -> None:
        self.basis, self.backend = basis, backend
        may_center = basis.kernel.uses_distances_only
        self.vectors = LoadedRows.of(basis.vectors, backend, 1 << 62, may_center)
        self.transform = backend.terms(sparse.csr_array(basis.transform))

    def expand(self, points: LoadedRows, vectors: LoadedRows, terms: Terms, outputs: int) -> np.ndarray:
        kernel, gamma, norm = self.basis.kernel, self.basis.gamma, max(points.norm, vectors.norm)
        require_no_overflow(kernel, norm, gamma)
        formula = kernel.formula(self.backend, kernel.near(norm, gamma, np.float64), gamma)
        return self.backend.expand(points.exact, vectors.exact, formula, terms, outputs)


class BasisFeatures:
    """Of the rows of X. Only `points` holds any: the sums go through the basis's own coefficients."""

    def __init__(self, basis: LoadedBasis, X: Matrix) -> None:
        self._basis, self._X, self._transform = basis, X, basis.basis.transform
        self.backend, self.width = basis.backend, basis.basis.width

    def _distinct(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that occur, and each entry's place among them."""
        occurs = np.zeros(self._X.shape[0], bool)
        occurs[rows] = True
        return np.flatnonzero(occurs), (occurs.cumsum(dtype=np.int32) - 1).take(rows)

    def _loaded(self, rows: np.ndarray) -> LoadedRows:
        return self._basis.vectors.beside(
            self._X if len(rows) == self._X.shape[0] else self._X[rows], self.backend
        )

    def values(self, losses: Losses, weights: np.ndarray) -> np.ndarray:
        if not len(losses.rows):
            return np.zeros(0)
        basis, (rows, places), count = self._basis, self._distinct(losses.rows), len(weights)
        terms = self.backend.terms(sparse.csr_array(weights[:, : self.width] @ self._transform))
        owners = np.arange(count).repeat(losses.lengths)
        values = basis.expand(self._loaded(rows), basis.vectors, terms, count)[owners, places]
        if intercepts := weights.shape[1] - self.width:
            values += weights[owners, self.width + (losses.bounds < 0) * (intercepts - 1)]
        return values

    def sums(self, losses: Losses, beta: np.ndarray, intercepts: int) -> np.ndarray:
        count, sides = len(losses.lengths), [[], [beta], [beta * (beta > 0), beta * (beta < 0)]][intercepts]
        if not len(losses.rows):
            return np.zeros((count, self.width + intercepts))
        basis, (rows, places) = self._basis, self._distinct(losses.rows)
        terms = self.backend.terms(sparse.csr_array((beta, places, losses.offsets), (count, len(rows))))
        by_vector = basis.expand(basis.vectors, self._loaded(rows), terms, count)
        return np.column_stack([by_vector @ self._transform.T, *map(losses.totals, sides)])

    def points(self, rows: np.ndarray) -> tuple[Points, np.ndarray, int]:
        basis, (rows, places) = self._basis, self._distinct(rows)
        features = np.zeros((max(len(rows), 1), self.width))
        step = max(min(_TILE_VALUES // self.width, self._X.shape[0] // _LEAST_TILES), GROUP)
        for first in range(0, len(rows), step):
            tile = self._loaded(rows[first : first + step])
            features[first : first + step] = basis.expand(tile, basis.vectors, basis.transform, self.width).T
        return self.backend.load(features, None, features.nbytes)[0], places, features.nbytes
