"""Large products of wide dense rows, by cuBLAS. cuda/products.cu has the kernels on either side of it.

cuBLAS may add a product's terms in any order, which the error bound allows. The order goes by the shapes,
so those follow from the arguments and the memory plan alone.
"""

from collections import namedtuple
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..layout import Cache, Evaluator, Points, Wave
from .arrays import DeviceArray
from .launch import blocks, real_of
from .points import ROWS_PER_BLOCK, THREADS
from .workspace import Workspace

# These sizes are estimates for an H100. Under the first two, gathering the rows and storing the products
# takes about as long as multiplying. Our own tile does the third's multiply-adds while the host makes
# a panel's calls.
LEAST_WIDTH, LEAST_SIDE, LEAST_WORK = 128, 256, 1 << 29
#: A panel's most rows, and its columns for each of those. That is enough tiles to fill the largest card.
PANEL_ROWS, _ASPECT = 2048, 4
_TILE = 64  # of `sum_tiles`

_Block = namedtuple("_Block", "first last first_column last_column")


def _spans(first: int, last: int, most: int) -> Iterator[tuple[int, int]]:
    """Starts and lengths. They are even, so that no product is a sliver."""
    step = blocks(last - first, blocks(last - first, most))
    return ((start, min(step, last - start)) for start in range(first, last, step))


def _panel_bytes(rows: int, width: int) -> int:
    """In float64: both sides' rows with their norms and sums, their products, and the tiles' sums."""
    return 8 * rows * ((1 + _ASPECT) * (width + 4) + _ASPECT * (rows + blocks(rows, _TILE)))


class WideProducts:
    """`fill` and `update` do the large part of that stage, and return the rest for our own tile."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        #: The bytes that the panels may take.
        self.room = 1 << 62

    def _panel_rows(self, width: int) -> int:
        """0 if no panel that is worth multiplying fits."""
        rows = PANEL_ROWS
        while rows >= LEAST_SIDE and _panel_bytes(rows, width) > self.room:
            rows //= 2
        return rows if rows >= LEAST_SIDE else 0

    @staticmethod
    def suit(points: Points) -> bool:
        return points.width >= LEAST_WIDTH and not points.sparse

    def pay(self, points: Points, rows: Any, columns: Any) -> Any:
        """Which products of these shapes go to cuBLAS. It is loaded only if there is one."""
        work = rows * (columns * float(points.width))
        large = (np.minimum(rows, columns) >= LEAST_SIDE) & (work >= LEAST_WORK)
        return large & (large.any() and self._workspace.runtime.can_multiply())

    def _gathered(
        self, side: str, points: Points, rows: DeviceArray, first: int, count: int,
        order: DeviceArray | None = None, offset: DeviceArray | None = None,
    ) -> Points:  # fmt: skip
        workspace, dtype = self._workspace, points.norms.dtype
        values = workspace.reserved(f"{side} values", count * points.width, dtype)
        norms = workspace.reserved(f"{side} norms", count, dtype)
        workspace.launch(
            "gather_panel", (real_of(norms),), (blocks(count, ROWS_PER_BLOCK),), THREADS,
            points=points, rows=rows, order=order, offset=offset, first=first, count=count,
            values=values, norms=norms,
        )  # fmt: skip
        return points._replace(values=values, norms=norms.up_to(count))

    def _dots(self, rows: Points, columns: Points) -> DeviceArray:
        shape, dtype = (rows.norms.size, columns.norms.size, rows.width), rows.norms.dtype
        dots = self._workspace.reserved("dots", shape[0] * shape[1], dtype)
        self._workspace.runtime.multiply(
            rows.values.address, columns.values.address, dots.address, shape, dtype
        )
        return dots

    def between(self, sources: Points, targets: Points) -> Cache:
        """All their dot products, until the next call."""
        dots, count = self._dots(sources, targets), targets.norms.size
        places = self._workspace.integers("places", max(sources.norms.size, count), np.arange)
        single, double = (dots, None) if dots.dtype == np.float32 else (None, dots)
        return Cache(single, double, places, places, count)

    def fill(
        self, points: Points, cache: Cache, rows: DeviceArray, columns: DeviceArray,
        regions: np.ndarray, mirror: bool,
    ) -> np.ndarray:  # fmt: skip
        if not (most := self._panel_rows(points.width)):
            return regions
        stored = cache.dots
        lasts = np.minimum(regions["last"], regions["last_column"]) if mirror else regions["last"]
        large = self.pay(points, lasts - regions["first"], regions["last_column"] - regions["first_column"])
        for (first, _, left, right), last in zip(regions[large].tolist(), lasts[large].tolist(), strict=True):
            for top, height in _spans(first, last, most):
                sources = self._gathered("source", points, rows, top, height)
                for start, breadth in _spans(max(left, top) if mirror else left, right, _ASPECT * most):
                    block = _Block(top, top + height, start, start + breadth)
                    self._workspace.launch(
                        "store_panel", (real_of(stored),), (blocks(breadth, 32), blocks(height, 32)), THREADS,
                        dots=self._dots(sources, self._gathered("target", points, columns, start, breadth)),
                        block=block, cache=cache, stored=stored, rows=rows, mirror=mirror,
                    )  # fmt: skip
        return regions[~large]

    def update(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator) -> np.ndarray:
        if not (most := self._panel_rows(evaluator.points.width)):
            return jobs
        large = self.pay(evaluator.points, jobs["sources"], jobs["last"] - jobs["first"])
        for job in jobs[large]:
            for first, count in _spans(int(job["first"]), int(job["last"]), _ASPECT * most):
                self._update_targets(wave, job, evaluator, first, count, most)
        return jobs[~large]

    def _update_targets(
        self, wave: Wave, job: np.void, evaluator: Evaluator, first: int, count: int, most: int
    ) -> None:
        workspace, points = self._workspace, evaluator.points
        problem, total = int(job["problem"]), int(job["sources"])
        offset = wave.offsets.from_index(problem)
        targets = self._gathered("target", points, wave.rows, first, count, wave.order, offset)
        running = workspace.reserved("running sums", 2 * count, np.float64)
        for start, height in _spans(0, total, most):
            sources = self._gathered("source", points, wave.source_rows, start, height, None, offset)
            tiles = blocks(height, _TILE)
            shared: dict[str, Any] = {"wave": wave, "problem": problem, "count": count}
            shared["partial"] = workspace.reserved("partial sums", tiles * count, np.float64)
            workspace.launch(
                "sum_tiles", (real_of(points.norms),), (blocks(count, _TILE), tiles), THREADS,
                evaluator=Evaluator(sources, evaluator.formula, self.between(sources, targets)),
                first_source=start, sources=height, targets=targets, **shared,
            )  # fmt: skip
            workspace.launch(
                "add_tiles", (), (blocks(count, THREADS),), THREADS,
                level=int(job["level"]), first=first, tiles=tiles, running=running,
                is_first=start == 0, is_last=start + height == total, **shared,
            )  # fmt: skip
