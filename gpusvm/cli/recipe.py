"""From a command's options to training data and an unfitted model. Import this inside a command."""

from dataclasses import dataclass, replace
from typing import Any

import click
import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import gpusvm

from ..files.data.dataset import Dataset
from ..files.data.labels import as_kind
from ..files.data.options import ReadOptions
from ..files.data.reading import read_training
from ..files.data.schema import Schema, label_kind
from ..files.errors import listed, quoted
from ..files.models.input_schema import ENCODER_STEP, SVM_STEP, encoder_for, needs_encoder
from ..matrices import dense_if_cheap
from .description import KERNELS_USING
from .inputs import report_reading
from .messages import say
from .options.model import ESTIMATORS


@dataclass(frozen=True)
class Recipe:
    estimator: str  # a key of ESTIMATORS
    scale: str | None
    parameters: dict[str, Any]  # those that the user gave

    def __post_init__(self) -> None:
        known, kernel = self.estimator_class().get_params(), self.parameters.get("kernel", "rbf")
        for name in self.parameters:
            flag = "-C" if name == "C" else f"--{name.replace('_', '-')}"
            if name not in known and name != "random_state":
                raise click.UsageError(f"{flag} does not apply to --estimator {self.estimator}.")
            if kernel not in KERNELS_USING.get(name, [kernel]):
                say("Warning", f"{flag} has no effect with --kernel {kernel}")
        if self.scale and kernel == "precomputed":
            raise click.UsageError("--scale does not apply to --kernel precomputed.")

    @property
    def seed(self) -> int:
        return self.parameters.get("random_state", 0)

    @property
    def estimator_class(self) -> Any:
        return getattr(gpusvm, ESTIMATORS[self.estimator])

    def read(self, path: str, options: ReadOptions) -> tuple[Dataset, Schema]:
        """The training file in the form that this model needs. Remarks on it go to standard error."""
        options = replace(
            options,
            regression=self.estimator.endswith("svr"),
            unlabelled=self.estimator == "one-class",
            dense=self.parameters.get("kernel") == "precomputed",
        )
        data, schema = read_training(path, options)
        report_reading(data)
        if self.scale and data.sparse and not needs_encoder(schema):
            data = replace(data, X=dense_if_cheap(data.X))
            schema = replace(schema, sparse=data.sparse)
            if data.sparse:
                say("Note", "the data stays sparse, so --scale divides each feature and does not shift it")
        if self.estimator.endswith("svc"):
            _require_classes(
                data.y, f"{path}: the target" + (f" {quoted(schema.target)}" if schema.target else "")
            )
        return data, schema

    def build(self, data: Dataset, schema: Schema) -> Any:
        """The estimator, or a Pipeline that ends in it where `data`, from `read`, is filled or scaled."""
        svm = self.estimator_class()
        svm.set_params(**{name: value for name, value in self.parameters.items() if hasattr(svm, name)})
        if "class_weight" in self.parameters:
            svm.set_params(class_weight=_class_weights(self.parameters["class_weight"], data.y))
        if needs_encoder(schema) and (self.scale or data.filled_rows):
            return Pipeline([(ENCODER_STEP, encoder_for(schema, self.scale)), (SVM_STEP, svm)])
        steps = []
        if data.filled_rows:
            from sklearn.impute import SimpleImputer

            steps.append(("fill", SimpleImputer(keep_empty_features=True)))
        if self.scale == "standard":
            steps.append(("scale", StandardScaler(with_mean=not data.sparse)))
        if self.scale == "minmax":
            steps.append(("scale", MaxAbsScaler() if data.sparse else MinMaxScaler()))
        return Pipeline([*steps, (SVM_STEP, svm)]) if steps else svm


def svm_keywords(model: Any, **keywords: Any) -> dict[str, Any]:
    """Keywords for `model.fit` or `model.set_params` that reach the SVM, in a pipeline or not."""
    prefix = f"{SVM_STEP}__" if isinstance(model, Pipeline) else ""
    return {prefix + name: value for name, value in keywords.items()}


def _require_classes(y: Any, target: str) -> None:
    """The estimators check this too, but their cures are in Python's words."""
    if y.dtype.kind == "f" and len(fractions := y[y != np.rint(y)]):
        raise ValueError(
            f"{target} has values such as {fractions[0]:g}, which are not classes; "
            "use --estimator svr, another --target, or --categorical for the target"
        )
    if (y == y[0]).all():
        raise ValueError(
            f"{target} has only one class, {quoted(y[0])}; "
            "add rows of another, check --target, or use --estimator one-class"
        )


def _class_weights(given: tuple[Any, ...], y: Any) -> str | dict[Any, float]:
    if "balanced" in given:
        if len(given) > 1:
            raise click.UsageError("--class-weight takes either balanced or LABEL=WEIGHT, not both.")
        return "balanced"
    classes, weights = np.unique(y).tolist(), {}
    for text, weight in given:
        try:
            weights[classes[classes.index(as_kind(np.array([text]), label_kind(y)).item())]] = weight
        except ValueError:
            raise ValueError(
                f"--class-weight names {quoted(text)}, but the classes are {listed(classes)}"
            ) from None
    return weights
