"""The work that is done where a partition is: on chunks of its rows, whose problems are posed when needed."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from ...backends import backend_for
from ...backends.cuda.device_matrix import DeviceMatrix
from ...backends.protocol import Matrix
from ...kernels import Linear
from ...loaded_rows import LoadedRows
from ...matrices import dense_if_cheap, row_chunks, scrambled
from ...precision import require_no_overflow
from ...problems import Tasks
from ...solver import Batch
from ...solver.linear.basis import Basis, BasisFeatures, LoadedBasis
from ...solver.linear.batches import held_out_values
from ...solver.linear.features import Features, LoadedFeatures, Losses
from ...solver.linear.pieces import LocalPieces, Piece
from ...solver.memory import Limit, MemoryPlan, TooLarge
from ..calibration import RARE, HeldOut, fold_count, fold_pattern
from ..outline import Outline
from ..plan import Calibration, Plan, PlannedBatch
from ..workers import own_room, placement
from .partitions import Census, Partition

# A chunk has at most this many variables and bytes: enough to hide the cost of a call.
_CHUNK_VARIABLES, _CHUNK_BYTES = 1 << 19, 160 << 20
# While a chunk is screened: each variable's task, problem and near set, and each value that is copied.
_VARIABLE_BYTES, _VALUE_BYTES = 200, 24
_SPARSE_BYTES = 12  # a value and its index
# The shares of a budget: one chunk at work, and what all chunks keep. The solver's matrices get a quarter.
_WORKING, _KEPT = 1 / 4, 1 / 2
# Calibration gains nothing from the held-out values of more rows than this.
_HELD_OUT_ROWS = 100_000


@dataclass(frozen=True)
class Job:
    """All that a partition must know of the fit."""

    census: Census
    outline: Outline
    formulate: Callable[[Tasks, float], Batch]
    gamma: float
    device: str
    memory_limit: Limit
    sharers: int
    fold_seed: int | None = None  # None if no rows are held out
    basis: Basis | None = None  # None for the features as they are

    def planned(self, y: np.ndarray, weights: np.ndarray, folds: np.ndarray | None = None) -> PlannedBatch:
        """The problems of some rows. Weightless copies of the first see to it that each has a variable."""
        count, targets = len(y), self.outline.with_each_class(self.outline.targets_of(y))
        rows, extra = np.arange(len(targets), dtype=np.int32), len(targets) - count
        weights, calibration = np.append(weights, np.zeros(extra)), None
        if folds is not None:
            calibration = Calibration(np.append(folds, [RARE] * extra), weights, self.folds)
        task_set = self.outline.task_set(rows, targets, weights)
        plan = Plan(task_set, self.formulate, self.gamma, self.outline.decoder, calibration=calibration)
        planned = next(plan.batches(math.inf))
        planned.batch.rows[planned.batch.rows >= count] = 0
        return planned

    @property
    def folds(self) -> int:
        return 0 if self.fold_seed is None else fold_count(self.census.count)

    @property
    def variables_per_row(self) -> int:
        return self.outline.tasks_per_row * self.outline.variables_per_row * (1 + self.folds)


def _row_run(X: Matrix, run: slice) -> Matrix:
    return X.row_range(run.start, run.stop) if isinstance(X, DeviceMatrix) else X[run]


class _Station:
    """What the partitions of one job share on a device."""

    def __init__(self, job: Job, X: Matrix) -> None:
        device, sharers = placement(job.device)
        self.job = job  # so that its id stays its own
        self.lock = threading.Lock()  # a back end's scratch memory serves one call at a time
        self.backend = backend_for(job.device if hasattr(X, "gpu") else device, X)
        self.budget: float = MemoryPlan(self.backend, job.memory_limit, math.inf, sharers=sharers).budget
        if self.backend.profile.on_host:
            self.budget = min(self.budget, own_room())
        self.basis = LoadedBasis(job.basis, self.backend) if job.basis else None


_stations = WeakValueDictionary[tuple[int, str], _Station]()


def ranks_in_strata(strata: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Each row's number in its stratum, which has `before` in earlier runs. These are added to `before`."""
    order, counts = np.argsort(strata, kind="stable"), np.bincount(strata, minlength=len(before))
    ranks = np.empty(len(strata), int)
    ranks[order] = np.arange(len(strata)) + (before - counts.cumsum() + counts).repeat(counts)
    before += counts
    return ranks


