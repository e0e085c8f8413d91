"""One pool of threads for the process. They share a stage by drawing numbered tickets."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import joblib
import numpy as np
from llvmlite import ir
from numba import types

from .jit import intrinsic

# Multiply-adds that take about as long as waking a thread.
_WORTH_A_THREAD = 4e6


@cache
def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which joblib and Dask set in workers."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() and int(setting) > 0 else joblib.cpu_count()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="gpusvm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


@intrinsic
def draw(typing: Any, tickets: Any) -> Any:
    """The next number that no thread has drawn."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        counter = context.make_array(tickets)(context, builder, values[0]).data
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return types.int64(tickets), lower


def threads_for(work: float) -> int:
    """How many threads a stage of this many multiply-adds deserves."""
    return max(1, min(thread_count(), int(work / _WORTH_A_THREAD)))


def share(run: Callable[[int, np.ndarray], None], threads: int) -> None:
    """Call `run(thread, tickets)` on that many threads, this one included.

    A ticket's result never depends on which thread drew it, so neither do the bits of a fit.
    """
    tickets = np.zeros(1, np.int64)
    # The pool keeps a call until its thread next wakes. Emptying this list frees the stage's arrays at once.
    task = [run]
    helpers = [
        _pool().submit(lambda thread: task[0](thread, tickets), thread) for thread in range(1, threads)
    ]
    try:
        run(0, tickets)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        task.clear()
