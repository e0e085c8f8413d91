"""Peak resident memory and time of one generated job under a memory limit."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from . import Record
from .contenders import Contender
from .workloads import clusters

_FEATURES = 100
_WARM_ROWS = 2000


def _megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def measured(name: str, call: Callable[[], object]) -> Record:
    """Seconds, and the peak above what was resident before. Only Linux can reset a process's peak."""
    gc.collect()
    with suppress(AttributeError):  # freed memory that glibc holds on to would hide as much of the peak
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    baseline, started = _megabytes("VmRSS"), time.perf_counter()
    call()
    return {name: time.perf_counter() - started, f"{name}_mb": _megabytes("VmHWM") - baseline}


def measure(ours: Contender, rows: int, limit: str) -> Record:
    """Train an SVC on `rows` rows, and predict as many. On a GPU the peaks are still the host's."""
    from gpusvm.solver.memory import parse_memory

    data = clusters(rows, _FEATURES)
    X, y = np.ascontiguousarray(data.X), data.y
    with ours.running():
        ours.estimator("SVC").fit(X[:_WARM_ROWS], y[:_WARM_ROWS]).predict(X[:_WARM_ROWS])  # loads the loops
        model = ours.estimator("SVC", memory_limit=limit)
        record = measured("fit", lambda: model.fit(X, y)) | measured("predict", lambda: model.predict(X))
    sizes = {
        "data_mb": X.nbytes,
        "limit_mb": parse_memory(limit),
        "vectors_mb": model.support_vectors_.nbytes,
    }
    return record | {name: size / 1e6 for name, size in sizes.items()} | {"ending": model.ending_}
