"""From decision values, as rows x outputs, to a model's answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit

from ..solver.batch import offsets_of
from .coupling import couple, couple_code

#: LIBSVM's, which keeps the coupling regular.
LEAST_CHANCE = 1e-7
#: So that 9 rows support a coverage of 0.9, however their weights round.
COVERAGE_ROUNDING = 1 - 1e-12
# From this many classes, one class's pairs are quicker to pick out than all are to read. An estimate.
_MANY_CLASSES = 20

#: Lists the rows whose prediction could change, were each value off by up to its output's error times its
#: row's factor. A decoder has none if its predictions need more than signs.
OpenRows = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _with_open_signs(values: np.ndarray, errors: np.ndarray, row_factors: np.ndarray) -> np.ndarray:
    least = (np.abs(values) / errors).min(axis=1)
    return np.flatnonzero(~((least > row_factors) & np.isfinite(values.sum(axis=1))))


@dataclass(frozen=True)
class ValueDecoder:
    """Regression. The arrays are outputs x steps, and rise: how often a target is within each radius."""

    radii: np.ndarray | None = None
    coverages: np.ndarray | None = None

    open_rows = None

    def predict(self, values: np.ndarray, break_ties: bool = False) -> np.ndarray:
        return values[:, 0] if values.shape[1] == 1 else values

    def scores(self, values: np.ndarray, by_pair: bool = False) -> np.ndarray:
        return self.predict(values)

    @property
    def usual_coverage(self) -> float | None:
        """0.9, or what a few rows support. None without intervals."""
        return None if self.coverages is None else min(0.9, float(self.coverages[:, -1].min()))

    def radius(self, coverage: float) -> np.ndarray:
        """For each output, half the width of its interval."""
        if self.radii is None or self.coverages is None:
            raise ValueError("The model has no intervals. Train a regressor with intervals=True.")
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, such as 0.9; got {coverage!r}.")
        is_enough = self.coverages >= coverage * COVERAGE_ROUNDING
        if not is_enough[:, -1].all():
            raise ValueError(
                f"A coverage of {coverage} is out of reach: the held-out rows support at most "
                f"{np.floor(1e6 * self.coverages[:, -1].min()) / 1e6:g}. Ask for less, or train on more rows."
            )
        return self.radii[np.arange(len(is_enough)), is_enough.argmax(axis=1)]

    def intervals(self, values: np.ndarray, coverage: float) -> np.ndarray:
        """The shape of `predict`, and then the lower and the upper end."""
        radius = self.radius(coverage)
        return np.stack([self.predict(values - radius), self.predict(values + radius)], axis=-1)


@dataclass(frozen=True)
class OutlierDecoder:
    """1 for an inlier and -1 for an outlier."""

    margin: float = 0.0  # the decision value of the free vectors: not 0 once the frontier has been moved

    open_rows = staticmethod(_with_open_signs)

    def predict(self, values: np.ndarray, break_ties: bool = False) -> np.ndarray:
        return np.where(values[:, 0] > 0, 1, -1)

    def scores(self, values: np.ndarray, by_pair: bool = False) -> np.ndarray:
        return values[:, 0]


@dataclass(frozen=True)
class Thresholds:
    """Of two classes, or of each label."""

    values: np.ndarray  # by output: the decision value at which the prediction changes
    positive: int  # the place of the positive class among the two; 1 for labels
    rates: np.ndarray | None = None  # outputs x 2: the precision and recall on held-out rows, if chosen there

    @property
    def side(self) -> int:
        """The sign of the decision values that favour the positive class."""
        return 2 * self.positive - 1


@dataclass(frozen=True)
class ClassDecoder:
    """`scheme` is "ovo", "dag", "ovr", "ecoc" or "multilabel". Two classes are always "ovo"."""

    scheme: str
    classes: np.ndarray  # for "multilabel", the column numbers
    class_weights: np.ndarray
    absent: np.ndarray  # classes with no weight, which are never predicted
    code: np.ndarray  # the code book of "ovr" and "ecoc"; otherwise empty
    sigmoids: np.ndarray | None = None  # outputs x 2: P(positive) = expit(slope · decision + offset)
    zero_is_first: bool = False  # of two classes, the one that a decision value of 0 predicts
    thresholds: Thresholds | None = None  # they move the predictions alone

    @property
    def by_pairs(self) -> bool:
        return self.scheme in ("ovo", "dag")

    @property
    def is_binary(self) -> bool:
        return self.by_pairs and len(self.classes) == 2

    @cached_property
    def _pair_starts(self) -> np.ndarray:
        """The output of pair (i, i + 1); that of (i, j) is j − i − 1 further on."""
        return offsets_of(np.arange(len(self.classes) - 1, 0, -1))

    def _tally(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """For each class, the sum of its pairs' values where it is first less the sum where it is second."""
        totals: np.ndarray = np.zeros((len(self.classes), len(values)), dtype)
        for first, (start, end) in enumerate(zip(self._pair_starts[:-1], self._pair_starts[1:], strict=True)):
            totals[first] += values.T[start:end].sum(axis=0, dtype=dtype)
            totals[first + 1 :] -= values.T[start:end]
        return totals.T

    def _votes(self, first_wins: np.ndarray) -> np.ndarray:
        return self._tally(first_wins, np.int16) + np.arange(len(self.classes))

    def _comparisons_survived(self, values: np.ndarray) -> np.ndarray:
        """The decision DAG: k − 1 times, of the first and the last remaining class the loser is dropped."""
        count, classes = len(values), len(self.classes)
        every, low, high = np.arange(count), np.zeros(count, int), np.full(count, classes - 1)
        survived = np.full((count, classes), classes - 1.0)
        for comparison in range(classes - 1):
            low_wins = values[every, self._pair_starts[low] + high - low - 1] > 0
            survived[every, np.where(low_wins, high, low)] = comparison
            low, high = low + ~low_wins, high - low_wins
        return survived

    @property
    def open_rows(self) -> OpenRows | None:
        if self.by_pairs and not self.is_binary:
            return self._with_open_vote
        return self._with_open_side if self.is_binary or self.scheme == "multilabel" else None

    def _past_thresholds(self, values: Any) -> Any:
        return values - self.thresholds.values if self.thresholds else values

    def _with_open_side(self, values: np.ndarray, errors: np.ndarray, row_factors: np.ndarray) -> np.ndarray:
        return _with_open_signs(self._past_thresholds(values), errors, row_factors)

    def _with_open_vote(self, values: np.ndarray, errors: np.ndarray, row_factors: np.ndarray) -> np.ndarray:
        """Either test settles a row, and the cheaper goes first."""
        tests = _with_open_signs, self._with_open_winner
        first, second = tests if len(self.classes) < _MANY_CLASSES else tests[::-1]
        rows = first(values, errors, row_factors)
        return rows[second(values[rows], errors, row_factors[rows])]

    def _with_open_winner(
        self, values: np.ndarray, errors: np.ndarray, row_factors: np.ndarray
    ) -> np.ndarray:
        """A class that surely beats every other wins, whatever the signs between the others."""
        winners = self._comparisons_survived(values).argmax(axis=1)[:, None]
        others = np.arange(len(self.classes) - 1)
        others = others + (others >= winners)
        pairs = self._pair_starts[np.minimum(winners, others)] + np.abs(winners - others) - 1
        leads = np.take_along_axis(values, pairs, axis=1) * np.sign(others - winners) / errors[pairs]
        return np.flatnonzero(~((leads > row_factors[:, None]) & np.isfinite(leads)).all(axis=1))

    def scores(self, values: np.ndarray, by_pair: bool = False) -> np.ndarray:
        """Rows x classes, greatest for the likeliest. Two classes have one score, for the second."""
        if self.is_binary:
            return values[:, 0]
        if self.scheme == "multilabel" or (by_pair and self.by_pairs):
            return values
        if self.scheme == "dag":
            return self._comparisons_survived(values)
        if self.scheme == "ovo":  # votes, and less than a third of a vote by confidence to break ties
            confidence = self._tally(values, np.float64)
            return self._votes(values >= 0) + confidence / (3 * (np.abs(confidence) + 1))
        if self.scheme == "ecoc":  # less the mean hinge loss against each class's code word
            losses = np.maximum(1 - values, 0) @ (self.code.T > 0) + np.maximum(1 + values, 0) @ (
                self.code.T < 0
            )
            values = -losses / self.code.shape[1]
        if not self.absent.any():
            return values
        return np.where(self.absent, values.min(axis=1, keepdims=True) - 1, values)

    def predict(self, values: Any, break_ties: bool = False) -> np.ndarray:
        values = self._past_thresholds(values)
        if self.scheme == "multilabel":
            return (values > 0).astype(int)
        if self.is_binary:
            is_second = values[:, 0] > 0 if self.zero_is_first else values[:, 0] >= 0
            return self.classes[is_second.astype(np.intp)]
        scores = self._votes(values > 0) if self.scheme == "ovo" and not break_ties else self.scores(values)
        return self.classes[scores.argmax(axis=1)]

    def least_positive_scores(self) -> np.ndarray:
        """The thresholds as the positive class's probability or, with none, its decision value."""
        assert self.thresholds
        values, side = self.thresholds.values, self.thresholds.side
        if self.sigmoids is None:
            return side * values + 0.0
        return expit(side * (values * self.sigmoids[:, 0] + self.sigmoids[:, 1]))

    def overruled(self, values: np.ndarray) -> np.ndarray:
        """The rows where a threshold goes against the probabilities or, with none, the decision's sign."""
        leanings = values if self.sigmoids is None else values * self.sigmoids[:, 0] + self.sigmoids[:, 1]
        return (leanings * self._past_thresholds(values) < 0).any(axis=1)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        assert self.sigmoids is not None
        logits = values * self.sigmoids[:, 0] + self.sigmoids[:, 1]
        if self.is_binary:
            return expit(logits * [-1.0, 1.0])
        chances = np.clip(expit(logits), LEAST_CHANCE, 1 - LEAST_CHANCE)
        if self.scheme == "multilabel":
            return chances
        present = ~self.absent
        if self.by_pairs:
            among_present = np.outer(present, present)[np.triu_indices(len(present), 1)]
            shares = couple(chances[:, among_present], int(present.sum()))
        elif self.scheme == "ovr":
            shares = chances[:, present] / chances[:, present].sum(axis=1, keepdims=True)
        else:
            shares = couple_code(chances, self.code[present])
        probabilities = np.zeros((len(values), len(present)))
        probabilities[:, present] = shares
        return probabilities


Decoder = ClassDecoder | ValueDecoder | OutlierDecoder
