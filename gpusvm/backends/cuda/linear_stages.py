"""`LinearStages` on a GPU. A job is cut into segments by its length alone, and those are added in order."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..layout import Array, Points
from ..linear_stages import CHANGED, LENGTHS, Variables
from . import arrays
from .arrays import DeviceArray
from .launch import blocks, dtype_of
from .workspace import Workspace

_DOUBLE = ("double",)
_THREADS, _TOTAL_THREADS = 256, 128
# The blocks that a lone job aims at: an H100 runs up to eight on each of its 132 multiprocessors.
_BLOCKS = 1024
# The least length at which a job is cut: a few variables for each thread, to outweigh the block's reduction.
_SEGMENT = 512
# Partial results of this size stay in an H100's second-level cache, which has 50 MB.
_SCRATCH_BYTES = 32 << 20
# Sparse rows are cut only to spread the atomics of a common feature over this many addresses.
_SPARSE_SEGMENTS = 64
# A row is shared by enough threads to leave each about this many values.
_THREAD_VALUES = 8


class _Cut(NamedTuple):
    """Jobs in segments."""

    key: tuple[object, ...]
    offsets: np.ndarray  # jobs + 1: where each one's segments begin
    staged_offsets: DeviceArray
    segments: DeviceArray
    longest: int

    def turns(self, bytes_before: np.ndarray, room: int) -> Iterator[tuple[slice, DeviceArray]]:
        """Runs of jobs that fit in `room` bytes, or else lone jobs, with their segments."""
        first = 0
        while first < len(self.offsets) - 1:
            last = max(int(bytes_before.searchsorted(bytes_before[first] + room, "right")) - 1, first + 1)
            start, end = int(self.offsets[first]), int(self.offsets[last])
            yield slice(first, last), self.segments.up_to(end).from_index(start)
            first = last


def _power_of_two(number: float, least: int, most: int) -> int:
    """The next one up, within those limits."""
    return max(min(1 << max(int(number) - 1, 0).bit_length(), most), least)


class CudaLinearStages:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._launch, self._reserved = workspace, workspace.launch, workspace.reserved
        self._cuts: dict[str, _Cut] = {}
        #: Bytes for the segments that run at once. One that is larger runs alone.
        self.room = _SCRATCH_BYTES

    def release(self) -> None:
        self._cuts.clear()

    def _staged(self, name: str, array: np.ndarray) -> DeviceArray:
        return self._workspace.staged(f"linear {name}", array.ravel(), 0)

    def _cut(self, stage: str, jobs: np.ndarray, length: int, most: int) -> _Cut:
        """Into 1 to `most` segments each. Only ranges that no stage had last are sent."""
        key = length, most, jobs["first"].tobytes(), jobs["last"].tobytes()
        for cut in self._cuts.values():
            if cut.key == key:
                return cut
        self._cuts.pop(stage, None)  # its memory is about to be reused
        lengths = jobs["last"] - jobs["first"]
        counts = np.clip(-(-lengths // length), 1, max(most, 1))
        offsets = np.concatenate([[0], counts.cumsum()])
        segments = np.empty(offsets[-1], dtype_of("Segment", ""))
        segments["job"] = job = np.arange(len(jobs)).repeat(counts)
        turns = np.arange(len(job)) - offsets[job]
        for end, turn in ("first", turns), ("last", turns + 1):
            segments[end] = jobs["first"][job] + lengths[job] * turn // counts[job]
        staged = self._staged(f"{stage} offsets", offsets), self._staged(f"{stage} segments", segments)
        longest = (segments["last"] - segments["first"]).max(initial=0)
        self._cuts[stage] = _Cut(key, offsets, *staged, int(longest))
        return self._cuts[stage]

    def _summed(
        self, cut: _Cut, size: int, launch: Callable[[DeviceArray, DeviceArray], None], entry_bytes: int = 8
    ) -> np.ndarray:
        """Each job's `size` totals. `launch` takes some segments, and the place for their results."""
        totals = np.empty((len(cut.offsets) - 1, size))
        for some, segments in cut.turns(cut.offsets * (size * entry_bytes), self.room):
            count = some.stop - some.start
            results = partials = self._reserved("linear partials", segments.size * size, np.float64)
            launch(segments, partials)
            if segments.size > count:
                results = self._reserved("linear totals", count * size, np.float64)
                self._launch(
                    "add_segments", (), (count * blocks(size, 32),), _THREADS, partials=partials,
                    offsets=cut.staged_offsets.from_index(some.start), size=size, totals=results,
                )  # fmt: skip
            self._workspace.runtime.read(results.address, totals[some])
        return totals

    def products(
        self, points: Points, variables: Variables, jobs: np.ndarray, vectors: np.ndarray, out: Array,
        factors: Array | None = None,
    ) -> None:  # fmt: skip
        lanes = 8 if points.sparse else _power_of_two(points.width / _THREAD_VALUES, 1, 32)
        # With nothing to add up, more blocks are free, and they even out the multiprocessors' work.
        cut = self._cut("products", jobs, _THREADS // lanes, 4 * _BLOCKS)
        for some, segments in cut.turns(vectors.shape[1] * 8 * np.arange(len(jobs) + 1), self.room):
            self._launch(
                "row_products", _DOUBLE, (segments.size,), _THREADS, points=points, variables=variables,
                segments=segments, vectors=self._staged("vectors", vectors[some]), factors=factors,
                lanes=lanes, out=out,
            )  # fmt: skip

    def sums(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array, power: int = 1
    ) -> np.ndarray:
        size = points.width + variables.intercepts
        terms = {"points": points, "variables": variables, "coefficients": coefficients, "power": power}
        if points.sparse:
            return self._sparse_sums(jobs, size, terms)
        strip = _power_of_two(size, 8, _THREADS)
        strips = min(blocks(size, strip), _BLOCKS)

        def launch(segments: DeviceArray, partials: DeviceArray) -> None:
            self._launch(
                "dense_sums", _DOUBLE, (segments.size, strips), _THREADS,
                segments=segments, strip=strip, partials=partials, **terms,
            )  # fmt: skip

        # Wide rows have fewer threads for each feature, and so shorter segments.
        cut = self._cut("sums", jobs, _SEGMENT * 64 // max(strip, 64), _BLOCKS // strips)
        return self._summed(cut, size, launch)

    def _sparse_sums(self, jobs: np.ndarray, size: int, terms: dict[str, object]) -> np.ndarray:
        fixed_sum = dtype_of("FixedSum", "")
        entry_bytes = fixed_sum.itemsize + 8
        most = min(_SPARSE_SEGMENTS, self.room // (entry_bytes * size))
        cut = self._cut("sums", jobs, max(_SEGMENT, size), most)

        def launch(segments: DeviceArray, partials: DeviceArray) -> None:
            count = segments.size * size
            sums = {"sums": self._reserved("linear fixed sums", count, fixed_sum)}
            entries = (blocks(count, _THREADS),)
            shares = min(blocks(cut.longest, 32), blocks(_BLOCKS, segments.size))
            self._launch("clear_sums", (), entries, _THREADS, count=count, **sums)
            for is_adding in 0, 1:
                self._launch(
                    "sparse_sums", _DOUBLE, (segments.size, shares), _THREADS,
                    segments=segments, is_adding=is_adding, **sums, **terms,
                )  # fmt: skip
            self._launch(
                "round_sums", (), entries, _THREADS,
                count=count, segments=segments, size=size, partials=partials, **sums,
            )  # fmt: skip

        return self._summed(cut, size, launch, entry_bytes)

    def squares(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array
    ) -> np.ndarray:
        size = points.width + variables.intercepts
        side = _power_of_two(size, 16, 64)
        tiles = blocks(size, side)

        def launch(segments: DeviceArray, partials: DeviceArray) -> None:
            self._launch(
                "sum_squares", (*_DOUBLE, side // 16), (segments.size, tiles, tiles), _THREADS,
                points=points, variables=variables, segments=segments, coefficients=coefficients,
                partials=partials,
            )  # fmt: skip

        most = min(blocks(_BLOCKS, tiles * (tiles + 1) // 2), self.room // (8 * size**2))
        totals = self._summed(self._cut("squares", jobs, _SEGMENT, most), size**2, launch)
        return totals.reshape(-1, size, size)

    def _over_variables(self, kernel: str, jobs: np.ndarray, size: int, /, **arguments: object) -> np.ndarray:
        def launch(segments: DeviceArray, partials: DeviceArray) -> None:
            grid = (segments.size,)
            self._launch(kernel, (), grid, _TOTAL_THREADS, segments=segments, partials=partials, **arguments)

        return self._summed(self._cut(kernel, jobs, _SEGMENT, _BLOCKS), size, launch)

    def losses(self, variables: Variables, jobs: np.ndarray) -> np.ndarray:
        staged = self._staged("jobs", jobs)
        return self._over_variables("sum_losses", jobs, CHANGED + 1, variables=variables, jobs=staged)

    def slopes(self, variables: Variables, jobs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        trials = self._staged("trials", np.column_stack([lengths, jobs["width"]]))
        return self._over_variables("sum_slopes", jobs, LENGTHS + 1, variables=variables, trials=trials)

    def descend(
        self, points: Points, variables: Variables, jobs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        staged, runtime = self._staged("vectors", weights), self._workspace.runtime
        visits = self._reserved("linear visits", len(jobs), np.int64)
        # A visit waits for its slowest thread, so each gets one value of an average row.
        threads = _power_of_two(points.values.size / max(points.norms.size, 1), 32, _THREADS)
        self._launch(
            "descend_coordinates", _DOUBLE, (len(jobs),), threads,
            points=points, variables=variables, jobs=self._staged("jobs", jobs), weights=staged,
            orders=self._reserved("linear orders", 2 * variables.rows.size, np.int32), visits=visits,
        )  # fmt: skip
        weights[:] = arrays.read(runtime, staged.up_to(weights.size)).reshape(weights.shape)
        return arrays.read(runtime, visits.up_to(len(jobs)))
