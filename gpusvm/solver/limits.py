"""When to stop, and how much memory to use."""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..backends.protocol import Backend

_PIECE_SECONDS = 0.2
_GRACE_SECONDS = 0.4  # past the deadline, for measuring where the fit stands
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class Progress(NamedTuple):
    """The state of a batch after a round."""

    finished: int
    problems: int
    steps: int
    violation: float  # the worst among the running problems


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_steps: int = -1  # for each problem; -1 leaves it to the solver
    deadline: float = math.inf  # by `time.monotonic`
    shrinking: bool = True
    progress: Callable[[Progress], None] | None = None

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline


class TimeUp(Exception):
    """A long stage was abandoned at the deadline."""


def pieces(backend: Backend, work: float, deadline: float) -> Iterator[tuple[float, float]]:
    """Cut `work` multiply-adds into shares [start, end) between which Ctrl-C and the deadline take effect."""
    count = max(math.ceil(work / (backend.profile.rate * _PIECE_SECONDS)), 1)
    for piece in range(count):
        if count > 1:
            backend.synchronize()
            if time.monotonic() > deadline + _GRACE_SECONDS:
                raise TimeUp
        yield piece / count, (piece + 1) / count


def parse_memory(limit: int | str) -> int:
    """Bytes from a number, or from text such as "500MB" or "2 GiB"."""
    if not isinstance(limit, str):
        return int(limit)
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", limit.strip().lower())
    if match is None:
        raise ValueError(
            f"Cannot read the memory limit {limit!r}: give bytes, or a size such as '500MB' or '2GB'."
        )
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])


def memory_budget(backend: Backend | None, limit: int | str | None, needed: float = math.inf) -> int:
    """The bytes to plan with. Asking the system is skipped for a job that surely needs very little."""
    if limit is not None:
        return parse_memory(limit)
    trifle = 32 << 20
    return trifle if backend is None or needed < trifle / 2 else backend.free_memory()


def too_large(what: str, needed: float, budget: float, cure: str) -> MemoryError:
    return MemoryError(
        f"{what} needs {needed / 1e6:,.1f} MB, but {max(budget, 0) / 1e6:,.1f} MB can be used. "
        f"Raise the memory limit, or {cure}."
    )
