"""What a fit asks of a GPU and of its host, counted with no GPU.

The CPU's stages run the CUDA back end's plans, and all that the host reads is recorded. The fit is then
replayed through the real CUDA back end, over a runtime that does nothing but give those reads back.
"""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

from gpusvm.backends.cpu import CpuBackend
from gpusvm.backends.cuda import discovery
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.launch import Kernels
from gpusvm.backends.protocol import value_work
from gpusvm.prediction.on_device import Evaluation
from gpusvm.solver import overriding
from gpusvm.solver.data import empty_cache

from . import Record
from .contenders import ours
from .sparse_work import sparse_work
from .workloads import Data, Workload

METHOD = """No GPU took part. The plans are those for an RTX 4090. Serial steps add up each round's longest \
working set. Host times are this machine's thread time over a runtime that does nothing, so they leave out \
CuPy, the driver and transfers: the mean round of the quickest replay, and that whole replay. The float64 \
share is an ESTIMATE, of a fit's time as the sum of: the host's time, 5 µs a launch, 10 µs a read, uploads \
at 20 GB/s, 0.7 µs a serial step, stored products at 1 TB/s, and multiply-adds at half of the card's peak in \
float32 and at its peak in float64. Values that a local kernel skips are counted as computed."""

# An RTX 4090, from NVIDIA's specifications: its memory, and its multiply-adds a second.
_MEMORY, _BYTES_A_SECOND, _PEAK, _FLOAT64_COST = 24 << 30, 1e12, 41e12, 64
# The rest of METHOD's figures, which are assumed.
_RATES = {4: _PEAK / 2, 8: _PEAK / _FLOAT64_COST}
_SECONDS = {"launches": 5e-6, "reads": 10e-6, "uploaded_bytes": 1 / 20e9, "serial_steps": 0.7e-6}

_PREDICTIONS, _PREDICTED_ROWS = 3, 100


class IdleRuntime:
    """A `Runtime` that counts its calls, and answers each read with the next of `reads`."""

    name, float64_cost = "cuda:0", _FLOAT64_COST

    def __init__(self) -> None:
        self.replay([])

    def replay(self, reads: list[bytes]) -> None:
        self._reads = iter(reads)
        self.launches = self.reads = self.uploaded_bytes = 0

    def free_memory(self) -> int:
        return _MEMORY

    def allocate(self, size: int, on_host: bool = False) -> tuple[int, object]:
        return 1 << 40, None

    def start_lease(self) -> None:
        """There is no pool."""

    def synchronize(self) -> None:
        """Nothing is running."""

    def write(self, address: int, source: np.ndarray) -> None:
        self.uploaded_bytes += source.nbytes

    def read(self, address: int, destination: np.ndarray) -> None:
        self.reads += 1
        recorded = next(self._reads, b"")
        if len(recorded) != destination.nbytes:
            raise RuntimeError("the replay has left the course of the recorded fit")
        destination.view(np.uint8).data[:] = recorded

    def compile(self, source: str, kernel: str) -> Any:
        return self._launch

    def _launch(self, *arguments: Any) -> None:
        self.launches += 1

    def can_multiply(self) -> bool:
        return True

    multiply = _launch

    def linear_algebra(self) -> Any:
        return nullcontext()  # a rescue then runs on the host, and counts as its time


class Recorder(CpuBackend):
    """Plans as `gpu` does. It stores no dot product, since the host may have less memory than the card."""

    def __init__(self, gpu: CudaBackend, reads: list[bytes], tally: Counter[Any]) -> None:
        super().__init__()
        self.name, self.profile = gpu.name, gpu.profile
        self.free_memory, self.expand_bytes = gpu.free_memory, gpu.expand_bytes
        self._reads, self._tally, self._no_cache = reads, tally, empty_cache(self)

    def empty(self, size: int, dtype: Any) -> np.ndarray:
        if size < 1 << 28:
            return np.empty(size, dtype)
        with tempfile.TemporaryFile() as file:  # takes no room until it is written to
            return np.asarray(np.memmap(file, dtype, "w+", shape=size))

    def read(self, array: np.ndarray) -> np.ndarray:
        if array.size:  # an empty read never reaches a GPU
            self._reads.append(array.tobytes())
        return super().read(array)

    def load(self, X: Any, center: Any, room: int, like: Any = None) -> tuple[Any, int]:
        """Unlike the CPU, a GPU never compresses dense rows, and always copies."""
        points, _ = super().load(X, center, 1 << 62, like or SimpleNamespace(sparse=sparse.issparse(X)))
        size = (12 if points.sparse else 8) * points.values.size
        return points, size * (size <= room)

    def _spend(self, values: float, points: Any, is_stored: bool = False) -> None:
        """Add the seconds of that many kernel values, by the size of their numbers."""
        size, entries = points.norms.itemsize, 0 if is_stored else points.values.size / points.norms.size
        arithmetic = value_work(entries, points.sparse) / _RATES[size]
        self._tally[size] += values * max(arithmetic, is_stored * size / _BYTES_A_SECOND)

    def fill(self, points: Any, cache: Any, rows: Any, columns: Any, regions: Any, mirror: bool) -> None:
        first, last, left, right = (regions[name].astype(float) for name in regions.dtype.names)
        products = (last - first) @ (right - left)
        if mirror:  # less those whose row comes after their column
            corners = (last - left, 1), (last - right, -1), (first - left, -1), (first - right, 1)
            products -= sum(sign * np.square(side.clip(0)).sum() / 2 for side, sign in corners)
        self._spend(products, points)

    def descend(self, wave: Any, jobs: Any, evaluator: Any, moved: Any = None) -> None:
        earlier = (wave.status["steps"] * (wave.status["turn"] > 0))[jobs["problem"]]
        super().descend(wave, jobs, evaluator._replace(cache=self._no_cache))
        status = wave.status[jobs["problem"]]
        self._tally["serial_steps"] += int((status["steps"] - earlier).max())
        members = np.minimum(status["active"], jobs["width"]).astype(float)
        self._spend(members @ members / 2, evaluator.points, evaluator.cache.stride > 0)

    def update(self, wave: Any, jobs: Any, evaluator: Any, gaps: Any = None) -> None:
        super().update(wave, jobs, evaluator._replace(cache=self._no_cache), gaps)
        values = (jobs["last"] - jobs["first"]) @ wave.status["sources"][jobs["problem"]].astype(float)
        self._spend(values, evaluator.points, evaluator.cache.stride > 0)

    def update_linear(self, wave: Any, jobs: Any, points: Any) -> None:
        super().update_linear(wave, jobs, points)
        rows = jobs["last"] - jobs["first"] + wave.status["sources"][jobs["problem"]]
        self._spend(float(rows.sum()), points)

    def expand(self, *arguments: Any) -> np.ndarray:
        return self.read(super().expand(*arguments).ravel()).reshape(arguments[4], -1)


