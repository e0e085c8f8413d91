"""Cutting a batch into waves that fit in memory, and placing a wave on the back end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backends.layout import CAN_FALL, CAN_RISE, SECOND_GROUP, STATUS, Wave
from ...backends.protocol import Backend
from ...precision import ErrorBounds
from ..batch import Batch
from ..data import TrainingData
from ..memory import TooLarge

#: How many times a problem can shrink before its inactive variables come back.
LEVELS = 8

_SMALLEST_CAPACITY = 128  # the side of CUDA's largest tile
_MOST_VARIABLES = 1 << 30  # a wave numbers them in int32
# A wave's arrays, and the host's copies on their way in.
_VARIABLE_BYTES = 77 + 8 * LEVELS + 45


def _wave_bytes(
    data: TrainingData, lengths: np.ndarray, capacity: int, itemsize: int, blocks: np.ndarray | int = 0
) -> np.ndarray:
    """The memory of the first 1, 2, 3, ... of these problems, each with room for that many blocks."""
    counts, blocks = np.arange(1, len(lengths) + 1), blocks + np.zeros_like(lengths)
    resident = np.minimum(np.maximum(counts, np.maximum.accumulate(blocks)), data.profile.resident_grams)
    own = _problem_bytes(lengths, capacity) + blocks * _block_bytes(capacity)
    return own.cumsum() + resident * _scratch_bytes(data, capacity, itemsize)


def _problem_bytes(lengths: Any, capacity: int) -> Any:
    return lengths * _VARIABLE_BYTES + 12 * capacity + 2 * STATUS.itemsize


def _block_bytes(capacity: int) -> int:
    """A block is a problem in a wave of its own, and the host holds about as much again."""
    return _problem_bytes(2 * capacity, capacity)


def _scratch_bytes(data: TrainingData, capacity: int, itemsize: int) -> int:
    for_w = 16 * data.X.shape[1] if data.is_linear and not data.gram else 0
    return capacity * (capacity + 64) * itemsize + for_w


def _capacities(data: TrainingData, sizes: np.ndarray) -> np.ndarray:
    """Each problem's largest working set: a power of two."""
    fitting = 1 << np.frexp(np.maximum(sizes, _SMALLEST_CAPACITY) - 1)[1].astype(np.int64)
    return np.minimum(fitting, data.profile.capacity)


def room_for_waves(data: TrainingData, batch: Batch) -> int:
    """What a cache must leave: the first wave's memory up to half of the room, and always one problem's."""
    lengths = batch.lengths[: data.profile.wave_problems]
    wanted = _wave_bytes(data, lengths, int(_capacities(data, batch.sizes).max()), 8)[-1]
    least = _wave_bytes(data, batch.lengths.max(keepdims=True), _SMALLEST_CAPACITY, 8)[0]
    return int(max(min(wanted, data.room // 2), least))


def plan_waves(
    data: TrainingData, batch: Batch, problems: np.ndarray, itemsize: int, room: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield problems that share a working-set capacity and fit in `room`, with that capacity."""
    capacities = _capacities(data, batch.sizes[problems])
    for capacity in sorted(set(capacities.tolist())):
        waiting = problems[capacities == capacity]
        while len(waiting):
            first = waiting[: data.profile.wave_problems]
            lengths = batch.lengths[first]
            blocks = most_blocks(data, batch, capacity, itemsize, room)[first] if data.locality else 0
            needed = _wave_bytes(data, lengths, capacity, itemsize, blocks)
            count = np.count_nonzero((needed <= room) & (lengths.cumsum() <= _MOST_VARIABLES))
            if count:
                yield waiting[:count], capacity
                waiting = waiting[count:]
            elif capacity > _SMALLEST_CAPACITY:
                capacity //= 2
            else:
                raise TooLarge.of(
                    f"A problem of {lengths[0]:,} variables", needed[0], room, "train on fewer rows"
                )


def most_blocks(data: TrainingData, batch: Batch, capacity: int, itemsize: int, room: int) -> np.ndarray:
    """For each problem, the most blocks that it can use and `room` can hold, or 0 if that is under two.

    The count changes the result's last digits, so neither the other problems nor the threads have a say.
    """
    assert data.locality
    scratch = _scratch_bytes(data, capacity, itemsize)
    fitting = (room - _problem_bytes(batch.lengths, capacity) - scratch) // (_block_bytes(capacity) + scratch)
    most = np.minimum(np.minimum(batch.sizes // (2 * capacity), fitting), data.profile.most_blocks)
    return np.where((most > 1) & data.locality.blocks_pay(batch.gamma), most, 0)


def flags_of(beta: np.ndarray, lower: np.ndarray, upper: np.ndarray, second_group: np.ndarray) -> np.ndarray:
    can_rise, can_fall, is_second = (
        each.view(np.uint8) for each in (beta < upper, beta > lower, second_group)
    )
    return can_rise * CAN_RISE | can_fall * CAN_FALL | is_second * SECOND_GROUP


def first_status(sizes: np.ndarray, groups: int) -> np.ndarray:
    status = np.zeros(len(sizes), STATUS)
    status["active"], status["low"], status["high"] = sizes, -np.inf, np.inf
    status["low"][:, groups:], status["high"][:, groups:] = np.inf, -np.inf  # as if empty
    return status


def _copied(backend: Backend, array: np.ndarray) -> Any:
    backend.write(copy := backend.empty(len(array), array.dtype), np.ascontiguousarray(array))
    return copy


def place_wave(backend: Backend, batch: Batch, start: np.ndarray, capacity: int, bounds: ErrorBounds) -> Wave:
    """A wave at β = `start` with every variable active. Its gradient is p, as if β were 0."""
    total = len(start)
    return Wave(
        offsets=backend.upload(batch.offsets),
        sizes=backend.upload(batch.sizes),
        gamma=backend.upload(batch.gamma),
        status=backend.upload(first_status(batch.sizes, batch.groups)),
        rows=backend.upload(batch.rows),
        linear=backend.upload(batch.linear),
        lower=backend.upload(batch.lower),
        upper=backend.upload(batch.upper),
        scales=backend.upload(bounds.scales),
        errors=backend.upload(bounds.errors),
        beta=_copied(backend, start),
        gradient=_copied(backend, batch.linear),
        flags=backend.upload(flags_of(start, batch.lower, batch.upper, batch.second_group)),
        order=backend.upload(np.arange(total, dtype=np.int32)),
        source_rows=backend.empty(total, np.int32),
        source_coefficients=backend.empty(total, np.float64),
        snapshots=backend.empty(LEVELS * total, np.float64),
        members=backend.empty(len(batch) * capacity, np.int32),
        moved_rows=backend.empty(len(batch) * capacity, np.int32),
        capacity=capacity,
        groups=batch.groups,
        variables=total,
    )
