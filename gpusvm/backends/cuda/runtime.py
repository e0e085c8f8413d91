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

# Larger blocks go back to the driver when freed, where other processes can have them.
_POOLED_BYTES = 256 << 20
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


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


class CupyRuntime:
    """A `Runtime` on a real GPU. All of its work goes to the default stream, whatever the caller's is.

    That stream is named in each call: leaving a `with Stream.null` block would undo the caller's `use()`.
    """

    def __init__(self, index: int) -> None:
        import cupy

        self.name = f"cuda:{index}"
        self._cupy, self._device = cupy, cupy.cuda.Device(index)
        self._api = cupy.cuda.runtime
        self._pool = cupy.cuda.MemoryPool()  # our own, so that no allocator of the caller's applies

    def free_memory(self) -> int:
        with self._device:
            return int(self._api.memGetInfo()[0] + self._pool.free_bytes())

    def allocate(self, size: int, on_host: bool = False) -> tuple[int, object]:
        cuda = self._cupy.cuda
        with self._device:
            try:
                if on_host:
                    memory = cuda.PinnedMemory(size, self._api.hostAllocMapped | self._api.hostAllocPortable)
                elif size < _POOLED_BYTES:
                    memory = self._pool.malloc(size)
                else:
                    self._pool.free_all_blocks()
                    memory = cuda.Memory(size)
            except self._api.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                raise MemoryError(f"{self.name} could not allocate {size / 1e6:,.0f} MB.") from None
        return memory.ptr, memory

    def write(self, address: int, source: np.ndarray) -> None:
        # From pageable memory this returns once the bytes are staged, without waiting for running kernels.
        # A caller's array may be pinned and read later, but it outlives the fit.
        with self._device:
            self._api.memcpyAsync(address, source.ctypes.data, source.nbytes, self._api.memcpyDefault, 0)

    def read(self, address: int, destination: np.ndarray) -> None:
        with self._device:
            self._api.memcpy(destination.ctypes.data, address, destination.nbytes, self._api.memcpyDefault)

    def synchronize(self) -> None:
        with self._device:
            self._api.deviceSynchronize()

    def compile(self, source: str, kernel: str) -> Launcher:
        with self._device:
            module = self._cupy.RawModule(code=source, options=NVRTC_OPTIONS, name_expressions=[kernel])
            function = module.get_function(kernel)
        stream = self._cupy.cuda.Stream.null

        def launch(grid: tuple[int, ...], threads: int, arguments: tuple[Any, ...]) -> None:
            # CuPy asks a struct for its `__array_interface__`, which spells out every field, slowly.
            opaque = [item.view(f"V{item.itemsize}") if item.ndim else item for item in arguments]
            with self._device:
                function(grid, (threads,), tuple(opaque), stream=stream)

        return launch


def device_count() -> int:
    """The GPUs that CUDA can see. Raises ImportError without CuPy, and CuPy's own errors without a driver."""
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def device_name(index: int) -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(index)["name"].decode())


def device_of(address: int) -> int:
    """The GPU that holds an address."""
    import cupy

    return int(cupy.cuda.runtime.pointerGetAttributes(address).device)
