"""LinearSVC and LinearSVR: LIBLINEAR's problems, whose model is its weights alone."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from .. import problems
from ..kernels import Linear
from ..matrices import checked_matrix
from ..prediction import Expansion, Model
from ..problems import Tasks
from ..sklearn_compat import Interval, StrOptions
from ..solver import Batch, Primal
from ..solver.memory import host_budget, parse_memory
from .attributes import FittedAttributes, read_only
from .base import BaseSVM
from .classifiers import BaseClassifier
from .partitioned.sources import stays_in_place
from .regressors import BaseRegressor
from .targets import host_array
from .to_sklearn import liblinear_twin
from .training import DataOptions

# Of the memory budget, for dense weights. A prediction's chunks take another half.
_DENSE_SHARE = 1 / 4
# What a fit of all rows at once plans for each, and the most that it may come to: two million rows.
_ROW_BYTES, _MOST_PLAN_BYTES = 800, 1.6e9


class LinearSVM(BaseSVM):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [Interval(Real, 1e-100, 1e100, closed="both")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
    }
    kernel = "linear"  # no parameter: it serves code that takes any estimator

    C: float
    loss: str
    dual: bool | str
    fit_intercept: bool
    intercept_scaling: float

    @property
    def _penalty(self) -> str:
        return getattr(self, "penalty", "l2")

    @property
    def _primal(self) -> Primal:
        scale = float(self.intercept_scaling) if self.fit_intercept else 0.0
        return Primal(self.loss.startswith("squared"), self._penalty == "l1", scale)

    def _check_combination(self) -> None:
        """scikit-learn's refusals, in its words. Beyond these, `dual` has no effect."""
        is_squared, is_l1 = self._primal.is_squared, self._primal.is_l1
        if is_l1 and not is_squared:
            fault, cure = f"is not supported, with dual={self.dual} or otherwise", "Use loss='squared_hinge'"
        elif self.dual != "auto" and (is_l1 if self.dual else not is_squared):
            fault, cure = f"are not supported when dual={self.dual}", "Use dual='auto'"
        else:
            return
        raise ValueError(
            f"Unsupported set of arguments: The combination of penalty={self._penalty!r} and "
            f"loss={self.loss!r} {fault}. {cure}."
        )

    def _fits_in_partitions(self, X: Any) -> bool:
        """Where a plan for all rows at once would take much memory, or a copy of X might."""
        count = X.shape[0] if len(getattr(X, "shape", ())) == 2 else 0
        room = _MOST_PLAN_BYTES if self.memory_limit is None else parse_memory(self.memory_limit)
        return stays_in_place(X) or _ROW_BYTES * count > min(room, _MOST_PLAN_BYTES)

    def _data_options(self) -> DataOptions:
        return DataOptions(Linear(), False, self.device, self.memory_limit)

    def _adopt(self, model: Model, X: Any) -> None:
        """The weights are dense as in scikit-learn, unless that takes too much memory."""
        super()._adopt(model, X)
        size = 8 * len(model.summaries) * model.shape[1]
        if sparse.issparse(model.expansion.vectors) and size <= _DENSE_SHARE * host_budget(
            self.memory_limit, 2 * size
        ):
            self.densify()

    def to_sklearn(self) -> Any:
        return liblinear_twin(self)

    @property
    def coef_(self) -> Any:
        """Outputs x features, or a vector for one regression target. Predictions see any change to it."""
        weights = self.model_.expansion.vectors
        if sparse.issparse(weights):
            return read_only(weights)
        return weights if self.model_.class_decoder or len(weights) > 1 else weights[0]

    @coef_.setter
    def coef_(self, values: Any) -> None:
        """The fit's figures stay."""
        model, values = self.model_, host_array(values)
        weights = checked_matrix(values if sparse.issparse(values) else np.atleast_2d(values))
        if weights.shape != (shape := model.expansion.vectors.shape):
            raise ValueError(f"coef_ needs the shape {shape}, not {weights.shape}. Fit again to change it.")
        self._set_weights(weights.astype(np.float64))

    def _set_weights(self, weights: Any) -> Self:
        expansion = Expansion.of_weights(weights, self._model.expansion.intercepts)
        self._model = replace(self._model, expansion=expansion)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as a NumPy array."""
        weights = self.model_.expansion.vectors
        return self._set_weights(weights.toarray(order="F")) if sparse.issparse(weights) else self

    def sparsify(self) -> Self:
        """Keep `coef_` as a read-only CSR array, which saves memory where most weights are 0."""
        return self._set_weights(sparse.csr_array(self.model_.expansion.vectors))

    @FittedAttributes.intercept_.getter  # type: ignore[attr-defined]
    def intercept_(self) -> Any:
        """One for each output or, as in scikit-learn, the number 0 without `fit_intercept`."""
        intercepts = self.model_.expansion.intercepts
        return intercepts if self.fit_intercept or intercepts.any() else 0.0

    @property
    def n_iter_(self) -> int:
        """The most steps of any output."""
        return int(self.model_.summaries["steps"].max())


class LinearSVC(LinearSVM, BaseClassifier):
    """Linear classification, with the parameters, attributes and optimum of `sklearn.svm.LinearSVC`.

    A fit ends once its duality gap is at most `tol` times its objective. `max_iter` counts its steps.
    `probability`, `threshold`, `pos_label`, `device`, `max_time`, `memory_limit` and `n_jobs` are as in
    `SVC`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearSVM._parameter_constraints,
        **BaseClassifier._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
    }
    _like_liblinear = True
    multi_class: str

    def __init__(
        self, penalty: str = "l2", loss: str = "squared_hinge", *, dual: bool | str = "auto",
        tol: float = 1e-4, C: float = 1.0, multi_class: str = "ovr", fit_intercept: bool = True,
        intercept_scaling: float = 1, class_weight: Any = None, verbose: int = 0, random_state: Any = None,
        max_iter: int = 1000, probability: bool = False, device: str = "auto", max_time: float | None = None,
        memory_limit: int | str | None = None, n_jobs: int | None = None,
        threshold: float | str | None = None, pos_label: Any = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _check_combination(self) -> None:
        if self.multi_class == "crammer_singer":
            raise ValueError(
                "multi_class='crammer_singer' is not supported. Use 'ovr', or sklearn.svm.LinearSVC."
            )
        super()._check_combination()

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return replace(problems.c_svc(tasks, gamma, self.C), primal=self._primal)


class LinearSVR(LinearSVM, BaseRegressor):
    """Linear regression: `sklearn.svm.LinearSVR`, with the further parameters of `LinearSVC`.

    A y with several columns trains one model for each, together. `intervals` is as in `SVR`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseRegressor._parameter_constraints,
        **LinearSVM._parameter_constraints,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }
    epsilon: float

    def __init__(
        self, *, epsilon: float = 0.0, tol: float = 1e-4, C: float = 1.0, loss: str = "epsilon_insensitive",
        fit_intercept: bool = True, intercept_scaling: float = 1.0, dual: bool | str = "auto",
        verbose: int = 0, random_state: Any = None, max_iter: int = 1000, device: str = "auto",
        max_time: float | None = None, memory_limit: int | str | None = None, n_jobs: int | None = None,
        intervals: bool = False,
    ) -> None:  # fmt: skip
        self._store(locals())

    def defaults_for(self, spread: float) -> dict[str, float]:
        """`tol` is relative, and a squared loss grows with the targets as the penalty does."""
        return {} if self._primal.is_squared else {"C": spread}

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return replace(problems.epsilon_svr(tasks, gamma, self.C, self.epsilon), primal=self._primal)
