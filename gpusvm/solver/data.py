"""The training data on a back end, shared by all problems of a fit or a search."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ..backends.layout import Cache, Evaluator, Gaps
from ..backends.protocol import Backend, Matrix
from ..cells import can_order, is_local
from ..kernels import Kernel, Linear
from ..loaded_rows import LoadedRows, RowSizes
from ..matrices import columns_in_use, first_copies, on_columns
from ..precision import ErrorBounds, error_bounds, float32_will_do, require_no_overflow
from . import costs
from .batch import Batch
from .locality import Locality
from .memory import MemoryPlan
from .settings import overrides

# Each row's norm in both precisions, its length and its place in a cache.
_ROW_BYTES = 24
# For each row, what a wave needs at two variables a row. A spatial order must leave that much.
_LEAST_WAVE_BYTES = 400
_COPY_BYTES = 16  # for each value of some rows that are copied, with any index
# Sharing a merged β out adds three roundings to the twelve or more of a float64 bound.
_MERGED_ERROR = 1.25


def empty_cache(backend: Backend) -> Cache:
    index = backend.empty(0, np.int32)
    return Cache(backend.empty(0, np.float32), backend.empty(0, np.float64), index, index, 0)


class TrainingData:
    """With no kernel, X is the kernel matrix.

    `sums_are_zero` says that Σβ = 0 in every problem, so the linear kernel may be taken about a center.
    """

    def __init__(
        self, X: Matrix, kernel: Kernel | None, backend: Backend, memory: MemoryPlan, sums_are_zero: bool
    ) -> None:
        if (columns := columns_in_use(X)) is not None:
            X = on_columns(X, columns)
            memory.reserve_on_host(X.data.nbytes + X.indices.nbytes)
        self.X, self.count, self.backend, self._memory = X, X.shape[0], backend, memory
        self.profile = (
            replace(backend.profile, **changes) if (changes := overrides().profile) else backend.profile
        )
        self.precomputed = kernel is None
        self.kernel = kernel or Linear()
        self.is_linear = isinstance(kernel, Linear)
        self.no_cache = empty_cache(backend)
        #: The dot products of all problems at hand, if they were given or have been worth computing.
        self.gram: Cache | None = None
        #: The rows' spatial order, once it has been worth finding, and the gaps between them if any are wide.
        self.locality: Locality | None = None
        self.gaps: Gaps | None = None
        #: The most rows, as a share, whose kernel values with one row are not skipped.
        self.near_share = 1.0
        self._vain_gamma = 0.0  # the greatest for which the order was found and did not pay
        if kernel is None:
            points, self.gram, size = backend.load_gram(X, memory.for_rows)
            self.rows = LoadedRows(backend, points, size)
        else:
            may_center = kernel.uses_distances_only or (self.is_linear and sums_are_zero)
            self.rows = LoadedRows.of(X, backend, memory.for_rows, may_center)

    @property
    def is_wide(self) -> bool:
        """Whether a dot product is quicker to read than to compute."""
        return self.rows.work >= self.profile.cache_work

    @property
    def room(self) -> int:
        """The bytes that are left for waves and a row cache."""
        for_gram = (
            self.gram.dots.size * self.gram.dots.dtype.itemsize if self.gram and not self.precomputed else 0
        )
        for_cells = self.locality.bytes if self.locality else 0
        return self._memory.beside_scratch - self.rows.bytes - _ROW_BYTES * self.count - for_gram - for_cells

    def is_too_much_for(self, batch: Batch) -> bool:
        """Whether the batch uses so few of many rows that a copy of those is cheaper to order or to store."""
        largest, least = batch.sizes.max(), costs.LEAST_ORDERED_ROWS
        is_dear = largest >= least or self.is_wide
        if (
            not is_dear
            or self.count < max(least, 2 * largest)
            or self.gram
            or self.locality
            or self.is_linear
        ):
            return False
        share = np.count_nonzero(np.bincount(batch.rows)) / self.count
        return share <= 0.5 and _COPY_BYTES * self.X.size * share <= self.room / 4

    def cut_to(self, batch: Batch) -> tuple["TrainingData", Batch]:
        """A copy of the batch's own rows, in the room that is left, and the batch over those."""
        rows, places = np.unique(batch.rows, return_inverse=True)
        X, memory = self.X[rows], copy(self._memory)
        memory.budget = self.room
        memory.reserve_on_host(_COPY_BYTES * X.size)
        return TrainingData(X, self.kernel, self.backend, memory, False), replace(
            batch, rows=places.astype(np.int32)
        )

    def new_cache(self, slots: int, stride: int, dtype: DTypeLike) -> Cache:
        """It has yet to be given its `slot` and `column`."""
        dots = {"dots32" if dtype == np.float32 else "dots64": self.backend.empty(slots * stride, dtype)}
        return self.no_cache._replace(**dots, stride=stride)

    def gram_for(self, dtype: DTypeLike) -> Cache | None:
        """The Gram matrix, if it is precise enough for kernel values in `dtype`."""
        return (
            self.gram
            if self.gram and (self.precomputed or self.gram.dots64.size or dtype == np.float32)
            else None
        )

    @cached_property
    def first_copies(self) -> np.ndarray | None:
        """For each row the first that equals it, or None if too few are repeated for merging to pay."""
        return first_copies(self.X, self.rows.sizes.norms, costs.LEAST_REPEATED_SHARE)

    def order_in_space(self, batch: Batch) -> None:
        """Find the cells, if a problem of this batch can skip kernel values or gains from blocks."""
        gamma, spare = batch.gamma.max(), (self.room - _LEAST_WAVE_BYTES * self.count) / 2
        if self.locality or gamma <= self._vain_gamma:
            return
        if not (can_order(self.X, spare) and is_local(self.kernel, gamma, self.X)):
            return
        is_idle = costs.leaves_device_idle(self.profile, len(batch) - batch.auxiliary)
        locality = Locality(self.X, self.kernel, is_idle)
        if not locality.blocks_pay(gamma):
            self._vain_gamma = gamma
            return
        self.locality = locality
        if locality.skipping_pays(gamma):
            self.gaps, self.near_share = locality.gaps_on(self.backend), locality.near_share(gamma)

    def suits_float32(self, batch: Batch) -> np.ndarray:
        """Which problems start in float32. Raises a ValueError if not even float64 can hold their values."""
        fits = self.count > costs.FEW_ROWS and self.rows.float32_bytes <= self._memory.for_float32_rows
        if (precision := overrides().precision) is not None:
            fits = precision == np.float32
        suits = dict.fromkeys(batch.gamma.tolist(), False)
        for gamma in suits:
            require_no_overflow(self.kernel, self.rows.norm, gamma)
            suits[gamma] = fits and float32_will_do(self.kernel, self.rows.sizes, gamma)
        return np.array([suits[gamma] for gamma in batch.gamma.tolist()]) & ~batch.hard_margins()

    def evaluator(self, dtype: DTypeLike, gamma: float) -> Evaluator:
        """For problems whose γ is at most `gamma`."""
        formula = self.kernel.formula(self.backend, self.kernel.near(self.rows.norm, gamma, dtype))
        return Evaluator(
            self.rows.points(self.backend, dtype), formula, self.gram_for(dtype) or self.no_cache
        )

    def _bounds(self, sizes: RowSizes, gamma: np.ndarray, dtype: DTypeLike) -> ErrorBounds:
        if dtype == np.float32 and (
            self.gram_for(np.float64) or self.is_linear
        ):  # these products are summed in float64
            sizes = sizes._replace(depth=0)
        return error_bounds(
            self.kernel, sizes, gamma, dtype, self.kernel.near(self.rows.norm, gamma.max(), dtype)
        )

    def value_errors(self, gammas: np.ndarray) -> np.ndarray:
        """For each γ, a bound on the error of any one kernel value in float64."""
        scales, errors = self._bounds(self.rows.sizes.largest(), gammas, np.float64)
        return np.broadcast_to(2 * scales * errors, gammas.shape)

    def error_bounds(self, batch: Batch, dtype: DTypeLike) -> tuple[ErrorBounds, float]:
        """Each variable's bounds in `dtype`, and the most that float64's errors are of those."""
        sizes, gammas = self.rows.sizes, batch.gamma[:1]
        by_row = self.count <= len(batch.rows) and (batch.gamma == gammas).all()  # the shorter way
        if not by_row:
            sizes = RowSizes(*(field[batch.rows] if np.ndim(field) else field for field in sizes))
            gammas = batch.gamma.repeat(batch.lengths)
        bounds, ratio = self._bounds(sizes, gammas, dtype), 1.0
        if dtype == np.float32:
            ratio = float(np.max(self._bounds(sizes, gammas, np.float64).errors / bounds.errors))
        ratio *= _MERGED_ERROR if batch.is_merged else 1
        by_variable = (
            np.full(len(batch.rows), field) if np.size(field) == 1 else field[batch.rows] if by_row else field
            for field in bounds
        )
        return ErrorBounds(*by_variable), ratio

    def host_rows(self, rows: np.ndarray) -> Matrix:
        """Some rows on the host, about the center that the solver uses."""
        return self.X[rows] if self.rows.center is None else self.X[rows] - self.rows.center

    def host_matrix(self, rows: np.ndarray, gamma: float) -> np.ndarray:
        """The float64 kernel matrix of some rows, on the host."""
        if self.precomputed:
            return np.array([self.X[[row]][0, rows] for row in rows], np.float64)
        part = self.host_rows(rows)
        matrix = self.kernel.matrix(part, part, self.backend, gamma)
        self.backend.release_scratch()  # a factorisation on the device needs the room
        return matrix
