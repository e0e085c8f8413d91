"""Sums that do not depend on how their terms were grouped, which on a cluster is up to the scheduler."""

from typing import Any

import numpy as np


class Total:
    """Of arrays, or of named tuples of them. A term may be None, for a partition with no rows.

    It carries its rounding errors along, so it has twice the digits that its value is rounded to.
    """

    def __init__(self) -> None:
        self._kind: Any = None
        self._fields: list[tuple[Any, Any]] = []

    def add(self, term: Any) -> None:
        if isinstance(term, Total):
            kind, fields = term._kind, term._fields
        elif isinstance(term, tuple):
            kind, fields = type(term), [(field, 0) for field in term]
        else:
            kind, fields = None, [] if term is None else [(term, 0)]
        if not self._fields:
            self._kind, self._fields = kind, fields
        elif fields:
            self._fields = list(map(_two_sum, self._fields, fields))

    @property
    def value(self) -> Any:
        values = [np.where(np.isfinite(high), high + low, high) for high, low in self._fields]
        return self._kind(*values) if self._kind else values[0] if values else None


def _two_sum(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    """Knuth's exact error of an addition, added to the errors that the two have so far."""
    with np.errstate(invalid="ignore", over="ignore"):
        high = left[0] + right[0]
        kept = high - left[0]
        return high, left[1] + right[1] + ((left[0] - (high - kept)) + (right[0] - kept))
