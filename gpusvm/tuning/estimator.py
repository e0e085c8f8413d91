"""`gpusvm auto` as an estimator."""

import re
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler
from sklearn.utils import ClassifierTags, RegressorTags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from ..estimators.progress import status_display
from ..estimators.targets import checked_labels, checked_targets, checked_weights, host_array
from ..files.data.dataset import Dataset
from ..files.data.options import ReadOptions
from ..files.data.scaler import MeasurementScaler
from ..files.data.tables.encoder import TableEncoder
from ..files.data.tables.frames import is_frame
from ..files.models.input_schema import ENCODER_STEP
from ..sklearn_compat import Interval, StrOptions, check_parameters
from ..solver import Deadline
from .automatic import choose, goal_for
from .columns import left_out, read_without_refused
from .decisions import decisions_of, held_out_lines
from .goal import Goal, is_quantity
from .job import Job


def _matrix_steps(is_sparse: bool, scale: str | None) -> list[tuple[str, Any]]:
    if is_sparse:
        return [("scale", MaxAbsScaler())] if scale else []
    scaler = MeasurementScaler() if scale == "standard" else MinMaxScaler()
    return [("fill", SimpleImputer(keep_empty_features=True)), ("scale", scaler)]


def _table_steps(encoder: TableEncoder, scale: Any) -> list[tuple[str, Any]]:
    """With each column's kind as `encoder` found it, since a sample might suggest another."""
    categorical = tuple(encoder.categories_)
    numeric = tuple(name for name in encoder.feature_names_in_ if name not in categorical)
    others = set(encoder.schema_.file_columns) - {*categorical, *numeric, encoder.id_column}
    step = TableEncoder(
        scale=scale, missing="fill", categorical=categorical, numeric=numeric, ignore=tuple(sorted(others)),
        id_column=encoder.id_column,
    )  # fmt: skip
    return [(ENCODER_STEP, step)]


def _model_has(method: str) -> Any:
    def check(self: "AutoSVM") -> bool:
        if hasattr(self, "best_estimator_"):
            return hasattr(self.best_estimator_, method)
        return self.task != "regression" and (method != "predict_proba" or self.probability)

    return available_if(check)


