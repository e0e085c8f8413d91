"""One pool of threads for the process. They share a stage by taking numbered items from a counter."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..blas import thread_count
from .jit import inlined, intrinsic

# Multiply-adds that take about as long as waking a thread.
_WORTH_A_THREAD = 4e6


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="gpusvm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


@intrinsic
def next_item(typing: Any, counter: Any) -> Any:
    """The next number that no thread has taken."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), lower


@inlined
def items_in(first: int, last: int, size: int) -> int:
    return (last - first + size - 1) // size


def threads_for(work: float) -> int:
    """How many threads a stage of this many multiply-adds deserves."""
    return max(1, min(thread_count(), int(work / _WORTH_A_THREAD)))


def in_parallel(run: Callable[[int, np.ndarray], None], threads: int) -> None:
    """Call `run(thread, counter)` on that many threads, this one included.

    An item's result never depends on which thread took it, so neither do the bits of a fit.
    """
    counter = np.zeros(1, np.int64)
    # The pool keeps a call until its thread next wakes. Emptying this list frees the stage's arrays at once.
    task = [run]
    helpers = [
        _pool().submit(lambda thread: task[0](thread, counter), thread) for thread in range(1, threads)
    ]
    try:
        run(0, counter)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        task.clear()
