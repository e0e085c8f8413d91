"""What a fit keeps for the next one, and whether that suits the next one's data."""

import zlib
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy import sparse

from ..prediction import ClassDecoder, Model
from ..solver import Ending
from .plan import Plan
from .tasks import ColumnTasks
from .tracking import Start
from .training_input import TrainingInput

# These decide what the optimum is. The others say how, and how closely, it is found.
_DEFINING = ("C", "nu", "epsilon", "kernel", "gamma", "degree", "coef0", "class_weight", "multiclass")
# So do these, where they are set. They are apart so that saved checksums still match.
_DECIDING = ("threshold", "pos_label", "false_alarm_rate")
# Of X, a checksum reads this many rows, so that it costs no fit anything. It reads all targets and weights.
_CHECKED_ROWS = 32
# Measured up to this rise of C, moving bounded coefficients beat both scaling all of them and moving none.
_MOST_GROWTH = 10


@dataclass(frozen=True)
class Unfinished:
    """The sample that a fit was solving when its time ran out."""

    rows: np.ndarray  # int32 data rows, beginning with those that the model has seen
    coefficients: sparse.csr_array | None = None  # as `Plan.start`
    least_seconds: float = 0.0  # that the next fit needs, since less has brought no step


@dataclass(frozen=True)
class LastFit:
    """What a warm start needs beside the model."""

    C: float = 1.0
    checksum: int = -1  # no fit has this one
    unfinished: Unfinished | None = None


def checksum(svm: Any, inputs: TrainingInput, plan: Plan, weights: np.ndarray, count: int) -> int:
    """Of the problem that the input's first `count` rows pose."""
    tasks = plan.task_set
    labels = tasks.labels[: np.searchsorted(tasks.rows, count)]
    is_class = not isinstance(tasks, ColumnTasks) or tasks.labels_are_classes
    targets = labels if is_class else cast(ColumnTasks, tasks).table[labels]
    rows = inputs.matrix[np.arange(0, count, -(-count // _CHECKED_ROWS))]
    if svm.kernel == "precomputed" or inputs.callable_kernel:
        rows = rows[:, :count]
    settings = [str(getattr(svm, name, None)) for name in _DEFINING]
    settings += [f"{name}={value}" for name in _DECIDING if (value := getattr(svm, name, None)) is not None]
    total = zlib.crc32(f"{settings} {plan.calibration is None}".encode())
    for values in (rows.data if sparse.issparse(rows) else rows[rows != 0], targets, weights[:count]):
        total = zlib.crc32(np.ascontiguousarray(values, np.float64).data, total)
    return total


def suits(model: Model, inputs: TrainingInput, plan: Plan) -> bool:
    """Whether the model has the plan's outputs, and its training rows can be the first of the input."""
    old, new = model.decoder, plan.decoder
    if isinstance(old, ClassDecoder) and isinstance(new, ClassDecoder):
        if old.by_pairs != new.by_pairs or not np.array_equal(old.code, new.code):
            return False
        if old.classes.tolist() != new.classes.tolist():
            return False
    return (
        model.ending != Ending.IMPORTED
        and not model.is_restricted  # its coefficients solve no dual problem
        and model.support.min(initial=0) >= 0
        and len(model.summaries) == plan.outputs
        and model.shape[0] <= inputs.count
        and (model.expansion.kernel is None or model.shape[1] == inputs.matrix.shape[1])
    )


def start_from(model: Model, last: LastFit, plan: Plan, C: float, count: int) -> Start:
    """The last fit's latest coefficients, for an input of `count` rows and this C."""
    if last.unfinished and last.unfinished.coefficients is not None:
        matrix, rows = last.unfinished.coefficients, len(last.unfinished.rows)
        columns = matrix.indices
    else:
        matrix, rows = model.expansion.coefficients, model.rows_seen
        columns = model.support[matrix.indices]
    values = matrix.data
    if last.C < C <= _MOST_GROWTH * last.C:  # coefficients at their bound follow it
        bounds = np.bincount(plan.task_set.rows, last.C * plan.task_set.weights, count)[columns]
        values = np.where(np.abs(values) >= bounds, values * (C / last.C), values)
    by_row = sparse.csr_array((values, columns, matrix.indptr), shape=(matrix.shape[0], count))
    return Start(by_row.sorted_indices(), rows)
