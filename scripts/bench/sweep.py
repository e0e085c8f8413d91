"""Finding the best sizes for the CUDA back end, one size at a time."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict, replace
from unittest import mock

from gpusvm.backends.cuda.backend import CudaBackend, Tuning

from . import Record
from .contenders import Contender
from .timing import median_seconds
from .workloads import Data, Workload

SIZES = {
    "smo_threads": (128, 256, 512),
    "capacity": (512, 1024, 2048),
    "first_width": (128, 256, 512, 1024),
    "tile": (4, 8),
    "fill_tile": (4, 8),
}
_NOISE = 0.03  # a smaller gain does not displace the sizes in hand


def _trial(tuning: Tuning, ours: Contender, loaded: list[tuple[Workload, Data]], repeats: int) -> Record:
    def seconds(workload: Workload, data: Data) -> float:
        model = ours.build(workload).fit(data.X, data.y)  # compiles
        if getattr(model, "best_estimator_", model).fit_status_:
            raise RuntimeError(f"{workload.name} was not certified")
        return median_seconds(lambda: model.fit(data.X, data.y), repeats)[0]

    try:
        with mock.patch.object(CudaBackend, "tuning", tuning):
            times = {workload.name: seconds(workload, data) for workload, data in loaded}
    except Exception as error:  # one size may not launch on this GPU, and the others still count
        return {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
    return {"seconds": times, "mean": statistics.geometric_mean(times.values())}


def sweep(ours: Contender, workloads: list[Workload], repeats: int) -> Iterator[Record]:
    """Yields each trial, with the "best" sizes so far. A trial changes one size of the best."""
    loaded = [(workload, workload.load()) for workload in workloads]
    best, fastest, tried = CudaBackend.tuning, float("inf"), set()
    with ours.running():
        for change in [{}, *({name: size} for name, sizes in SIZES.items() for size in sizes)]:
            tuning = replace(best, **change)
            if tuning in tried or tuning.first_width > tuning.capacity:
                continue
            tried.add(tuning)
            trial = _trial(tuning, ours, loaded, repeats)
            if trial.get("mean", fastest) < fastest * (1 - _NOISE):
                best, fastest = tuning, trial["mean"]
            yield {"sizes": asdict(tuning), **trial, "best": asdict(best)}
