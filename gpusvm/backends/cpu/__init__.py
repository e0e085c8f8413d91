"""The CPU back end: NumPy arrays, and Numba loops on one pool of threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from ..layout import FACTOR, Array, Cache, Evaluator, Formula, Points, Terms, Wave
from ..memory import host_memory
from ..protocol import Profile
from . import linear, products, scans, smo
from .points import load, load_gram, narrow
from .simd import VECTOR_BYTES
from .threads import share, thread_count, threads_for
from .tiles import Panel, new_panel

_NO_CACHE = Cache(np.zeros(0, np.float32), np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32), 0)
_NO_FORMULA = Formula(np.zeros(0, FACTOR), 0, 0.0)


def _work_per_value(points: Points) -> float:
    """Multiply-adds, with the kernel function counted as 16."""
    return 16 + points.values.size / max(points.norms.size, 1)


class CpuBackend:
    """See `Backend` for what each method does."""

    name = "cpu"
    load = staticmethod(load)
    load_gram = staticmethod(load_gram)
    narrow = staticmethod(narrow)
    park = staticmethod(scans.park)
    collect = staticmethod(scans.collect)
    measure = staticmethod(scans.measure)

    def __init__(self) -> None:
        self.profile = Profile(
            first_width=128,
            capacity=1024,
            wave_problems=256 * thread_count(),
            resident_grams=thread_count(),
            cache_work=100,
            rate=1.5e10 * thread_count(),
        )
        self._scratch: dict[tuple[Any, ...], Any] = {}

    def _reused(self, make: Callable[[], Any], *key: Any) -> Any:
        if key not in self._scratch:
            self._scratch[key] = make()
        return self._scratch[key]

    def _panel(self, thread: int, points: Points) -> Panel:
        # The entry holds the points, so that no others can take their id.
        return self._reused(lambda: (new_panel(points), points), "panel", thread, id(points))[0]

    def _working_set(self, thread: int, wave: Wave, points: Points) -> smo.WorkingSet:
        dtype = points.norms.dtype
        return self._reused(
            lambda: smo.new_working_set(wave.capacity, dtype), "set", thread, wave.capacity, dtype
        )

    def free_memory(self) -> int:
        return host_memory() // 2  # the caller and other programs need the rest

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return np.empty(size, dtype)

    def upload(self, array: np.ndarray) -> Array:
        return array

    def write(self, destination: Array, array: np.ndarray) -> None:
        destination.view(np.uint8)[:] = array.view(np.uint8)  # records would be copied field by field

    def scatter(self, destination: Array, indices: np.ndarray, values: np.ndarray) -> None:
        destination[indices] = values

    def read(self, array: Array) -> np.ndarray:
        return array.view(np.uint8).copy().view(array.dtype)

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
        uncached = Evaluator(points, _NO_FORMULA, _NO_CACHE)
        stored = cache.dots32 if cache.dots32.size else cache.dots64
        values = (regions["last"] - regions["first"]) @ (
            regions["last_column"] - regions["first_column"]
        ).astype(float)
        share(
            lambda thread, tickets: products.fill(
                tickets, self._panel(thread, points), uncached, cache, stored, rows, columns, regions, mirror
            ),
            threads_for(values * _work_per_value(points)),
        )

    def select(self, wave: Wave, jobs: np.ndarray) -> None:
        threads = 1 if len(jobs) == 1 else threads_for(100 * wave.status["active"][jobs["problem"]].sum())
        share(lambda _, tickets: scans.select(tickets, np.empty(wave.capacity), wave, jobs), threads)

    def descend(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator) -> None:
        points = evaluator.points
        threads = threads_for(len(jobs) * int(jobs["width"].max()) ** 2 * _work_per_value(points))
        lone = len(jobs) == 1 and threads > 1
        if lone:
            work, gamma = self._working_set(0, wave, points), wave.gamma[jobs["problem"][0]]
            size = smo.begin(work, wave, jobs)
            share(
                lambda thread, tickets: smo.build_gram(
                    tickets, self._panel(thread, points), work, size, evaluator, gamma
                ),
                threads_for(size**2 * _work_per_value(points)),
            )
        share(
            lambda thread, tickets: smo.descend(
                tickets,
                self._panel(thread, points),
                self._working_set(thread, wave, points),
                wave,
                jobs,
                evaluator,
                lone,
            ),
            min(threads, len(jobs)),
        )

    def update(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator) -> None:
        values = (jobs["last"] - jobs["first"]) @ (wave.status["sources"][jobs["problem"]] + 32.0)
        share(
            lambda thread, tickets: products.update(
                tickets, self._panel(thread, evaluator.points), wave, jobs, evaluator
            ),
            threads_for(values * _work_per_value(evaluator.points)),
        )

    def update_linear(self, wave: Wave, jobs: np.ndarray, points: Points) -> None:
        work = 32 * (jobs["last"] - jobs["first"]).sum() * _work_per_value(points)
        share(
            lambda _, tickets: linear.update_linear(tickets, np.empty(points.width), wave, jobs, points),
            min(threads_for(work), len(jobs)),
        )

    def terms(self, coefficients: csr_array) -> Terms:
        by_vector = coefficients.tocsc()
        return Terms(by_vector.indptr.astype(np.int64), by_vector.indices.astype(np.int32), by_vector.data)

    def expand(
        self, points: Points, vectors: Points, formula: Formula, terms: Terms, outputs: int
    ) -> np.ndarray:
        count, lanes = points.norms.size, VECTOR_BYTES // points.norms.itemsize
        sums = np.zeros((-(-count // lanes), outputs, lanes))
        evaluator, rows = (
            Evaluator(vectors, formula, _NO_CACHE),
            np.arange(vectors.norms.size, dtype=np.int32),
        )
        share(
            lambda _, tickets: products.expand(
                tickets, new_panel(points), points, evaluator, rows, terms, sums
            ),
            min(threads_for(count * rows.size * _work_per_value(vectors)), len(sums)),
        )
        return sums[:, :, :count].transpose(1, 0, 2).reshape(outputs, -1)[:, :count]

    def expand_bytes(self, vectors: int, outputs: int) -> int:
        return 16 * outputs
