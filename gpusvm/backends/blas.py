"""Keeping the host's BLAS to one thread. Its thread count is global to the process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = cache(threading.Lock)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock.cache_clear)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The bits of a factorisation depend on the threads, and on a busy machine small ones wait for them."""
    with _lock(), _controller().limit(limits=1, user_api="blas"):
        yield
