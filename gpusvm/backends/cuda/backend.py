"""The solver's stages as kernel launches. Kernel matrices and the gradient never leave the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from ..algebra import Algebra, host_algebra
from ..layout import Cache, Evaluator, Formula, Gaps, Points, Terms, Wave
from ..protocol import Matrix, Profile
from . import arrays
from . import points as loading
from .arrays import DeviceArray
from .launch import Kernels, blocks, real_of
from .linear_stages import CudaLinearStages
from .products import WideProducts
from .workspace import StagedJobs, Workspace

_THREADS = 256
# Entries that are reserved for a scatter, so that a round seldom allocates.
_STAGED = 1 << 17
_ELEMENTS = {"B": "unsigned char", "i": "int", "d": "double"}
_NO_GAPS = Gaps(None, None, None, 0)


@dataclass(frozen=True)
class Tuning:
    """The sizes that `scripts/gpu-check` sweeps."""

    first_width: int = 512
    capacity: int = 1024  # a power of two from 128 to 2,048
    smo_threads: int = 256  # 128, 256 or 512
    tile: int = 4  # a thread's side of a float32 tile, 4 or 8, in `gram` and `update`
    fill_tile: int = 8  # and in `fill`
    queued_rounds: int = 11  # enough for the host to spend under 30 µs on each; more would delay shrinking


class CudaBackend:
    """See `Backend` for what each method does."""

    tuning = Tuning()

    def __init__(self, kernels: Kernels) -> None:
        self._runtime, self._workspace = kernels.runtime, Workspace(kernels)
        self._launch, self._reserved = self._workspace.launch, self._workspace.reserved
        self._staged, self._allocating = self._workspace.staged, self._workspace.for_allocating
        self._products = WideProducts(self._workspace)
        self.linear = CudaLinearStages(self._workspace)
        self.name = kernels.runtime.name
        self.profile = Profile(
            on_host=False,
            first_width=self.tuning.first_width,
            capacity=self.tuning.capacity,
            reduction=0.3,  # steps are serial and updates are not, so rounds are shallower than on a CPU
            round_steps=2048,  # all problems of a wave wait for the slowest
            stretch_steps=4096,
            wave_problems=8192,
            most_blocks=128,  # an H100 has 132 multiprocessors
            resident_grams=8192,
            cache_work=200,
            rate=2e12,
            chunk_bytes=1 << 30,
            dot_run=None,  # cuBLAS promises no order of a sum
            float64_cost=kernels.runtime.float64_cost,
            queued_rounds=self.tuning.queued_rounds,
        )

    def free_memory(self) -> int:
        return int(0.85 * self._allocating().runtime.free_memory())

    def empty(self, size: int, dtype: DTypeLike) -> DeviceArray:
        return arrays.empty(self._allocating().runtime, size, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        return arrays.upload(self._allocating().runtime, array)

    def write(self, destination: DeviceArray, array: np.ndarray) -> None:
        arrays.write(self._runtime, destination, array)

    def read(self, array: DeviceArray) -> np.ndarray:
        return arrays.read(self._runtime, array)

    def synchronize(self) -> None:
        self._runtime.synchronize()

    @contextmanager
    def linear_algebra(self) -> Iterator[Algebra]:
        with host_algebra() as on_host, self._allocating().runtime.linear_algebra() as on_device:
            yield on_device or on_host

    def _member_jobs(self, wave: Wave, jobs: np.ndarray) -> StagedJobs:
        """Those of `select` and `descend` have a place of their own, so that an update leaves them there."""
        return self._workspace.jobs("member jobs", jobs, wave.sizes.size)

    def _jobs(self, wave: Wave, jobs: np.ndarray) -> StagedJobs:
        return self._workspace.jobs("jobs", jobs, wave.sizes.size)

    def _shrinkable(self, wave: Wave) -> DeviceArray:
        return self._workspace.integers("shrinkable", wave.sizes.size, np.zeros)

    def release_scratch(self) -> None:
        self._workspace.release()
        self.linear.release()
        self._runtime.start_lease()

    def scatter(self, destination: DeviceArray, indices: np.ndarray, values: np.ndarray) -> None:
        element, size = _ELEMENTS[values.dtype.char], min(destination.size, _STAGED)
        self._launch(
            "scatter", (element,), (blocks(len(indices), _THREADS),), _THREADS, destination=destination,
            indices=self._staged("indices", indices, size), values=self._staged(element, values, size),
            count=len(indices),
        )  # fmt: skip

    def gather(self, source: DeviceArray, indices: np.ndarray, destination: DeviceArray) -> DeviceArray:
        self._launch(
            "gather", (), (blocks(len(indices), _THREADS),), _THREADS, source=source, destination=destination,
            indices=self._staged("indices", indices, destination.size), count=len(indices),
        )  # fmt: skip
        return destination.up_to(len(indices))

    def load(
        self, X: Matrix, center: np.ndarray | None, room: int, like: Points | None = None
    ) -> tuple[Points, int]:
        # A memory plan gives scratch memory half as much as the rows. Panels may take half of that.
        self._products.room = min(self._products.room, room // 4)
        self.linear.room = min(self.linear.room, room // 8)  # for each of up to four arrays
        return loading.load(self._allocating(), X, center, room, like)

    def load_gram(self, K: Matrix, room: int) -> tuple[Points, Cache, int]:
        return loading.load_gram(self._allocating(), K, room)

    def narrow(self, points: Points) -> Points:
        values, norms = (loading.narrowed(self._allocating(), wide) for wide in (points.values, points.norms))
        return points._replace(values=values, norms=norms)

    @staticmethod
    def _tile(points: Points, single_side: int) -> tuple[tuple[str, int], int]:
        """A tile kernel's template arguments, and its side. Float64 has no registers for the larger tile."""
        per_thread = single_side if points.norms.dtype.itemsize == 4 else 4
        return (real_of(points.norms), per_thread), 16 * per_thread

    def fill(
        self,
        points: Points,
        cache: Cache,
        rows: np.ndarray,
        columns: DeviceArray,
        regions: np.ndarray,
        mirror: bool,
    ) -> None:
        staged = self._staged("rows", rows, 2 * columns.size)
        if self._products.suit(points):
            regions = self._products.fill(points, cache, staged, columns, regions, mirror)
        if not len(regions):
            return
        template, side = self._tile(points, self.tuning.fill_tile)
        widest = (regions["last_column"] - regions["first_column"]).max()
        tallest = (regions["last"] - regions["first"]).max()
        self._launch(
            "fill", template, (blocks(widest, side), blocks(tallest, side), len(regions)), _THREADS,
            points=points, cache=cache, stored=cache.dots, rows=staged, columns=columns,
            blocks=self._staged("blocks", regions, 128), mirror=mirror,
        )  # fmt: skip

    def _scan(self, kernel: str, wave: Wave, jobs: np.ndarray) -> None:
        # The number of threads sets the order of a sum, so it goes by the working set and not by the wave.
        threads = 1024 if wave.capacity >= self.tuning.capacity else _THREADS
        self._launch(kernel, (), (len(jobs),), threads, wave=wave, jobs=self._jobs(wave, jobs).array)

    def shrink(self, wave: Wave, jobs: np.ndarray) -> None:
        self._scan("shrink", wave, jobs)

    def collect(self, wave: Wave, jobs: np.ndarray) -> None:
        self._scan("collect", wave, jobs)

    def measure(self, wave: Wave, jobs: np.ndarray) -> None:
        self._scan("measure", wave, jobs)

    def select(self, wave: Wave, jobs: np.ndarray) -> None:
        staged = self._member_jobs(wave, jobs)
        self._launch(
            "select_members", (), (blocks(staged.widest // 2, _THREADS // 32), len(jobs)), _THREADS,
            wave=wave, jobs=staged.array, shrinkable=self._shrinkable(wave),
        )  # fmt: skip

    def descend(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, moved: Cache | None = None) -> None:
        template, side = self._tile(evaluator.points, self.tuning.tile)
        grams = self._reserved("grams", wave.sizes.size * wave.capacity**2, evaluator.points.norms.dtype)
        staged = self._member_jobs(wave, jobs)
        shared: dict[str, Any] = {"wave": wave, "jobs": staged.array, "grams": grams}
        tiles = blocks(staged.widest, side)
        self._launch("gram", template, (tiles, tiles, len(jobs)), _THREADS, evaluator=evaluator, **shared)
        threads = min(self.tuning.smo_threads, wave.capacity)
        shape = (template[0], threads, wave.capacity // threads)
        self._launch("smo", shape, (len(jobs),), threads, shrinkable=self._shrinkable(wave), **shared)

    def update(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, gaps: Gaps | None = None) -> None:
        if not (evaluator.cache.stride or gaps) and self._products.suit(evaluator.points):
            jobs = self._products.update(wave, jobs, evaluator)
        (template, side), staged = self._tile(evaluator.points, self.tuning.tile), self._jobs(wave, jobs)
        self._launch(
            "update", template, (blocks(staged.longest, side), len(jobs)), _THREADS,
            wave=wave, jobs=staged.array, evaluator=evaluator, gaps=gaps or _NO_GAPS,
        )  # fmt: skip

    def update_linear(self, wave: Wave, jobs: np.ndarray, points: Points) -> None:
        template, staged = (real_of(points.norms),), self._jobs(wave, jobs)
        weights = self._reserved("weights", wave.sizes.size * 2 * points.width, np.float64)
        shared: dict[str, Any] = {"wave": wave, "jobs": staged.array, "points": points, "weights": weights}
        strips = 1 if points.sparse else blocks(points.width, 32)
        self._launch("sum_sources", template, (strips, len(jobs)), _THREADS, **shared)
        grid = (blocks(staged.longest, 32), len(jobs))
        self._launch("update_linear", template, grid, _THREADS, **shared)

    def terms(self, coefficients: csr_array) -> Terms:
        starts, indices = coefficients.indptr.astype(np.int64), coefficients.indices.astype(np.int32)
        return Terms(self.upload(starts), self.upload(indices), self.upload(coefficients.data))

    def expand(
        self,
        points: Points,
        vectors: Points,
        formula: Formula,
        terms: Terms,
        outputs: int,
        gaps: Gaps | None = None,
        reach: float = 0.0,
    ) -> np.ndarray:
        (template, side), count = self._tile(points, self.tuning.tile), points.norms.size
        matrix = self._reserved("matrix", vectors.norms.size * count, points.norms.dtype)
        sums = self.empty(outputs * count, np.float64)
        dots = Cache(None, None, None, None, 0)
        if not gaps and self._products.suit(points) and self._products.pay(points, vectors.norms.size, count):
            dots = self._products.between(vectors, points)
        self._launch(
            "kernel_matrix", template, (blocks(count, side) * blocks(vectors.norms.size, side),), _THREADS,
            evaluator=Evaluator(vectors, formula, dots),
            vectors=vectors.norms.size, points=points, count=count, matrix=matrix,
            gaps=gaps or _NO_GAPS, reach=reach,
        )  # fmt: skip
        grid = (outputs * blocks(count, 32),)
        self._launch(
            "combine", template[:1], grid, _THREADS, matrix=matrix, count=count, terms=terms, sums=sums
        )
        return self.read(sums).reshape(outputs, count)

    def expand_bytes(self, vectors: int, outputs: int) -> int:
        return 8 * (2 * vectors + outputs + 1)  # dot products from cuBLAS lie beside the kernel values
