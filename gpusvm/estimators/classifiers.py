"""SVC and NuSVC, and what any classifier has."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import compute_class_weight
from sklearn.utils.metaestimators import available_if

from .. import problems
from ..prediction import ClassDecoder, Thresholds
from ..prediction.pairs import packed
from ..problems import Tasks
from ..sklearn_compat import Interval, StrOptions
from ..solver import Batch
from .base import BaseSVM
from .decisions.thresholds import ClassRule, Goal, usual_positive
from .kernel_base import C_RANGE, NU_RANGE, KernelSVM
from .outline import Outline, Tally
from .partitioned.answers import ClassifierMixin
from .targets import checked_labels, distinct_labels, require_classes
from .tasks import code_book

_NO_CODE = np.empty((0, 0), np.int8)


def _wants_probabilities(estimator: "BaseClassifier") -> bool:
    if not estimator._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class BaseClassifier(ClassifierMixin, BaseSVM):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSVM._parameter_constraints,
        # "deprecated" is scikit-learn's default, and arrives with its estimators' `get_params()`.
        "probability": ["boolean", StrOptions({"deprecated"})],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "random_state": ["random_state"],
        "threshold": [Interval(Real, None, None, closed="neither"), str, None],
        "pos_label": [Real, str, "boolean", None],
    }
    _one_class_left = "Invalid input - all samples with positive weights belong to the same class."
    #: In LIBLINEAR a class's weight counts only in its own task against the rest, "balanced" goes by the
    #: sample weights and not the rows, and a decision value of 0 is for the first of two classes.
    _like_liblinear = False

    probability: bool | str
    class_weight: Any
    random_state: Any
    threshold: float | str | None
    pos_label: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _scheme(self) -> str:
        """For more than two classes."""
        return "ovr"

    @property
    def _scores_pairs(self) -> bool:
        return False

    @property
    def _calibrates(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    @property
    def _holds_out(self) -> bool:
        return self._calibrates or isinstance(self.threshold, str)

    def _checked_threshold(self) -> Goal | float | None:
        if self.threshold is None:
            return None
        if isinstance(self.threshold, str):
            return Goal.parse(self.threshold)
        if self._calibrates and not 0 < self.threshold < 1:
            raise ValueError(
                "A model with probabilities takes threshold as the positive class's probability, so it "
                f"must be between 0 and 1; got {self.threshold}."
            )
        return float(self.threshold)

    def _rule(self, decoder: Any) -> ClassRule:
        side = decoder.thresholds.side if decoder.thresholds else 1
        return ClassRule(
            self._calibrates, self._checked_threshold(), side, self.tol, getattr(self, "C", np.inf)
        )

    def _thresholds(self, tally: Tally) -> Thresholds | None:
        """Still at 0."""
        if self.threshold is None:
            return None
        if tally.classes is None:
            if self.pos_label not in (None, 1):
                raise ValueError("With several labels a row, 1 is positive for each. Leave pos_label out.")
            return Thresholds(np.zeros(len(tally.counts)), 1)
        if len(classes := tally.classes.tolist()) > 2:
            raise ValueError(
                f"threshold needs two classes or a 0/1 column for each label, and there are {len(classes)} "
                "classes. To favour one of several, use class_weight."
            )
        if self.pos_label is None:
            return Thresholds(np.zeros(1), usual_positive(classes, tally.weights))
        if self.pos_label not in classes:
            raise ValueError(f"pos_label={self.pos_label!r} is not one of the classes {classes}.")
        return Thresholds(np.zeros(1), classes.index(self.pos_label))

    def _class_weights(self, classes: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From each class's rows, and the sum of their weights."""
        if self.class_weight is None:
            return np.ones(len(classes))
        if self.class_weight == "balanced":
            sizes = weights if self._like_liblinear else counts
            return sizes.sum() / (np.count_nonzero(sizes) * np.where(sizes > 0, sizes, np.inf))
        factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must hold finite weights of 0 or more; got {self.class_weight}.")
        return factors

    def _checked_y(self, y: Any, count: int) -> np.ndarray:
        return checked_labels(y, count)

    def _tally(self, y: np.ndarray, weights: np.ndarray) -> tuple[Tally, np.ndarray]:
        if y.ndim == 2:
            return Tally.of_columns(y, weights), y
        classes, counts, labels = distinct_labels(y)
        return Tally(classes, counts, np.bincount(labels, weights, len(classes))), labels

    def _outline(self, tally: Tally) -> Outline:
        if (classes := tally.classes) is None:
            return self._multilabel_outline(tally)
        require_classes(classes, tally.counts)
        class_weights = self._class_weights(classes, tally.counts, tally.weights)
        class_totals = class_weights * tally.weights
        if np.count_nonzero(class_totals) < 2:
            raise ValueError(f"{self._one_class_left} Give positive weights to rows of at least two classes.")
        scheme = self._scheme if len(classes) > 2 else "ovo"
        code = code_book(scheme, len(classes), self._random) if scheme in ("ovr", "ecoc") else _NO_CODE
        decoder = ClassDecoder(
            scheme, classes, class_weights, class_totals == 0, code, zero_is_first=self._like_liblinear,
            thresholds=self._thresholds(tally),
        )  # fmt: skip
        self._require_feasible(class_totals @ (code > 0) if code.size else None, class_totals)

        outputs = code.shape[1] or len(classes) * (len(classes) - 1) // 2
        if self.class_weight is None:
            return Outline(decoder, outputs)
        if self._like_liblinear and not decoder.by_pairs:
            return Outline(decoder, outputs, side_weights=np.column_stack([np.ones(outputs), class_weights]))
        return Outline(decoder, outputs, class_factors=class_weights)

    def _multilabel_outline(self, tally: Tally) -> Outline:
        count, sides = len(tally.counts), np.arange(2)
        side_weights = np.array([self._class_weights(sides, *sums) for sums in zip(*tally[1:], strict=True)])
        for costs in side_weights * tally.weights:
            self._require_feasible(costs[1:], costs)
        decoder = ClassDecoder(
            "multilabel", np.arange(count), np.ones(count), np.zeros(count, bool), _NO_CODE,
            thresholds=self._thresholds(tally),
        )  # fmt: skip
        return Outline(decoder, count, side_weights=side_weights)

    def _require_feasible(self, positive: np.ndarray | None, weights: np.ndarray) -> None:
        """`positive` is the part of `weights` on each task's positive side, or None for all pairs of them."""

    @property
    def _decoder(self) -> ClassDecoder:
        assert self.model_.class_decoder
        return self.model_.class_decoder

    @property
    def classes_(self) -> np.ndarray:
        return self._decoder.classes

    @classes_.setter
    def classes_(self, names: Any) -> None:
        """Rename the classes, in their present order."""
        names, count = np.array(names), len(self.classes_)
        if names.shape != (count,):
            raise ValueError(f"classes_ needs one name for each of {count} classes, not shape {names.shape}.")
        self._model = replace(self._model, decoder=replace(self._decoder, classes=names))

    @property
    def class_weight_(self) -> np.ndarray:
        return self._decoder.class_weights

    @property
    def threshold_(self) -> Any:
        """The threshold as a number that `threshold` would take, or one for each label."""
        if not self._decoder.thresholds:
            raise AttributeError("threshold_ is only available when fitted with a threshold")
        scores = self._decoder.least_positive_scores()
        return float(scores[0]) if self._decoder.is_binary else scores

    @property
    def pos_label_(self) -> Any:
        """The class that the threshold is for."""
        if not (thresholds := self._decoder.thresholds):
            raise AttributeError("pos_label_ is only available when fitted with a threshold")
        return self.classes_[thresholds.positive] if self._decoder.is_binary else 1

    @property
    def probA_(self) -> np.ndarray:
        """LIBSVM's A for each output: its first class has the chance 1 / (1 + exp(A · decision + B))."""
        return np.empty(0) if self._decoder.sigmoids is None else -self._decoder.sigmoids[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        sign = 1 if self._decoder.is_binary else -1  # a lone pair's decision value is for its second class
        return np.empty(0) if self._decoder.sigmoids is None else sign * self._decoder.sigmoids[:, 1]

    def decision_function(self, X: Any) -> np.ndarray:
        """Two classes: positive for `classes_[1]`. More: a score for each class, or a value for each pair."""
        return self._ask(self.model_.decision_function, X, by_pair=self._scores_pairs)

    def _breaks_ties(self) -> bool:
        return False

    def predict(self, X: Any) -> np.ndarray:
        """With a `threshold`, this need not be the likelier class, nor follow the decision value's sign."""
        return self._ask(self.model_.predict, X, break_ties=self._breaks_ties())

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        if self._decoder.sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._ask(self.model_.predict_proba, X)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class KernelClassifier(KernelSVM, BaseClassifier):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelSVM._parameter_constraints,
        **BaseClassifier._parameter_constraints,
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "multiclass": [StrOptions({"ovo", "ovr", "dag", "ecoc"})],
    }
    decision_function_shape: str
    break_ties: bool
    multiclass: str

    @property
    def _scheme(self) -> str:
        return self.multiclass

    @property
    def _scores_pairs(self) -> bool:
        return self.decision_function_shape == "ovo"

    def _breaks_ties(self) -> bool:
        if self.break_ties and self._scores_pairs:
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.break_ties

    @property
    def dual_coef_(self) -> Any:
        """For unrestricted pairs, scikit-learn's (classes − 1) x vectors; otherwise outputs x vectors."""
        if not self._decoder.by_pairs or self.restricted_:
            return super().dual_coef_
        if self.model_.has_weights_alone:
            raise AttributeError("This model keeps only its weights, so it has coef_ but no dual_coef_.")
        return self._like_vectors(packed(self.model_))


