"""How a model carries the schema of its input: a table's in its encoder, and any other's on itself."""

import inspect
from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.pipeline import Pipeline

from gpusvm.estimators.interval_wrappers import IntervalPipeline
from gpusvm.files.data.schema import Schema, label_kind_of
from gpusvm.files.data.tables.encoder import TableEncoder
from gpusvm.files.models.steps import feature_steps, svm_of

#: The names of the steps in a model from the command line, whose parameters are "svm__C" and so on.
ENCODER_STEP, SVM_STEP = "encode", "svm"


class EncodedSVM(IntervalPipeline):
    """An encoder that scales nothing, and an SVM. It has the SVM's public attributes and parameters too."""

    def _is_of_svm(self, name: str) -> bool:
        is_own = name.startswith("_") or name in vars(self) or hasattr(IntervalPipeline, name)
        return not is_own and "steps" in vars(self) and hasattr(self[-1], name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self[-1], name) if self._is_of_svm(name) else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_of_svm(name) and name not in inspect.signature(Pipeline).parameters:
            setattr(self[-1], name, value)
        else:
            super().__setattr__(name, value)

    def set_params(self, **params: Any) -> Self:
        prefix = f"{self.steps[-1][0]}__"
        return super().set_params(**{prefix * self._is_of_svm(key) + key: params[key] for key in params})


def needs_encoder(schema: Schema) -> bool:
    """A table of numbers with no header is its own feature matrix."""
    return schema.has_header or schema.has_categories


def encoder_for(schema: Schema, scale: Any = None) -> TableEncoder:
    """The unfitted first step of a model that is trained on a file."""
    return TableEncoder(scale=scale, missing="error" if schema.missing == "error" else "fill", schema=schema)


def encoder_of(model: Any) -> TableEncoder | None:
    return next((step for step in feature_steps(model) if isinstance(step, TableEncoder)), None)


def with_schema(model: Any, schema: Schema) -> Any:
    """A model that was fitted on a file's feature matrix, made to remember the file."""
    if encoder_of(model):
        return model
    if not needs_encoder(schema):
        model._schema_of_fit = _fingerprint(model), schema
        return model
    encoder = encoder_for(schema)
    encoder.schema_ = schema
    encoder.origins_, encoder.units_ = np.zeros(schema.n_features), np.ones(schema.n_features)
    if isinstance(model, Pipeline):
        return Pipeline([(ENCODER_STEP, encoder), *model.steps])
    return EncodedSVM([(ENCODER_STEP, encoder), (SVM_STEP, model)])


def schema_of(model: Any) -> Schema | None:
    encoder, svm = encoder_of(model), svm_of(model)
    if encoder is None:
        fingerprint, schema = getattr(model, "_schema_of_fit", (None, None))
        return schema if schema and fingerprint == _fingerprint(model) else None
    schema = encoder.schema_
    if (schema.missing == "error") != (encoder.missing == "error"):
        schema = replace(schema, missing=encoder.missing)
    return schema if is_outlier_detector(svm) else replace(schema, label_kind=label_kind_of(svm))


def _fingerprint(model: Any) -> str:
    """Changes when the model is fitted on other data, of which the schema says nothing."""
    svm = svm_of(model)
    return joblib.hash((svm.shape_fit_, svm.model_.support.tobytes(), svm.dual_objective_.tobytes()))
