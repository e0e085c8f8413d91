"""An .npz archive: dense X or SciPy's sparse layout, beside arrays with one value for each row."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack

from gpusvm.files.data.array_stream import ArrayStream
from gpusvm.files.data.dataset import Dataset, Matrix, rows_per_chunk
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.source import Source
from gpusvm.files.errors import FileError, listed, quoted


def read_whole(source: Source) -> tuple[Dataset, Schema]:
    (data,) = _read(source, None, labelled=True)
    target, ids = source.options.target, source.options.id_column
    return data, Schema(data.X.shape[1], target=target, id_column=ids)


def read_chunks(source: Source, schema: Schema, *, labelled: bool) -> Iterator[Dataset]:
    return _read(source, schema, labelled=labelled)


def _read(source: Source, schema: Schema | None, *, labelled: bool) -> Iterator[Dataset]:
    """All the rows at once where there is no schema yet, and in chunks otherwise."""
    options = source.options
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(source.stream))
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

        def member(key: str, cure: str = "save it again with scipy.sparse.save_npz") -> ArrayStream:
            if key not in keys:
                raise FileError(f"has no array {quoted(key)} (found: {listed(keys)}); {cure}")
            return ArrayStream(stack.enter_context(archive.open(f"{key}.npy")), quoted(key))

        features: Matrix
        if options.array == "X" and "X" not in keys and "format" in keys:
            from gpusvm.files.data.npz_sparse import SparseStream

            features = SparseStream(member, keys)
            row_size = features.values_per_row
        else:
            cure = "save it by numpy.savez(file, X=X, y=y), or name the features with --array"
            features = member(options.array, cure).require_matrix()
            row_size = features.shape[1]
        n_rows = features.shape[0]

        suffix = options.array[1:] if options.array.startswith("X") else ""  # X_test goes with y_test

        def vector(
            option: str, stated: str | None, usual: str | None, required: bool = False
        ) -> ArrayStream | None:
            key = stated or (f"{usual}{suffix}" if usual else None)
            if key is None or not (stated or required or key in keys):
                return None
            return member(key, f"add it, or name another with {option}").require_vector(n_rows)

        trained_target = schema.target if schema and f"{schema.target}{suffix}" in keys else None
        y = weights = groups = None
        if labelled:
            y = vector("--target", options.target, trained_target or "y", required=not options.unlabelled)
            weights = vector("--weight-column", options.weight_column, "sample_weight")
            weights = weights and weights.require_numbers()
            groups = vector("--group-column", options.group_column, "groups")
        ids = vector("--id-column", options.id_column, schema.id_column if schema else None)

        def take(rows: int | None, progress: float) -> Dataset:
            X = features.read(rows)
            label, weight, group, name = (
                v.read_vector(rows) if v else None for v in (y, weights, groups, ids)
            )
            return Dataset(X, label, weight, group, name, progress=progress)

        if schema is None:
            yield take(None, 1.0)
            return
        step = rows_per_chunk(row_size)
        for start in range(0, n_rows, step):
            yield take(step, min((start + step) / n_rows, 1.0))
