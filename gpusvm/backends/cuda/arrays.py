"""Flat arrays in device memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from .runtime import Runtime


@dataclass(frozen=True, slots=True)
class DeviceArray:
    """Contiguous, and null if it is empty."""

    address: int
    size: int
    dtype: np.dtype
    owner: object

    def from_index(self, first: int) -> "DeviceArray":
        return DeviceArray(
            self.address + first * self.dtype.itemsize, self.size - first, self.dtype, self.owner
        )


def empty(runtime: Runtime, size: int, dtype: DTypeLike, on_host: bool = False) -> DeviceArray:
    dtype = np.dtype(dtype)
    address, owner = runtime.allocate(int(size) * dtype.itemsize, on_host) if size else (0, None)
    return DeviceArray(address, int(size), dtype, owner)


def write(runtime: Runtime, destination: DeviceArray, array: np.ndarray) -> None:
    """Copy to the front of `destination`."""
    if array.dtype != destination.dtype or array.size > destination.size:
        raise TypeError(f"{array.size} x {array.dtype} does not fit {destination.size} x {destination.dtype}")
    if array.size:
        runtime.write(destination.address, np.ascontiguousarray(array))


def upload(runtime: Runtime, array: np.ndarray, on_host: bool = False) -> DeviceArray:
    uploaded = empty(runtime, array.size, array.dtype, on_host)
    write(runtime, uploaded, array)
    return uploaded


def read(runtime: Runtime, array: DeviceArray) -> np.ndarray:
    copy = np.empty(array.size, array.dtype)
    if array.size:
        runtime.read(array.address, copy)
    return copy
