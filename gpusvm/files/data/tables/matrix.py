"""A table's columns as the feature matrix: numbers as they are, and categories one-hot."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from gpusvm.files.data.dataset import Matrix, Note
from gpusvm.files.data.schema import Schema
from gpusvm.files.data.tables.cells import Cells, composed
from gpusvm.files.errors import quoted, require_memory

_MISSING, _UNSEEN = -2, -1


def feature_matrix(schema: Schema, columns: Sequence[Cells], note: Note) -> Matrix:
    """From the cells of each of the schema's columns. A missing cell gives NaN."""
    rows = len(columns[0].values)
    categories = [column.categories for column in schema.columns] or [None] * len(columns)
    width = len(columns) if schema.has_sparse_categories else schema.n_features
    # 8 bytes a value, in the blocks and again in the matrix.
    require_memory(16 * rows * width, f"a matrix of {rows:,} rows and {schema.n_features:,} features")
    blocks = []
    for cells, names in zip(columns, categories, strict=True):
        if names is None:
            blocks.append(cells.numbers().to_numpy()[:, None])
            continue
        codes = _category_codes(cells, names, note)
        if schema.has_sparse_categories:  # one stored value a row, even for a missing cell
            values = np.where(codes == _MISSING, np.nan, codes != _UNSEEN)
            blocks.append(sparse.csr_array((values, codes.clip(0), np.arange(rows + 1)), (rows, len(names))))
        else:
            blocks.append(np.where(codes[:, None] == _MISSING, np.nan, codes[:, None] == range(len(names))))
    if schema.has_sparse_categories:
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks, axis=1, out=np.empty((rows, width), order="F"))  # the blocks' own order


def _category_codes(cells: Cells, categories: tuple[str, ...], note: Note) -> np.ndarray:
    """Each cell's place among the categories: by its text, or else by its value, as 1.0 is 1."""
    texts, places = cells.distinct()
    by_text = {form(name): code for form in (composed, str) for code, name in enumerate(categories)}
    known, values = (
        Cells(cells.name, pa.chunked_array([names], pa.string()), cells.decimal).plain_values().to_pylist()
        for names in (categories, texts)
    )
    by_value: dict[float, list[int]] = {}
    for code, value in enumerate(known):
        if value is not None:
            by_value.setdefault(value, []).append(code)
    codes = np.empty(len(texts), int)
    for place, (text, value) in enumerate(zip(texts, values, strict=True)):
        equal = by_value.get(value, [])
        # A typed cell has lost its spelling, so its text may be that of another category.
        if cells.is_typed_number and len(equal) > 1:
            row = int(np.argmax(places == place))
            raise cells.error(row, "could be any of several categories; give the column as text")
        otherwise = by_text.get(composed(text), equal[0] if len(equal) == 1 else _UNSEEN)
        codes[place] = by_text.get(text, otherwise) if text else _MISSING
    if len(unseen := np.flatnonzero(codes == _UNSEEN)):
        note(
            f"Column {quoted(cells.name)} has values that training did not, such as "
            f"{quoted(texts[unseen[0]])}; they count as none of its categories.",
            topic=f"unseen {cells.name}",
        )
    return codes[places]
