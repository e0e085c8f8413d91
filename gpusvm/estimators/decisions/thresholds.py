"""A classifier's probabilities, and the decision value at which it changes class."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ...prediction import ClassDecoder, Decoder
from ..calibration import HeldOut, fit_sigmoids
from .rule import Findings, Rule

# Pairs of labels that say for themselves which is positive: the second.
_CONVENTIONS = ((0, 1), (-1, 1), ("false", "true"), ("no", "yes"), ("n", "y"), ("negative", "positive"))
_METRIC = re.compile(r"accuracy|balanced_accuracy|mcc|f\d{1,3}(\.\d+)?")
_TARGET = re.compile(r"(precision|recall) *>?= *(\d*\.?\d+)")
# Choices. A fit may leave rows that belong on the margin as far from it as its tol, up to the usual one.
_MOST_NOISE = 1e-3
# Real scores shrink with C times the rows' weight. Under this share of that, the rows' terms have cancelled.
_CANCELLED = 1e-6
# In margins. Scores that spread further come from a real model, such as one of a few categories.
_FAINT_SLOPE = 0.1


def _spelling(label: Any) -> str | float:
    text = str(label).strip().rstrip(".").casefold()
    with suppress(ValueError):
        return float(text)
    return text


def usual_positive(classes: Any, shares: np.ndarray) -> int:
    """Of two classes, the place of 1, true or yes, or else of the rarer."""
    spellings = [_spelling(label) for label in classes]
    for pair in _CONVENTIONS:
        if set(pair) == set(spellings):
            return spellings.index(pair[1])
    first, second = shares
    return 0 if 0 < first < second or first > second == 0 else 1


class Goal(NamedTuple):
    """A metric to maximise, or a precision or recall and its least value."""

    name: str
    least: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Goal":
        if _METRIC.fullmatch(name := text.strip().lower().replace("-", "_")):
            return cls(name)
        if (target := _TARGET.fullmatch(name)) and 0 < float(target[2]) <= 1:
            return cls(target[1], float(target[2]))
        raise ValueError(
            "threshold must be a number, a metric to maximise (f1, f2, f0.5, accuracy, balanced_accuracy "
            f"or mcc), or a share to reach, such as precision=0.9 or recall=0.9; got {text!r}."
        )


class _Cuts:
    """Each way to call one output's highest scores positive, from none of the rows to all."""

    def __init__(self, held_out: HeldOut, side: int) -> None:
        negated, places = np.unique(-side * held_out.decisions, return_inverse=True)
        ends = -np.concatenate([negated[:1] - 2, negated, negated[-1:] + 2])  # a margin's width beyond
        self.thresholds = side * (ends[1:] + ends[:-1]) / 2
        weights, is_member = held_out.weights / held_out.row_weight, side * held_out.targets > 0
        self.hits, self.false = (
            np.append(0, np.bincount(places, weights * rows).cumsum()) for rows in (is_member, ~is_member)
        )
        self.members, self.others = self.hits[-1], self.false[-1]

    def rates(self, misses: int = 0) -> dict[str, np.ndarray]:
        wholes = {"precision": self.hits + self.false, "recall": self.members}
        return {name: self.hits / (whole + misses) for name, whole in wholes.items()}

    def metric(self, name: str) -> np.ndarray:
        """Or something that rises with it."""
        hits, false, members, others = self.hits, self.false, self.members, self.others
        if name == "accuracy":
            return hits - false
        informedness = hits / members - false / others
        if name == "balanced_accuracy":
            return informedness
        if name == "mcc":
            return informedness / np.sqrt((hits + false) * ((members - hits) + (others - false)))
        return hits / (float(name[1:]) ** 2 * members + hits + false)

    def best(self, goal: Goal) -> dict[str, float]:
        reachable = np.inf
        if goal.least is None:
            merits = self.metric(goal.name)
            if np.isnan(merits).all():  # the label, or the model, is constant
                merits = self.metric("accuracy")
        else:
            # As in conformal prediction, a new row counts as a miss, so a few lucky rows reach nothing.
            rates = self.rates(misses=1)
            asked, (other,) = rates.pop(goal.name), rates.values()
            merits, reachable = np.where(asked >= goal.least, other, np.nan), asked.max()
        merits = np.nan_to_num(merits, nan=-np.inf)
        best = int(merits.argmax())  # of equals, the one with the fewest false positives
        figures = {name: rate[best] for name, rate in self.rates().items()}
        return {"threshold": self.thresholds[best], "reachable": reachable, **figures}


