"""How this back end's loops are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core.caching import FunctionCache

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "layout.py"]
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))

# Without Numba's runtime a loop can neither allocate nor waste time on counting references.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


class _OptionalCache(FunctionCache):
    """Numba's disk cache, which only saves time: a damaged file or a full disk must not stop a fit."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # it also reads the index, which may be damaged and read-only
            super().save_overload(*arguments)


def stage(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, without the GIL and cached on disk."""
    # Numba's cache notices edits to a function's own file only, not to those of the functions it calls.
    function.__qualname__ += f"_{_DIGEST:08x}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package nor the home folder is writable
        compiled._cache = _OptionalCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled code calls."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper for an inner loop, whose vectors must stay in registers."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM's terms. Callers leave out its first argument, the typing context."""
    return numba.extending.intrinsic(define)
