"""From a command's options to training data and an unfitted model."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import click
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler

from ..estimators.progress import status_display
from ..files.data.dataset import Dataset
from ..files.data.labels import as_classes, find_label, target_spread
from ..files.data.libsvm_text import trained_serials
from ..files.data.options import ReadOptions
from ..files.data.reading import read_training
from ..files.data.scaler import MeasurementScaler
from ..files.data.schema import Schema, label_kind
from ..files.errors import listed, quoted
from ..files.models.input_schema import ENCODER_STEP, SVM_STEP, encoder_for, needs_encoder
from ..matrices import dense_if_cheap
from .description import KERNELS_USING
from .inputs import report_reading
from .messages import flag, say
from .wording import reworded

_PLAIN_WORDS = (
    "kernel",
    "device",
    "probability",
    "loss",
    "penalty",
    "dual",
)  # in a message, not the parameters


@dataclass(frozen=True)
class Recipe:
    estimator: str  # as --estimator names it
    estimator_class: Any
    scale: str | None
    has_classes: bool  # whatever the target looks like
    parameters: dict[str, Any]  # those that the user gave

    def __post_init__(self) -> None:
        if self.scale and self.kernel == "precomputed":
            raise click.UsageError("--scale does not apply to --kernel precomputed.")
        if self.has_classes and not self.estimator.endswith("svc"):
            raise click.UsageError(f"--classes does not apply to --estimator {self.estimator}.")
        self.check_applies(self.parameters)

    def check_applies(self, parameters: dict[str, Any]) -> None:
        for name, value in parameters.items():
            if name not in self.estimator_class().get_params() and name != "random_state":
                given = "--no-intercept" if (name, value) == ("fit_intercept", False) else flag(name)
                given = "--positive" if name == "pos_label" else given
                raise click.UsageError(f"{given} does not apply to --estimator {self.estimator}.")
            if self.kernel not in KERNELS_USING.get(name, [self.kernel]):
                say("Warning", f"{flag(name)} has no effect with --kernel {self.kernel}")

    @property
    def kernel(self) -> str:
        return self.parameters.get("kernel") or self.estimator_class().kernel

    def reworded(self, svm: Any) -> AbstractContextManager[None]:
        flags = {name: flag(name) for name in svm.get_params() if name not in _PLAIN_WORDS}
        regressor = "-e linear-svr" if self.estimator.startswith("linear") else "-e svr"
        flags |= {"SVC": "-e svc", "SVR": regressor, "OneClassSVM": "-e one-class", "pos_label": "--positive"}
        return reworded(
            svm, flags, None if self.scale or self.kernel == "precomputed" else "--scale standard"
        )

    def spread(self, data: Dataset) -> float | None:
        """In regression, the unit of the defaults that go by the targets."""
        return target_spread(data.y, data.sample_weight) if self.estimator.endswith("svr") else None

    def read(self, path: str, options: ReadOptions) -> tuple[Dataset, Schema]:
        """The training file in the form that this model needs. Remarks on it go to standard error."""
        options = replace(
            options,
            regression=self.estimator.endswith("svr"),
            unlabelled=self.estimator == "one-class",
            dense=self.kernel == "precomputed",
        )
        with status_display("reading", True):
            data, schema = read_training(path, options)
        report_reading(data)
        if trained_serials(schema) is not None and not options.dense:
            raise ValueError(
                f"{path}: holds a precomputed kernel; give -k precomputed, or --index-base 0 for features"
            )
        if self.scale and data.sparse and not needs_encoder(schema):
            data = replace(data, X=dense_if_cheap(data.X))
            schema = replace(schema, sparse=data.sparse)
            if data.sparse:
                say("Note", "the data stays sparse, so --scale divides each feature and does not shift it")
        if self.estimator.endswith("svc") and data.y is not None and data.y.ndim == 1:
            target = f"{path}: the target" + (f" {quoted(schema.target)}" if schema.target else "")
            y = as_classes(data.y, target, self.has_classes)
            data, schema = replace(data, y=y), replace(schema, label_kind=label_kind(y))
        return data, schema

    def build(self, data: Dataset, schema: Schema) -> Any:
        """The estimator, or a Pipeline that ends in it where `data`, from `read`, is filled or scaled."""
        svm = self.estimator_class()
        given = {name: value for name, value in self.parameters.items() if hasattr(svm, name)}
        svm.set_params(**given)
        if spread := self.spread(data):
            svm.set_params(**svm.defaults_for(spread) | given)
        if "class_weight" in self.parameters:
            svm.set_params(class_weight=_class_weights(self.parameters["class_weight"], data.y))
        if "pos_label" in self.parameters:
            if data.y is None or data.y.ndim == 2:
                raise click.UsageError("With several labels a row, --positive does not apply.")
            svm.set_params(pos_label=_class_named(self.parameters["pos_label"], data.y, "--positive"))
        if needs_encoder(schema) and (self.scale or data.filled_rows):
            return Pipeline([(ENCODER_STEP, encoder_for(schema, self.scale)), (SVM_STEP, svm)])
        steps = []
        if data.filled_rows:
            steps.append(("fill", SimpleImputer(keep_empty_features=True)))
        if self.scale == "standard":
            steps.append(("scale", MeasurementScaler(with_mean=not data.sparse)))
        if self.scale == "minmax":
            steps.append(("scale", MaxAbsScaler() if data.sparse else MinMaxScaler()))
        return Pipeline([*steps, (SVM_STEP, svm)]) if steps else svm


def svm_keywords(model: Any, **keywords: Any) -> dict[str, Any]:
    """Keywords for `model.fit` or `model.set_params` that reach the SVM, in a pipeline or not."""
    prefix = f"{SVM_STEP}__" if isinstance(model, Pipeline) else ""
    return {prefix + name: value for name, value in keywords.items()}


def _class_weights(given: tuple[Any, ...], y: Any) -> str | dict[Any, float]:
    if "balanced" in given:
        if len(given) > 1:
            raise click.UsageError("--class-weight takes either balanced or LABEL=WEIGHT, not both.")
        return "balanced"
    if y.ndim == 2:
        raise click.UsageError("With several labels a row, --class-weight takes only balanced.")
    return {_class_named(text, y, "--class-weight"): weight for text, weight in given}


def _class_named(text: str, y: Any, option: str) -> Any:
    classes = np.unique(y).tolist()
    if (label := find_label(text, classes)) is None:
        raise ValueError(f"{option} names {quoted(text)}, but the classes are {listed(classes)}")
    return label