def _folds(strata: np.ndarray, before: np.ndarray, job: Job) -> np.ndarray:
    """Of rows with a weight. `before` is as for `ranks_in_strata`.

    A stratum's rows take turns, from a random start in each round. So it matters not where the runs are cut.
    """
    pattern = fold_pattern(job.folds)
    ranks = ranks_in_strata(strata, before)
    starts = (
        scrambled(scrambled(ranks // len(pattern) * math.pi + strata * math.e + job.fold_seed) / 2**64) >> 40
    )
    folds = pattern[(ranks + starts.astype(int)) % len(pattern)]
    return np.where(job.census.weighted.sum(axis=0)[strata] > 1, folds, RARE)


class Chunks:
    """Of one partition. All that it keeps can be made again."""

    def __init__(self, number: int, partition: Partition, job: Job) -> None:
        self._number, self._partition, self._job = number, partition, job

    @cached_property
    def _station(self) -> _Station:
        key = id(self._job), getattr(self._partition.X, "gpu", "")
        return _stations.get(key) or _stations.setdefault(key, _Station(self._job, self._partition.X))

    @property
    def lock(self) -> Any:
        return self._station.lock

    @cached_property
    def _folds(self) -> np.ndarray | None:
        job, (_, y, weights) = self._job, self._partition
        if job.fold_seed is None:
            return None
        folds, before = np.full(len(y), RARE, np.int8), job.census.weighted[: self._number].sum(axis=0)
        for _, run in self._runs(job.basis):
            rows = run.start + np.flatnonzero(weights[run])
            folds[rows] = _folds(job.outline.strata_of(y[rows]), before, job)
        return folds

    def _runs(self, basis: Basis | None) -> Iterator[tuple[Matrix, slice]]:
        job, X, first = self._job, self._partition.X, 0
        row_bytes = _VARIABLE_BYTES * job.variables_per_row + _VALUE_BYTES * job.census.entries
        if basis:
            row_bytes += 8 * (basis.width + job.outline.outputs * (1 + job.folds))
        if (room := _WORKING * self._station.budget) < row_bytes:
            raise TooLarge.of("Training on one row", row_bytes, room, "use fewer classes or vectors")
        rows = min(_CHUNK_VARIABLES / job.variables_per_row, min(room, _CHUNK_BYTES) / row_bytes)
        for part in row_chunks(X, math.ceil(rows)):
            yield part, slice(first, first := first + part.shape[0])

    def _planned(self, run: slice) -> PlannedBatch:
        _, y, weights = self._partition
        return self._job.planned(y[run], weights[run], None if self._folds is None else self._folds[run])

    def _features(self, run: slice, room: float) -> tuple[Features, int]:
        """With the bytes that they take."""
        whole, backend = self._partition.X, self._station.backend
        X = whole if run.stop - run.start == whole.shape[0] else _row_run(whole, run)
        if self._station.basis:
            return BasisFeatures(self._station.basis, X), 0
        rows = LoadedRows.of(dense_if_cheap(X, room), backend, int(room), may_center=False)
        require_no_overflow(Linear(), rows.norm, 1.0)
        copied = _SPARSE_BYTES * X.nnz if sparse.issparse(X) and X is not whole else 0
        return LoadedFeatures(backend, rows.exact), max(rows.bytes, 8 * X.shape[0]) + copied

    @cached_property
    def _loaded(self) -> list[tuple[Callable[[], Features], slice, float]]:
        """Each chunk's features and rows, and its bytes for a near set.

        Rows that have no room stay in place. Where even their norms have none, they are loaded for each use.
        """
        by_row = _KEPT * self._station.budget / self._job.sharers / max(self._partition.X.shape[0], 1)

        def chunk(run: slice) -> tuple[Callable[[], Features], slice, float]:
            room = by_row * (run.stop - run.start)
            features, size = (None, 0) if self._job.basis else self._features(run, room / 2)
            kept = features if size <= room else None
            return lambda: kept or self._features(run, room / 2)[0], run, room - size

        return [chunk(run) for _, run in self._runs(self._job.basis)]

    @cached_property
    def _pieces(self) -> LocalPieces:
        def load(features: Callable[[], Features], run: slice) -> tuple[Features, Batch]:
            return features(), self._planned(run).batch

        return LocalPieces(
            [Piece(partial(load, features, run), room) for features, run, room in self._loaded]
        )

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """`Pieces.total`, or None if there are no rows."""
        return self._pieces.total(method, *arguments) if self._loaded else None

    def device_name(self) -> str:
        return self._station.backend.name

    def held_out(self, weights: np.ndarray, scales: np.ndarray, intercepts: np.ndarray) -> list[HeldOut]:
        """The folds' decision values on a share of the rows that they held out."""
        parts, step = [], math.ceil(self._job.census.count / _HELD_OUT_ROWS)
        first = self._job.census.firsts[self._number]
        for features, run, _ in self._loaded:
            batch = (planned := self._planned(run)).batch
            places, counts = batch.held_out(), batch.lengths - batch.sizes
            values = held_out_values(features(), batch, weights)[places]
            part = planned.held_out_with(values * scales.repeat(counts) + intercepts.repeat(counts))
            draws = scrambled(1.0 * batch.rows[places] + first + run.start) >> 32
            parts.append(part.where((draws % step == 0) & (part.weights > 0)))
        return parts

    def worst_rows(self, basis: Basis, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Under the models with those weights: the rows of the whole with the most slack, and that."""
        loaded, worst, most = LoadedBasis(basis, self._station.backend), np.zeros(0, int), np.zeros(0)
        for X, run in self._runs(basis):
            losses, slacks = Losses.of(self._planned(run).batch), np.full(X.shape[0], -np.inf)
            losses = losses.at(np.flatnonzero(losses.bounds))
            gradient = BasisFeatures(loaded, X).values(losses, weights) + losses.linear
            np.maximum.at(slacks, losses.rows, -np.sign(losses.bounds) * gradient)
            rows = np.flatnonzero(slacks >= np.sort(slacks)[-count:][0])
            worst, most = np.append(worst, run.start + rows), np.append(most, slacks[rows])
            kept = np.sort(np.argsort(-most, kind="stable")[:count])  # of equal ones, the first
            worst, most = worst[kept], most[kept]
        return worst + self._job.census.firsts[self._number], most

    def release(self) -> None:
        """The pieces refer back to this object, and must not wait for the garbage collector."""
        for name in ("_pieces", "_loaded", "_station"):
            self.__dict__.pop(name, None)


def on_chunks(_: int, chunks: Chunks, method: Callable[..., Any], *arguments: Any) -> Any:
    """For `Holder.map`."""
    with chunks.lock:
        return method(chunks, *arguments)
