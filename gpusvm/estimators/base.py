"""What the five estimators share: parameters, the course of a fit, and decision values in chunks."""

import math
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from .. import kernels
from ..backends import backend_for_fit
from ..backends.protocol import Matrix
from ..matrices import checked_matrix
from ..problems import Tasks
from ..sklearn_compat import Interval, StrOptions, row_count
from ..solver import Batch, Deadline, Ending, Expansion, Progress, Settings, TrainingData
from ..solver.limits import host_budget, memory_budget, too_large, with_retries
from .assembly import assemble
from .attributes import FittedAttributes
from .model import Model
from .plan import OUTCOME_BYTES, VARIABLE_BYTES, Outcome, Plan
from .progress import progress_display
from .source import Source, callable_matrices, checked_weights, host_array
from .workers import Workers, placement

#: The kernels that have a name. Their γ is left at 1, since each problem brings its own.
NAMED_KERNELS: dict[str, Callable[[int, float], kernels.Kernel]] = {
    "rbf": lambda degree, coef0: kernels.RBF(),
    "linear": lambda degree, coef0: kernels.Linear(),
    "poly": lambda degree, coef0: kernels.Polynomial(degree=degree, coef0=coef0),
    "sigmoid": lambda degree, coef0: kernels.Sigmoid(coef0=coef0),
    "laplace": lambda degree, coef0: kernels.Laplace(),
    "cosine": lambda degree, coef0: kernels.Cosine(),
    "tanimoto": lambda degree, coef0: kernels.Tanimoto(),
}
_WITH_GAMMA = ("rbf", "poly", "sigmoid", "laplace")

C_RANGE = [Interval(Real, 0.0, math.inf, closed="right")]
NU_RANGE = [Interval(Real, 0.0, 1.0, closed="right")]

_SCALING_ADVICE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
_NU_ADVICE = "Raise nu to at least twice the error rate that you expect, or use SVC."


