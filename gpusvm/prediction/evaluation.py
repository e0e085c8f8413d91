"""An expansion's decision values, a chunk of rows at a time, so that memory does not grow with X."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.cuda.device_matrix import DeviceMatrix
from ..backends.protocol import Matrix
from ..cells import Cells, can_order
from ..matrices import on_columns, row_chunks
from ..solver import costs
from ..solver.memory import DECISION_BYTES, Limit, host_budget, with_retries
from ..solver.settings import overrides
from .decoders import OpenRows
from .expansion import Expansion
from .on_device import DENSE_ENTRY_BYTES, SPARSE_ENTRY_BYTES, Evaluation, RowCells


def is_ready_for_weights(X: Any) -> bool:
    """Whether X is sound and finite CSR. A product with weights needs no dear check of its order."""
    if not (sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and X.dtype.char in "fd" and X.nnz):
        return False
    starts, columns = X.indptr, X.indices
    has_rows = len(starts) == X.shape[0] + 1 and starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
    has_columns = X.nnz == len(columns) == len(X.data) and 0 <= columns.min() <= columns.max() < X.shape[1]
    with np.errstate(all="ignore"):
        return bool(has_rows and has_columns and np.isfinite(X.data @ X.data))


def decision_chunks(
    expansion: Expansion, X: Matrix, device: str, limit: Limit, open_rows: OpenRows | None
) -> Iterator[np.ndarray]:
    """Rows x outputs for consecutive rows. With `open_rows`, rows that it does not list may be rough."""
    if sparse.issparse(X) and expansion.narrowed:
        columns, narrowed = expansion.narrowed
        row_bytes = (DENSE_ENTRY_BYTES + SPARSE_ENTRY_BYTES) * (X.nnz // X.shape[0] + 1)
        for rows in row_chunks(X, max(host_budget(limit) // 2 // row_bytes, 1)):
            yield from _chunks(narrowed, on_columns(rows, columns), device, limit, open_rows)
    else:
        yield from _chunks(expansion, X, device, limit, open_rows)


def _chunks(
    expansion: Expansion, X: Matrix, device: str, limit: Limit, open_rows: OpenRows | None
) -> Iterator[np.ndarray]:
    is_product = expansion.kernel is None or not expansion.coefficients.nnz
    if expansion.vectors_are_weights and sparse.issparse(X) and not sparse.issparse(expansion.vectors):
        # Cutting sparse rows out costs more than multiplying them, so the values are cut instead.
        outputs, converted = len(expansion.intercepts), X.nnz // X.shape[0] * (X.dtype != np.float64)
        step = _rows_within(limit, 2 * DECISION_BYTES * outputs)
        for rows in row_chunks(X, _rows_within(limit, 16 * (outputs + converted))):
            yield from row_chunks(expansion.by_product(rows), step)
    elif is_product or (expansion.goes_through_w and not isinstance(X, DeviceMatrix)):
        entries = X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]
        yield from map(expansion.by_product, _host_chunks(X, entries, expansion, limit))
    elif expansion.goes_through_w:
        # Weights that can be written to are loaded anew for each call.
        linear = replace(expansion) if expansion.vectors_are_weights else expansion.over_weights
        yield from _evaluated(Evaluation(linear, X, device, limit, open_rows), X)
    elif _may_skip(expansion, X, limit) and expansion.in_spatial_order:
        ordered, vector_cells = expansion.in_spatial_order
        for rows in _host_chunks(X, X.shape[1], expansion, limit):
            cells = Cells.of(rows)
            known = RowCells(
                cells.of_row[cells.order],
                vector_cells.of_row[vector_cells.order],
                cells.gaps_to(vector_cells),
            )
            evaluation = Evaluation(ordered, rows[cells.order], device, limit, open_rows, known)
            yield np.concatenate(list(_evaluated(evaluation, rows)))[np.argsort(cells.order)]
    else:
        yield from _evaluated(Evaluation(expansion, X, device, limit, open_rows), X)


def _host_chunks(X: Matrix, entries: int, expansion: Expansion, limit: Limit) -> Iterator[Matrix]:
    row_bytes = DENSE_ENTRY_BYTES * entries + DECISION_BYTES * len(expansion.intercepts)
    return row_chunks(X, _rows_within(limit, row_bytes))


def _rows_within(limit: Limit, row_bytes: int) -> int:
    """In half of the budget, and of what any machine has."""
    budget = min(host_budget(limit), host_budget(None))
    return max(budget // 2 // row_bytes, 1)


def _may_skip(expansion: Expansion, X: Matrix, limit: Limit) -> bool:
    """Whether there is enough work to pay for ordering the rows and the vectors, and room for it."""
    least = overrides().ordered_from or costs.LEAST_ORDERED_ROWS
    is_large = min(X.shape[0], expansion.vectors.shape[0]) >= least
    return is_large and can_order(expansion.vectors, host_budget(limit, 32 * expansion.vectors.size) / 4)


def _evaluated(evaluation: Evaluation, X: Matrix) -> Iterator[np.ndarray]:
    while evaluation.done < X.shape[0]:
        yield with_retries(evaluation.next_chunk)
