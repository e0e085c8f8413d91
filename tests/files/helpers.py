from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.reading import read_chunks, read_training
from gpusvm.files.errors import FileError


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def train(path, **options):
    return read_training(path, ReadOptions(**options))


def later(path, schema, labelled=False, **options):
    """All the chunks of a file, joined."""
    chunks = list(read_chunks(path, schema, ReadOptions(**options), labelled=labelled))
    vectors = {
        name: np.concatenate([getattr(chunk, name) for chunk in chunks])
        for name in ("y", "sample_weight", "ids")
        if getattr(chunks[0], name) is not None
    }
    return Dataset(
        np.vstack([dense(chunk.X) for chunk in chunks]),
        **vectors,
        dropped_rows=sum(chunk.dropped_rows for chunk in chunks),
        filled_rows=sum(chunk.filled_rows for chunk in chunks),
        notes=tuple(note for chunk in chunks for note in chunk.notes),
    )


@contextmanager
def refused(path, *fragments):
    """Expect a one-line error that starts with the path and holds every fragment."""
    with pytest.raises(FileError) as caught:
        yield
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert message.isprintable()
    for fragment in fragments:
        assert fragment in message
