"""The estimators that a search can see through to an SVM: Pipeline and TransformedTargetRegressor."""

from copy import copy
from typing import Any, Self

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from ..interval_wrappers import scales_target


def _is_pipeline(estimator: Any) -> bool:
    """Another package's subclass may fit or predict differently, as those that resample do."""
    return isinstance(estimator, Pipeline) and type(estimator).__module__.startswith(("sklearn.", "gpusvm."))


def layers_of(estimator: Any) -> list[Any]:
    """The wrappers from the outside in, then what they hold."""
    if _is_pipeline(estimator):
        return [estimator, *layers_of(estimator.steps[-1][1])]
    if scales_target(estimator):
        return [estimator, *layers_of(getattr(estimator, "regressor_", estimator.regressor))]
    return [estimator]


def final_estimator(estimator: Any) -> Any:
    return layers_of(estimator)[-1]


def final_prefix(estimator: Any) -> str:
    """What the names of the final estimator's parameters begin with."""
    wrappers = layers_of(estimator)[:-1]
    return "".join(f"{layer.steps[-1][0]}__" if _is_pipeline(layer) else "regressor__" for layer in wrappers)


def with_final(estimator: Any, final: Any, transforms_features: bool = True) -> Any:
    """Shallow copies of the wrappers, around another estimator. Pipelines can be left out."""
    inner = final
    for layer in reversed(layers_of(estimator)[:-1]):
        wrapper = copy(layer)
        if scales_target(layer):
            wrapper.regressor = clone(inner)
            if hasattr(layer, "regressor_"):
                wrapper.regressor_ = inner
        elif transforms_features:
            wrapper.steps = [*layer.steps[:-1], (layer.steps[-1][0], inner)]
        else:
            continue
        inner = wrapper
    return inner


def transformed_features(fitted: Any, X: Any) -> Any:
    """What reaches the final estimator when the wrappers predict X."""
    for layer in layers_of(fitted)[:-1]:
        for _, step in layer.steps[:-1] if _is_pipeline(layer) else []:
            if step not in (None, "passthrough"):
                X = step.transform(X)
    return X


class _Recorder(BaseEstimator):
    """Takes the final estimator's place, to learn what it would be trained on."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self.arguments_ = X, y, sample_weight
        return self

    def predict(self, X: Any) -> Any:
        raise NotImplementedError  # TransformedTargetRegressor only checks that there is such a method


def fit_wrappers(estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> tuple[Any, tuple[Any, Any, Any]]:
    """A clone with all but its final estimator fitted, and the X, y and weights that this one is to get."""
    fitted = clone(with_final(estimator, _Recorder())).fit(X, y, **params)
    return fitted, vars(final_estimator(fitted)).pop("arguments_")
