"""A problem's rows in pieces. The solver sees only their sums, so a piece may be on another machine."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..batch import Batch
from .features import Features, Losses
from .near import Iterate, NearSet, Screen


class Survey(NamedTuple):
    """Sums over each problem's variables."""

    counts: np.ndarray  # x 2: of those with a positive bound, and with a negative
    costs: np.ndarray  # x 2: their Σ|bound|
    sizes: np.ndarray  # Σ|bound·linear|
    totals: np.ndarray  # x 2: the sums of β that the positive and the negative ones start with


class Piece:
    """Some rows, and the variables of every problem on them.

    Each method's result follows from its arguments alone, but for rounding. The near set only saves time: it
    is kept if it takes at most `room` bytes, and is otherwise made again from what `load` gives.
    """

    def __init__(self, load: Callable[[], tuple[Features, Batch]], room: float) -> None:
        self._load, self._room = load, room
        self._near: NearSet | None = None

    def _near_set(self, screen: Screen, iterate: Iterate) -> NearSet:
        if self._near and self._near.screen.number == screen.number and self._near.can_reach(iterate):
            return self._near
        self._near = None  # before the next is made
        features, batch = self._load()
        near = NearSet(features, Losses.of(batch), screen)
        self._near = near if near.bytes <= self._room else None
        near.keeps_curvature = near.bytes + 8 * screen.weights.size * screen.weights.shape[1] <= self._room
        return near

    def survey(self) -> Survey:
        batch = self._load()[1]
        losses = Losses.of(batch)
        costs, sides = np.abs(losses.bounds), (losses.bounds > 0, losses.bounds < 0)
        totals = np.zeros((len(batch), 2))
        if batch.start.any():
            totals = np.column_stack([losses.totals(batch.start * side) for side in sides])
        counts = np.column_stack([losses.totals(side) for side in sides])
        both, difference = losses.totals(costs), losses.totals(losses.bounds)
        by_side = np.column_stack([both + difference, both - difference]) / 2 * (counts > 0)
        return Survey(counts, by_side, losses.totals(costs * np.abs(losses.linear)), totals)

    def ask(self, method: Callable[..., Any], screen: Screen, iterate: Iterate, *arguments: Any) -> Any:
        """Call a method of `NearSet`."""
        return method(self._near_set(screen, iterate), iterate, *arguments)


class Pieces(Protocol):
    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """The sum over the pieces, in their order, of `method(piece, *arguments)`."""


def added(left: Any, right: Any) -> Any:
    """Arrays, or named tuples of them."""
    return type(left)(*map(np.add, left, right)) if isinstance(left, tuple) else left + right


class LocalPieces:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return reduce(added, (method(piece, *arguments) for piece in self._pieces))
