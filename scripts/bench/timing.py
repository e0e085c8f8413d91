"""The clock."""

import statistics
import time
from collections.abc import Callable
from typing import Any

_ENOUGH_SECONDS = 4.0


def median_seconds(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time of up to `repeats` calls, fewer if they are long, and the last call's result."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < _ENOUGH_SECONDS:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return statistics.median(times), result
