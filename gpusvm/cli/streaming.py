"""Training on Parquet that does not fit in memory, or that a cluster reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from sklearn.pipeline import Pipeline

from ..backends.memory import host_memory
from ..estimators.linear import LinearSVM
from ..estimators.partitioned.sources import Stream
from ..estimators.progress import status_display
from ..files.data.labels import as_classes
from ..files.data.options import ReadOptions
from ..files.data.reading import require_applicable_options
from ..files.data.schema import label_kind
from ..files.data.source import DataFile
from ..files.data.tables.cells import is_number_type
from ..files.data.tables.features import most_dense_features
from ..files.data.tables.folder import Folder
from ..files.data.tables.in_parts import TableInParts
from ..files.errors import quoted, reading
from ..files.models.input_schema import encoder_for
from ..files.models.steps import svm_of
from ..solver.memory import host_budget
from .inputs import report_reading
from .recipe import Recipe

_CONNECT_SECONDS = 10
# For each value of a table that is read whole: as read, as a column and in the matrix. And then scaled.
_LEAST_VALUE_BYTES, _VALUE_BYTES = 24, 48
_PARTS_PER_THREAD = 4  # so that workers finish at about the same time
_STREAMING = "-e linear-svc, -e linear-svr or --max-vectors"


def connected(scheduler: str) -> Any:
    """A Dask client, until the command ends."""
    from distributed import Client

    return click.get_current_context().with_resource(Client(scheduler, timeout=_CONNECT_SECONDS))


def _on_cluster(client: Any, function: Callable[[Any], Any], parts: Sequence[Any]) -> Iterator[Any]:
    futures = client.map(partial(function), parts, key="read", pure=False)[::-1]
    while futures:
        yield futures.pop().result()


def streamed(
    recipe: Recipe, path: str, options: ReadOptions, scheduler: str | None, needs_all_rows: bool
) -> "StreamedTable | None":
    """None for data that is read whole."""
    vectors = recipe.parameters.get("max_vectors")
    can_stream = bool(vectors or issubclass(recipe.estimator_class, LinearSVM)) and not needs_all_rows
    if scheduler and not can_stream:
        raise click.UsageError(f"--scheduler needs {_STREAMING}, and no --cv; gpusvm tune spreads folds.")
    is_folder = Path(path).is_dir()
    if not (scheduler or is_folder or (can_stream and Path(path).is_file())):  # a pipe can be read only once
        return None
    options = replace(
        options, regression=recipe.estimator.endswith("svr"), unlabelled=recipe.estimator == "one-class"
    )
    with reading(path):
        source = DataFile(path, options)
    with source:
        with reading(path):
            if not (source.is_plain and source.format == "parquet"):
                if scheduler:
                    raise click.UsageError(
                        "--scheduler needs a Parquet file or folder that all workers can read."
                    )
                return None
            require_applicable_options(source)
            folder = Folder(source.path, source.note)
        columns = len(folder.columns)
        if not can_stream or folder.n_rows <= (vectors or 0):
            _require_room(path, _LEAST_VALUE_BYTES * folder.n_rows * columns)
            return None
        width = columns if all(map(is_number_type, folder.columns.types)) else most_dense_features(columns)
        needed = _VALUE_BYTES * folder.n_rows * width
        if not scheduler and needed <= min(
            host_budget(recipe.parameters.get("memory_limit"), needed), host_memory()
        ):
            return None
        return StreamedTable(recipe, source, folder, connected(scheduler) if scheduler else None)


def _require_room(path: str, needed: int) -> None:
    if needed > (available := host_memory()):
        raise MemoryError(
            f"{path}: reading it whole needs about {needed / 1e9:.3g} GB of memory and "
            f"{available / 1e9:.3g} GB is available; gpusvm train without --cv takes it a part at a time, "
            f"with {_STREAMING}"
        )


class StreamedTable:
    """`summary` is what a recipe needs of the data, and `sample` what the hints do, if there is one."""

    def __init__(self, recipe: Recipe, source: DataFile, folder: Folder, client: Any) -> None:
        self._client, self._classes = client, None
        least = _PARTS_PER_THREAD * sum(client.nthreads().values()) if client else 1
        with status_display("reading", True), reading(source.path):
            table = TableInParts(
                source, folder, partial(_on_cluster, client) if client else map, max(least, 1)
            )
        self._table, self.summary, self.sample, self.schema = table, table.summary, table.sample, table.schema
        report_reading(table.summary)
        if recipe.estimator.endswith("svc") and (labels := table.summary.y) is not None:
            target = f"{source.path}: the target {quoted(table.schema.target)}"
            classes = as_classes(labels, target, recipe.has_classes, table.class_counts)
            self._classes, self.summary = (labels, classes), replace(table.summary, y=classes)
            self.schema = replace(table.schema, label_kind=label_kind(classes))

    def fit(self, model: Any) -> None:
        table = self._table
        encoder = table.fit(model[0] if isinstance(model, Pipeline) else encoder_for(self.schema))
        readers = [partial(table.encoding.rows, encoder, self._classes, part) for part in table.parts]
        svm_of(model).fit(Stream(readers, (table.n_rows, self.schema.n_features), self._client), None)
