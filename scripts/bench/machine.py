"""What the figures were measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

import joblib
import numpy as np
import psutil

from gpusvm.backends import gpu_index, open_backend
from gpusvm.backends.cuda import runtime

from . import Record
from .contenders import Contender
from .timing import median_seconds

_PACKAGES = (
    *("gpusvm", "numpy", "numba", "cupy-cuda12x", "cupy-cuda13x"),
    *("scikit-learn", "scikit-learn-intelex", "thundersvm", "cuml-cu12", "cuml-cu13"),
)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _product_flops(gpu: int | None) -> float:
    """The rate of a plain float32 matrix product: the machine's limit for kernel values."""
    matrix = np.random.default_rng(0).random((2048 if gpu is None else 8192,) * 2, np.float32)
    if gpu is not None:
        import cupy

        cupy.cuda.Device(gpu).use()
        matrix = cupy.asarray(matrix)
    seconds, _ = median_seconds(lambda: float((matrix @ matrix)[0, 0]), 5)  # `float` waits for a GPU
    return 2 * len(matrix) ** 3 / seconds


def describe(ours: Contender) -> Record:
    with ours.running():
        device = open_backend(ours.options["device"]).name
        gpu = gpu_index(device)
        gpu_name = None if gpu is None else runtime.device_name(gpu)
    try:
        flops = None if ours.emulated else _product_flops(gpu)
    except (ImportError, RuntimeError):  # gpusvm itself needs no cuBLAS, so it may be missing
        flops = None
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "processor": _processor(),
        "cores": joblib.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "device": device,
        "gpu": gpu_name,
        "emulated": ours.emulated,
        "product_flops": flops,
        "versions": {name: installed[name] for name in _PACKAGES if name in installed},
    }
