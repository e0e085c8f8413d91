"""Read a data file of any format: whole for training, or in chunks for a trained model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.formats import format_reader
from gpusvm.files.data.labels import as_kind
from gpusvm.files.data.missing import column_sums, fill_values, filled, resolve_missing
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import MAX_FEATURES, Schema, label_kind
from gpusvm.files.data.source import open_source
from gpusvm.files.errors import FileError, FilePath, reading, require_memory

_DEFAULTS = ReadOptions()
_NO_ROWS = "has no rows of data; give a file with at least one"


def read_training(path: FilePath, options: ReadOptions = _DEFAULTS) -> tuple[Dataset, Schema]:
    """A whole labelled file, and the schema to store with the model.

    With `missing="fill"`, X keeps its NaNs, for a step of the model that is refitted in each fold.
    """
    with reading(path), open_source(path, options) as source:
        data, schema = format_reader(source).read_whole(source)
        if data.n_rows == 0:
            raise FileError(_NO_ROWS)
        if not 0 < schema.n_features <= MAX_FEATURES:
            raise FileError(f"has {schema.n_features:,} features; give it from 1 to {MAX_FEATURES:,}")
        if options.dense and data.sparse:
            require_memory(8 * data.n_rows * schema.n_features, "a dense copy of the sparse data")
            data = replace(data, X=data.X.toarray())

        policy = options.missing or "error"
        sums = None if data.sparse else column_sums(data.X)  # one pass for the means and the NaN check
        rows_read = data.n_rows
        data = resolve_missing(
            data, schema, policy, 1, X_is_finite=sums is not None and bool(np.isfinite(sums).all())
        )
        if data.n_rows == 0:
            raise FileError(
                "every row has a missing value; check --target, or use --ignore or --missing fill"
            )
        if data.sample_weight is not None and not data.sample_weight.any():
            raise FileError("every weight is 0; give some rows a positive weight")
        schema = replace(schema, sparse=data.sparse)
        if not data.sparse or schema.has_categories:
            sums = sums if data.n_rows == rows_read else None
            schema = replace(schema, fill_values=fill_values(data.X, schema, sums))

        y = None if data.y is None else as_kind(data.y, "number" if options.regression else None)
        if y is not None and y.ndim == 2 and not schema.label_names:
            schema = replace(schema, label_names=tuple(map(str, range(y.shape[1]))))
        kind = None if y is None else label_kind(y)
        schema = replace(schema, label_kind=kind, missing=policy)
        return replace(data, y=y, notes=source.take_notes(), progress=1.0), schema


def read_chunks(
    path: FilePath, schema: Schema, options: ReadOptions = _DEFAULTS, *, labelled: bool = False
) -> Iterator[Dataset]:
    """A file of any size as the features that `schema` describes, finite and in file order.

    `labelled` is for evaluation: it requires the labels and allows rows to be dropped. Without it, labels
    are not read and every row comes back.
    """
    policy = options.missing or schema.missing
    if policy == "drop" and not labelled:
        policy = "fill"
    with reading(path), open_source(path, options) as source:
        rows_read = dropped = 0
        held: Dataset | None = None  # one chunk behind, so that the last can count the rows dropped after it
        for raw in _in_trained_shape(
            format_reader(source).read_chunks(source, schema, labelled=labelled), schema
        ):
            chunk = resolve_missing(raw, schema, policy, rows_read + 1, X_is_finite=False)
            rows_read += raw.n_rows
            if raw.y is not None and raw.y[:1].size != (wanted := len(schema.label_names) or 1):
                raise FileError(
                    f"has {raw.y[:1].size} targets a row and the model predicts {wanted}; check --target"
                )
            if chunk.n_rows:
                if held:
                    yield replace(held, dropped_rows=dropped, notes=source.take_notes())
                    dropped = 0
                y = None if chunk.y is None else as_kind(chunk.y, schema.label_kind)
                held = replace(filled(chunk, schema) if chunk.filled_rows else chunk, y=y)
            dropped += chunk.dropped_rows
        if held is None:
            raise FileError("every row has a missing value; check --target" if rows_read else _NO_ROWS)
        yield replace(held, dropped_rows=dropped, notes=source.take_notes(), progress=1.0)


def _in_trained_shape(blocks: Iterator[Dataset], schema: Schema) -> Iterator[Dataset]:
    """Check the width, and expand sparse rows for a model trained on dense ones: its scaler may need that."""
    step = rows_per_chunk(schema.n_features)
    for block in blocks:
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
