"""A training file read again, with the place in the file of each row that training kept."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.labels import as_kind
from gpusvm.files.data.missing import filled, resolve_missing
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.reading import in_trained_shape
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, FilePath, reading


def read_numbered(
    path: FilePath, schema: Schema, options: ReadOptions, *, labelled: bool
) -> tuple[Dataset, np.ndarray]:
    """The rows, and their numbers as messages count them: from 1, with those that were left out."""
    chunks, first = [], 1
    with reading(path), DataFile(path, options, schema, labelled) as source:
        for raw in in_trained_shape(source, schema):
            # The numbers travel as groups, so that they are dropped with their rows.
            raw = replace(raw, groups=np.arange(first, first + raw.n_rows))
            if not labelled and schema.columns and not raw.sparse:
                raw = replace(raw, blank=np.isnan(raw.X).all(axis=1))
            chunks.append(
                filled(resolve_missing(raw, schema, options.missing or schema.missing, first), schema)
            )
            first += raw.n_rows
        if not sum(chunk.n_rows for chunk in chunks):
            raise FileError("has no complete rows of data; give the training file")
        X, y, ids, numbers = (
            joined([getattr(chunk, name) for chunk in chunks]) for name in ("X", "y", "ids", "groups")
        )
        return Dataset(X, None if y is None else as_kind(y, schema.label_kind), ids=ids), numbers


def joined(parts: Any) -> Any:
    """Chunks of a matrix or a column as one. It is None if they are."""
    if parts[0] is None:
        return None
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
