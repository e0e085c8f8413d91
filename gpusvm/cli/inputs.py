"""A command's model and data files, with remarks and progress."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..backends import gpu_index, open_backend
from ..estimators.progress import status_display
from ..estimators.targets import MOST_CLASSES
from ..files.data.dataset import Dataset, rows_per_chunk
from ..files.data.labels import find_label
from ..files.data.numbered import joined
from ..files.data.options import ReadOptions
from ..files.data.reading import read_chunks
from ..files.data.schema import Schema
from ..files.data.tables.folder import is_parquet
from ..files.errors import listed
from ..files.models.model_file import read_model
from ..files.models.steps import output_count, svm_of
from .messages import say
from .results import counted

_PROGRESS_ROWS = 1 << 14


def require_device(device: str | None) -> None:
    """A GPU that was asked for by name must work, and the user hears so before any file is read."""
    if device and gpu_index(device) is not None:
        open_backend(device)


def load_model(path: str, device: str | None = None, memory_limit: int | None = None) -> tuple[Any, Schema]:
    """A fitted model, set to run as the options say and not as it was saved, and its input."""
    require_device(device)
    model, schema = read_model(path)
    svm_of(model).set_params(device=device or "auto", memory_limit=memory_limit)
    schema = schema or Schema.of_estimator(model)
    if is_classifier(model) and output_count(model) > 1 and not schema.label_names:
        schema = replace(schema, label_names=tuple(map(str, range(output_count(model)))))
    return model, schema


def data_paths(path: str, options: ReadOptions) -> list[Any]:
    """The files that are read for `path`, which no output may replace."""
    in_folder = [file for file in Path(path).rglob("*") if is_parquet(file)] if Path(path).is_dir() else []
    return [path, *in_folder, *filter(None, [options.labels])]


def report_reading(data: Dataset) -> None:
    for note in data.notes:
        say("Note", note)
    _report_missing(data.dropped_rows, data.filled_rows)


def _report_missing(dropped: int, filled: int) -> None:
    if dropped:
        say("Note", f"left out {counted(dropped, 'row')} with a missing value")
    if filled:
        say("Note", f"filled in the training mean in {counted(filled, 'row')} with a missing value")


def stream(
    path: str, schema: Schema, options: ReadOptions, *, labelled: bool, outputs: int = 1, quiet: bool = False
) -> Iterator[Dataset]:
    """The file in chunks, with progress. A chunk leaves room for `outputs` values a row."""
    step = min(rows_per_chunk(16 * outputs), _PROGRESS_ROWS)
    rows = dropped = filled = 0
    share = ""
    with status_display("predicting", not quiet) as show:
        for chunk in read_chunks(path, schema, options, labelled=labelled):
            for note in chunk.notes:
                say("Note", note)
            for first in range(0, chunk.n_rows, step):
                show(counted(rows + first, "row") + share)
                yield chunk.take(slice(first, first + step))
            rows += chunk.n_rows
            dropped += chunk.dropped_rows
            filled += chunk.filled_rows
            share = "" if chunk.progress is None else f", {chunk.progress:.0%} of the file"
    _report_missing(dropped, filled)


class Sample:
    """At most `most` rows, drawn evenly from a file of any length: those with the least random keys."""

    def __init__(self, most: int, seed: int = 0) -> None:
        self._most, self._random, self._seen = most, np.random.default_rng(seed), 0
        self._keys: Any = None
        self.rows: Any = None  # their places among the rows given, in rising order
        self.X: Any = None
        self.y: Any = None

    def add(self, chunk: Dataset) -> None:
        places = np.arange(self._seen, self._seen + chunk.n_rows)
        arrays: list[Any] = [self._random.random(chunk.n_rows), places, chunk.X, chunk.y]
        if self._seen:
            arrays = [*map(joined, zip([self._keys, self.rows, self.X, self.y], arrays, strict=True))]
        kept = np.sort(np.argsort(arrays[0])[: self._most])
        self._keys, self.rows, self.X, self.y = (None if array is None else array[kept] for array in arrays)
        self._seen += chunk.n_rows


def as_model_labels(y: np.ndarray, model: Any) -> np.ndarray:
    """A later file's labels, spelled as the classifier's own."""
    classes, (labels, places) = model.classes_.tolist(), np.unique(y, return_inverse=True)
    if len(labels) > 2 * MOST_CLASSES:
        raise ValueError(f"the target has {len(labels):,} different values; check --target")
    found = {label: find_label(label, classes) for label in labels.tolist()}
    if unknown := [label for label, match in found.items() if match is None]:
        problem = f"the model was not trained on the labels {listed(unknown)}"
        if len(unknown) == len(labels):
            raise ValueError(f"{problem}, but on {listed(classes)}; check --target, or relabel the rows")
        say("Warning", f"{problem}; they count as errors")
    if respelled := {label: match for label, match in found.items() if match not in (None, label)}:
        say("Note", f"took the labels {listed([*respelled])} as the model's {listed([*respelled.values()])}")
    return np.array([respelled.get(label, label) for label in found])[places]
