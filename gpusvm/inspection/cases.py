"""The training rows by their case of the KKT conditions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector

from ..files.data.dataset import rows_per_chunk
from ..files.data.tables.frames import is_frame
from ..files.errors import listed
from ..files.models.input_schema import encoder_of, schema_of
from ..files.models.steps import in_target_units, svm_input, svm_of, target_scalers
from ..matrices import checked_matrix
from ..solver import Ending
from .class_scores import comparable
from .margins import has_training_vectors, leads, margin_tolerance, tube_radius

#: Each in the order of a coefficient at 0, free and bounded.
MARGIN_CASES = ("outside the margin", "on the margin", "inside the margin", "misclassified")
TUBE_CASES = ("inside the tube", "on the tube", "outside the tube")
FRONTIER_CASES = ("inside the frontier", "on the frontier", "outside the frontier")

# Of a feature's largest value: the same data in float32 passes.
_ROUNDING = 1e-6


class NotTrainingData(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"this is not the model's training data: {reason}")


def kkt_cases(model: Any, X: Any, y: Any = None) -> pd.DataFrame:
    """The rows that `model` was trained on, worst first. Other rows, or another order, raise a ValueError.

    `model` is any that `gpusvm.save` takes. The index is a pandas X's own, or else the position from 0. The
    columns are `case`, `slack` (how far the row is past the margin, tube or frontier; negative where it is
    clear of it), `target` and `prediction`. With several outputs, a row's worst one counts.
    """
    svm, index = svm_of(model), X.index if isinstance(X, pd.DataFrame) else None
    if y is None and not is_outlier_detector(svm):
        raise ValueError("kkt_cases needs the training targets y.")
    features = svm_input(model, X)
    if not svm.model_.callable_kernel:
        features = checked_matrix(features)
    _require_training_rows(model, X, features)
    if is_outlier_detector(svm):
        values = _values(svm, features)[:, 0]
        slack = svm.model_.decoder.margin - values
        return _table(
            FRONTIER_CASES, _cases(svm, slack), slack, index, prediction=np.where(values > 0, 1, -1)
        )
    if len(y := np.asarray(y)) != svm.shape_fit_[0]:
        raise NotTrainingData(f"y has {len(y):,} rows, and X has {svm.shape_fit_[0]:,}")
    names, analyse = (MARGIN_CASES, _of_classes) if is_classifier(svm) else (TUBE_CASES, _of_values)
    cases, slack, predicted = analyse(model, features, y)
    return _table(names, cases, slack, index, target=y, prediction=predicted)


def _table(
    names: tuple[str, ...], cases: np.ndarray, slack: np.ndarray, index: Any, **more: np.ndarray
) -> Any:
    columns = {"case": pd.Categorical.from_codes(cases, names, ordered=True), "slack": slack}
    columns |= {name: values if values.ndim == 1 else values.tolist() for name, values in more.items()}
    return pd.DataFrame(columns, index).iloc[np.lexsort((-slack, -cases))]


def _values(svm: Any, features: Any) -> np.ndarray:
    return svm.model_.map_values(features, np.asarray, device=svm.device, memory_limit=svm.memory_limit)


def _cases(svm: Any, slack: np.ndarray) -> np.ndarray:
    """0, 1 or 2. Within the fit's tolerance of the margin, the row's coefficient decides."""
    by_coefficient = np.ones(len(slack), int)
    if has_training_vectors(svm):
        by_coefficient[:] = 0
        by_coefficient[svm.model_.support] = 1 + svm.model_.bounded
    return np.where(np.abs(slack) <= margin_tolerance(svm), by_coefficient, 2 * (slack > 0))


def _of_classes(model: Any, features: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    svm = svm_of(model)
    fitted, done = svm.model_, 0
    if fitted.decoder.scheme == "multilabel":
        places = (y == 1).astype(int)
    else:
        y = y.ravel()
        places = pd.Index(comparable(svm.classes_)).get_indexer(comparable(y))
        if (places < 0).any():
            raise NotTrainingData(f"it has the labels {listed(np.unique(y[places < 0]).tolist())}")
        by_class = np.arange(len(fitted.support_counts)).repeat(fitted.support_counts)
        if has_training_vectors(svm) and (places[fitted.support] != by_class).any():
            raise NotTrainingData("its labels have changed")

    def slack_of(values: np.ndarray) -> np.ndarray:
        nonlocal done
        return 1 - leads(fitted.decoder, values, places[done : (done := done + len(values))])

    predicted, slack = fitted.predict_with(
        features,
        slack_of,
        getattr(svm, "break_ties", False),
        device=svm.device,
        memory_limit=svm.memory_limit,
    )
    is_wrong = (comparable(predicted) != comparable(y)).reshape(len(y), -1).any(axis=1)
    if fitted.decoder.thresholds:  # the cases are those of the problem, whose boundary is at 0
        is_wrong = slack > 1
    _require_vectors_on_margin(svm, slack if fitted.expansion.kernel is None else None)
    return np.where(is_wrong, 3, _cases(svm, slack)), slack, predicted


def _of_values(model: Any, features: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    svm, targets = svm_of(model), y.astype(np.float64).reshape(len(y), -1)
    for scaler in reversed(target_scalers(model)):
        targets = scaler.transform(targets)
    values = _values(svm, features)
    errors = np.abs(targets - values)
    excess = errors - tube_radius(svm, errors, is_training=True)
    _require_vectors_on_margin(svm, excess.max(axis=1))
    in_units = in_target_units(model, excess) - in_target_units(model, np.zeros_like(excess))
    predicted = in_target_units(model, values).reshape(y.shape)
    return _cases(svm, excess.max(axis=1)), in_units.max(axis=1), predicted


def _require_vectors_on_margin(svm: Any, slack: np.ndarray | None) -> None:
    """The check of what a model does not keep: a regression's targets, and a precomputed kernel's rows."""
    if slack is not None and has_training_vectors(svm) and svm.model_.ending == Ending.CONVERGED:
        slack = slack[svm.model_.support]
        if (np.where(svm.model_.bounded, -slack, np.abs(slack)) > 2 * margin_tolerance(svm)).any():
            raise NotTrainingData("its targets or values have changed")


def _require_training_rows(model: Any, X: Any, features: Any) -> None:
    svm = svm_of(model)
    fitted = svm.model_
    if fitted.ending == Ending.IMPORTED:
        raise ValueError(
            "A model from a LIBSVM file has no record of its training rows. Train it with gpusvm."
        )
    count = features.shape[0] if hasattr(features, "shape") else len(features)
    if count != fitted.shape[0]:
        raise NotTrainingData(f"it has {count:,} rows, and training had {fitted.shape[0]:,}")
    if fitted.expansion.kernel is None:
        return
    if features.shape[1] != fitted.shape[1]:
        raise NotTrainingData(f"it has {features.shape[1]:,} features, and training had {fitted.shape[1]:,}")
    kept = np.flatnonzero(fitted.support >= 0)
    step = rows_per_chunk(fitted.expansion.vectors.size / max(len(fitted.support), 1))
    for first in range(0, len(kept), step):
        some = kept[first : first + step]
        if _differ(features[fitted.support[some]], fitted.expansion.vectors[some]):
            raise NotTrainingData("its values differ, or its rows are in another order")
    if fitted.has_weights_alone:
        _require_training_means(model, X)


def _require_training_means(model: Any, X: Any) -> None:
    """A model of weights keeps no rows, but that of a file or a frame knows the features' means."""
    if (schema := schema_of(model)) and schema.fill_values:
        if (encoder := encoder_of(model)) and is_frame(X):
            X = encoder.inverse_transform(encoder.transform(X))
        numeric = schema.numeric_features if schema.columns else slice(None)
        numbers = X[:, numeric].toarray() if sparse.issparse(X) else np.asarray(X, np.float64)[:, numeric]
        shifts = np.nan_to_num(numbers - np.array(schema.fill_values)[numeric])
        if (np.abs(shifts.mean(axis=0)) > _ROUNDING * np.abs(np.nan_to_num(numbers)).max(axis=0)).any():
            raise NotTrainingData("its values differ")


def _differ(rows: Any, vectors: Any) -> bool:
    rows, vectors = sparse.csr_array(rows), sparse.csr_array(vectors)
    differences, sizes = (abs(matrix).max(axis=0) for matrix in (rows - vectors, vectors))
    return bool(((differences - _ROUNDING * sizes).data > 0).any())
