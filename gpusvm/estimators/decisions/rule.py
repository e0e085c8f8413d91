"""The step from held-out decision values to a finished decoder, for plain fits, searches and partitions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...prediction import Decoder
from ..calibration import HeldOut

#: Arrays with an entry for each of some outputs. They stand in for the held-out rows, which may be many.
Findings = dict[str, np.ndarray]


def joined_findings(parts: Sequence[Findings]) -> Findings:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Rule:
    """Decides nothing. `findings` may be of a sample that is later outgrown, so only `finished` raises."""

    #: Whether the model's intercepts come from the folds' sums, which must then be exact however small.
    moves_intercepts: ClassVar[bool] = False

    @property
    def folds(self) -> int | None:
        """None leaves it to `calibration.fold_count`, as a fit over partitions always does."""
        return None

    @property
    def least_rows(self) -> int:
        return 0

    def require_rows(self, count: int) -> None:
        """Raise a ValueError if they are fewer than `least_rows`."""

    def aligned(self, scales: np.ndarray, intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each problem, the outputs first: what turns its Kβ into the values that `findings` takes."""
        return scales, intercepts

    def findings(self, held_out: HeldOut, outputs: int) -> Findings:
        return {}

    def finished(self, decoder: Any, intercepts: np.ndarray, found: Findings) -> tuple[Decoder, np.ndarray]:
        """The model's decoder and intercepts. A ValueError says what can be had instead of what was asked."""
        return decoder, intercepts
