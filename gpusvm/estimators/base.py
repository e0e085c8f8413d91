"""What all estimators share: parameters, the course of a fit, and the checks before a prediction."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ..matrices import checked_matrix
from ..prediction import Decoder, Model
from ..prediction.evaluation import is_ready_for_weights
from ..problems import Tasks
from ..sklearn_compat import Interval, check_parameters
from ..solver import Batch, Deadline, Ending, Primal, Progress, Settings
from .assembly import Outcome, assemble
from .attributes import FittedAttributes
from .decisions.rule import Rule
from .endings import require_a_model, unconverged_message
from .growing_samples import Solved
from .outline import Outline, Tally
from .partitioned.answers import lazy_answers
from .partitioned.blocks import is_dask
from .partitioned.fitting import PartitionedFit
from .partitioned.sources import converted_runs, header_of, needs_converting, partitions_of
from .plan import Plan
from .progress import ShowStatus, status_display
from .targets import checked_weights, host_array
from .tasks import TaskSet
from .tracking import Tracker, status_of_weights
from .training import DataOptions, PlanSolver
from .training_input import TrainingInput
from .workers import placement


class BaseSVM(FittedAttributes, BaseEstimator):
    """A subclass stores its parameters, and gives `_checked_y`, `_outline`, `_formulate` and `_rule`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "verbose": ["verbose"],
        "device": [str],
        "max_time": [Interval(Real, 0, None, closed="neither"), None],
        "memory_limit": [Interval(Real, 0, None, closed="neither"), str, None],
        "n_jobs": [Integral, None],
    }

    kernel: Any
    tol: float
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
        self._check_combination()
        settings = replace(self._settings(), deadline=Deadline(self.max_time or math.inf))
        with status_display("training", self.verbose) as display:
            show = display if self.verbose else None
            if self._fits_in_partitions(X):
                outcomes, some_X, tasks = self._fit_in_partitions(X, y, sample_weight, settings, show)
            else:
                inputs = TrainingInput(X, self, is_loaded_next=not (self.n_jobs or self.max_time))
                weights = checked_weights(sample_weight, inputs.count)
                plan = self._plan(inputs, np.arange(inputs.count, dtype=np.int32), host_array(y), weights)
                solved = self._solve(inputs, plan, weights, settings, show)
                self._conclude(X, inputs, plan, weights, solved)
                outcomes, some_X, tasks = solved.outcomes, inputs.matrix, plan.task_set

        if self._model.ending != Ending.CONVERGED:
            warnings.warn(
                unconverged_message(self, some_X, self._model, outcomes), ConvergenceWarning, stacklevel=2
            )
        elif tasks and (doubt := self._doubt(tasks, outcomes)):
            warnings.warn(doubt, stacklevel=2)
        return self

    def _fits_in_partitions(self, X: Any) -> bool:
        raise NotImplementedError

    def _fit_in_partitions(
        self, X: Any, y: Any, sample_weight: Any, settings: Settings, show: ShowStatus | None
    ) -> tuple[list[Outcome], Any, TaskSet | None]:
        """Become fitted. Also returns the rows that are at hand, if any, and their tasks."""
        if show:
            settings = replace(settings, progress=lambda state: show(status_of_weights(state)))
        fit = PartitionedFit(self, partitions_of(self, X, y, sample_weight), settings)
        model, outcome, sample = fit.run()
        self._adopt(model, header_of(X, model.shape[1]))
        return [outcome], model.expansion.vectors if sample else None, sample

    def _solve(
        self,
        inputs: TrainingInput,
        plan: Plan,
        weights: np.ndarray,
        settings: Settings,
        show: ShowStatus | None,
    ) -> Solved:
        training = PlanSolver(
            inputs, self._data_options(), plan, self.n_jobs, tracker=Tracker(plan, inputs.count, show)
        )
        return Solved(training.solve(plan, settings), inputs.count)

    def _conclude(
        self, X: Any, inputs: TrainingInput, plan: Plan, weights: np.ndarray, solved: Solved
    ) -> None:
        """Become fitted, once the solver's memory is free."""
        self._adopt(self._model_of(inputs, plan, solved.outcomes), X)

    def _model_of(self, inputs: TrainingInput, plan: Plan, outcomes: list[Outcome]) -> Model:
        require_a_model(Ending(max(outcome.summaries["ending"].max() for outcome in outcomes)))
        rows = np.arange(inputs.count, dtype=np.int32)
        return assemble(inputs, rows, self._data_options().kernel, plan, outcomes)

    def to_sklearn(self) -> Any:
        """The same fitted model as scikit-learn's class, or a ValueError that says what it cannot hold."""
        raise NotImplementedError

    def _check_combination(self) -> None:
        """Raise a ValueError for parameters that are each valid, but not together."""

    @property
    def _primal(self) -> Primal | None:
        """Fits can share a batch only if they agree on it."""
        return None

    def _plan(self, inputs: TrainingInput, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        """Check `y`, and plan a fit on `rows` of the input. `y` and `weights` are for those rows alone."""
        tally, targets = self._tally(self._checked_y(y, len(rows)), weights)
        outline = self._outline(tally)
        gamma = self._gamma_from(inputs.matrix.shape[1], lambda: inputs.variance(rows))
        plan = Plan(
            outline.weighted(outline.task_set(rows, targets, weights)), self._formulate, gamma,
            outline.decoder, outline.variables_per_row, is_primal=self._primal is not None,
            rule=self._rule(outline.decoder),
        )  # fmt: skip
        plan.rule.require_rows(len(plan.task_set.rows))
        if not self._holds_out:
            return plan
        by_row = np.zeros(inputs.count)
        by_row[rows] = weights
        return plan.calibrated(by_row, self._random())

    def _rule(self, decoder: Decoder) -> Rule:
        """How a fit ends. `decoder` is that of its outline."""
        raise NotImplementedError

    @property
    def _holds_out(self) -> bool:
        """Whether a fit needs the decision values of folds."""
        return False

    def _random(self) -> np.random.RandomState:
        """Fits repeat by default."""
        return check_random_state(getattr(self, "random_state", None) or 0)

    def _checked_y(self, y: Any, count: int) -> np.ndarray:
        raise NotImplementedError

    def _tally(self, y: np.ndarray, weights: np.ndarray) -> tuple[Tally, np.ndarray]:
        """Of some rows, with their targets. Unless there are classes, only the number of columns counts."""
        return Tally(None, np.zeros(y.shape[1]), np.zeros(y.shape[1])), y

    def _outline(self, tally: Tally) -> Outline:
        """Raises a ValueError if the rows of `tally` allow no fit."""
        raise NotImplementedError

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        raise NotImplementedError

    def _doubt(self, tasks: TaskSet, outcomes: list[Outcome]) -> str | None:
        """A warning about a model that is optimal, but unlikely to be what the user wants."""
        return None

    def _data_options(self) -> DataOptions:
        raise NotImplementedError

    def _gamma_from(self, width: int, variance: Callable[[], float]) -> float:
        return 1.0

    def _settings(self, progress: Callable[[Progress], None] | None = None) -> Settings:
        return Settings(self.tol, self.max_iter, progress=progress)

    def _adopt(self, model: Model, X: Any) -> None:
        """Become fitted. `X` gives the features' names."""
        if type(X) is np.ndarray or model.callable_kernel:
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, skip_check_array=True)
        self.model_ = model

    def _ask(self, method: Callable[..., np.ndarray], X: Any, **options: Any) -> np.ndarray:
        """Call a method of the model on this estimator's device, once X has passed scikit-learn's checks."""
        if type(X) is not np.ndarray and not self._model.callable_kernel:
            if is_dask(X) and X.ndim == 2:
                ask: Any = partial(self._ask, method, **options)
                width = X.shape[1]
                header = header_of(X, self.n_features_in_ if math.isnan(width) else width)
                return lazy_answers(ask, X, ask(header))
            if needs_converting(X):
                return np.concatenate(
                    [
                        self._ask(method, np.array(X[run]), **options)
                        for run in converted_runs(X, self.memory_limit)
                    ]
                )
        if not self._model.callable_kernel:
            has_names = type(X) is not np.ndarray or "feature_names_in_" in self.__dict__
            if (
                hasattr(X, "columns") and not self._model.any_width
            ):  # a wrong name explains most, so it comes first
                validate_data(self, X, skip_check_array=True, reset=False)
                has_names = False
            if not (self._model.expansion.vectors_are_weights and is_ready_for_weights(X)):
                X = checked_matrix(X, self)
            if (has_names or X.shape[1] != self.n_features_in_) and not self._model.any_width:
                validate_data(self, X, skip_check_array=True, reset=False)
        device = placement(self.device)[0]
        return method(X, device=device, memory_limit=self.memory_limit, check_input=False, **options)
