"""From the solutions of a fit's batches to its model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels import Kernel
from ..matrices import columns_in_use
from ..prediction import ROUND, SUMMARY, Expansion, Model
from ..problems import scales_and_intercepts
from ..solver import Batch, Ending, Solution, TrainingData
from ..solver.batch import offsets_of
from ..solver.solution import margin_of
from .decisions.folds import findings_of
from .decisions.rule import Findings, joined_findings
from .plan import Plan, PlannedBatch
from .training_input import TrainingInput


def _nothing() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True)
class Outcome:
    """Some of a model's outputs, with coefficients by data row or else with weights."""

    intercepts: np.ndarray  # about `center`
    summaries: np.ndarray
    findings: Findings  # of the plan's rule
    history: np.ndarray  # the solver's
    center: np.ndarray | None  # that the solver took the linear kernel about
    device: str
    counts: np.ndarray = field(default_factory=_nothing)  # of each output's nonzero coefficients
    rows: np.ndarray = field(default_factory=_nothing)
    coefficients: np.ndarray = field(default_factory=_nothing)
    bounded: np.ndarray = field(default_factory=_nothing)
    weights: Any = None  # outputs x features
    # What warnings go by.
    by_margin: bool = False
    no_margins: int = 0  # outputs that are constant for want of a margin
    violation_bound: float = np.nan  # with its rounding error
    spreads: np.ndarray = field(default_factory=_nothing)  # of each output's values on its training rows


def outcome_of(planned: PlannedBatch, solution: Solution, data: TrainingData) -> Outcome:
    batch, tasks, reports = planned.batch, planned.tasks, solution.reports
    outputs, findings = len(tasks), findings_of(planned, batch, solution, data)
    scales, intercepts = scales_and_intercepts(batch, solution)
    violation_bound = float(((reports["violation"] + 2 * reports["error"]) * scales).max())
    if planned.held_out:
        batch, solution = batch.take(np.arange(outputs)), solution.of_problems(batch, 0, outputs)
        scales, intercepts = scales[:outputs], intercepts[:outputs]
    summaries = summaries_of(batch, solution, scales)
    summaries["ending"] = reports["ending"].reshape(-1, outputs).max(axis=0)  # a fold's counts too
    no_margins = int(np.count_nonzero(scales == 0))
    outcome = Outcome(
        weights=solution.weights,
        intercepts=intercepts,
        summaries=summaries,
        findings=findings,
        history=solution.history,
        center=data.rows.center if data.is_linear else None,
        device=data.backend.name,
        by_margin=batch.by_margin,
        no_margins=no_margins,
        violation_bound=violation_bound,
        spreads=solution.reports["spread"].copy(),
    )
    if solution.weights is not None:
        return outcome

    beta, lower, upper = solution.beta, batch.lower, batch.upper
    if len(beta) > len(tasks.rows):  # regression has two variables for each row
        beta, lower, upper = beta[::2] + beta[1::2], lower[1::2], upper[::2]
    support = np.flatnonzero((beta * scales.repeat(batch.lengths) if no_margins else beta) != 0)
    beta, ends = beta[support], support.searchsorted(tasks.offsets)
    counts = ends[1:] - ends[:-1]
    return replace(
        outcome,
        counts=counts,
        rows=tasks.rows[support],
        coefficients=beta * scales.repeat(counts),
        bounded=(beta == lower[support]) | (beta == upper[support]),
    )


def summaries_of(batch: Batch, solution: Solution, scales: np.ndarray) -> np.ndarray:
    """The figures of the model as it is used: ν-SVC's are those of the C-SVC that it equals."""
    reports, starts = solution.reports, batch.offsets[:-1]
    summaries = np.zeros(len(batch), SUMMARY)
    for name in ("ending", "steps", "rounds", "kernel_values"):
        summaries[name] = reports[name]
    if solution.weights is None:
        linear_part = np.add.reduceat(batch.linear * solution.beta, starts)
        summaries["squared_norm"] = 2 * (reports["objective"] - linear_part) * scales**2
    else:
        summaries["squared_norm"] = reports["squared_norm"] * scales**2
    summaries["violation"], summaries["gap"] = reports["violation"] * scales, reports["gap"] * scales**2
    summaries["dual"] = 0.0 - reports["objective"] * scales**2
    if batch.by_margin:
        mass = np.add.reduceat(np.abs(solution.beta), starts)
        summaries["dual"] += mass * scales * (margin_of(reports["multiplier"]) > 0)
        summaries["violation"][scales == 0] = summaries["gap"][scales == 0] = np.nan
    return summaries


def _joined(outcomes: Sequence[Outcome], name: str) -> np.ndarray:
    arrays = [getattr(outcome, name) for outcome in outcomes]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def coefficients_by_row(outcomes: Sequence[Outcome], rows: int) -> sparse.csr_array:
    """Outputs x data rows."""
    starts = offsets_of(_joined(outcomes, "counts"))
    arrays = _joined(outcomes, "coefficients"), _joined(outcomes, "rows"), starts
    return sparse.csr_array(arrays, shape=(len(starts) - 1, rows)).sorted_indices()


def history_of(outcomes: Sequence[Outcome], summaries: np.ndarray) -> np.ndarray:
    rounds = int(summaries["rounds"].max())
    history = np.zeros(rounds + 1, ROUND)
    for entries in (outcome.history for outcome in outcomes):
        # Summing each problem's changes carries its last objective through the later rounds of the others.
        changes = entries["objective"].copy()
        changes[1:] -= entries["objective"][:-1] * (entries["problem"][1:] == entries["problem"][:-1])
        history["objective"] -= np.bincount(entries["round"], changes, rounds + 1).cumsum()
        with np.errstate(invalid="ignore"):  # a primal solver has no violation
            np.maximum.at(history["violation"], entries["round"], entries["violation"])
    history["violation"][-1] = summaries["violation"].max()
    return history