class SVC(KernelClassifier):
    """C-support vector classification, with the parameters and attributes of `sklearn.svm.SVC`.

    `C=inf` is the hard margin. `multiclass` is "ovo", "ovr", "dag" or "ecoc". `device` is "auto", "cpu",
    "cuda" or "cuda:N". `max_time` is in seconds, and `memory_limit` is bytes or text such as "2GB"; it
    takes the place of `cache_size`, which has no effect. `n_jobs` spreads a many-class fit over the local
    GPUs, or over the workers of the back end that `joblib.parallel_config` names. With `warm_start`, a
    fit goes on from the last one's solution. `max_vectors` restricts the model to that many training rows.

    `threshold` says when to predict the class `pos_label`. It is a number (that class's probability, or
    without `probability` its decision value), a metric to maximise such as "f1", or "precision=0.9" or
    "recall=0.9". It changes `predict` alone.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "C": C_RANGE,
    }
    C: float

    def __init__(
        self, *, C: float = 1.0, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale",
        coef0: float = 0.0, shrinking: bool = True, probability: bool = False, tol: float = 1e-3,
        cache_size: float = 200, class_weight: Any = None, verbose: bool = False, max_iter: int = -1,
        decision_function_shape: str = "ovr", break_ties: bool = False, random_state: Any = None,
        multiclass: str = "ovo", device: str = "auto", max_time: float | None = None,
        memory_limit: int | str | None = None, n_jobs: int | None = None, warm_start: bool = False,
        max_vectors: int | None = None, threshold: float | str | None = None, pos_label: Any = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.c_svc(tasks, gamma, self.C)


class NuSVC(KernelClassifier):
    """ν-support vector classification: `sklearn.svm.NuSVC`, with the further parameters of `SVC`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "nu": NU_RANGE,
    }
    _one_class_left = "The specified nu is infeasible: all samples with positive weights belong to one class."
    nu: float

    def __init__(
        self, *, nu: float = 0.5, kernel: Any = "rbf", degree: int = 3, gamma: str | float = "scale",
        coef0: float = 0.0, shrinking: bool = True, probability: bool = False, tol: float = 1e-3,
        cache_size: float = 200, class_weight: Any = None, verbose: bool = False, max_iter: int = -1,
        decision_function_shape: str = "ovr", break_ties: bool = False, random_state: Any = None,
        multiclass: str = "ovo", device: str = "auto", max_time: float | None = None,
        memory_limit: int | str | None = None, n_jobs: int | None = None, warm_start: bool = False,
        max_vectors: int | None = None, threshold: float | str | None = None, pos_label: Any = None,
    ) -> None:  # fmt: skip
        self._store(locals())

    def _formulate(self, tasks: Tasks, gamma: float) -> Batch:
        return problems.nu_svc(tasks, gamma, self.nu)

    def _require_feasible(self, positive: np.ndarray | None, weights: np.ndarray) -> None:
        if positive is None:
            lightest = weights[weights > 0].min()
            shares = np.array([lightest / (lightest + weights.max())])
        else:
            shares = np.minimum(positive, weights.sum() - positive) / weights.sum()
        largest = 2 * shares.min(where=shares > 1e-15, initial=0.5)
        if self.nu > largest * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: the classes' weights allow at most {largest:.4g}, "
                f"not {self.nu}. Lower nu, or pass class_weight='balanced'."
            )
