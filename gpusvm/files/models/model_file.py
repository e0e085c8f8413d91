"""The model file: `save` and `load`. docs/model-file.md describes the format."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpusvm.estimators.interval_wrappers import offer_intervals, scales_target
from gpusvm.files.atomic import atomic_write
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.encoder import TableEncoder
from gpusvm.files.errors import FilePath, reading, require
from gpusvm.files.exchange.libsvm_import import import_model
from gpusvm.files.exchange.libsvm_model import is_libsvm_model, read_libsvm_model
from gpusvm.files.models import preprocessing
from gpusvm.files.models.archive import Part, read_archive, write_archive
from gpusvm.files.models.input_schema import EncodedSVM, schema_of, with_schema
from gpusvm.files.models.steps import feature_steps, steps_of, svm_of
from gpusvm.files.models.svm import restored_svm, stored_svm


def save(model: Any, path: FilePath) -> None:
    """Write a fitted model, whole or not at all.

    It is an estimator, alone or in a Pipeline after a TableEncoder, an imputer and scalers. A regressor or
    its pipeline may be in a TransformedTargetRegressor with a scaler. Of an `AutoSVM` or a search, the
    model that it chose is written.
    """
    check_is_fitted(model)
    model = getattr(model, "best_estimator_", model)
    steps = steps_of(model)
    parts = [*(_stored(step, model) for step in steps[:-1]), stored_svm(steps[-1])]
    for part, step in zip(parts, steps, strict=True):
        if scales_target(step):
            part.fields["pipeline"] = _step_names(step.regressor_)
        elif hasattr(step, "feature_names_in_") and not isinstance(step, TableEncoder):
            part.fields["feature_names"] = step.feature_names_in_.tolist()
    schema = schema_of(model)
    header = {
        "features": int(steps[-1].n_features_in_),
        "pipeline": _step_names(model),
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


def _stored(step: Any, model: Any) -> Part:
    if scales_target(step):
        return preprocessing.stored_target_scaling(step)
    if type(step) is TableEncoder and step is feature_steps(model)[0]:
        return preprocessing.stored_encoder(step)
    return preprocessing.stored_step(step)


def _step_names(model: Any) -> list[str] | None:
    if not isinstance(model, Pipeline):
        return None
    return [name for name, step in model.steps if step not in (None, "passthrough")]


def _restored(parts: list[Part], header: Part) -> tuple[Any, Schema | None]:
    features = header.count("features", least=1)
    stored = header.value("schema", dict, type(None))
    schema = None if stored is None else Schema.from_json(stored)
    require(schema is None or schema.n_features == features, "features")
    model = _assembled(parts, header, features, schema)
    for step, following in pairwise([*feature_steps(model), svm_of(model)]):
        if hasattr(following, "feature_names_in_"):  # it can only have seen names if it was handed a table
            step.set_output(transform="pandas")
    # This is also the migration from version 1, which kept a table's schema and had no encoder.
    model = model if schema is None else with_schema(model, schema)
    offer_intervals(model)
    return model, schema


def _assembled(parts: list[Part], owner: Part, features: int, schema: Schema | None) -> Any:
    """The pipeline that `owner` names, or else one estimator. `schema` is for an encoder that comes first."""
    names = None if owner.fields.get("pipeline") is None else owner.names("pipeline")
    count = 1 if names is None else len(names)
    require(0 < count <= len(parts) and (names is None or len(set(names)) == count), "steps")
    *front, last = parts[:count]
    steps = [
        preprocessing.restored_encoder(part, None if place else schema)
        if part.fields.get("type") == "TableEncoder"
        else _with_input(preprocessing.restored_step(part, features), part, features)
        for place, part in enumerate(front)
    ]
    if count == len(parts):
        steps.append(_with_input(restored_svm(last, features), last, features))
    else:
        regressor = _assembled(parts[count:], last, features, None if front else schema)
        require(is_regressor(regressor), "steps")
        steps.append(preprocessing.restored_target_scaling(last, regressor))
    if names is None:
        return steps[0]
    is_from_file = len(parts) == 2 and getattr(steps[0], "schema", None) and steps[0].scale is None
    return (EncodedSVM if is_from_file else Pipeline)(list(zip(names, steps, strict=True)))


def _with_input(step: Any, part: Part, features: int) -> Any:
    step.n_features_in_ = features
    if "feature_names" in part.fields:
        require(len(part.names("feature_names")) == features, "feature_names")
        step.feature_names_in_ = np.array(part.fields["feature_names"], object)
    return step