class BaseSVM(FittedAttributes, BaseEstimator):
    """A subclass stores its parameters, says what its tasks are in `_plan`, and gives `_formulate`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions({*NAMED_KERNELS, "precomputed"}), callable],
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

    @property
    def _has_kernel_function(self) -> bool:
        return callable(self.kernel) and not isinstance(self.kernel, kernels.Kernel)

    def _native_kernel(self) -> kernels.Kernel | None:
        """None where the solver is given the kernel matrix."""
        if isinstance(self.kernel, kernels.Kernel):
            return self.kernel
        named = isinstance(self.kernel, str) and self.kernel in NAMED_KERNELS
        return NAMED_KERNELS[self.kernel](int(self.degree), float(self.coef0)) if named else None

    def _gamma_for(self, source: Source, rows: np.ndarray) -> float:
        return source.gamma(self.gamma, rows) if self.kernel in _WITH_GAMMA else 1.0

    def _plan(self, source: Source, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        """Check `y`, and plan a fit on `rows` of the source. `y` and `weights` are for those rows alone."""
        raise NotImplementedError

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        raise NotImplementedError

    def _settings(self, seconds: float, progress: Callable[[Progress], None] | None) -> Settings:
        return Settings(self.tol, self.max_iter, Deadline(seconds), self.shrinking, progress)

    def _load(
        self, source: Source, variables: int, kept: int = 0, failures: int = 0
    ) -> tuple[TrainingData, int]:
        """The data on this estimator's device, and the host memory that a part of a plan may take.

        `kept` bytes of the host's are spoken for. Each allocation that has failed halves the plan.
        """
        device, sharers = placement(self.device)
        backend = backend_for_fit(device, source.matrix)
        needed = 16 * source.matrix.size + 8 * source.count**2 + 4000 * variables
        needed = needed * sharers if backend.name == "cpu" else math.inf
        budget = memory_budget(backend, self.memory_limit, needed) // sharers
        if backend.name == "cpu":
            budget -= kept + source.copied
        if failures:
            budget = min(budget, backend.free_memory()) >> failures
        for_parts = min(budget // 3, VARIABLE_BYTES * variables)
        budget -= for_parts if backend.name == "cpu" else 0
        return TrainingData(
            source.matrix, self._native_kernel(), backend, budget, self._sums_are_zero
        ), for_parts

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and y. A fit that fails leaves the estimator as it was."""
        self._validate_params()
        deadline = Deadline(self.max_time or math.inf)
        source = Source(X, self)
        weights = checked_weights(sample_weight, source.count)
        rows = np.arange(source.count, dtype=np.int32)
        plan = self._plan(source, rows, host_array(y), weights)
        outcomes = self._solve_anywhere(source, plan, deadline)
        ending = Ending(max(outcome.summaries["ending"].max() for outcome in outcomes))
        self._require_a_model(ending)

        self._adopt(assemble(source, rows, self._native_kernel(), plan, outcomes), X)
        if ending != Ending.CONVERGED:
            warnings.warn(self._unconverged_message(ending, outcomes), ConvergenceWarning, stacklevel=2)
        return self

    def _solve(
        self, source: Source, plan: Plan, deadline: Deadline, outputs: range | None = None
    ) -> list[Outcome]:
        outputs = outputs or range(len(plan.lengths))
        kept, failures = OUTCOME_BYTES * len(outputs), list[int]()
        if kept > (room := host_budget(self.memory_limit, kept) * 3 // 4):
            cure = "use multiclass='ovr' or fewer classes"
            raise too_large(f"A model of {len(outputs):,} decision functions", kept, room, cure)

        def attempt() -> list[Outcome]:
            data, for_parts = self._load(source, plan.variables, kept, len(failures))
            with progress_display(self.verbose) as progress:
                settings = self._settings(deadline.seconds_left, progress)
                parts = plan.parts(for_parts, outputs)
                return [part.outcome(part.solved(data, settings), data) for part in parts]

        return with_retries(attempt, lambda: failures.append(1))

    def _solve_anywhere(self, source: Source, plan: Plan, deadline: Deadline) -> list[Outcome]:
        """Here, or with a share of the outputs on each worker that `n_jobs` asks for."""
        spreads = self.n_jobs is not None and len(plan.lengths) > 1
        if not spreads or not (workers := Workers(self.n_jobs, self.device, source.matrix)).count:
            return self._solve(source, plan, deadline)
        shared = self, source, plan, deadline.seconds_left  # each machine has its own clock
        solved = dict(workers.map(_solve_share, shared, plan.shares(workers.count)))
        return [outcome for first in sorted(solved) for outcome in solved[first]]

    def _adopt(self, model: Model, X: Any) -> None:
        """Become fitted. `X` gives the features' names."""
        if not self._has_kernel_function:
            self._note_features(X, model.shape[1])
        self._model = model

    def _note_features(self, X: Any, width: int) -> None:
        if type(X) is np.ndarray:
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = width

    def _require_a_model(self, ending: Ending) -> None:
        if ending == Ending.UNBOUNDED:
            raise ValueError(
                "The data is not separable with this kernel, so there is no hard margin (C=inf): "
                "the problem is unbounded. Use a finite C, and look for inseparable duplicates of a row."
            )
        if ending == Ending.NON_FINITE:
            raise ValueError(
                "The dual coefficients or intercepts are not finite: the sums overflow. "
                "Scale the features and targets, or lower C and the weights."
            )

    def _unconverged_message(self, ending: Ending, outcomes: list[Outcome]) -> str:
        if ending == Ending.TIME_LIMIT:
            return f"Solver terminated early (max_time={self.max_time}). The model is usable but not optimal."
        if ending == Ending.STEP_LIMIT:
            limit = (
                f"max_iter={self.max_iter}"
                if self.max_iter >= 0
                else "its own step limit; max_iter sets another"
            )
            return f"Solver terminated early ({limit}).  {_SCALING_ADVICE}"
        if count := sum(outcome.no_margins for outcome in outcomes):
            total = sum(len(outcome.intercepts) for outcome in outcomes)
            which = "The model is" if total == 1 else f"{count} of the {total} decision functions are"
            return (
                f"Stopped at the precision floor with no margin: nu is too small for classes that overlap. "
                f"{which} constant, in favour of the heavier class. {_NU_ADVICE}"
            )
        advice = (
            f"The margin is tiny. {_NU_ADVICE}"
            if outcomes[0].by_margin
            else "Raise tol, or lower C or degree."
        )
        return (
            f"Stopped at the precision floor: float64 cannot certify tol={self.tol} on this problem. "
            f"{advice} {_SCALING_ADVICE}"
        )

    def _matrices(self, X: Any) -> Iterable[Matrix]:
        """What the expansion reads for consecutive rows of X."""
        if (training_input := self._fitted.training_input) is not None:
            return callable_matrices(self.kernel, X, training_input, self.memory_limit)
        has_names = type(X) is not np.ndarray or "feature_names_in_" in self.__dict__
        if has_names and hasattr(X, "columns"):  # a wrong name explains more than what it leads to
            validate_data(self, X, skip_check_array=True, reset=False)
            has_names = False
        matrix = checked_matrix(X, self)
        if has_names or (matrix.shape[1] != self.n_features_in_):
            validate_data(self, matrix, skip_check_array=True, reset=False)
        return [matrix]

    def _map_values(
        self, X: Any, convert: Callable[[np.ndarray], np.ndarray], signs_only: bool = False
    ) -> np.ndarray:
        """Apply `convert` to the decision values, as rows x outputs, a chunk of rows at a time."""
        return self._map_outputs(self._fitted.expansion, X, convert, signs_only)

    def _map_outputs(
        self,
        expansion: Expansion,
        X: Any,
        convert: Callable[[np.ndarray], np.ndarray],
        signs_only: bool = False,
    ) -> np.ndarray:
        device = placement(self.device)[0]
        result, done = np.empty(0), 0
        for matrix in self._matrices(X):
            for values in expansion.chunks(matrix, device, self.memory_limit, signs_only):
                converted = convert(values)
                if not done:
                    count = matrix.shape[0] if self._fitted.training_input is None else row_count(X)
                    result = np.empty((count, *converted.shape[1:]), converted.dtype)
                result[done : done + len(converted)] = converted
                done += len(converted)
        return result

    def to_sklearn(self) -> Any:
        """The same fitted model as scikit-learn's class, or a ValueError that says what it cannot hold."""
        from .to_sklearn import convert

        return convert(self)


def _solve_share(shared: tuple[BaseSVM, Source, Plan, float], outputs: range) -> tuple[int, list[Outcome]]:
    estimator, source, plan, seconds = shared
    return outputs.start, estimator._solve(source, plan, Deadline(seconds), outputs)
