"""Read a data file of any format: whole for training, or in chunks for a trained model."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.labels import as_kind
from gpusvm.files.data.missing import fill_values, filled, resolve_missing
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import MAX_FEATURES, Schema, label_kind
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, FilePath, reading, require_memory

_DEFAULTS = ReadOptions()
_NO_ROWS = "has no rows of data; give a file with at least one"

_COLUMN_OPTIONS = {"target", "id_column", "weight_column", "group_column"}
_TABLE_OPTIONS = _COLUMN_OPTIONS | {"ignore", "categorical", "numeric"}
# Each format's module, imported on use because Arrow and scikit-learn are slow to load, and the options that
# change which values it reads. Such an option is refused by other formats rather than ignored.
_FORMATS = {
    "npz": ("npz", _COLUMN_OPTIONS | {"array"}),
    "mat": ("mat", _COLUMN_OPTIONS | {"array"}),
    "npy": ("npy", _COLUMN_OPTIONS | {"ignore", "numeric", "labels"}),
    "libsvm": ("libsvm_text", set()),
    "csv": ("tables.csv_rows", _TABLE_OPTIONS),
    "parquet": ("tables.parquet", _TABLE_OPTIONS),
    "xlsx": ("tables.spreadsheet", _TABLE_OPTIONS),
    "arff": ("tables.arff_rows", _TABLE_OPTIONS),
}


def read_training(path: FilePath, options: ReadOptions = _DEFAULTS) -> tuple[Dataset, Schema]:
    """A whole labelled file, and the schema to store with the model.

    With `missing="fill"`, X keeps its NaNs, for a step of the model that is refitted in each fold.
    """
    with reading(path), DataFile(path, options) as source:
        [(data, schema)] = _read(source)
        if data.n_rows == 0:
            raise FileError(_NO_ROWS)
        if not 0 < schema.n_features <= MAX_FEATURES:
            raise FileError(f"has {schema.n_features:,} features; give it from 1 to {MAX_FEATURES:,}")
        if options.dense and data.sparse:
            require_memory(8 * data.n_rows * schema.n_features, "a dense copy of the sparse data")
            data = replace(data, X=data.X.toarray())
        schema = replace(schema, sparse=data.sparse, missing=options.missing or "error")
        data = resolve_missing(data, schema, schema.missing)
        require_training_rows(data.n_rows, data.sample_weight is None or data.sample_weight.any())

        y = None if data.y is None else as_kind(data.y, "number" if options.regression else None)
        if y is not None and y.ndim == 2 and not schema.label_names:
            schema = replace(schema, label_names=tuple(map(str, range(y.shape[1]))))
        kind = None if y is None else label_kind(y)
        schema = replace(schema, label_kind=kind, fill_values=fill_values(data.X, schema))
        return replace(data, y=y, notes=source.take_notes()), schema


def require_training_rows(count: int, has_weight: Any) -> None:
    if count == 0:
        raise FileError("every row has a missing value; check --target, or use --ignore or --missing fill")
    if not has_weight:
        raise FileError("every weight is 0; give some rows a positive weight")


def read_chunks(
    path: FilePath, schema: Schema, options: ReadOptions = _DEFAULTS, *, labelled: bool = False
) -> Iterator[Dataset]:
    """A file of any size as the features that `schema` describes, finite and in file order.

    `labelled` is for evaluation: it requires the labels and allows rows to be dropped, even all of a chunk's.
    Without it, labels are not read and every row comes back.
    """
    policy = options.missing or schema.missing
    if policy == "drop" and not labelled:
        policy = "fill"
    with reading(path), DataFile(path, options, schema, labelled) as source:
        rows_read = rows_kept = 0
        for raw in in_trained_shape(source, schema):
            chunk = resolve_missing(raw, schema, policy, rows_read + 1)
            rows_read, rows_kept = rows_read + raw.n_rows, rows_kept + chunk.n_rows
            if raw.y is not None and raw.y[:1].size != (wanted := len(schema.label_names) or 1):
                raise FileError(
                    f"has {raw.y[:1].size} targets a row and the model predicts {wanted}; check --target"
                )
            y = None if chunk.y is None else as_kind(chunk.y, schema.label_kind)
            progress = min(rows_read / source.n_rows, 1) if source.n_rows else source.share_read
            yield replace(filled(chunk, schema), y=y, notes=source.take_notes(), progress=progress)
        if not rows_kept:
            raise FileError("every row has a missing value; check --target" if rows_read else _NO_ROWS)


def _read(source: DataFile) -> Iterator[tuple[Dataset, Schema]]:
    """Chunks in the model's schema or, for training, all the rows with the schema that they show.

    Each format's `read` leaves missing values in: NaN in X, and NaN or a mask in the other arrays.
    """
    require_applicable_options(source)
    return importlib.import_module(f"gpusvm.files.data.{_FORMATS[source.format][0]}").read(source)


def require_applicable_options(source: DataFile) -> None:
    for name in sorted((_TABLE_OPTIONS | {"array", "labels"}) - _FORMATS[source.format][1]):
        if getattr(source.options, name) not in (getattr(_DEFAULTS, name), []):
            raise FileError(
                f"--{name.replace('_', '-')} does not apply to {source.format} files; leave it out"
            )


def in_trained_shape(source: DataFile, schema: Schema) -> Iterator[Dataset]:
    """Check the width, and expand sparse rows for a model trained on dense ones: its scaler may need that."""
    step = rows_per_chunk(schema.n_features)
    for block, _ in _read(source):
        if block.X.shape[1] != schema.n_features and not schema.any_width:
            raise FileError(
                f"has {block.X.shape[1]} features and the model takes {schema.n_features}; "
                "give a file laid out like the training data"
            )
        if schema.sparse or not block.sparse:
            yield block
            continue
        for start in range(0, block.n_rows, step):
            part = block.take(slice(start, start + step))
            yield replace(part, X=part.X.toarray())
