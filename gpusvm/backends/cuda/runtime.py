"""Everything the CUDA back end asks of CuPy: allocate, copy, compile and launch.

The tests replace this one class with an emulator, so it stays too small to hide a fault.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

#: Takes the grid, the threads per block and the arguments. Each argument is a NumPy scalar of the
#: parameter's exact type: uint64 for a pointer, and a structured array of one element for a struct.
Launcher = Callable[[tuple[int, ...], int, tuple[Any, ...]], None]

NVRTC_OPTIONS = ("--std=c++17",)


class Runtime(Protocol):
    """One CUDA device. Copies and launches run in the order in which they were issued."""

    name: str

    def free_memory(self) -> int:
        """Bytes that can still be allocated on the device."""

    def allocate(self, size: int, on_host: bool = False) -> tuple[int, object]:
        """Return the address of `size` uninitialised bytes and the object that keeps them alive.

        `on_host` asks for host memory that kernels can address. Raises MemoryError.
        """

    def write(self, address: int, source: np.ndarray) -> None:
        """Copy a contiguous host array to the device."""

    def read(self, address: int, destination: np.ndarray) -> None:
        """Wait for the device, then fill a contiguous host array from it."""

    def synchronize(self) -> None:
        """Wait for all work on the device, other libraries' included."""

    def compile(self, source: str, kernel: str) -> Launcher:
        """Compile one kernel, named by a C++ expression such as `smo<float, 4>`."""
