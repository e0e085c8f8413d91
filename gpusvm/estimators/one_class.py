"""OneClassSVM."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from .. import problems
from ..prediction import Decoder, OutlierDecoder
from ..problems import Tasks
from ..sklearn_compat import Interval
from ..solver import Batch
from .decisions.false_alarms import FalseAlarmRule
from .decisions.rule import Rule
from .kernel_base import NU_RANGE, KernelSVM
from .outline import Outline, Tally


class OneClassSVM(OutlierMixin, KernelSVM):
    """Novelty detection: `sklearn.svm.OneClassSVM`, with the further parameters of `SVC`.

    `false_alarm_rate` moves `offset_`, so that this share of new rows like the training rows are outliers.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelSVM._parameter_constraints,
        "nu": NU_RANGE,
        "false_alarm_rate": [Interval(Real, 0.0, 1.0, closed="neither"), None],
    }
    _sums_are_zero = False
    nu: float
    false_alarm_rate: float | None

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale", coef0: float = 0.0,
        tol: float = 1e-3, nu: float = 0.5, shrinking: bool = True, cache_size: float = 200,
        verbose: bool = False, max_iter: int = -1, device: str = "auto", max_time: float | None = None,
        memory_limit: int | str | None = None, n_jobs: int | None = None,
        warm_start: bool = False, max_vectors: int | None = None, false_alarm_rate: float | None = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    @property
    def _holds_out(self) -> bool:
        return self.false_alarm_rate is not None

    def _rule(self, decoder: Decoder) -> Rule:
        if self.false_alarm_rate is None:
            return Rule()
        kernel = self._data_options().kernel
        return FalseAlarmRule(
            float(self.false_alarm_rate), self.tol, bool(kernel and kernel.uses_distances_only)
        )

    def _checked_y(self, y: Any, count: int) -> np.ndarray:
        return np.broadcast_to(1.0, (count, 1))

    def _outline(self, tally: Tally) -> Outline:
        return Outline(OutlierDecoder(), 1)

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
        return self._ask(self.model_.decision_function, X)

    def score_samples(self, X: Any) -> np.ndarray:
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """1 for an inlier and -1 for an outlier."""
        return self._ask(self.model_.predict, X)
