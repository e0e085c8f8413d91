"""A one-class model's frontier, moved to leave out a given share of new rows."""

import math
from dataclasses import dataclass

import numpy as np

from ...prediction import Decoder, OutlierDecoder
from ..calibration import HeldOut
from .rule import Findings, Rule

# Smaller scores are sums of kernel values that have underflowed, and are in no order.
_LEAST_SCORE = 1e-250
# Between the offsets of a fold and the model. For want of rows alone it is at most 1.5.
_MOST_RATIO = 3
# Where w is 0, the solver leaves the offset about one tol under 0.
_NOISE = 10


@dataclass(frozen=True)
class FalseAlarmRule(Rule):
    """A score is a decision value without its intercept."""

    rate: float
    tol: float
    is_by_distance: bool  # the kernel; under any other, an offset of about 0 means that w is noise too

    moves_intercepts = True

    @property
    def folds(self) -> int:
        """A fold has fewer rows than the model, so new rows lie further from them. More folds lessen that."""
        return 10

    @property
    def least_rows(self) -> int:
        return max(math.ceil(1 / self.rate - 1), 2)

    def require_rows(self, count: int) -> None:
        if count < self.least_rows:
            raise ValueError(
                f"false_alarm_rate={self.rate:g} needs at least {self.least_rows:,} rows, and there are "
                f"{count:,}. Give more rows, or ask for {_rounded_up(1 / (count + 1))} or more."
            )

    def aligned(self, scales: np.ndarray, intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores crowd about their problem's offset, which is therefore their unit, unless it is noise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = intercepts[0] / intercepts
        is_noise = (intercepts >= 0) & (intercepts < _NOISE * self.tol)
        if is_noise.any() or not ((ratios > 1 / _MOST_RATIO) & (ratios < _MOST_RATIO)).all():
            ratios[:] = 1 if self.is_by_distance else np.nan
        return scales * ratios, np.zeros(len(scales))

    def findings(self, held_out: HeldOut, outputs: int) -> Findings:
        (rows,) = held_out.by_output(outputs)
        # Remote rows score 0 by distance, so the frontier must stay above that, whatever a basis makes of it.
        scores, shares = rows.shares_up_to(
            np.maximum(rows.decisions, _LEAST_SCORE if self.is_by_distance else -np.inf)
        )
        allowed = max(int(np.searchsorted(shares, self.rate * (1 + 1e-9), "right")), 1)
        return {"score": scores[allowed - 1 : allowed], "least_rate": shares[:1], "highest": scores[-1:]}

    def finished(
        self, decoder: OutlierDecoder, intercepts: np.ndarray, found: Findings
    ) -> tuple[Decoder, np.ndarray]:
        (score,), (least_rate,) = found["score"], found["least_rate"]
        if np.isnan(found["highest"][0]):
            raise ValueError(
                "false_alarm_rate cannot be held: with this kernel the rows surround the origin, so there "
                "is no frontier to move. Use kernel='rbf'."
            )
        if least_rate > self.rate * (1 + 1e-9):
            cause, cure = "the lowest held-out score has that share of the rows' weight", "Give more rows"
            if score == _LEAST_SCORE:
                cause = "that share of new rows is too far from the vectors to have a score"
                cure = "Lower gamma or raise any max_vectors, or scale the features"
            raise ValueError(
                f"false_alarm_rate={self.rate:g} is out of reach, and the least is "
                f"{_rounded_up(least_rate)}: {cause}. {cure}."
            )
        return OutlierDecoder(margin=float(-intercepts[0] - score)), np.array([-score])


def _rounded_up(share: float) -> str:
    unit = 10.0 ** (math.floor(math.log10(share)) - 1)
    return f"{math.ceil(share / unit - 1e-9) * unit:.2g}"
