"""`LinearStages` on the CPU. A job is cut into segments by its length alone, and those are added in order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout import Array, Points
from ..linear_stages import CHANGED, LENGTHS, Variables
from . import coordinates, row_sums
from .threads import in_parallel, threads_for

# A segment has this many variables, or else enough to outweigh its own result that many times.
_SEGMENT, _OUTWEIGH = 4096, 16
# In a tile's multiply-adds: a row's overhead, and each of its values, which is loaded for one use.
_ROW_WORK, _VALUE_WORK = 100, 10
# Rows are gathered for BLAS this many values at a time: half of a second-level cache. But at least 512 rows.
_PANEL_VALUES, _PANEL_ROWS = 1 << 16, 512
_NO_FACTORS = np.zeros(0)


def _places() -> np.ndarray:
    return np.empty(row_sums.BLOCK, np.uintp)


def _sums(counter: np.ndarray, segments: np.ndarray, totals: np.ndarray, *arguments: Any) -> None:
    row_sums.sums(counter, segments, totals, _places(), *arguments)


def _slopes(counter: np.ndarray, segments: np.ndarray, totals: np.ndarray, *arguments: Any) -> None:
    row_sums.slopes(counter, segments, totals, np.empty((3, row_sums.BLOCK)), *arguments)


def _entries(points: Points) -> float:
    return points.values.size / max(points.norms.size, 1) + 1


def _row_work(points: Points) -> float:
    return _ROW_WORK + _VALUE_WORK * _entries(points)


def _segments(jobs: np.ndarray, size: int, variables: Variables) -> np.ndarray:
    segments = np.empty((len(jobs) + variables.rows.size // size, 3), np.int64)
    return segments[: row_sums.cut_into_segments(jobs, size, segments)]


def _threads(segments: np.ndarray, work: float) -> int:
    """`work` is for each variable. Segments are much alike."""
    count = len(segments)
    return min(threads_for(count * int(segments[0, 2] - segments[0, 1]) * work), count)


def _by_job(segments: np.ndarray, totals: np.ndarray, jobs: int) -> np.ndarray:
    if len(segments) == jobs:
        return totals
    if totals.ndim == 2:
        return np.add.reduceat(totals, segments[:, 0].searchsorted(np.arange(jobs)))
    for segment, job in enumerate(segments[:, 0].tolist()):  # `reduceat` would go down the columns
        if segment and job == segments[segment - 1, 0]:
            totals[job] += totals[segment]
        elif segment != job:
            totals[job] = totals[segment]
    return totals[:jobs]


def _summed(
    loop: Callable[..., None], segments: np.ndarray, shape: tuple[int, ...], work: float, *arguments: Any
) -> np.ndarray:
    totals = np.zeros((len(segments), *shape))
    in_parallel(lambda _, counter: loop(counter, segments, totals, *arguments), _threads(segments, work))
    return _by_job(segments, totals, segments[-1, 0] + 1)


def _dense_squares(
    counter: np.ndarray, segments: np.ndarray, totals: np.ndarray, points: Points, variables: Variables,
    coefficients: Array,
) -> None:  # fmt: skip
    width = totals.shape[1]
    panel = np.empty((max(_PANEL_VALUES // width, _PANEL_ROWS), width))
    while (item := row_sums.take_item(counter)) < len(segments):
        _, first, last = segments[item].tolist()
        while first < last:
            first, top, bottom = row_sums.gather_scaled(points, variables, coefficients, first, last, panel)
            if top:
                totals[item] += panel[:top].T @ panel[:top]
            if bottom < len(panel):
                totals[item] -= panel[bottom:].T @ panel[bottom:]


class CpuLinearStages:
    def products(
        self, points: Points, variables: Variables, jobs: np.ndarray, vectors: np.ndarray, out: Array,
        factors: Array | None = None,
    ) -> None:  # fmt: skip
        segments, work = _segments(jobs, row_sums.BLOCK, variables), _row_work(points)
        arguments = points, variables, vectors, out, _NO_FACTORS if factors is None else factors
        in_parallel(
            lambda _, counter: row_sums.products(counter, segments, _places(), *arguments),
            _threads(segments, work),
        )

    def sums(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array, power: int = 1
    ) -> np.ndarray:
        width = points.width + variables.intercepts
        segments = _segments(jobs, max(_SEGMENT, int(_OUTWEIGH * width / _entries(points))), variables)
        return _summed(_sums, segments, (width,), _row_work(points), points, variables, coefficients, power)

    def squares(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array
    ) -> np.ndarray:
        width, entries = points.width + variables.intercepts, _entries(points)
        size = max(4 * _SEGMENT, int(_OUTWEIGH * 8 * (width / entries) ** 2), 2 * _OUTWEIGH * width)
        loop = row_sums.sparse_squares if points.sparse else _dense_squares
        work = _row_work(points) + entries**2 * (_VALUE_WORK if points.sparse else 1) / 2
        return _summed(
            loop, _segments(jobs, size, variables), (width, width), work, points, variables, coefficients
        )

    def losses(self, variables: Variables, jobs: np.ndarray) -> np.ndarray:
        segments = _segments(jobs, _SEGMENT, variables)
        return _summed(row_sums.losses, segments, (CHANGED + 1,), _ROW_WORK / 2, variables, jobs)

    def slopes(self, variables: Variables, jobs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        segments = _segments(jobs, _SEGMENT, variables)
        return _summed(_slopes, segments, (LENGTHS + 1,), _ROW_WORK, variables, jobs, lengths)

    def descend(
        self, points: Points, variables: Variables, jobs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        lengths, visits = jobs["last"] - jobs["first"], np.zeros(len(jobs), np.int64)

        def run(_: int, counter: np.ndarray) -> None:
            order = np.empty(lengths.max(), np.int64)
            coordinates.descend(counter, points, variables, jobs, weights, order, visits)

        in_parallel(run, min(threads_for(10.0 * lengths.sum() * _row_work(points)), len(jobs)))
        return visits
