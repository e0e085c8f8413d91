"""Permutation importance, where a column may be several features."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from ..files.data.dataset import Matrix
from ..files.data.schema import Schema


def shuffled_scores(
    score: Callable[[Matrix], float], X: Matrix, columns: Sequence[slice], repeats: int, seed: int
) -> Iterator[np.ndarray]:
    """For each column, the score after each shuffle of its features. All columns get the same shuffles."""
    random = np.random.default_rng(seed)
    orders = [random.permutation(X.shape[0]) for _ in range(repeats)]
    stack = (lambda parts: sparse.hstack(parts, format="csr")) if sparse.issparse(X) else np.hstack
    for column in columns:
        before, own, after = X[:, : column.start], X[:, column], X[:, column.stop :]
        yield np.array([score(stack([before, own[order], after])) for order in orders])


def column_spans(schema: Schema) -> list[slice]:
    """The features of each of a table's columns."""
    ends = accumulate((column.width for column in schema.columns), initial=0)
    return [slice(*span) for span in pairwise(ends)]
