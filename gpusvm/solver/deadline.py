"""The time limit, and cutting long stages so that it and Ctrl-C take effect."""

import math
from collections.abc import Iterator
from time import monotonic

from ..backends.protocol import Backend

_PIECE_SECONDS = 0.2
_OVERTIME_SECONDS = 0.5


class Deadline:
    """A fit's time limit, and a little overtime in which to take first steps and measure the result.

    Overtime is counted in work, not by the clock, so that importing and compiling cannot use it up.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self._moment, self._overtime = monotonic() + seconds, _OVERTIME_SECONDS

    @property
    def seconds_left(self) -> float:
        return self._moment - monotonic()

    @property
    def has_passed(self) -> bool:
        return self.seconds_left < 0

    def allows(self, backend: Backend, work: float) -> bool:
        return work / backend.profile.rate <= self._overtime or not self.has_passed

    def spend(self, backend: Backend, work: float) -> None:
        """Count work that is about to begin, or raise TimeUp."""
        if self.has_passed:
            if not self.allows(backend, work):
                raise TimeUp
            self._overtime -= work / backend.profile.rate


class TimeUp(Exception):
    """A stage was abandoned at the deadline."""


def _piece_count(backend: Backend, work: float) -> int:
    return max(math.ceil(work / (backend.profile.rate * _PIECE_SECONDS)), 1)


def pieces(backend: Backend, work: float, deadline: Deadline) -> Iterator[tuple[float, float]]:
    """Cut `work` multiply-adds into shares [start, end) between which Ctrl-C and the deadline take effect."""
    count = _piece_count(backend, work)
    for piece in range(count):
        if count > 1:
            backend.synchronize()
        deadline.spend(backend, work / count)
        yield piece / count, (piece + 1) / count


def runs(backend: Backend, count: int, work: float) -> list[slice]:
    """Cut `count` whole jobs, of `work` multiply-adds in all, into runs of about one piece each."""
    size = math.ceil(count / _piece_count(backend, work))
    return [slice(first, first + size) for first in range(0, count, size)]
