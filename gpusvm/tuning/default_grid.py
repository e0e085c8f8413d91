"""A logarithmic grid that suits the data's scale."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from ..estimators.linear import LinearSVM
from ..estimators.training_input import TrainingInput, scale_gamma
from ..files.data.dataset import Dataset
from ..files.data.labels import target_spread
from ..files.models.steps import svm_of

_SAMPLE_ROWS = 2000
_NUS = [0.03, 0.06, 0.125, 0.25, 0.5]


def _powers_of_four(unit: float, lowest: int, highest: int) -> list[float]:
    """Times the power of two that is nearest to `unit`."""
    nearest = 2.0 ** round(math.log2(unit)) if 0 < unit < math.inf else 1.0
    return [nearest * 4.0**power for power in range(lowest, highest + 1)]


def _typical_gamma(model: Any, data: Dataset) -> float:
    """About what gamma="scale" comes to. It only places the grid, and no fit sees it."""
    X = data.X[:: math.ceil(data.n_rows / _SAMPLE_ROWS)]
    X = clone(model[:-1]).fit_transform(X) if isinstance(model, Pipeline) else X
    return scale_gamma(X.shape[1], TrainingInput(X, svm_of(model)).variance(np.arange(X.shape[0])))


def default_grid(model: Any, data: Dataset) -> dict[str, list[float]]:
    svm = svm_of(model)
    typical = 1.0 if svm.kernel == "precomputed" else _typical_gamma(model, data)
    # Coefficients grow with the targets, and shrink as the linear kernel's values grow.
    spread = target_spread(data.y, data.sample_weight) if is_regressor(svm) else 1.0
    cost_unit = svm.defaults_for(spread).get("C", 1.0) if is_regressor(svm) else 1.0
    costs = _powers_of_four(typical if svm.kernel == "linear" else 1.0, -1, 3 if is_regressor(svm) else 4)
    if getattr(svm, "penalty", None) == "l1":  # it grows with the weights, and not with their squares
        costs = _powers_of_four(math.sqrt(typical), -3, 2)
    gammas = {
        "rbf": _powers_of_four(typical, -3, 2),
        "laplace": _powers_of_four(math.sqrt(typical), -3, 1),
        "poly": _powers_of_four(typical, -2, 0),
        "sigmoid": _powers_of_four(typical, -3, 0),
    }
    grid = {
        "C": [cost_unit * cost for cost in costs],
        "nu": _NUS,
        "gamma": gammas.get(svm.kernel),
        "epsilon": [0.0 if isinstance(svm, LinearSVM) else spread / 16, spread / 4],
    }
    return {name: values for name, values in grid.items() if values and hasattr(svm, name)}
