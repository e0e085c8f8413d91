"""The memory of an emulated device."""

import itertools
import operator
import weakref

import numpy as np

from .build import library

ALIGNMENT = 256  # what cudaMalloc promises
GAP = 4096  # on each side of an allocation, so that an overrun does not land in the next one
POISON = 0xFF  # NaN as a real number, -1 as an integer

_device_numbers = itertools.count(1)


class Allocation:
    """Keeps poisoned memory alive. Not an array, so that it cannot be mistaken for the data."""

    def __init__(self, size: int) -> None:
        self._storage = np.full(size + 2 * GAP + ALIGNMENT, POISON, np.uint8)
        self.address = (self._storage.ctypes.data + GAP + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


class DeviceMemory:
    """Hands out allocations and accounts for them.

    A finalizer can run in the middle of any method, so this relies on atomic dict operations, not a lock.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.device = next(_device_numbers)
        self.peak = 0
        self._library = library()
        self._charges: dict[object, int] = {}

    @property
    def allocated(self) -> int:
        return sum(self._charges.copy().values())

    def allocate(self, size: int, on_host: bool) -> Allocation:
        size = operator.index(size)
        if size < 0:
            raise ValueError(f"cannot allocate {size} bytes")
        ticket = object()
        self._charges[ticket] = 0 if on_host else size  # before the test, so two threads cannot both pass
        try:
            total = self.allocated
            if total > self.capacity and not on_host:
                raise MemoryError(f"{size} bytes were asked for and {self.capacity - total + size} are free")
            allocation = Allocation(size)
        except MemoryError:
            del self._charges[ticket]
            raise
        self.peak = max(self.peak, total)
        self._library.emu_add_allocation(self.device, allocation.address, size)
        # The finalizer holds the storage, so its address is not reused while it is still registered.
        weakref.finalize(allocation, self._release, ticket, allocation.address, allocation._storage)
        return allocation

    def holds(self, address: int, size: int) -> bool:
        """Whether the bytes lie within one live allocation of this device."""
        return self._library.emu_is_allocated(self.device, address, size)

    def _release(self, ticket: object, address: int, storage: np.ndarray) -> None:
        self._library.emu_remove_allocation(address)
        del self._charges[ticket]
