"""The work that is done where a partition is: on chunks of its rows, whose problems are posed when needed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...backends import backend_for
from ...backends.protocol import Backend, Matrix
from ...kernels import Linear
from ...loaded_rows import LoadedRows
from ...matrices import dense_if_cheap, row_chunks
from ...precision import require_no_overflow
from ...problems import Tasks
from ...solver import Batch
from ...solver.linear.basis import Basis, BasisFeatures, LoadedBasis
from ...solver.linear.batches import held_out_values
from ...solver.linear.features import Features, LoadedFeatures, Losses
from ...solver.linear.pieces import LocalPieces, Piece
from ...solver.memory import Limit, MemoryPlan, TooLarge
from ..calibration import RARE, HeldOut, calibration_folds, fold_count
from ..outline import Outline
from ..plan import Calibration, Plan, PlannedBatch
from ..workers import placement
from .partitions import Census, Partition

# A chunk has at most this many variables and bytes: enough to hide the cost of a call.
_CHUNK_VARIABLES, _CHUNK_BYTES = 1 << 19, 160 << 20
# While a chunk is screened: each variable's task, problem and near set, and each value that is copied.
_VARIABLE_BYTES, _VALUE_BYTES = 200, 24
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


class Chunks:
    """Of one partition. All that it keeps can be made again, so a pickle has only its rows and its job."""

    def __init__(self, number: int, partition: Partition, job: Job) -> None:
        self._number, self._partition, self._job = number, partition, job

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunks, (self._number, self._partition, self._job)

    @cached_property
    def _device(self) -> tuple[Backend, int]:
        """The back end, and this fit's bytes on it."""
        device, sharers = placement(self._job.device)
        backend = backend_for(device, self._partition.X)
        return backend, MemoryPlan(backend, self._job.memory_limit, math.inf, sharers=sharers).budget

    @cached_property
    def _basis(self) -> LoadedBasis | None:
        return LoadedBasis(self._job.basis, self._device[0]) if self._job.basis else None

    @cached_property
    def _folds(self) -> np.ndarray | None:
        job, (_, y, weights) = self._job, self._partition
        if job.fold_seed is None:
            return None
        random = np.random.RandomState([job.fold_seed, self._number])
        return calibration_folds(
            job.outline.strata_of(y), np.flatnonzero(weights > 0), random, job.census.count
        )

    def _runs(self, basis: Basis | None) -> Iterator[tuple[Matrix, slice]]:
        job, X, first = self._job, self._partition.X, 0
        row_bytes = _VARIABLE_BYTES * job.variables_per_row + _VALUE_BYTES * job.census.entries
        if basis:
            row_bytes += 8 * (basis.width + job.outline.outputs * (1 + job.folds))
        if (room := _WORKING * self._device[1]) < row_bytes:
            raise TooLarge.of("Training on one row", row_bytes, room, "use fewer classes or vectors")
        rows = min(_CHUNK_VARIABLES / job.variables_per_row, min(room, _CHUNK_BYTES) / row_bytes)
        for part in row_chunks(X, math.ceil(rows)):
            yield part, slice(first, first := first + part.shape[0])

    def _planned(self, run: slice) -> PlannedBatch:
        _, y, weights = self._partition
        return self._job.planned(y[run], weights[run], None if self._folds is None else self._folds[run])

    def _features(self, X: Matrix, room: float) -> Features:
        if self._basis:
            return BasisFeatures(self._basis, X)
        backend = self._device[0]
        rows = LoadedRows.of(dense_if_cheap(X, room), backend, int(room), may_center=False)
        require_no_overflow(Linear(), rows.norm, 1.0)
        return LoadedFeatures(backend, rows.exact)

    @cached_property
    def _loaded(self) -> list[tuple[Features, slice, float]]:
        """Each chunk's features and rows, and its bytes for a near set. Rows that have none stay in place."""
        room = _KEPT * self._device[1] / self._job.sharers / max(self._partition.X.shape[0], 1)
        share = 1 if self._basis else 1 / 2
        return [
            (self._features(X, (1 - share) * room * X.shape[0]), run, share * room * X.shape[0])
            for X, run in self._runs(self._job.basis)
        ]

    @cached_property
    def _pieces(self) -> LocalPieces:
        def load(features: Features, run: slice) -> tuple[Features, Batch]:
            return features, self._planned(run).batch

        return LocalPieces(
            [Piece(partial(load, features, run), room) for features, run, room in self._loaded]
        )

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """`Pieces.total`, or None if there are no rows."""
        return self._pieces.total(method, *arguments) if self._loaded else None

    def device_name(self) -> str:
        return self._device[0].name

    def held_out(self, weights: np.ndarray, scales: np.ndarray, intercepts: np.ndarray) -> list[HeldOut]:
        """The folds' decision values on a share of the rows that they held out."""
        parts, step = [], math.ceil(self._job.census.count / _HELD_OUT_ROWS)
        for features, run, _ in self._loaded:
            batch = (planned := self._planned(run)).batch
            places, counts = batch.held_out(), batch.lengths - batch.sizes
            values = held_out_values(features, batch, weights)[places]
            part = planned.held_out_with(values * scales.repeat(counts) + intercepts.repeat(counts))
            parts.append(part.where((batch.rows[places] % step == 0) & (part.weights > 0)))
        return parts

    def worst_rows(self, basis: Basis, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Under the models with those weights: the rows of the whole with the most slack, and that."""
        loaded, slacks = LoadedBasis(basis, self._device[0]), np.full(self._partition.X.shape[0], -np.inf)
        for X, run in self._runs(basis):
            losses = Losses.of(self._planned(run).batch)
            losses = losses.at(np.flatnonzero(losses.bounds))
            gradient = BasisFeatures(loaded, X).values(losses, weights) + losses.linear
            np.maximum.at(slacks[run], losses.rows, -np.sign(losses.bounds) * gradient)
        worst = np.flatnonzero(slacks >= np.sort(slacks)[-count:][:1])
        return worst + self._job.census.firsts[self._number], slacks[worst]

    def release(self) -> None:
        """The pieces refer back to this object, and must not wait for the garbage collector."""
        for name in ("_pieces", "_loaded", "_basis", "_device"):
            self.__dict__.pop(name, None)


def on_chunks(_: int, chunks: Chunks, method: Callable[..., Any], *arguments: Any) -> Any:
    """For `Holder.map`."""
    return method(chunks, *arguments)
