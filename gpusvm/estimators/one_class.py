"""OneClassSVM."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from .. import problems
from ..problems import Tasks
from ..solver import Batch
from .base import NU_RANGE, BaseSVM
from .plan import Plan
from .schemes import column_tasks
from .source import Source


class OneClassSVM(OutlierMixin, BaseSVM):
    """Novelty detection: `sklearn.svm.OneClassSVM`, with the further parameters of `SVC`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "nu": NU_RANGE,
    }
    _sums_are_zero = False
    nu: float

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale", coef0: float = 0.0,
        tol: float = 1e-3, nu: float = 0.5, shrinking: bool = True, cache_size: float = 200,
        verbose: bool = False, max_iter: int = -1, device: str = "auto", max_time: float | None = None,
        memory_limit: int | str | None = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _plan(self, source: Source, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        gamma, keep = self._gamma_for(source, rows), weights > 0
        lengths, tasks = column_tasks(rows[keep], 1, lambda _: (np.ones((1, keep.sum())), weights[keep]))
        return Plan(gamma, lengths, tasks, partial(self._formulate, gamma=gamma))

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.one_class(tasks, gamma, self.nu, self.tol)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X; y is ignored."""
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> np.ndarray:
        return -self.intercept_

    @offset_.setter
    def offset_(self, value: Any) -> None:
        self.intercept_ = np.negative(value)

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive for an inlier."""
        return self._map_values(X, lambda values: values[:, 0])

    def score_samples(self, X: Any) -> np.ndarray:
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """1 for an inlier and -1 for an outlier."""
        return self._map_values(X, lambda values: np.where(values[:, 0] > 0, 1, -1), signs_only=True)
