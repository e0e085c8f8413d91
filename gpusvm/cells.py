"""Rows in spatial order, so that kernel values which are surely negligible can be left out."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from .backends.cuda.device_matrix import DeviceMatrix
from .backends.protocol import Matrix
from .kernels import Kernel

# In more dimensions, boxes around a few hundred rows hardly ever lie apart.
_MOST_FEATURES = 128
# A cell holds up to this share of the rows, or that many.
_CELL_SHARE, _LEAST_CELL_ROWS = 1 / 300, 128
# The table of the cells' gaps then stays within 4 MB.
_MOST_CELLS = 1024
# A kernel is local if its value is under this for most pairs of rows.
_SMALL_VALUE = 1e-3
_SAMPLE_ROWS = 128
# The rows of a neighbourhood that its halving goes by.
_GUIDING_ROWS = 128


def _dense(X: Matrix) -> np.ndarray:
    return X.to_numpy() if isinstance(X, DeviceMatrix) else X.toarray() if sparse.issparse(X) else X


def can_order(X: Matrix, room: float) -> bool:
    """Ordering takes a dense float64 copy."""
    return X.shape[1] <= _MOST_FEATURES and 8 * X.shape[0] * X.shape[1] <= room


def is_local(kernel: Kernel, gamma: float, X: Matrix) -> bool:
    if not kernel.uses_distances_only:
        return False
    sample = _dense(X[np.random.default_rng(0).integers(X.shape[0], size=_SAMPLE_ROWS)])
    return bool(np.median(pdist(sample, "sqeuclidean")) > kernel.reach(np.array(gamma), _SMALL_VALUE))


@dataclass(frozen=True)
class Cells:
    """The leaves of a k-d tree, numbered in its order, each with the box around its rows."""

    points: np.ndarray  # the rows about their middle, dense and in float32: only to guide `neighbourhoods`
    order: np.ndarray  # the rows, cell by cell
    of_row: np.ndarray  # int32
    lows: np.ndarray  # cells x features
    highs: np.ndarray

    @classmethod
    def of(cls, X: Matrix) -> "Cells":
        size = max(int(_CELL_SHARE * X.shape[0]), _LEAST_CELL_ROWS)
        # Splitting at the midpoint, not the median, parts clusters and categories where they are apart.
        tree = cKDTree(_dense(X), size, balanced_tree=False)
        starts, nodes = [], [tree.tree]
        while nodes:
            node = nodes.pop()
            if node.lesser:
                nodes += node.greater, node.lesser
            else:
                starts.append(node.start_idx)
        if len(starts) > _MOST_CELLS:  # outliers get leaves of a few rows, which join their neighbours
            starts = list({start * _MOST_CELLS // X.shape[0]: start for start in starts[::-1]}.values())[::-1]
        leaves = np.split(tree.indices, starts[1:])
        of_row = np.empty(X.shape[0], np.int32)
        of_row[tree.indices] = np.arange(len(leaves)).repeat([len(rows) for rows in leaves])
        boxes = np.array(
            [(part.min(axis=0), part.max(axis=0)) for part in map(tree.data.__getitem__, leaves)]
        )
        points = np.empty(X.shape, np.float32)
        with np.errstate(over="ignore"):
            np.subtract(tree.data, np.median(boxes[:, 0], axis=0), out=points, casting="same_kind")
        return cls(points, tree.indices, of_row, boxes[:, 0], boxes[:, 1])

    def gaps_to(self, other: "Cells") -> np.ndarray:
        """Own cells x the other's, in float32: no two of their rows have a smaller squared distance."""
        gaps = np.empty((len(self.lows), len(other.lows)), np.float32)
        with np.errstate(over="ignore"):
            for cell, (low, high) in enumerate(zip(self.lows, self.highs, strict=True)):
                apart = np.maximum(other.lows - high, low - other.highs).clip(0)
                gaps[cell] = np.minimum(
                    np.einsum("ij,ij->i", apart, apart) * (1 - 1e-6), 1e38
                )  # rounded down
        return gaps

    def neighbourhoods(
        self, rows: np.ndarray, count: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An order of these rows in which each of `count` equal runs is close together, and their lengths.

        The borders differ from call to call: each halving is two steps of 2-means from a random start.
        """
        order = np.arange(len(rows))
        ends, spans = np.arange(count + 1) * len(rows) // count, [(0, count)]
        while spans:
            first, last = spans.pop()
            if last - first > 1:
                middle, part = (first + last) // 2, order[ends[first] : ends[last]]
                points = self.points.take(rows[part], axis=0)
                guides = points[random.integers(len(part), size=_GUIDING_ROWS)]
                direction, cut = guides[0] - guides[1], _GUIDING_ROWS * (middle - first) // (last - first)
                for _ in range(2):
                    guides = guides[np.argsort(np.einsum("ij,j->i", guides, direction), kind="stable")]
                    direction = guides[cut:].mean(axis=0) - guides[:cut].mean(axis=0)
                heights = np.einsum("ij,j->i", points, direction)
                part[:] = part[np.argpartition(heights, ends[middle] - ends[first])]
                spans += (first, middle), (middle, last)
        return order, np.diff(ends).astype(np.int32)
