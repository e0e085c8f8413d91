"""The rescue of a problem on which SMO crawls: an interior-point solve, which SMO then polishes."""

import numpy as np
from scipy import sparse

from ..backends.blas import one_blas_thread
from .batch import Batch
from .certificate import RUNNING, largest_mass, margin_of
from .data import TrainingData
from .interior_point import DenseHessian, FactoredHessian, Hessian, minimise
from .limits import Settings
from .solution import Ending

#: No problem is rescued before this many steps.
LEAST_PATIENCE = 30_000

_HEALTHY_STEPS = 40  # for each variable; ordinary fits take fewer
_MOST_DENSE = 3000  # variables: an iteration must stay short enough to interrupt
_LEAST_DENSE = 400
_MOST_FEATURES = 1000


def _can_factor(data: TrainingData, sizes: np.ndarray) -> np.ndarray:
    width = data.X.shape[1]
    narrow = data.is_linear and width <= _MOST_FEATURES
    return (
        narrow
        & (sizes > 4 * width)
        & (24.0 * sizes * width <= data.room)
        & (sizes * float(width) ** 2 < 2e10)
    )


def _dense_size(data: TrainingData, sizes: np.ndarray, undecided: np.ndarray, hard: np.ndarray) -> np.ndarray:
    """A hard margin stays small: a few rows are enough to show that data is inseparable."""
    most = min(_MOST_DENSE, int((max(data.room, 0) / 40) ** 0.5))
    wanted = np.clip(1.25 * undecided, _LEAST_DENSE, np.where(hard, _MOST_DENSE / 3, _MOST_DENSE))
    return np.minimum(np.minimum(wanted, most), sizes)


def steps_before_rescue(
    data: TrainingData, sizes: np.ndarray, active: np.ndarray, hard: np.ndarray, patience: np.ndarray
) -> np.ndarray:
    """SMO goes on for as long as a rescue would take, so neither choice loses more than half the time.

    The costs are in SMO steps, and fixed: a choice that followed timings would not repeat.
    """
    dense = _dense_size(data, sizes, active, hard)
    cost = 4e-4 * dense**3 + 0.7 * dense**2
    if data.is_linear:
        width = float(data.X.shape[1])
        cost = np.where(_can_factor(data, sizes), sizes * (30 + width + 0.005 * width**2), cost)
    return LEAST_PATIENCE + np.maximum(cost, _HEALTHY_STEPS * sizes) * patience


def rescue(
    data: TrainingData,
    problem: Batch,
    beta: np.ndarray,
    gradient: np.ndarray,
    report: np.void,
    settings: Settings,
) -> None:
    """Improve `beta` in place if that lowers the objective, and send the problem back to SMO."""
    by_smo = max(report["rescued_objective"] - report["objective"], 0) if report["rescues"] else 0
    rounding = data.value_errors(problem.gamma)[0] * np.abs(beta).sum() ** 2
    with one_blas_thread(), np.errstate(all="ignore"):
        try:
            fall, out_of_precision = _improve(data, problem, beta, gradient, report, settings)
        except np.linalg.LinAlgError:  # an indefinite kernel is left to SMO
            fall, out_of_precision = 0.0, False
    # The next rescue comes sooner if this one did better than SMO, and later if not.
    gained = fall > by_smo + rounding
    report["patience"] = 0 if out_of_precision else 0.1 if gained else 4 * max(report["patience"], 0.5)
    report["rescues"] += 1
    report["objective"] = report["rescued_objective"] = report["objective"] - fall
    report["ending"] = Ending.UNBOUNDED if out_of_precision and problem.hard_margins()[0] else RUNNING


def _subproblem(
    data: TrainingData, problem: Batch, beta: np.ndarray, gradient: np.ndarray, report: np.void
) -> tuple[np.ndarray, Hessian | None]:
    """The variables to solve for and their kernel matrix: all if possible, or else the least decided."""
    lower, upper = problem.lower[: len(beta)], problem.upper[: len(beta)]
    # Shuffled, so that where too many are free, both classes and each rescue get a share of them.
    movable = np.random.default_rng(report["rescues"]).permutation(np.flatnonzero(lower < upper))
    if _can_factor(data, problem.sizes)[0]:
        rows = data.host_rows(problem.rows[movable])
        return movable, FactoredHessian(
            (rows.toarray() if sparse.issparse(rows) else rows).astype(float, copy=False)
        )

    excess = gradient - report["multiplier"][problem.second_group[: len(beta)].astype(int)]
    # How hard its gradient presses a variable against its bound. It is negative for a violator.
    pressure = np.where(beta <= lower, excess, np.where(beta >= upper, -excess, -np.inf))[movable]
    undecided = np.array(2 * np.count_nonzero(pressure <= 0))
    size = int(_dense_size(data, np.array(len(movable)), undecided, problem.hard_margins())[0])
    if size < 2:
        return movable, None
    chosen = np.sort(movable[np.argsort(pressure, kind="stable")[:size]])
    return chosen, DenseHessian(data.host_matrix(problem.rows[chosen], problem.gamma[0]))


def _improve(
    data: TrainingData,
    problem: Batch,
    beta: np.ndarray,
    gradient: np.ndarray,
    report: np.void,
    settings: Settings,
) -> tuple[float, bool]:
    """Returns how far the objective fell, and whether the optimum lies beyond what float64 resolves."""
    chosen, hessian = _subproblem(data, problem, beta, gradient, report)
    if hessian is None:
        return 0.0, False
    before, second = beta[chosen], problem.second_group[chosen]
    groups = np.column_stack([members for members in (~second, second) if members.any()]).astype(float)
    gradient = gradient[chosen] - report["multiplier"][second.astype(int)]
    linear = gradient - hessian.times(before)
    scale = abs(margin_of(report["multiplier"][None])[0]) if problem.by_margin else 1.0
    tolerance = min(settings.tol * scale, 1e-2 * report["violation"])

    # Beyond this Σ|β| the decision values would be rounding noise, so the variables share it as a bound.
    mass, sharers = largest_mass(data, problem)[0] or np.inf, len(chosen)
    while True:
        far = np.maximum(mass / sharers, np.abs(before))
        lower, upper = np.maximum(problem.lower[chosen], -far), np.minimum(problem.upper[chosen], far)
        after = minimise(
            hessian,
            linear,
            lower,
            upper,
            groups,
            before @ groups,
            tolerance,
            lambda: settings.deadline.has_passed,
        )
        held_back = np.count_nonzero(
            (np.abs(after) > 0.99 * far) & (far < (problem.upper - problem.lower)[chosen])
        )
        if not 0 < 8 * held_back < sharers:
            break
        sharers = 2 * int(held_back)

    for members in groups.T > 0:
        after[members] = _with_sum(after[members], lower[members], upper[members], before[members].sum())
    change = after - before
    fall = -change @ (gradient + hessian.times(change) / 2)
    if not fall > 0:
        return 0.0, False
    beta[chosen] = after
    return float(fall), bool(held_back)


def _with_sum(x: np.ndarray, lower: np.ndarray, upper: np.ndarray, total: float) -> np.ndarray:
    """Restore a group's sum by moving its free variables, and the others only if those have no room."""
    shortfall = total - x.sum()
    room = upper - x if shortfall > 0 else x - lower
    free_room = np.minimum(x - lower, upper - x)
    if abs(shortfall) <= 2.0**-52 * np.abs(x).max():
        return x
    shares = free_room if free_room.sum() >= abs(shortfall) else room
    return np.clip(x + shortfall * shares / shares.sum(), lower, upper)
