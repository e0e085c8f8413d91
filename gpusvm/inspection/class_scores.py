"""Each class against the rest: what precision, recall and the areas under curves are computed from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import metrics

from ..estimators.decisions.thresholds import usual_positive
from ..files.data.labels import find_label
from ..files.errors import listed, quoted


def comparable(labels: Any) -> np.ndarray:
    """NumPy sorts text only where it is of one type."""
    labels = np.asarray(labels)
    return labels.astype(str) if labels.dtype.kind in "OS" else labels


@dataclass(frozen=True)
class ClassScores:
    """The arrays are rows x classes, or rows x labels."""

    classes: list[Any]
    members: np.ndarray
    chosen: np.ndarray
    scores: np.ndarray  # greater for a likelier member
    weights: np.ndarray | None = None
    is_multilabel: bool = False

    @classmethod
    def of(cls, classes: Any, y: Any, predicted: Any, scores: np.ndarray, weights: Any = None) -> Self:
        """`scores` has a column for each of the model's `classes`, or is that of the second of two."""
        classes, y, predicted = map(comparable, (classes, y, predicted))
        if y.ndim == 2:
            return cls(classes.tolist(), y == 1, predicted == 1, scores, weights, is_multilabel=True)
        scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])[:, -len(classes) :]
        return cls(classes.tolist(), y[:, None] == classes, predicted[:, None] == classes, scores, weights)

    def totals(self, marks: np.ndarray) -> np.ndarray:
        """By class, the number or the weight of the marked rows."""
        return marks.sum(axis=0) if self.weights is None else self.weights @ marks

    @property
    def shares(self) -> np.ndarray:
        """By class. It is the precision of guessing."""
        return np.average(self.members, axis=0, weights=self.weights)

    def positive(self, named: Any = None) -> int | None:
        """The place of the class `named`. By default, of two classes: 1, true or yes, or else the rarer."""
        if named is not None:
            if (label := find_label(named, self.classes)) is None:
                raise ValueError(f"the positive class {quoted(named)} is not one of {listed(self.classes)}")
            return self.classes.index(label)
        if len(self.classes) != 2 or self.is_multilabel:
            return None
        return usual_positive(self.classes, self.shares)

    def areas(self, curve: str) -> np.ndarray:
        """By class, "roc_auc" or "pr_auc". It is NaN unless the rows have both members and others."""
        area = {"roc_auc": metrics.roc_auc_score, "pr_auc": metrics.average_precision_score}[curve]
        return np.array(
            [
                area(members, scores, sample_weight=self.weights) if 0 < share < 1 else np.nan
                for members, scores, share in zip(self.members.T, self.scores.T, self.shares, strict=True)
            ]
        )

    def rates(self, pooled: bool = False) -> dict[str, np.ndarray]:
        """Precision, recall and F1 by class, or of all together. They are NaN where they divide by 0."""
        counts = np.array([*map(self.totals, (self.members & self.chosen, self.chosen, self.members))])
        hits, chosen, members = counts.sum(axis=1) if pooled else counts
        with np.errstate(invalid="ignore"):
            return {"precision": hits / chosen, "recall": hits / members, "f1": 2 * hits / (chosen + members)}
