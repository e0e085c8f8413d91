"""A model's predictions together with its scores and probabilities. Import this inside a command."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

import numpy as np
from sklearn.base import is_regressor

from ..files.models.steps import output_count, svm_input, svm_of
from .decisions import thresholds_of

Extra = Literal["score", "probability", "overruled"]


def column_names(
    model: Any, extras: Sequence[Extra], label_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """For the two results of `predict_with`. Raises a ValueError if the model lacks one of the `extras`."""
    count = output_count(model)
    labels = label_names or range(count if count > 1 else 0)
    names = [f"prediction_{label}" for label in labels] or ["prediction"]
    return names, [name for extra in extras for name in _extra_names(svm_of(model), extra, label_names)]


def _extra_names(svm: Any, extra: Extra, label_names: Sequence[str]) -> list[str]:
    if is_regressor(svm):
        raise ValueError("a regression model has only predictions; leave out --scores and --probabilities")
    if extra == "probability" and getattr(svm.model_.decoder, "sigmoids", None) is None:
        raise ValueError(
            "the model has no probabilities; train a classifier with --probability, or use --scores"
        )
    if extra == "score" and len(svm.model_.summaries) == 1:
        return ["score"]
    labels = label_names or svm.classes_.tolist()
    if extra == "score" and _scores_pairs(svm) and svm.model_.decoder.by_pairs:
        labels = [f"{first}_vs_{second}" for first, second in combinations(labels, 2)]
    return [f"{extra}_{label}" for label in labels]


def _scores_pairs(svm: Any) -> bool:
    return getattr(svm, "decision_function_shape", None) == "ovo"


def predict_with(model: Any, X: Any, extras: Sequence[Extra]) -> tuple[np.ndarray, np.ndarray | None]:
    """The predictions, and the `extras` side by side, from one pass over the support vectors."""
    if not extras:
        return model.predict(X), None
    svm = svm_of(model)
    fitted = svm.model_
    decoder = fitted.decoder

    def column(extra: Extra, values: np.ndarray) -> np.ndarray:
        if extra == "score":
            return decoder.scores(values, _scores_pairs(svm))
        return decoder.probabilities(values) if extra == "probability" else decoder.overruled(values)

    def convert(values: np.ndarray) -> np.ndarray:
        blocks = [column(extra, values) for extra in extras]
        return np.column_stack(blocks) if len(blocks) > 1 else blocks[0]

    break_ties = getattr(svm, "break_ties", False)
    return fitted.predict_with(
        svm_input(model, X), convert, break_ties, device=svm.device, memory_limit=svm.memory_limit
    )


def predict_with_overruled(
    model: Any, X: Any, extras: Sequence[Extra]
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """`predict_with`, and in how many rows a threshold goes against the class that the model favours."""
    if not thresholds_of(model):
        return *predict_with(model, X, extras), 0
    predictions, values = predict_with(model, X, [*extras, "overruled"])
    *columns, overruled = np.reshape(np.asarray(values), (len(predictions), -1)).T
    kept = np.column_stack(columns) if len(columns) > 1 else next(iter(columns), None)
    return predictions, kept, int(overruled.sum())
