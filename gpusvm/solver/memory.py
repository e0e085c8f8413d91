"""The memory plan: one budget, who gets which share of it, and what happens when there is less."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

from ..backends.memory import host_memory
from ..backends.protocol import Backend

Limit = int | str | None
Result = TypeVar("Result")

#: Host memory for each variable of a batch: its task, its problem and its solution.
VARIABLE_BYTES = 80
#: Host memory for each output until a fit ends: its summary, its history, and their joined copies.
OUTPUT_BYTES = 320
#: For each decision value, on its way to a class or a probability. Coupling pairs takes the most.
DECISION_BYTES = 112

# The shares of a budget. The rows, their float32 copy and scratch memory leave three tenths for the problems.
_ROWS, _FLOAT32_ROWS, _SCRATCH = 1 / 3, 1 / 5, 1 / 6
# These come off first: the host's form of a batch, a fit's outputs, and a dense copy of sparse input.
_BATCH, _OUTPUTS, _COPY = 1 / 3, 3 / 4, 1 / 8

# Any machine has this much, so a job within half of it is spared the time of asking.
_ALWAYS_FREE = 32 << 20
_RETRIES = 4
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class TooLarge(MemoryError):
    """No plan fits the budget, so nothing was allocated."""

    @classmethod
    def of(cls, what: str, needed: float, budget: float, cure: str) -> "TooLarge":
        return cls(
            f"{what} needs {needed / 1e6:,.1f} MB, but {max(budget, 0) / 1e6:,.1f} MB can be used. "
            f"Raise the memory limit, or {cure}."
        )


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


def host_budget(limit: Limit, needed: float = 0, free: Callable[[], int] = host_memory) -> int:
    """The bytes for a job on the host that needs at most `needed`."""
    if limit is not None:
        return parse_memory(limit)
    return _ALWAYS_FREE if needed < _ALWAYS_FREE / 2 else free()


def room_for_copy(limit: Limit) -> float:
    """For a copy of the input that only saves time."""
    return math.inf if limit is None else _COPY * parse_memory(limit)


def require_room_for_outputs(count: int, limit: Limit) -> None:
    needed = OUTPUT_BYTES * count
    if needed > (room := _OUTPUTS * host_budget(limit, needed)):
        cure = "use multiclass='ovr' or fewer classes"
        raise TooLarge.of(f"A model of {count:,} decision functions", needed, room, cure)


class MemoryPlan:
    """The budget of one attempt on one device, which `sharers` such jobs use at once.

    The job needs at most `needed` bytes. Each of its earlier `failures` halves the budget.
    """

    def __init__(
        self, backend: Backend, limit: Limit, needed: float, failures: int = 0, sharers: int = 1
    ) -> None:
        self._on_host = backend.profile.on_host
        needed = needed * sharers if self._on_host else math.inf
        self.budget = host_budget(limit, needed, backend.free_memory) // sharers
        if failures:
            self.budget = min(self.budget, backend.free_memory()) >> failures

    def reserve_on_host(self, size: int) -> None:
        """Host memory counts against the budget only where the host is the device."""
        self.budget -= size * self._on_host

    def reserve_for_batch(self, variables: int) -> int:
        """The host memory for batches of that many variables in all. Larger ones are solved in parts."""
        size = int(min(_BATCH * self.budget, VARIABLE_BYTES * variables))
        self.reserve_on_host(size)
        return size

    @property
    def for_rows(self) -> int:
        return int(_ROWS * self.budget)

    @property
    def for_float32_rows(self) -> int:
        return int(_FLOAT32_ROWS * self.budget)

    @property
    def beside_scratch(self) -> int:
        """What the back end's own scratch memory leaves."""
        return int((1 - _SCRATCH) * self.budget)


def with_retries(attempt: Callable[[int], Result]) -> Result:
    """Call `attempt` with the number of failures so far, until no allocation within its budget fails."""
    for failures in range(_RETRIES + 1):
        try:
            return attempt(failures)
        except TooLarge:
            if not failures:
                raise
            break
        except MemoryError:
            pass  # until this block ends, the traceback holds on to the failed attempt's arrays
    raise MemoryError(
        "The device ran out of memory, even on a smaller plan. "
        "Free some of its memory, choose another device, or use fewer rows."
    )
