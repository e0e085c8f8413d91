"""What the five kernel estimators share: the kernel's parameters, warm starts and time limits."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from .. import kernels
from ..sklearn_compat import Interval, StrOptions
from ..solver import Deadline, Ending, Progress, Settings
from .assembly import cut_short, for_more_rows
from .attributes import KernelAttributes
from .base import BaseSVM
from .growing_samples import Solved, solve_in_time
from .partitioned.sources import has_more_rows
from .plan import Plan
from .progress import ShowStatus
from .to_sklearn import libsvm_twin
from .tracking import Tracker, active_checkpoint
from .training import DataOptions, PlanSolver
from .training_input import TrainingInput, is_user_function, scale_gamma
from .warm_start import LastFit, Unfinished, checksum, start_from, suits

C_RANGE = [Interval(Real, 0.0, math.inf, closed="right")]
NU_RANGE = [Interval(Real, 0.0, 1.0, closed="right")]


class KernelSVM(KernelAttributes, BaseSVM):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "kernel": [StrOptions({*kernels.BY_NAME, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "warm_start": ["boolean"],
        "max_vectors": [Interval(Integral, 1, None, closed="left"), None],
    }
    #: Whether Σβ = 0, which lets the linear kernel work about a center.
    _sums_are_zero = True

    degree: int
    gamma: str | float
    coef0: float
    shrinking: bool
    warm_start: bool
    max_vectors: int | None

    def _check_combination(self) -> None:
        if self.max_vectors is None:
            return
        if self.kernel == "precomputed" or is_user_function(self.kernel):
            raise ValueError(
                "max_vectors needs the rows' features and a built-in kernel, not a precomputed one or a "
                "function. Name a kernel, or leave max_vectors out."
            )
        if math.isinf(self._cost):
            raise ValueError(
                "max_vectors needs a finite C, since so few vectors may allow no hard margin. "
                "Lower C, or leave max_vectors out."
            )

    @property
    def _cost(self) -> float:
        return float(getattr(self, "C", 1))

    def _solve(
        self,
        inputs: TrainingInput,
        plan: Plan,
        weights: np.ndarray,
        settings: Settings,
        show: ShowStatus | None,
    ) -> Solved:
        last, deadline, checkpoint = self._last_fit, settings.deadline, active_checkpoint()
        tracker = Tracker(plan, inputs.count, show, bool(self.warm_start and self.max_time), checkpoint)
        training = PlanSolver(inputs, self._data_options(), plan, self.n_jobs, tracker=tracker)
        start = checkpoint.read() if checkpoint else None
        is_warm = self.warm_start and self.__sklearn_is_fitted__() and suits(self._model, inputs, plan)
        if is_warm:
            start = start_from(self._model, last, plan, self._cost, inputs.count)
        if not self.max_time:
            plan = replace(plan, start=start.coefficients if start else None)
            return Solved(training.solve(plan, settings), inputs.count)
        if (
            not is_warm
            or self._model.ending == Ending.STEP_LIMIT  # a solved sample is better
            or last.checksum != checksum(self, inputs, plan, weights, self._model.shape[0])
        ):
            return solve_in_time(training, plan, settings, start)

        pending = last.unfinished or Unfinished(np.arange(self._model.shape[0]))
        seconds = max(self.max_time, pending.least_seconds)
        settings = replace(settings, deadline=Deadline(deadline.seconds_left + seconds - self.max_time))
        seen = pending.rows[: self._model.rows_seen]
        solved = solve_in_time(training, plan, settings, start, seen, pending.rows)
        if solved.outcomes or not solved.unfinished:
            return solved
        # Each fit must first compute the gradient at its start. If that takes all the time, none would end.
        least_seconds = pending.least_seconds if tracker.has_moved else 2 * seconds
        return solved._replace(unfinished=replace(solved.unfinished, least_seconds=least_seconds))

    def _conclude(
        self, X: Any, inputs: TrainingInput, plan: Plan, weights: np.ndarray, solved: Solved
    ) -> None:
        outcomes, rows_seen, unfinished = solved
        model = self._model_of(inputs, plan, outcomes) if outcomes else for_more_rows(self._model, inputs)
        self._adopt(cut_short(model, rows_seen) if unfinished else model, X)
        self._last_fit = LastFit(self._cost, checksum(self, inputs, plan, weights, inputs.count), unfinished)

    def to_sklearn(self) -> Any:
        return libsvm_twin(self)

    def _data_options(self) -> DataOptions:
        kernel = self.kernel if isinstance(self.kernel, kernels.Kernel) else None
        if isinstance(self.kernel, str):
            kernel = kernels.named(self.kernel, self.degree, self.coef0)
        return DataOptions(kernel, self._sums_are_zero, self.device, self.memory_limit)

    def _gamma_from(self, width: int, variance: Callable[[], float]) -> float:
        kind = kernels.BY_NAME.get(self.kernel) if isinstance(self.kernel, str) else None
        if not (kind and "gamma" in kind.parameter_names()):
            return 1.0
        if self.gamma != "scale":
            return 1 / width if self.gamma == "auto" else float(self.gamma)
        return scale_gamma(width, variance())

    def _fits_in_partitions(self, X: Any) -> bool:
        """With no more rows than vectors, the model is exact."""
        return self.max_vectors is not None and has_more_rows(X, self.max_vectors)

    def _settings(self, progress: Callable[[Progress], None] | None = None) -> Settings:
        return Settings(self.tol, self.max_iter, self.shrinking, progress=progress)