def _about_origin(expansion: Expansion, outcomes: Sequence[Outcome]) -> Expansion:
    """Move the intercepts that the solver found about a center. Workers may differ in theirs."""
    if all(outcome.center is None for outcome in outcomes):
        return expansion
    intercepts, first = expansion.intercepts.copy(), 0
    for outcome in outcomes:
        own = slice(first, first := first + len(outcome.intercepts))
        if outcome.center is not None:
            intercepts[own] -= expansion.weights[own] @ outcome.center
    return replace(expansion, intercepts=intercepts)


def _of_rows(
    inputs: TrainingInput,
    training: np.ndarray,
    kernel: Kernel | None,
    plan: Plan,
    outcomes: Sequence[Outcome],
) -> tuple[Expansion, np.ndarray, np.ndarray, np.ndarray]:
    """The expansion, its vectors' places in `training`, their counts by class, and which are bounded."""
    rows, intercepts = _joined(outcomes, "rows"), _joined(outcomes, "intercepts")
    is_vector = np.zeros(inputs.count, bool)
    is_vector[rows] = True
    support = np.flatnonzero(is_vector.take(training))
    classes = np.zeros(inputs.count, np.int16)  # enough for MOST_CLASSES, and sorted in linear time
    classes[plan.task_set.rows] = plan.task_set.strata
    support = support[np.argsort(classes[training[support]], kind="stable")].astype(np.int32)
    counts = np.bincount(classes[training[support]], minlength=int(classes.max()) + 1)
    place = np.empty(inputs.count, np.int32)
    place[training[support]] = np.arange(len(support))
    columns, bounded = place[rows], np.zeros(len(support), bool)
    bounded[columns[_joined(outcomes, "bounded")]] = True

    arrays = _joined(outcomes, "coefficients"), columns, offsets_of(_joined(outcomes, "counts"))
    coefficients = sparse.csr_array(arrays, shape=(len(intercepts), len(support)))
    vectors = support if kernel is None else inputs.X[training[support]].astype(np.float64, copy=False)
    expansion = Expansion(kernel, plan.gamma, vectors, coefficients, intercepts)
    return _about_origin(expansion, outcomes), support, counts.astype(np.int32), bounded


def _of_weights(
    inputs: TrainingInput, plan: Plan, outcomes: Sequence[Outcome]
) -> tuple[Expansion, np.ndarray, np.ndarray, np.ndarray]:
    """As `_of_rows`, where no vector is a training row."""
    weights = _joined(outcomes, "weights")
    if (columns := columns_in_use(inputs.matrix)) is not None:  # the solver saw only those
        weights = sparse.csr_array(weights[:, : len(columns)])
        arrays = weights.data, columns[weights.indices], weights.indptr
        weights = sparse.csr_array(arrays, (weights.shape[0], inputs.matrix.shape[1]))
    counts = np.zeros(plan.task_set.strata.max() + 1, np.int32)
    expansion, outputs = Expansion.of_weights(weights, _joined(outcomes, "intercepts")), weights.shape[0]
    return expansion, np.full(outputs, -1, np.int32), counts, np.zeros(outputs, bool)


def assemble(
    inputs: TrainingInput,
    training: np.ndarray,
    kernel: Kernel | None,
    plan: Plan,
    outcomes: Sequence[Outcome],
) -> Model:
    """The model of a fit on the input's rows `training`, as if it had no others."""
    summaries = _joined(outcomes, "summaries")
    expansion, support, counts, bounded = (
        _of_weights(inputs, plan, outcomes)
        if plan.is_primal
        else _of_rows(inputs, training, kernel, plan, outcomes)
    )
    is_gram = kernel is None and not inputs.callable_kernel
    row_shape = (len(training),) if is_gram else getattr(inputs.X, "shape", ())[1:]
    if kernel is not None and not kernel.is_always_definite:
        summaries["gap"] = np.nan  # there is no primal problem to have a gap with
    findings = joined_findings([outcome.findings for outcome in outcomes])
    decoder, intercepts = plan.rule.finished(plan.decoder, expansion.intercepts, findings)

    return Model(
        expansion=expansion.with_intercepts(intercepts),
        decoder=decoder,
        support=support,
        support_counts=counts,
        bounded=bounded,
        shape=(len(training), *row_shape),
        rows_seen=len(training),
        device=outcomes[0].device,
        summaries=summaries,
        history=history_of(outcomes, summaries),
        callable_kernel=inputs.callable_kernel,
    )


def for_more_rows(model: Model, inputs: TrainingInput) -> Model:
    """The model of the input's first rows, as one of the input."""
    is_gram = model.expansion.kernel is None and not inputs.callable_kernel
    shape = (inputs.count, *((inputs.count,) if is_gram else model.shape[1:]))
    return replace(model, shape=shape, callable_kernel=inputs.callable_kernel)


def cut_short(model: Model, rows_seen: int) -> Model:
    """The model of a sample, as that of a fit whose time ran out."""
    summaries = model.summaries.copy()
    summaries["ending"] = Ending.TIME_LIMIT
    summaries["violation"] = summaries["gap"] = np.nan  # on the rows that were not seen
    return replace(model, summaries=summaries, rows_seen=rows_seen)
