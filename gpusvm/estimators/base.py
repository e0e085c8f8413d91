"""What the five estimators share: parameters, the course of a fit, and the checks before a prediction."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from .. import kernels
from ..matrices import checked_matrix
from ..prediction import Model
from ..problems import Tasks
from ..sklearn_compat import Interval, StrOptions, check_parameters
from ..solver import Batch, Deadline, Ending, Progress, Settings
from .assembly import Outcome, assemble
from .attributes import FittedAttributes
from .endings import require_a_model, unconverged_message
from .growing_samples import solve_in_time
from .plan import Plan
from .progress import progress_display
from .targets import checked_weights, host_array
from .to_sklearn import to_sklearn
from .training import DataOptions, PlanSolver
from .training_input import TrainingInput
from .workers import placement

C_RANGE = [Interval(Real, 0.0, math.inf, closed="right")]
NU_RANGE = [Interval(Real, 0.0, 1.0, closed="right")]


class BaseSVM(FittedAttributes, BaseEstimator):
    """A subclass stores its parameters, says what its tasks are in `_plan`, and gives `_formulate`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions({*kernels.BY_NAME, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "device": [str],
        "max_time": [Interval(Real, 0, None, closed="neither"), None],
        "memory_limit": [Interval(Real, 0, None, closed="neither"), str, None],
        "n_jobs": [Integral, None],
    }
    #: Whether Σβ = 0, which lets the linear kernel work about a center.
    _sums_are_zero = True

    kernel: Any
    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    verbose: bool | int
    max_iter: int
    device: str
    max_time: float | None
    memory_limit: int | str | None
    n_jobs: int | None

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and y. A fit that fails leaves the estimator as it was."""
        check_parameters(self)
        deadline = Deadline(self.max_time or math.inf)
        inputs, options = TrainingInput(X, self), self._data_options()
        rows = np.arange(inputs.count, dtype=np.int32)
        plan = self._plan(inputs, rows, host_array(y), checked_weights(sample_weight, inputs.count))
        training = PlanSolver(inputs, options, plan, self.n_jobs)
        with progress_display(self.verbose) as progress:
            settings = replace(self._settings(progress), deadline=deadline)
            if self.max_time:
                outcomes, rows_seen = solve_in_time(training, plan, settings)
            else:
                outcomes = training.solve(plan, settings)
        del training  # its memory is needed for the model
        ending = Ending(max(outcome.summaries["ending"].max() for outcome in outcomes))
        require_a_model(ending)

        model = assemble(inputs, rows, options.kernel, plan, outcomes)
        self._adopt(replace(model, rows_seen=rows_seen) if ending == Ending.TIME_LIMIT else model, X)
        if ending != Ending.CONVERGED:
            warnings.warn(
                unconverged_message(self, inputs, self.model_, outcomes), ConvergenceWarning, stacklevel=2
            )
        elif doubt := self._doubt(plan, outcomes):
            warnings.warn(doubt, stacklevel=2)
        return self

    def to_sklearn(self) -> Any:
        """The same fitted model as scikit-learn's class, or a ValueError that says what it cannot hold."""
        return to_sklearn(self)

    def _plan(self, inputs: TrainingInput, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        """Check `y`, and plan a fit on `rows` of the input. `y` and `weights` are for those rows alone."""
        raise NotImplementedError

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        raise NotImplementedError

    def _doubt(self, plan: Plan, outcomes: list[Outcome]) -> str | None:
        """A warning about a model that is optimal, but unlikely to be what the user wants."""
        return None

    def _data_options(self) -> DataOptions:
        kernel = self.kernel if isinstance(self.kernel, kernels.Kernel) else None
        if isinstance(self.kernel, str):
            kernel = kernels.named(self.kernel, self.degree, self.coef0)
        return DataOptions(kernel, self._sums_are_zero, self.device, self.memory_limit)

    def _gamma_for(self, inputs: TrainingInput, rows: np.ndarray) -> float:
        kind = kernels.BY_NAME.get(self.kernel) if isinstance(self.kernel, str) else None
        return inputs.gamma(self.gamma, rows) if kind and "gamma" in kind.parameter_names() else 1.0

    def _settings(self, progress: Callable[[Progress], None] | None = None) -> Settings:
        return Settings(self.tol, self.max_iter, self.shrinking, progress=progress)

    def _adopt(self, model: Model, X: Any) -> None:
        """Become fitted. `X` gives the features' names."""
        if type(X) is np.ndarray or model.callable_kernel:
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, skip_check_array=True)
        self.model_ = model

    def _ask(self, method: Callable[..., np.ndarray], X: Any, **options: Any) -> np.ndarray:
        """Call a method of the model on this estimator's device, once X has passed scikit-learn's checks."""
        if not self._model.callable_kernel:
            has_names = type(X) is not np.ndarray or "feature_names_in_" in self.__dict__
            if (
                hasattr(X, "columns") and not self._model.any_width
            ):  # a wrong name explains most, so it comes first
                validate_data(self, X, skip_check_array=True, reset=False)
                has_names = False
            X = checked_matrix(X, self)
            if (has_names or X.shape[1] != self.n_features_in_) and not self._model.any_width:
                validate_data(self, X, skip_check_array=True, reset=False)
        device = placement(self.device)[0]
        return method(X, device=device, memory_limit=self.memory_limit, check_input=False, **options)
