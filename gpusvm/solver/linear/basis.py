"""A kernel model over a few basis vectors is linear in Nyström's features, which are made as needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ...backends.algebra import Algebra
from ...backends.blas import one_blas_thread
from ...backends.layout import Array, Terms
from ...backends.linear_stages import Variables
from ...backends.protocol import Backend, Matrix
from ...kernels import Kernel
from ...loaded_rows import LoadedRows
from ...precision import require_no_overflow
from ..batch import offsets_of, ranges
from .features import Losses, RowStages

# A vector is left out if it is this near the span of the others, in squared lengths. Keeping it would
# multiply the rounding of kernel values by over 1e5.
_LEAST_PIVOT = 1e-10
# Features are made this many values at a time, which stay in the processor's cache, or that many rows.
_TILE_VALUES, _LEAST_TILE = 1 << 19, 512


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

    def expand(self, points: LoadedRows, vectors: LoadedRows, terms: Terms, outputs: int) -> np.ndarray:
        kernel, gamma, norm = self.basis.kernel, self.basis.gamma, max(points.norm, vectors.norm)
        require_no_overflow(kernel, norm, gamma)
        formula = kernel.formula(self.backend, kernel.near(norm, gamma, np.float64), gamma)
        return self.backend.expand(points.exact, vectors.exact, formula, terms, outputs)


class BasisFeatures:
    """Of the rows of X. None is kept, and only the Hessian needs any: the rest goes by kernel values."""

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
        count, sides = (
            len(losses.lengths),
            [beta * (losses.bounds >= 0), beta * (losses.bounds < 0)] if intercepts == 2 else [beta],
        )
        if not len(losses.rows):
            return np.zeros((count, self.width + intercepts))
        basis, (rows, places) = self._basis, self._distinct(losses.rows)
        terms = self.backend.terms(sparse.csr_array((beta, places, losses.offsets), (count, len(rows))))
        by_vector = basis.expand(basis.vectors, self._loaded(rows), terms, count)
        return np.column_stack([by_vector @ self._transform.T, *map(losses.totals, sides)])

    def tiles(self, rows: np.ndarray, scales: np.ndarray, algebra: Algebra) -> Iterator[tuple[slice, Any]]:
        """The features of runs of those rows, each times its scale, where `algebra` computes."""
        basis, xp, step = self._basis, algebra.xp, max(_TILE_VALUES // self.width, _LEAST_TILE)
        step, transform = min(step, self._X.shape[0] // 4 + 1), xp.asarray(self._transform)
        for first in range(0, len(rows), step):
            run = slice(first, first + step)
            terms = self.backend.terms(sparse.diags_array(scales[run], format="csr"))
            loaded = basis.vectors.beside(self._X[rows[run]], self.backend)
            yield run, xp.asarray(basis.expand(basis.vectors, loaded, terms, len(scales[run]))) @ transform.T

    def stages(self, losses: Losses) -> RowStages:
        rows = _RecomputedRows(self, losses)
        return RowStages(rows.products, rows.sums, rows.squares)


class _RecomputedRows:
    """`RowStages` by kernel values, which on narrow rows take no longer to compute than to read."""

    def __init__(self, features: BasisFeatures, losses: Losses) -> None:
        self._features, self._backend = features, features.backend
        self._rows, self._bounds = losses.rows, losses.bounds

    def _of_jobs(self, jobs: np.ndarray, factors: Array | None) -> tuple[Losses, np.ndarray]:
        """The variables whose factor is not 0, with that as their `linear`, and their places."""
        lengths = jobs["last"] - jobs["first"]
        places, offsets = ranges(jobs["first"], lengths), offsets_of(lengths)
        own = np.ones(len(places)) if factors is None else self._backend.read(factors).take(places)
        kept = np.flatnonzero(own)
        places = places.take(kept)
        return Losses(
            kept.searchsorted(offsets), self._rows.take(places), own.take(kept), self._bounds.take(places)
        ), places

    def products(
        self,
        variables: Variables,
        jobs: np.ndarray,
        vectors: np.ndarray,
        out: Array,
        factors: Array | None = None,
    ) -> None:
        (losses, places), values = self._of_jobs(jobs, factors), self._backend.read(out)
        values[ranges(jobs["first"], jobs["last"] - jobs["first"])] = 0
        values[places] = losses.linear * self._features.values(losses, vectors)
        self._backend.write(out, values)

    def sums(self, variables: Variables, jobs: np.ndarray, coefficients: Array, power: int = 1) -> np.ndarray:
        if power == 2:
            return self._summed(variables, jobs, coefficients, lambda tile: (tile * tile).sum(axis=0), 1)
        losses = self._of_jobs(jobs, coefficients)[0]
        return self._features.sums(losses, losses.linear, variables.intercepts)

    def squares(self, variables: Variables, jobs: np.ndarray, coefficients: Array) -> np.ndarray:
        return self._summed(variables, jobs, coefficients, lambda tile: tile.T @ tile, 2)

    def _summed(
        self,
        variables: Variables,
        jobs: np.ndarray,
        coefficients: Array,
        square: Callable[[Any], Any],
        axes: int,
    ) -> np.ndarray:
        """Rows are transformed before they are squared, or rounding would grow by the transform twice."""
        losses, intercepts = self._of_jobs(jobs, coefficients)[0], variables.intercepts
        totals = np.zeros((len(jobs), *[self._features.width + intercepts] * axes))
        with self._backend.linear_algebra() as algebra:
            for job, sign in product(range(len(jobs)), (1, -1)):
                first, last = losses.offsets[job : job + 2]
                own = first + np.flatnonzero(losses.linear[first:last] * sign > 0)
                scales = np.sqrt(sign * losses.linear[own])
                ones = np.eye(intercepts)[(losses.bounds[own] < 0) * (intercepts - 1)] * scales[:, None]
                for run, tile in self._features.tiles(losses.rows[own], scales, algebra):
                    totals[job] += sign * algebra.to_host(
                        square(algebra.xp.hstack([tile, algebra.xp.asarray(ones[run])]))
                    )
        return totals
