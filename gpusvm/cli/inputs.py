"""A command's model and data files, with remarks and progress. Import this inside a command."""

from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ..backends import gpu_index, open_backend
from ..files.data.dataset import Dataset, rows_per_chunk
from ..files.data.options import ReadOptions
from ..files.data.reading import read_chunks
from ..files.data.schema import Schema
from ..files.models.model_file import read_model
from ..files.models.steps import svm_of
from .messages import say, shows_progress
from .results import counted

_PROGRESS_ROWS = 1 << 16


def require_device(device: str | None) -> None:
    """A GPU that was asked for by name must work, and the user hears so before any file is read."""
    if device and gpu_index(device) is not None:
        open_backend(device)


def load_model(path: str, device: str | None = None, memory_limit: int | None = None) -> tuple[Any, Schema]:
    """A fitted model, set to run as the options say and not as it was saved, and its input."""
    require_device(device)
    model, schema = read_model(path)
    svm_of(model).set_params(device=device or "auto", memory_limit=memory_limit)
    return model, schema or Schema.of_estimator(model)


def data_paths(path: str, options: ReadOptions) -> list[Any]:
    """The files that are read for `path`, which no output may replace."""
    return [path, options.labels] if options.labels else [path]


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
    path: str, schema: Schema, options: ReadOptions, *, labelled: bool, outputs: int = 1
) -> Iterator[Dataset]:
    """The file in chunks, with progress on a terminal. A chunk leaves room for `outputs` values a row."""
    step = min(rows_per_chunk(16 * outputs), _PROGRESS_ROWS)
    rows = dropped = filled = 0
    share = ""
    with tqdm(bar_format="{elapsed}{postfix}", leave=False, disable=not shows_progress()) as line:
        for chunk in read_chunks(path, schema, options, labelled=labelled):
            for note in chunk.notes:
                line.clear()
                say("Note", note)
            for first in range(0, chunk.n_rows, step):
                part = chunk.take(slice(first, first + step))
                yield part
                rows += part.n_rows
                line.set_postfix_str(counted(rows, "row") + share)
            dropped += chunk.dropped_rows
            filled += chunk.filled_rows
            share = "" if chunk.progress is None else f", {chunk.progress:.0%} of the file"
    _report_missing(dropped, filled)
