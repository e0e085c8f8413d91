"""Compile the emulator's library and kernels with g++, and cache them on disk."""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent

COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-plt", "-fno-stack-protector")
LIBRARY_FLAGS = ("-O2", "-fno-semantic-interposition")
KERNEL_FLAGS = (
    "-fwhole-program",  # drops the source's other kernels
    "-fvisibility=hidden",  # with the next, keeps a template's shared variables local to one object
    "-fno-gnu-unique",
    "-nostdlib",  # keeps the sanitizers' own libraries out
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-ffp-contract=off",  # the same bits in both modes
    "-Werror=return-type",
    "-Werror=frame-larger-than=49152",  # a fiber's stack is 64 KB
    "-Wl,--no-undefined",
)
FAST_FLAGS = ("-O2",)
CHECKED_FLAGS = (
    "-O1",
    "-g1",
    "-fsanitize=thread,alignment,bounds",
    "-fno-sanitize-recover=alignment,bounds",
    "--param=tsan-instrument-func-entry-exit=0",
    # These passes move or invent accesses, which would then be blamed on the source.
    "-fno-tree-loop-im",
    "-fno-tree-sink",
    "-fno-tree-cselim",
    "-fno-ssa-phiopt",
)


class CompileError(Exception):
    """g++ refused the source."""


def run_tool(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cache
def machine_flags() -> tuple[str, ...]:
    # Control-flow protection would reject the jumps between fibers.
    if platform.machine() == "aarch64":
        return ("-mbranch-protection=none",)
    has_fma = "fma" in Path("/proc/cpuinfo").read_text().split()
    return ("-fcf-protection=none", *(["-mfma"] if has_fma else []))


@cache
def toolchain_digest() -> str:
    files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp")])
    parts = [run_tool("g++", "--version"), *(file.read_text() for file in files)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def cache_directory() -> Path:
    directory = Path(tempfile.gettempdir()) / f"gpusvm-emulator-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user, so code in it is not to be loaded")
    return directory


def build(source: str, flags: tuple[str, ...], libraries: tuple[str, ...] = ()) -> Path:
    """Return the shared object for `source`, compiling it unless some process already has."""
    flags = (*COMMON_FLAGS, *machine_flags(), *flags)
    key = hashlib.sha256(repr((toolchain_digest(), source, flags, libraries)).encode()).hexdigest()
    target = cache_directory() / f"{key[:32]}.so"
    if target.exists():
        return target
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not target.exists():
                partial = target.with_suffix(".partial")
                inputs = ["-iquote", str(SOURCES), "-x", "c++", "-", "-x", "none", *libraries]
                command = ["g++", *flags, *inputs, "-o", str(partial)]
                result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
                if result.returncode:
                    raise CompileError(result.stderr)
                partial.replace(target)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if another thread forked meanwhile
    return target


@cache
def library_path() -> Path:
    return build('#include "scheduler.cpp"\n#include "checker.cpp"\n', LIBRARY_FLAGS)


@cache
def library() -> ctypes.PyDLL:
    """The scheduler and the checker.

    PyDLL holds the GIL during calls. That keeps other threads, finalizers and forks away from the
    library's global state, with no lock for a forked child to inherit.
    """
    loaded = ctypes.PyDLL(str(library_path()))
    word, pointer = ctypes.c_uint64, ctypes.c_void_p
    for function, result, parameters in [
        (loaded.emu_launch, ctypes.c_bool, [pointer, ctypes.c_char_p, word, pointer]),
        (loaded.emu_add_allocation, None, [word, word, word]),
        (loaded.emu_remove_allocation, None, [word]),
        (loaded.emu_is_allocated, ctypes.c_bool, [word, word, word]),
    ]:
        function.restype, function.argtypes = result, parameters
    return loaded


def build_kernel(source: str, kernel: str, checked: bool, architecture: int) -> Path:
    source = re.sub(r"\bstatic\s+(?=__shared__\b)", "", source)  # __shared__ itself expands to `static`
    unit = f'#include "cuda.h"\n#line 1 "source.cu"\n{source}\n#include "entry.h"\n'
    definitions = (f"-D__CUDA_ARCH__={architecture}", f"-DEMU_KERNEL={kernel}")
    flags = (*KERNEL_FLAGS, *(CHECKED_FLAGS if checked else FAST_FLAGS), *definitions)
    return build(unit, flags, (str(library_path()), "-lm", "-lc", "-lgcc"))
