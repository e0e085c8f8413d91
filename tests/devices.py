"""Putting the emulator behind device="cuda"."""

import ctypes
import weakref
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np
import pytest

from gpusvm.backends import open_backend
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
    with (
        mock.patch.multiple(runtime, **swapped),
        mock.patch.multiple(discovery, gpu_present=lambda: True, _opened={}),
    ):
        yield emulator


class Meter:
    """Counts a runtime's device memory. Beyond `capacity`, the runtime's own allocator is made to fail."""

    def __init__(self, runtime, capacity):
        self._allocate, self._capacity = runtime.allocate, capacity
        self.allocated = self.peak = 0

    def free_memory(self):
        return self._capacity - self.allocated

    def allocate(self, size, on_host=False):
        if on_host:
            return self._allocate(size, on_host)
        address, owner = self._allocate(size if size <= self.free_memory() else 1 << 45)
        block = Block(owner)
        self._charge(size)
        weakref.finalize(block, self._charge, -size)
        return address, block

    def _charge(self, size):
        self.allocated += size
        self.peak = max(self.peak, self.allocated)


@dataclass
class Block:
    owner: object


@contextmanager
def metered_gpu(capacity=1 << 30):
    """Gives GPU 0, real or emulated, that many bytes. Yields its Meter."""
    runtime = discovery.kernels_for(0).runtime
    meter = Meter(runtime, capacity)
    with mock.patch.multiple(runtime, allocate=meter.allocate, free_memory=meter.free_memory):
        yield meter


#: The checked emulator in two orders of blocks and warps, and a real GPU.
CUDA_BACKENDS = ["emulated0", "emulated1", pytest.param("gpu", marks=pytest.mark.cuda)]
cuda_only = pytest.mark.parametrize("backend", CUDA_BACKENDS, indirect=True)


def opened(name):
    """Yields "cpu" or one of `CUDA_BACKENDS`, for a fixture."""
    if name.startswith("emulated"):
        with emulated_gpu(seed=int(name[-1])):
            yield open_backend("cuda")
    elif name == "cpu" or has_gpu():
        yield open_backend("cpu" if name == "cpu" else "cuda")
    else:
        pytest.skip("no GPU")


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
