"""The training data on a back end, in each precision that a fit asks for."""

import math

import numpy as np
from numpy.typing import DTypeLike

from ..backends import open_backend
from ..backends.layout import Cache, Evaluator, Points
from ..backends.protocol import Backend, Matrix
from ..kernels import Kernel, Linear, Reach, Rounding
from ..matrices import center_of, columns_in_use, on_columns
from .precision import dot_terms, float32_will_do, least_positive, require_no_overflow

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

        norms = backend.read(points.norms)
        self.norm = float(norms.max())
        self._least_norm = least_positive(norms)
        self.terms = 1 if kernel is None else dot_terms(X, self.center, norms)
        #: Multiply-adds for one kernel value, the function itself counted as 16.
        self.work = 16 + points.values.size / self.count * (2 if points.sparse else 1)
        self._rounding: dict[tuple[float, DTypeLike], Rounding] = {}

    @property
    def room(self) -> int:
        """The part of the budget that is left for waves and a row cache."""
        return self.budget - self.used

    def halve_room(self) -> None:
        """Plan with less, after an allocation within the budget has failed."""
        self.backend.release_scratch()
        self.budget = self.used + min(self.room, self.backend.free_memory()) // 2

    def rounding(self, gamma: float, dtype: DTypeLike) -> Rounding:
        if (gamma, dtype) not in self._rounding:
            self._rounding[gamma, dtype] = self.kernel.rounding(
                Reach(self.norm, self.terms, float(gamma)), dtype
            )
        return self._rounding[gamma, dtype]

    def value_errors(self, gammas: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """For each problem, a bound on the error of one kernel value."""
        return np.array([self.rounding(gamma, dtype).error for gamma in gammas.tolist()])

    def suits_float32(self, gamma: float) -> bool:
        require_no_overflow(self.norm, self.rounding(gamma, np.float64))
        if self.count <= _FEW_ROWS:
            return False
        fits = np.dtype(np.float32) in self._points or self._single_bytes <= self.budget // 5
        reach, rounding = Reach(self.norm, self.terms, gamma), self.rounding(gamma, np.float32)
        return fits and float32_will_do(self.kernel, reach, rounding, self._least_norm)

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
        formula = self.kernel.formula(self.backend, self.rounding(gamma, dtype).near)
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
