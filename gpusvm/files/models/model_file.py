"""The model file: `save` and `load`. docs/file-formats.md describes the format."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from gpusvm.files.atomic import atomic_write
from gpusvm.files.data.schema import Schema
from gpusvm.files.errors import FilePath, reading
from gpusvm.files.exchange.libsvm_import import import_model
from gpusvm.files.exchange.libsvm_model import is_libsvm_model, read_libsvm_model
from gpusvm.files.models.archive import Part, read_archive, require, write_archive
from gpusvm.files.models.preprocessing import restored_step, stored_step
from gpusvm.files.models.svm import restored_svm, stored_svm


def save(model: Any, path: FilePath, schema: Schema | None = None) -> None:
    """Write a fitted estimator, alone or in a Pipeline after an imputer and scalers, whole or not at all.

    `schema` is how the command line turns a data file into this model's features.
    """
    is_pipeline = isinstance(model, Pipeline)
    named = [pair for pair in model.steps if pair[1] not in (None, "passthrough")] if is_pipeline else []
    names, steps = zip(*named, strict=True) if is_pipeline else ((), (model,))
    parts = [*map(stored_step, steps[:-1]), stored_svm(steps[-1])]
    for part, step in zip(parts, steps, strict=True):
        if hasattr(step, "feature_names_in_"):
            part.fields["feature_names"] = step.feature_names_in_.tolist()
    header = {
        "features": int(steps[-1].n_features_in_),
        "pipeline": list(names) if is_pipeline else None,
        "schema": schema and schema.to_json(),
    }
    _restored(parts, Part(header))  # never write what could not be loaded
    with atomic_write(path) as file:
        write_archive(file, parts, header)


def load(path: FilePath) -> Any:
    """The fitted model in a file. A file that is damaged or from a newer gpusvm raises a ValueError."""
    return read_model(path)[0]


def read_model(path: FilePath) -> tuple[Any, Schema | None]:
    """`load`, with the schema if the file has one."""
    with reading(path), Path(path).open("rb") as file:
        if is_libsvm_model(file.peek(64)):
            return import_model(read_libsvm_model(path))
        return _restored(*read_archive(file))


def svm_of(model: Any) -> Any:
    """The estimator itself, or a pipeline's last step."""
    return model[-1] if isinstance(model, Pipeline) else model


def svm_input(model: Any, X: Any) -> Any:
    """X as `svm_of(model)` takes it."""
    return model[:-1].transform(X) if isinstance(model, Pipeline) and len(model) > 1 else X


def output_count(model: Any) -> int:
    """Predictions for one row: more than 1 for a multi-label or multi-output model, fitted in Python."""
    svm = svm_of(model)
    return 1 if is_classifier(svm) and svm._decoder.scheme != "multilabel" else len(svm.intercept_)


def _restored(parts: list[Part], header: Part) -> tuple[Any, Schema | None]:
    features = header.count("features", least=1)
    schema = None if header.fields.get("schema") is None else Schema.from_json(header.fields["schema"])
    require(schema is None or schema.n_features == features, "features")
    names = None if header.fields.get("pipeline") is None else header.names("pipeline")
    require(parts and len(parts) == (1 if names is None else len(set(names))), "steps")

    steps = [*(restored_step(part, features) for part in parts[:-1]), restored_svm(parts[-1], features)]
    for part, step in zip(parts, steps, strict=True):
        step.n_features_in_ = features
        if "feature_names" in part.fields:
            require(len(part.names("feature_names")) == features, "feature_names")
            step.feature_names_in_ = np.array(part.fields["feature_names"], object)
    for step, following in pairwise(steps):
        if hasattr(following, "feature_names_in_"):  # it can only have seen names if it was handed a table
            step.set_output(transform="pandas")
    return steps[0] if names is None else Pipeline(list(zip(names, steps, strict=True))), schema
