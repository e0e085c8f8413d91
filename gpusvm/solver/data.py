"""The training data on a back end, in each precision that a fit asks for."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..backends import open_backend
from ..backends.layout import Cache, Evaluator, Points
from ..backends.protocol import Backend, Matrix
from ..kernels import ErrorBounds, Kernel, Linear, RowSizes
from ..matrices import center_of, columns_in_use, on_columns
from .batch import Batch
from .precision import float32_will_do, largest, require_no_overflow, row_sizes

# Up to here a second precision costs more to set up than it saves.
_FEW_ROWS = 256


def empty_cache(backend: Backend) -> Cache:
    index = backend.empty(0, np.int32)
    return Cache(backend.empty(0, np.float32), backend.empty(0, np.float64), index, index, 0)


class TrainingData:
    """One matrix, loaded once for all the problems of a batch. With no kernel, it is the kernel matrix.

    `sums_are_zero` says that Σβ = 0 in every problem, so the linear kernel may be taken about a center.
    """

    def __init__(
        self, X: Matrix, kernel: Kernel | None, backend: Backend, budget: int, sums_are_zero: bool = False
    ) -> None:
        if (columns := columns_in_use(X)) is not None:
            X = on_columns(X, columns)
            budget -= X.data.nbytes + X.indices.nbytes
        self.X, self.backend, self.budget = X, backend, budget
        self.count = X.shape[0]
        self.precomputed = kernel is None
        self.kernel = kernel or Linear()
        self.is_linear = isinstance(kernel, Linear)
        self.center: np.ndarray | None = None
        self.no_cache = empty_cache(backend)
        #: All dot products in float64, if they were given or have been worth computing.
        self.gram: Cache | None = None

        room = budget // 3  # a float32 copy takes half as much again, and the problems need the rest
        if kernel is None:
            points, self.gram, self.used = backend.load_gram(X, room)
        else:
            may_move = kernel.uses_distances_only or (self.is_linear and sums_are_zero)
            if may_move and 8 * X.shape[0] * X.shape[1] <= room:
                self.center = center_of(X)
            points, self.used = backend.load(X, self.center, room)
        self.used += 24 * self.count + budget // 6  # the sixth is for the stages' own scratch memory
        self._points: dict[np.dtype, Points] = {np.dtype(np.float64): points}

        self._sizes = row_sizes(backend, points)
        self._largest = largest(self._sizes)
        #: Multiply-adds for one kernel value, the function itself counted as 16.
        self.work = 16 + points.values.size / self.count * (2 if points.sparse else 1)

    @property
    def room(self) -> int:
        """The part of the budget that is left for waves and a row cache."""
        return self.budget - self.used

    def halve_room(self) -> None:
        """Plan with less, after an allocation within the budget has failed."""
        self.backend.release_scratch()
        self.budget = self.used + min(self.room, self.backend.free_memory()) // 2

    def _near(self, gamma: float, dtype: DTypeLike) -> float:
        return self.kernel.near(self._largest.norms, gamma, dtype)

    def worst_bounds(self, gamma: Any) -> ErrorBounds:
        """Those of float64 for the largest row."""
        return self.kernel.error_bounds(
            self._largest, gamma, np.float64, self._near(np.max(gamma), np.float64)
        )

    def value_errors(self, gammas: np.ndarray) -> np.ndarray:
        """For each problem, a bound on the error of any one kernel value in float64."""
        scales, errors = self.worst_bounds(gammas)
        return np.broadcast_to(2 * scales * errors, gammas.shape)

    def error_bounds(self, batch: Batch, dtype: DTypeLike) -> tuple[ErrorBounds, np.ndarray]:
        """Each variable's bounds in `dtype`, and for each problem the most that float64's are of those."""
        gamma, sizes = batch.gamma.max(), self._sizes
        by_row = bool((batch.gamma == gamma).all()) and self.count <= len(batch.rows)
        if not by_row:
            sizes = RowSizes(*(field[batch.rows] if np.ndim(field) else field for field in sizes))
        gammas = gamma if by_row else batch.gamma.repeat(batch.lengths)
        bounds = exact = self.kernel.error_bounds(sizes, gammas, np.float64, self._near(gamma, np.float64))
        ratios = np.ones(len(batch))
        if dtype == np.float32:
            if self.gram or self.is_linear:  # these products are summed in float64
                sizes = sizes._replace(depth=0)
            bounds = self.kernel.error_bounds(sizes, gammas, dtype, self._near(gamma, dtype))
            ratios *= (exact.errors / bounds.errors).max()
        return ErrorBounds(*(field[batch.rows] if by_row else field.copy() for field in bounds)), ratios

    def suits_float32(self, gamma: float) -> bool:
        require_no_overflow(self._largest.norms, self.worst_bounds(gamma))
        if self.count <= _FEW_ROWS:
            return False
        fits = np.dtype(np.float32) in self._points or self._single_bytes <= self.budget // 5
        return fits and float32_will_do(self.kernel, self._sizes, gamma)

    @property
    def _single_bytes(self) -> int:
        return 4 * self.points(np.float64).values.size

    def points(self, dtype: DTypeLike) -> Points:
        if np.dtype(dtype) not in self._points:
            self._points[np.dtype(dtype)] = self.backend.narrow(self.points(np.float64))
            self.used += self._single_bytes
        return self._points[np.dtype(dtype)]

    def evaluator(self, dtype: DTypeLike, gamma: float) -> Evaluator:
        """For problems whose γ is at most `gamma`."""
        formula = self.kernel.formula(self.backend, self._near(gamma, dtype))
        return Evaluator(self.points(dtype), formula, self.gram or self.no_cache)

    def host_rows(self, rows: np.ndarray) -> Matrix:
        """Some rows on the host, about the center that the solver uses."""
        return self.X[rows] if self.center is None else self.X[rows] - self.center

    def host_matrix(self, rows: np.ndarray, gamma: float) -> np.ndarray:
        """The float64 kernel matrix of some rows, on the host."""
        if self.precomputed:
            step = math.ceil(2**20 / self.count)
            parts = [self.X[rows[first : first + step]][:, rows] for first in range(0, len(rows), step)]
            return np.concatenate(parts).astype(np.float64)
        part = self.host_rows(rows)
        return self.kernel.matrix(part, part, open_backend("cpu"), gamma)
