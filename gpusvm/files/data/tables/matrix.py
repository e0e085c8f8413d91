"""A table's columns as the feature matrix: numbers as they are, and categories one-hot."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpusvm.files.data.dataset import Matrix, Note
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.cells import Cells
from gpusvm.files.errors import quoted, require_memory

_MISSING, _UNSEEN = -2, -1


def feature_matrix(schema: Schema, columns: Sequence[Cells], note: Note) -> Matrix:
    """From the cells of each of the schema's columns. A missing cell gives NaN."""
    rows = len(columns[0].values)
    categories = [column.categories for column in schema.columns] or [None] * len(columns)
    starts = np.cumsum([0, *(len(names) if names else 1 for names in categories)])
    # A sparse row stores one value for each column: its number, or 1 at its category.
    width = len(columns) if schema.has_sparse_categories else schema.n_features
    require_memory(8 * rows * width, f"a matrix of {rows:,} rows and {schema.n_features:,} features")
    X = np.empty((rows, width), order="F")  # in the table's own order, so that columns copy fast
    indices = np.tile(starts[:-1], (rows if schema.has_sparse_categories else 0, 1))
    for place, (cells, names, start) in enumerate(zip(columns, categories, starts, strict=False)):
        if names is None:
            pieces = [piece.to_numpy(zero_copy_only=False) for piece in cells.numbers().chunks]
            np.concatenate(
                pieces or [np.empty(0)], out=X[:, place if schema.has_sparse_categories else start]
            )
            continue
        codes = _category_codes(cells, names, note)
        if schema.has_sparse_categories:
            X[:, place] = np.where(codes == _MISSING, np.nan, codes != _UNSEEN)
            indices[:, place] += np.maximum(codes, 0)
        else:
            X[:, start : start + len(names)] = codes[:, None] == np.arange(len(names))
            X[codes == _MISSING, start : start + len(names)] = np.nan
    if not schema.has_sparse_categories:
        return X
    offsets = np.arange(rows + 1) * width
    return sparse.csr_array((X.ravel(), indices.ravel(), offsets), shape=(rows, schema.n_features))


def _category_codes(cells: Cells, categories: tuple[str, ...], note: Note) -> np.ndarray:
    """Each cell's place among the categories: by its text, or else by its value, as 1.0 is 1."""
    text, names = cells.text(), pa.chunked_array([categories])
    codes = pc.index_in(text, names).fill_null(_UNSEEN).to_numpy().copy()
    codes[pc.equal(text, "").to_numpy()] = _MISSING
    # A typed cell has lost its spelling, so its text may be that of another category.
    rows = np.flatnonzero(codes != _MISSING if cells.is_typed_number else codes == _UNSEEN)
    if len(rows):
        known = Cells(cells.name, names, cells.decimal).plain_values()
        values = Cells(cells.name, text.take(rows), cells.decimal).plain_values()
        by_value = pc.index_in(values, known, skip_nulls=True).fill_null(_UNSEEN).to_numpy()
        from_end = pc.index_in(values, known[::-1], skip_nulls=True).fill_null(len(categories)).to_numpy()
        ambiguous = by_value != len(categories) - 1 - from_end
        if cells.is_typed_number and ambiguous.any():
            raise cells.error(
                rows[ambiguous][0], "could be any of several categories; give the column as text"
            )
        found = (by_value != _UNSEEN) & ~ambiguous
        codes[rows[found]] = by_value[found]
    if len(unseen := np.flatnonzero(codes == _UNSEEN)):
        note(
            f"Column {quoted(cells.name)} has values that training did not, such as "
            f"{quoted(text[int(unseen[0])].as_py())}; they count as none of its categories.",
            topic=f"unseen {cells.name}",
        )
    return codes
