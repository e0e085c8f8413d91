"""A kernel loaded into this process."""

import ctypes
from functools import cache
from pathlib import Path

from .build import SOURCES, build_kernel, library, run_tool
from .signature import Signature


class KernelFault(Exception):
    """A kernel did something that is undefined on a GPU."""


class Span(ctypes.Structure):
    """Mirrors `Span` in checker.h."""

    _fields_ = (("begin", ctypes.c_size_t), ("size", ctypes.c_size_t))


class Launch(ctypes.Structure):
    """Mirrors `Launch` in checker.h."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("shared_variables", ctypes.POINTER(Span)),
        ("shared_count", ctypes.c_size_t),
        ("constants", Span),
        ("device", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("checked", ctypes.c_bool),
    )


class Fault(ctypes.Structure):
    """Mirrors `Fault` in scheduler.cpp."""

    _fields_ = (("instruction", ctypes.c_void_p), ("message", ctypes.c_char * 1024))


class Kernel:
    def __init__(self, path: Path, name: str, checked: bool) -> None:
        self.path, self.name, self.checked = path, name, checked
        loaded = ctypes.CDLL(str(path))
        self.signature = Signature(name, loaded)
        self._entry = ctypes.cast(loaded.emu_entry, ctypes.c_void_p).value
        self._shared, self._constants = (Span * 0)(), Span()
        if checked:
            self._locate_variables()

    def run(self, grid: tuple[int, ...], threads: int, arguments: bytes, device: int, seed: int) -> None:
        variables = (self._shared, len(self._shared), self._constants)
        launch = Launch(self._entry, *variables, device, seed, grid, threads, self.checked)
        fault = Fault()
        if not library().emu_launch(ctypes.byref(launch), arguments, len(arguments), ctypes.byref(fault)):
            place = f"{self._source_lines(fault.instruction)}: " if fault.instruction else ""
            raise KernelFault(f"{self.name}: {place}{fault.message.decode()}")

    def _locate_variables(self) -> None:
        """Shared variables are the object's zero-initialised symbols. Constants lie below them all."""
        lines = run_tool("nm", "--portability", "--defined-only", self.path).splitlines()
        symbols = [line.split() for line in lines]
        self._base = self._entry - next(int(symbol[2], 16) for symbol in symbols if symbol[0] == "emu_entry")
        shared = [
            Span(self._base + int(symbol[2], 16), int(symbol[3], 16))
            for symbol in symbols
            if len(symbol) == 4 and symbol[1] in "bB"
        ]
        self._shared = (Span * len(shared))(*shared)
        end_of_constants = next(int(symbol[2], 16) for symbol in symbols if symbol[0] == "_DYNAMIC")
        self._constants = Span(self._base, end_of_constants)

    def _source_lines(self, return_address: int) -> str:
        """The line that made an access, and the calls that led to it."""
        offset = return_address - 1 - self._base
        frames = run_tool("addr2line", "--inlines", "--basenames", "-e", self.path, hex(offset)).splitlines()
        places = [frame.split(" (")[0] for frame in frames]
        ours = {header.name for header in SOURCES.glob("*.h")}
        return ", called from ".join(place for place in places if place.split(":")[0] not in ours)


@cache
def load_kernel(source: str, name: str, checked: bool, architecture: int) -> Kernel:
    return Kernel(build_kernel(source, name, checked, architecture), name, checked)
