"""The host's threads. BLAS, whose thread count is global to the process, is kept to one."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@cache
def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which joblib and Dask set in workers."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() and int(setting) > 0 else joblib.cpu_count()


class _Limit:
    """The first of any threads that use it sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._setting = threading.Lock(), 0, ExitStack()

    def add_users(self, count: int) -> None:
        with self._lock:
            if not self._users:
                self._setting.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._users += count
            if not self._users:
                self._setting.close()


_limit = cache(_Limit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.cache_clear)
_limit()  # before two threads can each make one


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The bits of a factorisation depend on the threads, and on a busy machine small ones wait for them."""
    (limit := _limit()).add_users(1)
    try:
        yield
    finally:
        limit.add_users(-1)