@dataclass(frozen=True)
class ClassRule(Rule):
    has_probabilities: bool
    threshold: Goal | float | None
    side: int  # the sign of the decision values that favour the positive class
    tol: float = 0.0
    C: float = np.inf

    @property
    def folds(self) -> int | None:
        """Two would be too unlike the model, but a threshold must leave the probabilities as they are."""
        return None if self.has_probabilities else 5

    def findings(self, held_out: HeldOut, outputs: int) -> Findings:
        held_out, is_constant = self._without_noise(held_out, outputs)
        found = {"is_constant": is_constant}
        if self.has_probabilities:
            found["sigmoids"] = fit_sigmoids(held_out, outputs)
        if isinstance(self.threshold, Goal):
            with np.errstate(divide="ignore", invalid="ignore"):
                cuts = [_Cuts(rows, self.side).best(self.threshold) for rows in held_out.by_output(outputs)]
            found |= {name: np.array([cut[name] for cut in cuts]) for name in cuts[0]}
        return found

    def _without_noise(self, held_out: HeldOut, outputs: int) -> tuple[HeldOut, np.ndarray]:
        """And which outputs are constant, though they have rows of both sides.

        Where the hinge loss is least at w = 0, every row is on one margin. What tells their values apart is
        then the solver's error, which differs from fold to fold.
        """
        owners, values = held_out.owners, held_out.decisions
        counts = np.maximum(np.bincount(owners, minlength=outputs), 1)
        margins = np.where(np.bincount(owners, values, outputs) > 0, 1.0, -1.0)[owners]
        distances = np.sqrt(np.bincount(owners, (values - margins) ** 2, outputs) / counts)
        reach = self.C * np.maximum(np.bincount(owners, held_out.weights, outputs), np.finfo(float).tiny)
        noise = np.minimum(min(self.tol, _MOST_NOISE), _CANCELLED * reach)
        # A fold or two may find a faint slope that the model lacks, so most rows of the other class decide.
        is_other = margins * held_out.targets < 0
        stranded = np.bincount(owners, is_other & (np.abs(values - margins) < noise[owners]), outputs)
        is_mostly = (2 * stranded > np.bincount(owners, is_other, outputs)) & (distances < _FAINT_SLOPE)
        is_constant = (distances < noise) | is_mostly
        members = np.bincount(owners, held_out.targets > 0, outputs)
        held_out = held_out._replace(decisions=np.where(is_constant[owners], margins, values))
        return held_out, is_constant & (members > 0) & (members < counts)

    def finished(
        self, decoder: ClassDecoder, intercepts: np.ndarray, found: Findings
    ) -> tuple[Decoder, np.ndarray]:
        sigmoids, thresholds = found.get("sigmoids"), decoder.thresholds
        if thresholds is None or self.threshold is None:
            return replace(decoder, sigmoids=sigmoids), intercepts
        if isinstance(self.threshold, Goal):
            self._require_reached(self.threshold, found, decoder)
            rates = np.column_stack([found["precision"], found["recall"]])
            thresholds = replace(thresholds, values=found["threshold"], rates=rates)
        elif sigmoids is None:
            thresholds = replace(thresholds, values=np.full(len(intercepts), self.side * self.threshold))
        else:
            slopes, offsets = sigmoids.T
            thresholds = replace(thresholds, values=(self.side * logit(self.threshold) - offsets) / slopes)
        return replace(decoder, sigmoids=sigmoids, thresholds=thresholds), intercepts

    def _require_reached(self, goal: Goal, found: Findings, decoder: ClassDecoder) -> None:
        reachable = np.where(found["is_constant"], -np.inf, found["reachable"])
        if goal.least is None or reachable[worst := int(reachable.argmin())] >= goal.least:
            return
        whose = f"label {worst}"
        if decoder.is_binary:
            whose = f"the class {decoder.classes.tolist()[self.side > 0]!r}"
        if found["is_constant"][worst]:
            raise ValueError(
                f"A {goal.name} of {goal.least:g} cannot be set for {whose}: the model is constant, with "
                "scores that differ by less than the fit's accuracy. Use class_weight='balanced', the "
                "squared hinge loss of a linear model, or a higher C with scaled features."
            )
        cure = "give more rows of it" if goal.name == "recall" else "train a better model, or on more rows"
        raise ValueError(
            f"A {goal.name} of {goal.least:g} is out of reach for {whose}: the held-out rows support at most "
            f"{np.floor(1e4 * reachable[worst]) / 1e4:g}. Ask for that or less, or {cure}."
        )