class AutoSVM(BaseEstimator):
    """Prepare a table or a matrix, choose between linear and RBF models and their settings, and train.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", fractions and numbers that look like a quantity mean regression.
    max_time : float, default=60
        Seconds for the whole of `fit`.
    scoring : str or None, default=None
        The name of a scikit-learn scorer, in the place of the one that suits the target.
    probability : bool, default=False
        Whether a classifier gets `predict_proba`.
    random_state : int, default=0
        For the samples and the folds.
    device, memory_limit
        As for `SVC`.
    verbose : bool, default=False
        Show progress, and print the decisions.

    Attributes
    ----------
    best_estimator_ : Pipeline or estimator
        The fitted model, which `gpusvm.save` writes.
    best_params_ : dict
        The parameters that were set on its SVM.
    task_ : str
    decisions_ : dict
        What was decided, in words, by topic.
    held_out_ : list of named tuples
        `metric`, `score`, its standard `error`, and a trivial model's `baseline`, on rows that no choice saw.
    time_bound_ : bool
        Whether `max_time` changed the course of the fit, so that another may differ.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "task": [StrOptions({"auto", "classification", "regression"})],
        "max_time": [Interval(Real, 0, None, closed="neither")],
        "scoring": [StrOptions(set(get_scorer_names())), None],
        "probability": ["boolean"],
        "random_state": [Interval(Integral, 0, 2**32 - 1, closed="both")],
        "verbose": ["verbose"],
    }

    def __init__(
        self, *, task: str = "auto", max_time: float = 60, scoring: str | None = None,
        probability: bool = False, random_state: int = 0, device: str = "auto",
        memory_limit: int | str | None = None, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.task, self.max_time, self.scoring, self.probability = task, max_time, scoring, probability
        self.random_state, self.device, self.memory_limit = random_state, device, memory_limit
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags, task = super().__sklearn_tags__(), getattr(self, "task_", self.task)
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        if task == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        if task == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """X is a data frame, an array or a sparse matrix. The rows of one of `groups` stay in one fold."""
        check_parameters(self)
        deadline, given = Deadline(self.max_time), X
        X = X if is_frame(X) else self._matrix(X)
        data, is_regression = self._dataset(X, y, sample_weight, groups)
        if is_regression and self.probability:
            raise ValueError(
                "probability=True needs classes, and y is a quantity. Leave it out, or set task."
            )
        scales = (None, "minmax") if sparse.issparse(X) else ("standard", "minmax")
        set_aside: list[str] = []
        steps = partial(_matrix_steps, sparse.issparse(X))
        if is_frame(X):
            labels = None if is_regression else data.y
            encoder, options, set_aside = read_without_refused(partial(_encoder_of, X, labels), ReadOptions())
            set_aside += left_out(encoder.schema_, options)
            steps = partial(_table_steps, encoder)
        job = Job(
            self._goal(data, is_regression), steps, scales,
            {"device": self.device, "memory_limit": self.memory_limit}, self.probability, self.random_state,
        )  # fmt: skip
        with status_display("choosing", self.verbose) as show:
            choice = choose(replace(job, show=show), data, deadline)

        validate_data(self, given, skip_check_array=True)
        self.best_estimator_, self.best_params_ = choice.fit.model, choice.fit.setting.parameters
        self.task_ = "regression" if is_regression else "classification"
        self.held_out_, self.time_bound_ = choice.scores, choice.is_time_bound
        self.decisions_ = ({"Set aside": ", ".join(set_aside)} if set_aside else {}) | decisions_of(choice)
        if self.verbose:
            print(*(f"{topic}: {text}" for topic, text in self.decisions_.items()), sep="\n")
            print("Held out:", *held_out_lines(choice), sep="\n  ")
        return self

    def _goal(self, data: Dataset, is_regression: bool) -> Goal:
        try:
            return goal_for(data, is_regression, self.scoring, self.probability)
        except ValueError as error:  # it names the command line's options
            message = re.sub(r"--metric (\w+)", r"scoring='\1'", str(error))
            raise ValueError(message.replace("--probability", "probability=True")) from None

    def _matrix(self, X: Any) -> Any:
        finite: Any = True if sparse.issparse(X) else "allow-nan"
        return check_array(host_array(X), "csr", dtype=[np.float64, np.float32], ensure_all_finite=finite)

    def _dataset(self, X: Any, y: Any, weights: Any, groups: Any) -> tuple[Dataset, bool]:
        """And whether it is for regression."""
        count, y = X.shape[0], host_array(y)
        if y is None:
            raise ValueError("AutoSVM requires y to be passed, but the target y is None.")
        is_regression = is_quantity(np.asarray(y)) if self.task == "auto" else self.task == "regression"
        if is_regression:
            y = checked_targets(y, count)
            y = y[:, 0] if y.shape[1] == 1 else y
        else:
            y = checked_labels(y, count)
        if groups is not None and (groups := np.asarray(groups)).shape != (count,):
            raise ValueError(f"groups has shape {groups.shape}, but X has {count} rows: give one for each.")
        return Dataset(
            X, y, None if weights is None else checked_weights(weights, count), groups
        ), is_regression

    def _ask(self, method: str, X: Any, *more: Any, **keywords: Any) -> Any:
        check_is_fitted(self)
        if (
            not isinstance(self.best_estimator_, Pipeline)
            or ENCODER_STEP not in self.best_estimator_.named_steps
        ):
            X = validate_data(self, self._matrix(X), skip_check_array=True, reset=False)
        return getattr(self.best_estimator_, method)(X, *more, **keywords)

    @property
    def classes_(self) -> np.ndarray:
        return self.best_estimator_.classes_

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict", X)

    @_model_has("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        return self._ask("decision_function", X)

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._ask("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as for any classifier or regressor."""
        return self._ask("score", X, y, sample_weight=sample_weight)


def _encoder_of(X: Any, y: Any, options: ReadOptions) -> TableEncoder:
    return TableEncoder(missing="fill", ignore=options.ignore, id_column=options.id_column).fit(X, y)
