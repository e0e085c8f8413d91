"""Prediction intervals by conformal prediction: the folds' errors say how far a new target may be."""

from dataclasses import dataclass

import numpy as np

from ...prediction import Decoder, ValueDecoder
from ..calibration import HeldOut
from .rule import Findings, Rule

# The share of rows that an interval misses is rounded down by at most this factor, which bounds a model's
# size: a million errors are kept as 4,300.
_STEP = 1.002


def _kept_ranks(count: int) -> np.ndarray:
    """Rising, and ever denser towards the greatest."""
    from_top = np.geomspace(1, count, int(np.log(count) / np.log(_STEP)) + 2).round().astype(int)
    return count - np.unique(from_top)[::-1]


@dataclass(frozen=True)
class IntervalRule(Rule):
    @property
    def least_rows(self) -> int:
        return 2

    def require_rows(self, count: int) -> None:
        if count < self.least_rows:
            raise ValueError("intervals need rows to hold out, and there is only 1 sample. Give more rows.")

    def findings(self, held_out: HeldOut, outputs: int) -> Findings:
        radii, coverages = [], []
        for rows in held_out.by_output(outputs):
            errors = np.abs(rows.targets - rows.decisions)
            distinct, shares = rows.shares_up_to(errors)
            radii.append(np.sort(errors)[_kept_ranks(len(errors))])
            coverages.append(shares[distinct.searchsorted(radii[-1])])
        return {"radii": np.array(radii), "coverages": np.array(coverages)}

    def finished(
        self, decoder: ValueDecoder, intercepts: np.ndarray, found: Findings
    ) -> tuple[Decoder, np.ndarray]:
        return ValueDecoder(found["radii"], found["coverages"]), intercepts