@contextmanager
def _as_gpu(open_backend: Any) -> Iterator[None]:
    with mock.patch.multiple(discovery, gpu_present=lambda: True, open_gpu=lambda index: open_backend()):
        yield


def _predict_repeatedly(model: Any, data: Data) -> None:
    for _ in range(_PREDICTIONS):
        model.predict(data.X_test[:_PREDICTED_ROWS])


def record(workload: Workload, data: Data) -> tuple[list[bytes], Counter[Any]]:
    """The reads of a fit and of its predictions, and the fit's serial steps and estimated seconds."""
    gpu, reads, tally = CudaBackend(Kernels(IdleRuntime())), [], Counter[Any]()
    with _as_gpu(lambda: Recorder(gpu, reads, tally)):
        model = ours("cuda", emulated=False).build(workload).fit(data.X, data.y)
        of_fit = tally.copy()
        _predict_repeatedly(model, data)
    return reads, of_fit


def replay(workload: Workload, data: Data, kernels: Kernels, reads: list[bytes]) -> Record:
    runtime, model, marks = kernels.runtime, ours("cuda", emulated=False).build(workload), []
    runtime.replay(reads)

    def mark(event: Any) -> None:
        if event.kind in ("round", "certificate"):
            marks.append((event.kind, time.thread_time()))

    with _as_gpu(lambda: CudaBackend(kernels)):
        with overriding(trace=mark):
            started = time.thread_time()
            model.fit(data.X, data.y)
            seconds = time.thread_time() - started
        rounds = [end - start for (kind, start), (_, end) in pairwise(marks) if kind == "round"]
        counts = {name: getattr(runtime, name) for name in ("launches", "reads", "uploaded_bytes")}
        with mock.patch.object(Evaluation, "_load", autospec=True, side_effect=Evaluation._load) as load:
            _predict_repeatedly(model, data)
    return counts | {
        "rounds": len(rounds),
        "host_round_us": 1e6 * statistics.mean(rounds),
        "host_fit_ms": 1e3 * seconds,
        "model_uploads": load.call_count,
        "predictions": _PREDICTIONS,
    }


def count(workload: Workload, repeats: int) -> Record:
    data, kernels = workload.load(), Kernels(IdleRuntime())
    reads, tally = record(workload, data)
    replays = [replay(workload, data, kernels, reads) for _ in range(1 + repeats)]  # the first reads sources
    found = min(replays[1:], key=lambda each: each["host_fit_ms"]) | {"serial_steps": tally["serial_steps"]}
    others = found["host_fit_ms"] / 1e3 + sum(found[name] * each for name, each in _SECONDS.items())
    found["estimated_float64_share"] = tally[8] / (tally[8] + tally[4] + others)
    return found | ({"sparse_iterations": sparse_work(data.X).iterations} if sparse.issparse(data.X) else {})


def describe_step() -> str:
    try:
        from .instructions import smo_step_counts

        counts = {architecture: smo_step_counts(architecture) for architecture in (89, 90)}
    except (ImportError, OSError, RuntimeError) as error:
        return f"The instructions of an SMO step were not counted. {error}"
    return " ".join(
        f"On sm_{architecture} an SMO step has {step.instructions} instructions; {step.float64} are float64, "
        f"and every warp runs {step.float64_in_every_warp} of those."
        for architecture, step in counts.items()
    )
