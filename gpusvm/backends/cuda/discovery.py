"""Finding the GPUs, proving that they work, and saying what mends one that does not."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from . import arrays, runtime
from .launch import Kernels

if TYPE_CHECKING:
    from .backend import CudaBackend

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class Unusable(Exception):
    def __init__(self, problem: str, cure: str | None = None) -> None:
        super().__init__(f"{problem} To mend it: {cure}" if cure else problem)
        self.problem, self.cure = problem, cure


@dataclass(frozen=True)
class GpuReport:
    index: int
    name: str
    memory: int | None  # free bytes
    problem: str | None = None  # None if the GPU is usable
    cure: str | None = None  # a command


@cache
def _driver() -> ctypes.CDLL | None:
    """NVIDIA's driver. Asking it, and not CuPy, finds a GPU where CuPy is what is missing."""
    try:
        return ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None


def gpu_present() -> bool:
    """Whether there is a GPU, usable or not, that CUDA_VISIBLE_DEVICES does not hide."""
    driver = _driver()
    return driver is not None and driver.cuInit(0) != _NO_DEVICE


def _install_command() -> str:
    version, driver = ctypes.c_int(), _driver()
    if driver is not None:
        driver.cuDriverGetVersion(ctypes.byref(version))
    if 0 < version.value < 12000:
        return "install NVIDIA driver 525 or later"
    major = 13 if version.value >= 13000 else 12
    return (
        f"pip uninstall -y cupy cupy-cuda{25 - major}x && "
        f"pip install cupy-cuda{major}x 'cuda-toolkit[nvrtc,cudart]=={major}.*'"
    )


@cache
def _working_gpu(index: int, process: int) -> Kernels:
    """A GPU that has compiled and run a kernel in this process. CUDA does not survive a fork."""
    if not gpu_present():
        raise Unusable("no NVIDIA GPU was found. Check nvidia-smi, and give a container --gpus all.")
    try:
        if index >= (count := runtime.device_count()):
            raise Unusable(f"there is no GPU {index}; CUDA sees {count}, numbered from 0.")
        kernels = Kernels(runtime.CupyRuntime(index))
        wide, values = (
            arrays.upload(kernels.runtime, np.array([1.5])),
            arrays.empty(kernels.runtime, 1, np.float32),
        )
        kernels.launch("narrow", (), (1,), 32, wide=wide, count=1, values=values)
        if arrays.read(kernels.runtime, values)[0] != 1.5:
            raise Unusable("a test kernel gave a wrong result.")
    except Unusable:
        raise
    except ModuleNotFoundError as error:
        raise Unusable("CuPy is not installed.", _install_command()) from error
    except MemoryError as error:
        raise Unusable("its memory is full.", "nvidia-smi  # shows which processes hold it") from error
    except Exception as error:  # CuPy's import, the driver and NVRTC each fail with types of their own
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        if "cudaErrorInitializationError" in cause:
            raise Unusable(
                "CUDA cannot start in a process forked after its use; use the 'spawn' method."
            ) from error
        raise Unusable(f"CuPy cannot run on it ({cause}).", _install_command()) from error
    return kernels


def kernels_for(index: int) -> Kernels:
    return _working_gpu(index, os.getpid())


def gpu_holding(address: int) -> Kernels:
    """The GPU of a caller's array."""
    kernels_for(0)  # says why, if CuPy cannot be asked
    return kernels_for(runtime.device_of(address))


def open_gpu(index: int) -> "CudaBackend":
    from .backend import CudaBackend

    return CudaBackend(kernels_for(index))


def survey() -> list[GpuReport]:
    """Each GPU, or one report of why none can be reached."""
    if not gpu_present():
        return []
    try:
        names = [runtime.device_name(index) for index in range(runtime.device_count())]
    except Exception:  # `kernels_for` says why
        names = ["NVIDIA GPU"]
    reports = []
    for index, name in enumerate(names):
        try:
            reports.append(GpuReport(index, name, kernels_for(index).runtime.free_memory()))
        except Unusable as cause:
            reports.append(GpuReport(index, name, None, cause.problem, cause.cure))
    return reports


def usable_gpus() -> list[int]:
    return [report.index for report in survey() if report.problem is None]
