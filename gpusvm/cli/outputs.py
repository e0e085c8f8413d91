"""A model's predictions together with its scores or probabilities. Import this inside a command."""

from functools import partial
from itertools import combinations
from typing import Any, Literal

import numpy as np
from sklearn.base import is_regressor

from ..files.models.steps import output_count, svm_input, svm_of

Extra = Literal["score", "probability"] | None


def column_names(model: Any, extra: Extra) -> tuple[list[str], list[str]]:
    """For the two results of `predict_with`. Raises a ValueError if the model has no such `extra`."""
    svm, count = svm_of(model), output_count(model)
    names = ["prediction"] if count == 1 else [f"prediction_{place}" for place in range(count)]
    if extra is None:
        return names, []
    if is_regressor(svm):
        raise ValueError("a regression model has only predictions; leave out --scores and --probabilities")
    if extra == "probability" and not len(getattr(svm, "probA_", ())):
        raise ValueError(
            "the model has no probabilities; train a classifier with --probability, or use --scores"
        )
    if extra == "score" and len(svm.intercept_) == 1:
        return names, ["score"]
    labels = svm.classes_.tolist()
    if extra == "score" and svm.decision_function_shape == "ovo" and svm.model_.decoder.by_pairs:
        labels = [f"{first}_vs_{second}" for first, second in combinations(labels, 2)]
    return names, [f"{extra}_{label}" for label in labels]


def predict_with(model: Any, X: Any, extra: Extra) -> tuple[np.ndarray, np.ndarray | None]:
    if extra is None:
        return model.predict(X), None
    svm = svm_of(model)
    fitted, by_pair = svm.model_, getattr(svm, "decision_function_shape", None) == "ovo"
    convert = (
        partial(fitted.decoder.scores, by_pair=by_pair) if extra == "score" else fitted.decoder.probabilities
    )
    break_ties = getattr(svm, "break_ties", False)
    return fitted.predict_with(
        svm_input(model, X), convert, break_ties, device=svm.device, memory_limit=svm.memory_limit
    )
