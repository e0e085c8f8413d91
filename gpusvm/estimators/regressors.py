"""SVR and NuSVR."""

from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from .. import problems
from ..problems import Tasks
from ..sklearn_compat import Interval
from ..solver import Batch
from .base import C_RANGE, NU_RANGE, BaseSVM
from .plan import Plan
from .schemes import column_tasks
from .source import Source
from .targets import checked_targets


class BaseRegressor(RegressorMixin, BaseSVM):
    C: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _plan(self, source: Source, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        targets, gamma, keep = checked_targets(y, len(rows)), self._gamma_for(source, rows), weights > 0
        lengths, tasks = column_tasks(
            rows[keep], len(targets), lambda some: (targets[some, keep], weights[keep])
        )
        return Plan(gamma, 2 * lengths, tasks, partial(self._formulate, gamma=gamma))

    def predict(self, X: Any) -> np.ndarray:
        return self._map_values(X, lambda values: values[:, 0] if values.shape[1] == 1 else values)


class SVR(BaseRegressor):
    """ε-support vector regression: `sklearn.svm.SVR`, with the further parameters of `SVC`.

    A y with several columns trains one model for each, together, or spread by `n_jobs`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "C": C_RANGE,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }
    epsilon: float

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale", coef0: float = 0.0,
        tol: float = 1e-3, C: float = 1.0, epsilon: float = 0.1, shrinking: bool = True,
        cache_size: float = 200, verbose: bool = False, max_iter: int = -1, device: str = "auto",
        max_time: float | None = None, memory_limit: int | str | None = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.epsilon_svr(tasks, gamma, self.C, self.epsilon)


class NuSVR(BaseRegressor):
    """ν-support vector regression: `sklearn.svm.NuSVR`, with the further parameters of `SVR`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],  # the sum of the coefficients is fixed by C
        "nu": NU_RANGE,
    }
    nu: float

    def __init__(
        self, *, nu: float = 0.5, C: float = 1.0, kernel: Any = "rbf", degree: int = 3,
        gamma: str | float = "scale", coef0: float = 0.0, shrinking: bool = True, tol: float = 1e-3,
        cache_size: float = 200, verbose: bool = False, max_iter: int = -1, device: str = "auto",
        max_time: float | None = None, memory_limit: int | str | None = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.nu_svr(tasks, gamma, self.C, self.nu)
