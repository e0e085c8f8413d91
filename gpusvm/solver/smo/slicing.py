"""A back end's long stages, cut into pieces between which Ctrl-C and the deadline take effect."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...backends.layout import GROUP, Array, Cache, Evaluator, Gaps, Points, Wave
from .. import costs
from ..data import TrainingData
from ..settings import Deadline


def _piece_of(
    records: np.ndarray, ends: tuple[str, str], works: np.ndarray, shares: tuple[float, float],
    powers: np.ndarray | float = 1.0,
) -> np.ndarray:  # fmt: skip
    """The part of the records' ranges between two shares of their work, which goes from one to the next.

    A range's length goes as that power of its work.
    """
    piece, firsts, totals = records.copy(), records[ends[0]], works.cumsum()
    lengths = records[ends[1]] - firsts
    for name, share in zip(ends, shares, strict=True):
        done = lengths * np.clip(1 - (totals - share * totals[-1]) / works, 0, 1) ** powers
        # Whole groups, since which sources are left out goes by the group.
        piece[name] = firsts + np.minimum(np.ceil(done / GROUP) * GROUP, lengths)
    return piece[piece[ends[0]] < piece[ends[1]]]


class SlicedStages:
    """See `Backend` for the stages. The cuts go by counts, so each run makes the same ones."""

    def __init__(self, data: TrainingData, deadline: Deadline) -> None:
        self._backend, self._profile, self._deadline = data.backend, data.profile, deadline
        self._row_work, self._is_wide, self._near_share = data.rows.work, data.is_wide, data.near_share

    def _shares(self, work: float, most: float = np.inf) -> Iterable[tuple[float, float]]:
        if (count := int(min(costs.piece_count(self._profile, work), most))) != 1:
            return self._pieces(count)
        self._deadline.check()
        return ((0.0, 1.0),)

    def _pieces(self, count: int) -> Iterator[tuple[float, float]]:
        for piece in range(count):
            self._backend.synchronize()
            self._deadline.check()
            yield piece / count, (piece + 1) / count

    def _whole_jobs(self, jobs: np.ndarray, work: float) -> Iterator[np.ndarray]:
        for start, end in self._shares(work, len(jobs)):
            yield jobs if end - start == 1 else jobs[round(start * len(jobs)) : round(end * len(jobs))]

    def _value_work(self, points: Points, is_stored: bool = False) -> float:
        return (
            costs.READ_WORK
            if is_stored
            else self._row_work * costs.precision_cost(self._profile, points.norms.dtype)
        )

    def descend(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, moved: Cache | None) -> None:
        width, steps = max(jobs["width"].tolist()), max(jobs["max_steps"].tolist())  # quick for few jobs
        matrix = width / 2 * self._value_work(evaluator.points, evaluator.cache.stride > 0)
        for some in self._whole_jobs(jobs, len(jobs) * width * (matrix + costs.STEP_WORK * steps)):
            self._backend.descend(wave, some, evaluator, moved)

    def update(
        self, wave: Wave, jobs: np.ndarray, sources: np.ndarray, evaluator: Evaluator, gaps: Gaps | None
    ) -> None:
        targets = jobs["last"] - jobs["first"]
        work = float(targets.dot(sources)) * self._value_work(evaluator.points, evaluator.cache.stride > 0)
        if self._is_wide and not evaluator.cache.stride:
            jobs["sources"] = sources  # a GPU's host cuts large products into panels
        for start, end in self._shares(work * self._near_share):
            if end - start == 1:
                self._backend.update(wave, jobs, evaluator, gaps)
            elif len(piece := _piece_of(jobs, ("first", "last"), targets * sources + 1, (start, end))):
                self._backend.update(wave, piece, evaluator, gaps)

    def update_linear(self, wave: Wave, jobs: np.ndarray, sources: np.ndarray, points: Points) -> None:
        rows = (jobs["last"] - jobs["first"] + sources).sum()
        for some in self._whole_jobs(jobs, rows * self._row_work * costs.THROUGH_W_COST):
            self._backend.update_linear(wave, some, points)

    def fill(
        self,
        points: Points,
        cache: Cache,
        rows: np.ndarray,
        columns: Array,
        regions: np.ndarray,
        mirror: bool,
    ) -> None:
        heights, widths = regions["last"] - regions["first"], regions["last_column"] - regions["first_column"]
        # A triangle has half of its square's area, and that grows with the square of its side.
        halves = np.where(mirror & (regions["last"] > regions["first_column"]), 0.5, 1.0)
        products, ends = halves * heights * widths, ("first_column", "last_column")
        for start, end in self._shares(products.sum() * self._value_work(points)):
            if end - start == 1:
                self._backend.fill(points, cache, rows, columns, regions, mirror)
            elif len(piece := _piece_of(regions, ends, products + 1, (start, end), halves)):
                self._backend.fill(points, cache, rows, columns, piece, mirror)
