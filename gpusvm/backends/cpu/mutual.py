"""A float64 update whose targets are also its sources: each kernel value between two serves both.

A group of targets takes the values of all earlier targets, and hands its own terms back to those.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..layout import GROUP, Array, Evaluator, Points, Wave
from .jit import helper, stage
from .panels import TILE_ROWS, Panel, pack_span, panel_at, unpack_span
from .points import work_per_value
from .simd import VECTOR_BYTES, lane_sum, lanes, load
from .sums import add_compensated, add_sums, add_tiles, sum_of
from .threads import in_parallel, next_item

_LANES = VECTOR_BYTES // 8
# All targets are taken as sources, so that pays if over half of them are, and there are a few groups.
_LEAST_SOURCE_SHARE, _LEAST_TARGETS = 0.6, 4 * GROUP
_LEAST_WORK = 80  # cheaper values are summed faster in registers, where they cannot be shared


class Mutual(NamedTuple):
    """One problem's targets, and their sums so far."""

    variables: Array
    rows: Array
    beta: Array
    other_rows: Array  # the sources that are no targets
    other_beta: Array
    totals: Array
    excess: Array


def plan(wave: Wave, job: np.void, points: Points) -> Mutual | None:
    """For a job that may share values, if it gains from that."""
    count, problem = job["mutual_end"], job["problem"]
    if count < _LEAST_TARGETS or work_per_value(points) < _LEAST_WORK:
        return None
    offset = wave.offsets[problem]
    variables = wave.order[offset : offset + count]
    beta = wave.beta[variables]
    if (shared := np.count_nonzero(beta)) < _LEAST_SOURCE_SHARE * count:
        return None
    others = slice(offset + shared, offset + wave.status["sources"][problem])
    rest = wave.source_rows[others], wave.source_coefficients[others]
    return Mutual(variables, wave.rows[variables], np.pad(beta, (0, _LANES)), *rest, *np.zeros((2, count)))


def advance(
    mutual: Mutual, spans: list[Panel], evaluator: Evaluator, gamma: float, first: int, last: int, room: int
) -> None:
    """Take in the targets [first, last), with a thread for each span and about `room` bytes."""

    def run(start: int, end: int, terms: np.ndarray, thread: int, counter: np.ndarray) -> None:
        _sum_groups(counter, spans[thread], mutual, evaluator, gamma, start, end, terms)

    step = max(room // (8 * last) * _LANES // GROUP, 1) * GROUP
    for start in range(first, last, step):
        end = min(start + step, last)
        terms = np.empty((-(-(end - start) // _LANES), end))  # of each panel, in each earlier target's sum
        in_parallel(partial(run, start, end, terms), len(spans))
        _add_terms(mutual, start, terms)


@helper
def _hand_back(span: Panel, weights: Array, terms: Array, first: int, last: int) -> None:
    for source in range(first, last):
        terms[source] = lane_sum(load(span.tile, (source - first) * lanes(span.tile)) * load(weights, 0))


@stage
def _sum_groups(
    counter: Array, span: Panel, mutual: Mutual, evaluator: Evaluator, gamma: float,
    first: int, last: int, terms: Array,
) -> None:  # fmt: skip
    """The targets [first, last) get their sums over all but the later groups. An item is a group."""
    width, points, groups = lanes(span.tile), evaluator.points, (last - first + GROUP - 1) // GROUP
    item = next_item(counter)
    while item < groups:
        own = first + (groups - 1 - item) * GROUP  # the longest first
        count, begin = min(GROUP, last - own), np.intp(0)
        for target in range(count):
            span.rows[target] = mutual.rows[own + target]
        while begin < count:
            end = pack_span(span, begin, count, points, evaluator.cache, np.bool_(False))
            for start in range(0, own, TILE_ROWS):
                stop = min(start + TILE_ROWS, own)
                for at in range(begin, end, width):
                    panel = panel_at(span, at, points)
                    add_sums(
                        panel,
                        points,
                        evaluator,
                        gamma,
                        mutual.rows[start:stop],
                        mutual.beta[start:],
                        np.bool_(True),
                    )
                    _hand_back(span, mutual.beta[own + at :], terms[(own - first + at) // width], start, stop)
            rows, beta = mutual.rows[own : own + count], mutual.beta[own:]
            add_tiles(span, begin, end, points, evaluator, gamma, rows, beta)
            add_tiles(span, begin, end, points, evaluator, gamma, mutual.other_rows, mutual.other_beta)
            unpack_span(span, begin, end, points, np.bool_(False))
            begin = end
        for target in range(count):
            mutual.totals[own + target] = sum_of(span, target)
        item = next_item(counter)


@stage
def _add_terms(mutual: Mutual, first: int, terms: Array) -> None:
    """In the panels' order, so that neither threads nor pieces change a bit."""
    totals, excess = mutual.totals, mutual.excess
    for panel in range(terms.shape[0]):
        for target in range((first + panel * _LANES) // GROUP * GROUP):
            totals[target], excess[target] = add_compensated(
                terms[panel, target], totals[target], excess[target]
            )
