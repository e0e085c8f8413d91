"""Runs unmodified CUDA source on the CPU, one fiber per CUDA thread. Needs only g++.

| File | Job |
|---|---|
| runtime.py | the `Runtime` protocol |
| kernel.py | loads and launches a kernel, and reports its faults |
| memory.py | allocations and their accounting |
| signature.py | checks a launch's shape and arguments |
| build.py | calls g++ and caches what it makes |
| cuda.h, cuda_math.h | CUDA's keywords and built-in functions |
| entry.h | tells the host a kernel's signature, and unpacks its arguments |
| fiber.h, scheduler.h, scheduler.cpp | threads, barriers and warp collectives |
| checker.h, checker.cpp | races, bounds, alignment and uninitialised shared memory |

Stricter than a GPU: all threads must meet at a barrier or collective on the same source line, none may
have returned, a shuffle does not order memory, and two writes race even if they store the same value.

Not modelled: flushing of denormals, contraction into fused multiply-adds, the error of fast intrinsics,
`__launch_bounds__`, mutable `__device__` variables, and the alignment of a shared variable's first byte.
A barrier is known by its line, so one reached through a helper from two branches does not seem divergent.
"""

from .build import CompileError
from .kernel import KernelFault
from .runtime import EmulatedRuntime

__all__ = ["CompileError", "EmulatedRuntime", "KernelFault"]
