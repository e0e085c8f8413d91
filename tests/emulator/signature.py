"""Refuse the launches that CUDA would reject, and those that CuPy would silently garble."""

import ctypes
from typing import Any

import numpy as np

from .memory import DeviceMemory

GRID_LIMITS = (2**31 - 1, 65535, 65535)
MAX_THREADS = 1024


class Parameter(ctypes.Structure):
    """Mirrors `Parameter` in entry.h."""

    _fields_ = (("offset", ctypes.c_uint), ("size", ctypes.c_uint), ("kind", ctypes.c_char))


def checked_grid(grid: tuple[int, ...], threads: int) -> tuple[int, ...]:
    """Return the grid in three dimensions."""
    if not isinstance(grid, tuple) or not all(isinstance(n, int | np.integer) for n in (*grid, threads)):
        raise TypeError(f"expected a tuple of integers and an integer, got {grid!r} and {threads!r}")
    if not 1 <= len(grid) <= 3 or not all(1 <= n <= most for n, most in zip(grid, GRID_LIMITS, strict=False)):
        raise ValueError(f"grid {grid} is outside CUDA's limits")
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"{threads} threads per block is outside CUDA's limits")
    return (*grid, 1, 1)[:3]


def describe(argument: Any) -> str:
    if isinstance(argument, np.ndarray):
        return f"a host array of shape {argument.shape} and item size {argument.itemsize}"
    return f"{type(argument).__module__}.{type(argument).__name__}"


class Signature:
    """A kernel's parameters as the compiler sees them."""

    def __init__(self, kernel: str, loaded: ctypes.CDLL) -> None:
        self.kernel = kernel
        loaded.emu_parameters.restype = ctypes.POINTER(Parameter)
        self.parameters: list[tuple[int, int, str]] = []
        for parameter in loaded.emu_parameters():
            if not parameter.size:
                break
            self.parameters.append((parameter.offset, parameter.size, parameter.kind.decode()))

    def pack(self, arguments: tuple[Any, ...], memory: DeviceMemory) -> bytes:
        """Check the arguments and lay them out as the kernel's entry expects."""
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.kernel} takes {len(self.parameters)} arguments, got {len(arguments)}")
        packed = b""
        for index, (offset, size, kind) in enumerate(self.parameters):
            argument = arguments[index]
            self._check_type(index, argument, size, kind)
            if kind == "P" and argument and not memory.holds(int(argument), 0):
                raise ValueError(f"argument {index} of {self.kernel} points into no live allocation")
            packed = packed.ljust(offset, b"\0") + argument.tobytes()
        return packed

    def _check_type(self, index: int, argument: Any, size: int, kind: str) -> None:
        if kind == "V":
            is_struct = isinstance(argument, np.ndarray) and argument.dtype.names and argument.size == 1
            if is_struct and argument.itemsize == size:
                return
            expected = f"a structured array of one element of {size} bytes"
        else:
            dtype = np.dtype(np.uint64 if kind == "P" else f"{kind}{size}")
            if isinstance(argument, np.generic) and argument.dtype == dtype:
                return
            expected = f"numpy.{dtype}" + (" (a pointer)" if kind == "P" else "")
        raise TypeError(f"argument {index} of {self.kernel} must be {expected}, got {describe(argument)}")
