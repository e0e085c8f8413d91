"""SVR and NuSVR, and what any regressor has."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from .. import problems
from ..prediction import Decoder, ValueDecoder
from ..problems import Tasks
from ..sklearn_compat import Interval
from ..solver import Batch
from .assembly import Outcome
from .base import BaseSVM
from .decisions.intervals import IntervalRule
from .decisions.rule import Rule
from .kernel_base import C_RANGE, NU_RANGE, KernelSVM
from .outline import Outline, Tally
from .partitioned.answers import RegressorMixin
from .targets import checked_targets
from .tasks import ColumnTasks, TaskSet

# The middle nine tenths of normal targets span this many standard deviations.
_RANGE_IN_DEVIATIONS = 3.3
# Values that span a tenth of the targets' range explain at most a tenth of their variance.
_FLAT_SHARE = 0.1
_WIDE_RANGE = 10


def _wants_intervals(estimator: "BaseRegressor") -> bool:
    if not estimator.intervals:
        raise AttributeError("predict_interval is not available when intervals=False")
    return True


class BaseRegressor(RegressorMixin, BaseSVM):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "intervals": ["boolean"],
    }
    C: float
    intervals: bool

    @property
    def _holds_out(self) -> bool:
        return bool(self.intervals)

    def _rule(self, decoder: Decoder) -> Rule:
        return IntervalRule() if self.intervals else Rule()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _checked_y(self, y: Any, count: int) -> np.ndarray:
        return checked_targets(y, count)

    def _outline(self, tally: Tally) -> Outline:
        return Outline(ValueDecoder(), len(tally.counts), variables_per_row=2)

    def defaults_for(self, spread: float) -> dict[str, float]:
        """The parameters that are in the targets' units, at their defaults times `spread`."""
        defaults = {"C": 1.0, "epsilon": 0.1, "tol": 1e-3}
        return {name: spread * value for name, value in defaults.items() if hasattr(self, name)}

    def _doubt(self, tasks: TaskSet, outcomes: list[Outcome]) -> str | None:
        """scikit-learn's defaults are for targets that spread over about 1."""
        defaults = self.defaults_for(1.0)
        has_default_C, has_default_epsilon = (
            name in defaults and getattr(self, name) == defaults[name] for name in ("C", "epsilon")
        )
        assert isinstance(tasks, ColumnTasks)
        if not (has_default_C or has_default_epsilon):
            return None
        targets = np.sort(tasks.table[tasks.labels], axis=0)
        ranges = targets[-1 - len(targets) // 20] - targets[len(targets) // 20]  # without outliers
        is_flat = np.concatenate([outcome.spreads for outcome in outcomes]) < _FLAT_SHARE * ranges
        is_out_of_scale = ((ranges > _WIDE_RANGE) & has_default_C) | ((ranges < 1) & has_default_epsilon)
        if not (is_flat & is_out_of_scale).any():
            return None
        unit = ranges[is_flat & is_out_of_scale][0] / _RANGE_IN_DEVIATIONS
        settings = ", ".join(f"{name}={value:.2g}" for name, value in self.defaults_for(unit).items())
        return (
            f"The model is nearly constant: the defaults suit targets that spread over about 1, and these "
            f"spread over {unit:.2g}. Set {settings}, or use TransformedTargetRegressor to scale them."
        )

    def predict(self, X: Any) -> np.ndarray:
        return self._ask(self.model_.predict, X)

    @available_if(_wants_intervals)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows x 2, or rows x targets x 2: the ends between which that share of new targets lie."""
        return self._ask(self.model_.predict_interval, X, coverage=coverage)


class SVR(KernelSVM, BaseRegressor):
    """ε-support vector regression: `sklearn.svm.SVR`, with the further parameters of `SVC`.

    A y with several columns trains one model for each, together, or spread by `n_jobs`. With `intervals`, the
    fit also measures its errors on held-out folds, for `predict_interval`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseRegressor._parameter_constraints,
        **KernelSVM._parameter_constraints,
        "C": C_RANGE,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }
    epsilon: float

    def __init__(
        self, *, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale", coef0: float = 0.0,
        tol: float = 1e-3, C: float = 1.0, epsilon: float = 0.1, shrinking: bool = True,
        cache_size: float = 200, verbose: bool = False, max_iter: int = -1, device: str = "auto",
        max_time: float | None = None, memory_limit: int | str | None = None, n_jobs: int | None = None,
        warm_start: bool = False, max_vectors: int | None = None, intervals: bool = False,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.epsilon_svr(tasks, gamma, self.C, self.epsilon)


class NuSVR(KernelSVM, BaseRegressor):
    """ν-support vector regression: `sklearn.svm.NuSVR`, with the further parameters of `SVR`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseRegressor._parameter_constraints,
        **KernelSVM._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],  # the sum of the coefficients is fixed by C
        "nu": NU_RANGE,
    }
    nu: float

    def __init__(
        self, *, nu: float = 0.5, C: float = 1.0, kernel: Any = "rbf", degree: int = 3,
        gamma: str | float = "scale", coef0: float = 0.0, shrinking: bool = True, tol: float = 1e-3,
        cache_size: float = 200, verbose: bool = False, max_iter: int = -1, device: str = "auto",
        max_time: float | None = None, memory_limit: int | str | None = None, n_jobs: int | None = None,
        warm_start: bool = False, max_vectors: int | None = None, intervals: bool = False,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.nu_svr(tasks, gamma, self.C, self.nu)
