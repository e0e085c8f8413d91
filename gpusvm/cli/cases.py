"""A training file's rows by their KKT case, for `inspect`."""

from typing import Any

import pandas as pd
from sklearn.base import is_classifier, is_outlier_detector

from ..files.data.numbered import read_numbered
from ..files.data.options import ReadOptions
from ..files.data.schema import Schema
from ..files.predictions import prediction_writer
from ..inspection.cases import NotTrainingData, kkt_cases
from .inputs import as_model_labels


def cases_of(path: str, model: Any, schema: Schema, reading: ReadOptions) -> pd.DataFrame:
    """`kkt_cases`, after each row's number in the file and any identifier."""
    data, numbers = read_numbered(path, schema, reading, labelled=not is_outlier_detector(model))
    y: Any = data.y
    if is_classifier(model) and not schema.label_names:
        y = as_model_labels(y, model)
    try:
        cases = kkt_cases(model, data.X, y)
    except NotTrainingData as error:
        raise ValueError(
            f"{path}: {error}; give the training file with its options, or train on this one"
        ) from None
    if data.ids is not None:
        cases.insert(0, "id", data.ids[cases.index])
    cases.insert(0, "row", numbers[cases.index])
    return cases


def write_cases(cases: pd.DataFrame, path: str) -> None:
    with prediction_writer(path, prediction_names=list(cases.columns)) as write:
        write(cases.to_numpy(object))
