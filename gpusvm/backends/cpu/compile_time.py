"""The time that Numba takes to compile loops, or to load them from its cache."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class CompilerTimer(event.Listener):
    """Spans nest, and those of several threads overlap. Each moment counts once."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._depth, self._since, self.seconds = 0, 0.0, 0.0

    def on_start(self, event: Any) -> None:
        with self._lock:
            if not self._depth:
                self._since = self._clock()
            self._depth += 1

    def on_end(self, event: Any) -> None:
        with self._lock:
            if self._depth == 1:
                self.seconds += self._clock() - self._since
            self._depth = max(self._depth - 1, 0)  # another thread's span may have begun before the timer

    def other_time(self) -> float:
        """A clock that stands still while the compiler works."""
        with self._lock:
            return (self._since if self._depth else self._clock()) - self.seconds


@contextmanager
def timing_compiler(clock: Callable[[], float]) -> Iterator[CompilerTimer]:
    with event.install_listener("numba:compiler_lock", timer := CompilerTimer(clock)):
        yield timer
