"""Launching kernels with every argument checked against the source's signature, which CuPy does not do."""

from functools import cache
from typing import Any

import numpy as np

from . import sources
from .arrays import DeviceArray
from .runtime import Launcher, Runtime
from .sources import Declaration

_SCALARS = {"unsigned char": "u1", "int": "i4", "long long": "i8", "float": "f4", "double": "f8"}


@cache
def dtype_of(name: str, real: str) -> np.dtype:
    """A C++ type's layout, with `real` for the template parameter Real."""
    name = real if name == "Real" else name
    if name in _SCALARS:
        return np.dtype(_SCALARS[name])
    fields = [
        (
            field.name,
            "u8" if field.is_pointer else dtype_of(field.type, real),
            (field.length,) if field.length else (),
        )
        for field in sources.structs()[name]
    ]
    return np.dtype(fields, align=True)


def _plain(declared: Declaration, value: Any, real: str) -> Any:
    """A value as a number, or a struct as nested tuples of them."""
    if declared.is_pointer:
        if value is None:
            return 0
        wanted = dtype_of(declared.type, real)
        if not isinstance(value, DeviceArray) or value.dtype != wanted:
            raise TypeError(f"{declared.name} must be a device array of {wanted}, not {value!r}")
        return value.address
    if declared.type in _SCALARS:
        return value
    return tuple(
        _plain(field, getattr(value, field.name), real) for field in sources.structs()[declared.type]
    )


class Kernels:
    """The kernels of one device, each compiled when it is first launched."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._compiled: dict[tuple[Any, ...], Launcher] = {}

    def launch(
        self, name: str, template: tuple[Any, ...], grid: tuple[int, ...], threads: int, **arguments: Any
    ) -> None:
        """`template` starts with Real, if the kernel has one. An empty grid does nothing."""
        file, parameters = sources.kernels()[name]
        if len(arguments) != len(parameters):
            raise TypeError(
                f"{name} takes {[parameter.name for parameter in parameters]}, not {list(arguments)}"
            )
        real, packed = template[0] if template else "", []
        for parameter in parameters:
            plain = _plain(parameter, arguments[parameter.name], real)
            dtype = np.dtype("u8") if parameter.is_pointer else dtype_of(parameter.type, real)
            packed.append(np.array([plain], dtype) if dtype.names else dtype.type(plain))
        if all(grid):
            if (name, template) not in self._compiled:
                self._compiled[name, template] = self.runtime.compile(
                    sources.joined(file), expression(name, template)
                )
            self._compiled[name, template](tuple(map(int, grid)), threads, tuple(packed))


def expression(name: str, template: tuple[Any, ...]) -> str:
    return f"{name}<{', '.join(map(str, template))}>" if template else name


def real_of(array: DeviceArray) -> str:
    return "float" if array.dtype == np.float32 else "double"


def blocks(items: Any, per_block: int) -> int:
    return -(-int(items) // per_block)
