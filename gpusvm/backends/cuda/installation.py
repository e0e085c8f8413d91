"""Loading NVIDIA's driver, and CuPy with the compiler that it was built for."""

import ctypes
import sys
import threading
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_binding = threading.Lock()


@cache
def load_driver() -> ctypes.CDLL | None:
    """NVIDIA's driver. Asking it, and not CuPy, finds a GPU where CuPy is what is missing."""
    try:
        return ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None


def has_context(index: int) -> bool:
    """Whether any library in this process has opened that GPU."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    if driver := load_driver():
        driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def _nvrtc_12() -> str | None:
    """The library in the wheel that the `cuda12` extra installs."""
    for wheel in metadata.distributions(name="nvidia-cuda-nvrtc-cu12"):
        for file in wheel.files or ():
            if file.name == "libnvrtc.so.12":
                return str(file.locate())
    return None


@cache
def load_cupy() -> Any:
    """CuPy, bound to NVRTC 12 if it was built for CUDA 12.

    CuPy asks cuda-pathfinder for NVRTC once, when it first needs it. That prefers any NVRTC 13 in the
    environment, such as PyTorch's, whose code no driver before 580 loads and no V100 runs. Loading 12
    beforehand is not enough: importing PyTorch or CuPy may already have loaded 13, which then wins.
    """
    from unittest import mock

    import cupy

    if cupy.cuda.driver.get_build_version() // 1000 == 12 and (path := _nvrtc_12()):
        library = SimpleNamespace(_handle_uint=ctypes.CDLL(path)._handle, abs_path=path)
        with _binding, mock.patch("cuda.pathfinder.load_nvidia_dynamic_lib", return_value=library):
            cupy.cuda.nvrtc.getVersion()
    return cupy
