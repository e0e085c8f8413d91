"""The one problem that the solver knows, many at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

_BY_VARIABLE = ("rows", "linear", "lower", "upper", "start", "second_group")
_BY_PROBLEM = ("sizes", "gamma")


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), joined."""
    offsets = offsets_of(lengths)
    joined = (starts - offsets[:-1]).repeat(lengths)
    joined += np.arange(offsets[-1])
    return joined


@dataclass(frozen=True)
class Primal:
    """Asks for a model that is its weights alone. A variable's bound is then the cost of its loss."""

    is_squared: bool = False  # the loss
    is_l1: bool = False  # the penalty, which needs a squared loss
    #: The intercept is the weight of one more feature with this value, and is penalised like the others.
    #: 0 means no intercept, and None the free one that the sums of β imply.
    intercept_scale: float | None = None


@dataclass(frozen=True)
class Batch:
    """Problems of the form: minimise ½ βᵀKβ + pᵀβ, with lower ≤ β ≤ upper and each group's sum of β fixed.

    A problem's variables may be followed by held-out rows, whose other entries are all 0. They take no
    part, and get their value of Kβ at the end. No array of a batch is ever changed.
    """

    offsets: np.ndarray  # int64, one more than there are problems
    sizes: np.ndarray  # int32, without the held-out rows
    gamma: np.ndarray  # multiplies the kernel's own
    rows: np.ndarray  # int32: each variable's row of the data
    linear: np.ndarray  # p
    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray  # a feasible β, which also fixes the sums
    second_group: np.ndarray  # bool
    groups: int = 1
    by_margin: bool = False  # the model divides β by half the gap between the groups' multipliers
    #: If set, the model puts rows on the margin on its positive side, by up to this much beyond rounding.
    frontier_slack: float | None = None
    is_merged: bool = False  # a variable may stand for several, among which its β will be shared out
    auxiliary: int = 0  # the last problems, such as calibration folds, that must not affect the others' plan
    primal: Primal | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def _hard_margins(self) -> np.ndarray:
        return np.logical_or.reduceat(np.isinf(self.upper) | np.isinf(self.lower), self.offsets[:-1])

    @cached_property
    def _largest_linear(self) -> np.ndarray:
        return np.maximum.reduceat(np.abs(self.linear), self.offsets[:-1])

    def primary(self) -> "Batch":
        return self.take(np.arange(len(self) - self.auxiliary))

    def row_counts(self) -> np.ndarray:
        """The rows that each problem trains on. A regression has two variables of each, side by side."""
        firsts = self.offsets[:-1]
        return self.sizes >> ((self.sizes > 1) & (self.rows[firsts] == self.rows[firsts + (self.sizes > 1)]))

    def hard_margins(self) -> np.ndarray:
        """Which problems have an infinite bound."""
        return self._hard_margins.copy()

    def largest_linear(self) -> np.ndarray:
        return self._largest_linear.copy()

    def variables(self, problems: np.ndarray) -> np.ndarray | slice:
        """Where the entries of some problems, in rising order, are in the flat arrays."""
        if problems[-1] - problems[0] + 1 == len(problems):
            return slice(self.offsets[problems[0]], self.offsets[problems[-1] + 1])
        return ranges(self.offsets[problems], self.lengths[problems])

    def take(self, problems: np.ndarray) -> "Batch":
        """Some of the problems, in rising order."""
        if len(problems) == len(self):
            return self
        variables = self.variables(problems)
        arrays = {name: getattr(self, name)[problems] for name in _BY_PROBLEM}
        arrays |= {name: getattr(self, name)[variables] for name in _BY_VARIABLE}
        return self._with(offsets_of(self.lengths[problems]), arrays)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Batches of one formulation over the same data, as one."""
        if len(batches) == 1:
            return batches[0]
        names = _BY_PROBLEM + _BY_VARIABLE
        arrays = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
        return batches[0]._with(offsets_of(np.concatenate([batch.lengths for batch in batches])), arrays)

    def holding_out(self, rows: np.ndarray, counts: np.ndarray) -> "Batch":
        """The same problems, each followed by its count of `rows` as further held-out rows."""
        offsets = self.offsets + offsets_of(counts)
        own = np.tile([True, False], len(self)).repeat(np.column_stack([self.lengths, counts]).ravel())
        arrays = {name: np.zeros(offsets[-1], getattr(self, name).dtype) for name in _BY_VARIABLE}
        for name, array in arrays.items():
            array[own] = getattr(self, name)
        arrays["rows"][~own] = rows
        return self._with(offsets, arrays)

    def keeping(self, wanted: np.ndarray) -> "Batch":
        """The same problems on the wanted variables alone, with no held-out rows."""
        kept = wanted & (self.lower < self.upper)
        sizes = np.add.reduceat(kept, self.offsets[:-1], dtype=np.int32)
        arrays = {name: getattr(self, name)[kept] for name in _BY_VARIABLE}
        return self._with(offsets_of(sizes), arrays | {"sizes": sizes})

    def _with(self, offsets: np.ndarray, arrays: dict[str, Any]) -> "Batch":
        return replace(self, offsets=offsets, auxiliary=0, **arrays)

    def held_out(self) -> np.ndarray:
        """Where the held-out rows are in the flat arrays."""
        return ranges(self.offsets[:-1] + self.sizes, self.lengths - self.sizes)
