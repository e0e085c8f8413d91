"""Putting the emulator behind device="cuda"."""

import ctypes
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np

from gpusvm.backends.cuda import arrays, discovery, runtime
from tests.emulator import EmulatedRuntime


@cache
def has_gpu():
    return bool(discovery.usable_gpus())


@contextmanager
def emulated_gpu(**options):
    """Swap CuPy for the emulator, and nothing else. Yields the EmulatedRuntime."""
    emulator = EmulatedRuntime(**options)
    swapped = {
        "CupyRuntime": lambda index: emulator,
        "device_count": lambda: 1,
        "device_name": lambda index: "Emulated GPU",
        "device_of": lambda address: 0,
    }
    with mock.patch.multiple(runtime, **swapped), mock.patch.object(discovery, "gpu_present", lambda: True):
        discovery._working_gpu.cache_clear()
        try:
            yield emulator
        finally:
            discovery._working_gpu.cache_clear()


class ForeignArray:
    """A host array's twin in device memory, with the same strides, as CuPy or PyTorch would hand it over."""

    def __init__(self, array):
        first, last = np.lib.array_utils.byte_bounds(array)
        span = np.ctypeslib.as_array((ctypes.c_uint8 * (last - first)).from_address(first))
        self.shape = array.shape
        self.storage = arrays.upload(discovery.kernels_for(0).runtime, span.copy())
        self.__cuda_array_interface__ = {
            "shape": array.shape,
            "typestr": array.dtype.str,
            "strides": None if array.flags.c_contiguous else array.strides,
            "data": (self.storage.address + array.ctypes.data - first, False),
            "version": 3,
        }
