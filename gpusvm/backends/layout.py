"""The data that the solver shares with a back end. cuda/layout.cuh declares the same structs."""

from typing import Any, NamedTuple

import numpy as np

#: An array in the back end's own memory.
Array = Any


#: A kernel is a sum of products, listed factor by factor. The last factor of each product carries the
#: product's weight, and the others carry 0.
FACTOR = np.dtype(
    [("function", "i4"), ("degree", "i4"), ("gamma", "f8"), ("coef0", "f8"), ("weight", "f8")], align=True
)

# A variable's flags.
CAN_RISE = 1  # β < upper
CAN_FALL = 2  # β > lower
SECOND_GROUP = 4
KEPT = 8  # stays in the working set for the next round
HAS_MOVED = 16  # in this wave; only the CPU keeps it

#: The most roundings, in the working precision, that a term meets in a weighted sum of kernel values. That
#: holds for any number of terms: short runs are added up with compensation, or in a higher precision.
SUM_ROUNDINGS = {np.dtype(np.float32): 15, np.dtype(np.float64): 12}
#: The most roundings in an exponential: the CPU's polynomial has under 5, and CUDA promises 4.
EXP_ROUNDINGS = 5

#: `Job.level` for a gradient computed from β = 0 instead of from a snapshot.
FROM_SCRATCH = -1

#: What the host asks of one problem in one stage.
JOB = np.dtype(
    [
        ("problem", "i4"),
        ("first", "i4"),  # collect, update: with `last`, a range of positions in `order`
        ("last", "i4"),
        ("level", "i4"),  # shrink, collect, update: which snapshot
        ("sources", "i4"),  # update: the status's count, where a host cuts the product into panels; or 0
        ("mutual_end", "i4"),  # update: see `Backend`
        ("first_member", "i4"),  # select: where its `members` begin
        ("width", "i4"),  # select, descend: the size of the working set
        ("keep", "i4"),  # descend: the most members that stay for the next round
        ("queued", "i4"),  # descend: the rounds of its queue before the last
        ("max_steps", "i4"),  # descend
        ("tolerance", "f8"),  # descend: a violation that needs no step
        ("goal", "f8"),  # descend: stop at this violation,
        ("reduction", "f8"),  # or at this share of the starting violation
        ("margin", "f8"),  # select, shrink: how far beyond the extremes an inactive variable must lie
        ("travel", "f8", (2,)),  # shrink: it must lie further by the error of updates with this travel
        ("reach", "f8"),  # update: the gap beyond which sources may be left out
        ("error_ratio", "f8"),  # measure: the error of float64 as a share of the wave's `errors`
    ],
    align=True,
)


def jobs_for(problems: np.ndarray, **fields: object) -> np.ndarray:
    jobs = np.zeros(len(problems), JOB)
    jobs["problem"] = problems
    for name, values in fields.items():
        jobs[name] = values
    return jobs


#: What the stages report about one problem. This is all that the host reads in a round.
STATUS = np.dtype(
    [
        ("active", "i4"),  # shrink: variables at the front of `order` that take part in rounds
        ("shrinkable", "i4"),  # select: active variables that the previous extremes would make inactive
        ("kept", "i4"),  # descend: members that stay for the next round
        ("sources", "i4"),  # descend, collect: entries in the source list
        ("steps", "i4"),  # descend; this, `decrease` and `travel` add up over a queue of rounds
        ("earlier_sources", "i4"),  # descend: of the queue's earlier rounds
        ("turn", "i4"),  # descend: the next round's place in its queue
        ("low", "f8", (2,)),  # descend, measure: each group's least gradient that can rise
        ("high", "f8", (2,)),  # descend, measure: each group's greatest gradient that can fall
        ("decrease", "f8"),  # descend: of the objective
        ("travel", "f8", (2,)),  # descend: Σ|Δβ|·scale and Σ|Δβ|·error
        ("multiplier", "f8", (2,)),  # measure: of each group's fixed sum; the gradient where β is free
        ("objective", "f8"),  # measure
        ("gap", "f8"),  # measure: primal less dual
        ("mass", "f8", (2,)),  # measure: Σ|β|·scale and Σ|β|·error
        ("error", "f8"),  # measure: how far rounding in a float64 gradient could have moved `low` or `high`
        ("spread", "f8"),  # measure: the range of Kβ
    ],
    align=True,
)

#: A rectangle of dot products for `fill`: a range of its row list against a range of cache columns.
BLOCK = np.dtype([("first", "i4"), ("last", "i4"), ("first_column", "i4"), ("last_column", "i4")], align=True)


class Points(NamedTuple):
    """Data rows in one precision, which is that of `norms`."""

    values: Array  # rows x width, or the stored values of CSR
    indices: Array  # CSR only, sorted within a row
    starts: Array  # CSR only
    norms: Array  # squared
    width: int
    sparse: bool


class Formula(NamedTuple):
    """A kernel as a back end evaluates it. A problem's γ multiplies that of every factor."""

    factors: Array
    count: int  # type: ignore[assignment]  # nothing calls tuple.count
    near: float  # a squared distance under this share of the squared norms comes from differences


class Cache(NamedTuple):
    """Stored dot products: that of rows s and t is at `slot[s] * stride + column[t]`.

    They are in `dots32` or in `dots64`; the other is empty. A stride of 0 means no cache.
    """

    dots32: Array
    dots64: Array
    slot: Array
    column: Array
    stride: int

    @property
    def dots(self) -> Array:
        return self.dots32 if self.dots32.size else self.dots64


class Gaps(NamedTuple):
    """Rows s and t have a squared distance of at least `table[of_targets[t], of_sources[s]]`."""

    of_targets: Array
    of_sources: Array
    table: Array  # float32
    stride: int  # 0 means that nothing is known


#: Targets are grouped by this many positions of a job, to choose the sources that they can leave out.
GROUP = 64


class Evaluator(NamedTuple):
    """All that it takes to produce kernel values of the training data in one precision."""

    points: Points
    formula: Formula
    cache: Cache


class Wave(NamedTuple):
    """Problems that are solved together, as flat arrays."""

    # By problem.
    offsets: Array  # where its variables start
    sizes: Array  # its variables, without the held-out rows that follow them
    gamma: Array
    status: Array
    # By variable.
    rows: Array
    linear: Array
    lower: Array
    upper: Array
    scales: Array  # with `errors`, the `ErrorBounds` of kernel values in the working precision
    errors: Array
    beta: Array
    gradient: Array
    flags: Array
    order: Array  # each problem's variables: the active ones, then the inactive ones, newest first
    source_rows: Array  # the rows and coefficients that `update` sums over
    source_coefficients: Array
    snapshots: Array  # levels x variables: β when each level became inactive
    # By problem, `capacity` entries each.
    members: Array  # the working set's variables; -1 is an empty place
    moved_rows: Array  # a round's source rows again, for a row cache to read without the rest
    capacity: int
    groups: int
    variables: int


class Terms(NamedTuple):
    """The coefficients of an expansion in compressed form, by output or by vector as a back end needs."""

    starts: Array
    indices: Array
    coefficients: Array
