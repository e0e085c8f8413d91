"""When to stop, how much memory to use, and what to do when there is less."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..backends.memory import host_memory
from ..backends.protocol import Backend
from .deadline import Deadline

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_TRIFLE = 32 << 20
_RETRIES = 4

Result = TypeVar("Result")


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
    deadline: Deadline = field(default_factory=Deadline, compare=False)
    shrinking: bool = True
    progress: Callable[[Progress], None] | None = None


class TooLarge(MemoryError):
    """No plan fits the budget, so nothing was allocated."""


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
    return _TRIFLE if backend is None or needed < _TRIFLE / 2 else backend.free_memory()


def host_budget(limit: int | str | None, needed: float) -> int:
    """`memory_budget` for what stays on the host whatever the device."""
    return memory_budget(None, limit) if limit is not None or needed < _TRIFLE / 2 else host_memory()


def too_large(what: str, needed: float, budget: float, cure: str) -> TooLarge:
    return TooLarge(
        f"{what} needs {needed / 1e6:,.1f} MB, but {max(budget, 0) / 1e6:,.1f} MB can be used. "
        f"Raise the memory limit, or {cure}."
    )


def with_retries(attempt: Callable[[], Result], plan_smaller: Callable[[], None]) -> Result:
    """Run `attempt`, and again on a smaller plan whenever an allocation within the budget fails."""
    for failures in range(_RETRIES + 1):
        try:
            return attempt()
        except TooLarge:
            if not failures:
                raise
            break
        except MemoryError:
            pass  # until this block ends, the traceback holds on to the failed attempt's arrays
        plan_smaller()
    raise MemoryError(
        "The device ran out of memory, even on a smaller plan. "
        "Free some of its memory, choose another device, or use fewer rows."
    )
