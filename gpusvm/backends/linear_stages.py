"""What the linear solver needs from a device: sums over rows, and two passes over the variables.

A variable stands for the vector x̃: its row's features, then a 1 at the place of its intercept. Everything is
float64. No result depends on the threads, nor on the other jobs of the call.
"""

from typing import NamedTuple, Protocol

import numpy as np

from .layout import Array, Points

#: One problem's part in a stage.
LINEAR_JOB = np.dtype(
    [
        ("first", "i8"),  # its range of variables, which may be empty
        ("last", "i8"),
        ("step", "f8"),  # losses: the gradient first moves by this many of its `changes`
        ("zone", "f8"),  # losses: the hinge is curved where the gradient is within half of this of 0
        ("width", "f8"),  # the rise in slack over which β would grow by its bound
        ("visits", "i8"),  # descend: no pass begins after this many
        ("tolerance", "f8"),  # descend: nor after one whose worst violation was under this
        ("strength", "f8"),  # descend: of the intercept's penalty
        ("coupling", "f8"),  # descend: how far the intercept follows Σβ at once
    ],
    align=True,
)

#: The columns of what `losses` returns.
LOSS, GAP, MASS, CURVED, CHANGED = range(5)
#: How many step lengths `slopes` tries at once.
LENGTHS = 16


class Variables(NamedTuple):
    """With the slack s = −sign(bound)·gradient, a variable's loss is |bound|·max(s, 0), or that times s.

    Its β is bound·max(s / width, 0) for a squared loss. For the hinge it is bound·(½ + s / width) where that
    is curved, and elsewhere the bound if s > 0, or 0.
    """

    rows: Array  # int32
    bounds: Array  # never 0
    gradient: Array
    changes: Array  # of the gradient, along a direction; after `losses`, of β
    beta: Array
    curvature: Array  # |bound| where the loss is curved, and otherwise 0
    curvature_changes: Array  # since the last `losses`
    intercepts: int  # 0, 1, or 2 of which the second is for the negative bounds
    is_squared: bool


class LinearStages(Protocol):
    """`jobs`, `vectors`, `lengths` and all results are host arrays with an entry for each job."""

    def products(
        self, points: Points, variables: Variables, jobs: np.ndarray, vectors: np.ndarray, out: Array,
        factors: Array | None = None,
    ) -> None:  # fmt: skip
        """Set `out` to x̃ · vector, times the variable's factor if there are any. Most of those may be 0."""

    def sums(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array, power: int = 1
    ) -> np.ndarray:
        """Σ coefficient · x̃, with each entry of x̃ to the power 1 or 2. Most coefficients may be 0."""

    def squares(
        self, points: Points, variables: Variables, jobs: np.ndarray, coefficients: Array
    ) -> np.ndarray:
        """Σ coefficient · x̃ x̃ᵀ. Only the lower triangle counts; the rest is finite."""

    def losses(self, variables: Variables, jobs: np.ndarray) -> np.ndarray:
        """Move the gradient, unless the step is 0, and set β, the curvature, and the changes of both.

        Returns the loss, its part Σ(loss − |β|·s) of the duality gap (0 if squared), Σ|β|, the number of
        curved variables and the number whose curvature changed.
        """

    def slopes(self, variables: Variables, jobs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """For each of the rising `lengths`, Σ β·change after a step that long. Then Σ change².

        The zone of the hinge is its width.
        """

    def descend(
        self, points: Points, variables: Variables, jobs: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Coordinate descent on the dual, which changes β and `weights`. Returns the visits that it made.

        `gradient` has the linear term, and there is at most one intercept. Each pass visits the variables in
        a new order, and drops those that press against a bound by more than the last pass's worst violation.
        After it, the intercept moves by coupling·(Σβ − strength·intercept).
        """
