"""The CPU back end: NumPy arrays, and Numba loops on one pool of threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..algebra import host_algebra
from ..layout import GROUP, Array, Cache, Evaluator, Gaps, Points, Wave
from ..memory import host_memory
from ..protocol import Matrix, Profile
from . import expansion, fill, linear, mutual, products, scans, smo
from .linear_stages import CpuLinearStages
from .nearby import NO_GAPS, new_nearby
from .panels import DOT_RUN, Panel, longest_span, new_panel, span_for
from .points import load, load_gram, narrow, slab_rows, work_per_value
from .threads import in_parallel, thread_count, threads_for


def _sorted_members(wave: Wave, jobs: np.ndarray) -> np.ndarray:
    """Neighbours share lines of stored products. A copy, since the wave's kept members must stay first."""
    members = wave.members.copy()
    chosen = jobs[wave.status["active"][jobs["problem"]] > jobs["width"]]  # the others are in order
    for problem, width in chosen[["problem", "width"]].tolist():
        members[problem * wave.capacity :][:width].sort()
    return members


class CpuBackend:
    """See `Backend` for what each method does."""

    name = "cpu"
    linear = CpuLinearStages()
    linear_algebra = staticmethod(host_algebra)
    load_gram = staticmethod(load_gram)
    narrow = staticmethod(narrow)
    terms = staticmethod(expansion.terms)
    expand = staticmethod(expansion.expand)
    shrink = staticmethod(scans.shrink)
    collect = staticmethod(scans.collect)
    measure = staticmethod(scans.measure)

    def __init__(self) -> None:
        self.profile = Profile(
            on_host=True,
            first_width=256,
            capacity=1024,
            reduction=0.1,
            round_steps=32768,
            stretch_steps=25_000,
            wave_problems=256 * thread_count(),
            most_blocks=64,  # not by the threads, whose number must change no bit
            resident_grams=thread_count(),
            cache_work=128,
            rate=1.5e10 * thread_count(),
            chunk_bytes=16 << 20,
            dot_run=DOT_RUN,
            least_chunk_rows=128 * thread_count(),
        )
        self._scratch: dict[tuple[Any, ...], Any] = {}
        self._spare = 1 << 62  # bytes for scratch memory that only saves time

    def _reused(self, make: Callable[[], Any], *key: Any) -> Any:
        if key not in self._scratch:
            self._scratch[key] = make()
        return self._scratch[key]

    def _panel(self, thread: int, points: Points) -> Panel:
        # The entry holds the points, so that no others can take their id.
        return self._reused(
            lambda: (new_panel(points, self._longest_span(points)), points), "panel", thread, id(points)
        )[0]

    def _longest_span(self, points: Points) -> int:
        return longest_span(
            points, self._spare // (4 * thread_count())
        )  # in two precisions, and in half of it

    def _working_set(self, thread: int, gram_owner: int, wave: Wave, points: Points) -> smo.WorkingSet:
        shape = wave.capacity, points.norms.dtype
        gram = self._reused(partial(smo.new_gram, *shape), "gram", gram_owner, *shape)
        return self._reused(partial(smo.new_working_set, *shape, gram), "set", thread, gram_owner, *shape)

    def free_memory(self) -> int:
        return host_memory() // 2  # the caller and other programs need the rest

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return np.empty(size, dtype)

    def upload(self, array: np.ndarray) -> Array:
        return array

    def write(self, destination: Array, array: np.ndarray) -> None:
        destination.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # records would go field by field

    def gather(self, source: Array, indices: np.ndarray, destination: Array) -> Array:
        destination[: len(indices)] = source[indices]
        return destination[: len(indices)]

    def scatter(self, destination: Array, indices: np.ndarray, values: np.ndarray) -> None:
        destination[indices] = values

    def read(self, array: Array) -> np.ndarray:
        return array.view(np.uint8).copy().view(array.dtype)

    def load(
        self, X: Matrix, center: np.ndarray | None, room: int, like: Points | None = None
    ) -> tuple[Points, int]:
        self._spare = min(self._spare, room // 4)
        return load(X, center, room, like)

    def release_scratch(self) -> None:
        self._scratch.clear()

    def synchronize(self) -> None:
        """Stages have finished when they return."""

    def fill(
        self,
        points: Points,
        cache: Cache,
        rows: np.ndarray,
        columns: Array,
        regions: np.ndarray,
        mirror: bool,
    ) -> None:
        heights, widths = regions["last"] - regions["first"], regions["last_column"] - regions["first_column"]
        slab = slab_rows(points)
        slabs = regions.repeat(-(-heights // slab))
        slabs["first"] = np.concatenate(
            [np.arange(region["first"], region["last"], slab) for region in regions]
        )
        slabs["last"] = np.minimum(slabs["last"], slabs["first"] + slab)
        threads = threads_for(heights @ widths.astype(float) * work_per_value(points))
        size = span_for(int(-(-heights // slab) @ widths), threads, False)

        def run(thread: int, counter: np.ndarray) -> None:
            span = self._panel(thread, points)
            fill.fill(
                counter, span, min(size, span.packed), points, cache, cache.dots, rows, columns, slabs, mirror
            )

        in_parallel(run, threads)

    def select(self, wave: Wave, jobs: np.ndarray) -> None:
        threads = 1 if len(jobs) == 1 else threads_for(100 * wave.status["active"][jobs["problem"]].sum())
        in_parallel(
            lambda _, counter: scans.select(counter, np.empty(jobs["width"].max()), wave, jobs), threads
        )

    def descend(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, moved: Cache | None = None) -> None:
        points, evaluator = evaluator.points, evaluator._replace(cache=moved) if moved else evaluator

        members = _sorted_members(wave, jobs) if evaluator.cache.stride else wave.members

        def run(phase: int, thread: int, counter: np.ndarray) -> None:
            work = self._working_set(thread, thread if phase == smo.BOTH else 0, wave, points)
            smo.descend(
                counter, self._panel(thread, points), work, members, wave, jobs, evaluator, bool(moved), phase
            )

        threads = threads_for(len(jobs) * int(jobs["width"].max()) ** 2 * work_per_value(points))
        if len(jobs) == 1 and threads > 1:
            self._working_set(0, 0, wave, points)  # made before any other thread looks for it
            in_parallel(partial(run, smo.BUILD), threads)
            in_parallel(partial(run, smo.STEP), 1)
        else:
            in_parallel(partial(run, smo.BOTH), min(threads, len(jobs)))

    def update(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, gaps: Gaps | None = None) -> None:
        stored = evaluator.cache.stride > 0
        if not (stored or gaps) and jobs["mutual_end"].any():
            jobs = jobs[[not self._update_mutually(wave, job, evaluator) for job in jobs]]
        sources, known = wave.status["sources"][jobs["problem"]], gaps or NO_GAPS
        targets = jobs["last"] - jobs["first"]
        # Making a panel costs about as much as 32 sources.
        threads = threads_for(targets @ (sources + 32.0) * work_per_value(evaluator.points))
        size = (
            GROUP
            if gaps
            else min(span_for(int(targets.sum()), threads, stored), self._longest_span(evaluator.points))
        )

        def run(thread: int, counter: np.ndarray) -> None:
            nearby = (
                new_nearby(gaps, sources.max())
                if gaps
                else self._reused(partial(new_nearby, known, 0), thread)
            )
            span = self._panel(thread, evaluator.points)
            products.update(counter, span, size, nearby, wave, jobs, evaluator, known)

        in_parallel(run, threads)

    def _update_mutually(self, wave: Wave, job: np.void, evaluator: Evaluator) -> bool:
        """Do a job by `mutual`, or return False if it would not gain."""
        first, last, points = int(job["first"]), int(job["last"]), evaluator.points
        key = "mutual", job["problem"]
        if first == 0:
            self._scratch[key] = mutual.plan(wave, job, points)
        if (sums := self._scratch[key]) is None:
            return False
        spans = [
            self._panel(thread, points)
            for thread in range(threads_for((last - first) * last * work_per_value(points)))
        ]
        mutual.advance(sums, spans, evaluator, wave.gamma[job["problem"]], first, last, self._spare // 2)
        if last == job["mutual_end"]:
            wave.gradient[sums.variables] = wave.linear[sums.variables] + sums.totals
        return True

    def update_linear(self, wave: Wave, jobs: np.ndarray, points: Points) -> None:
        targets = int((jobs["last"] - jobs["first"]).sum())
        threads = threads_for(8 * targets * work_per_value(points))  # each value is loaded for one use
        size = targets // (4 * threads) + GROUP
        in_parallel(
            lambda _, counter: linear.update_linear(
                counter, np.empty((2, points.width)), size, wave, jobs, points
            ),
            threads,
        )

    def expand_bytes(self, vectors: int, outputs: int) -> int:
        return 16 * outputs
