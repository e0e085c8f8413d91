"""Joining the outcomes of a fit's parts into a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..kernels import Kernel
from ..solver import Expansion
from ..solver.batch import offsets_of
from .model import ROUND, Model
from .plan import Outcome, Plan
from .source import Source


def _history(outcomes: Sequence[Outcome], summaries: np.ndarray) -> np.ndarray:
    rounds = int(summaries["rounds"].max())
    history = np.zeros(rounds + 1, ROUND)
    for entries in (outcome.history for outcome in outcomes):
        # Summing each problem's changes carries its last objective through the later rounds of the others.
        changes = entries["objective"].copy()
        changes[1:] -= entries["objective"][:-1] * (entries["problem"][1:] == entries["problem"][:-1])
        history["objective"] -= np.bincount(entries["round"], changes, rounds + 1).cumsum()
        np.maximum.at(history["violation"], entries["round"], entries["violation"])
    history["violation"][-1] = summaries["violation"].max()
    return history


def _about_origin(expansion: Expansion, outcomes: Sequence[Outcome]) -> Expansion:
    """Move the intercepts that the solver found about a center. Workers may differ in theirs."""
    intercepts, first = expansion.intercepts.copy(), 0
    for outcome in outcomes:
        own = slice(first, first := first + len(outcome.intercepts))
        if outcome.center is not None:
            intercepts[own] -= expansion.weights[own] @ outcome.center
    return replace(expansion, intercepts=intercepts)


def assemble(
    source: Source, training: np.ndarray, kernel: Kernel | None, plan: Plan, outcomes: Sequence[Outcome]
) -> Model:
    """The model of a fit on the source's rows `training`, as if the source had no others."""

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(outcome, name) for outcome in outcomes]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    rows, summaries = joined("rows"), joined("summaries")
    support = np.flatnonzero(np.bincount(rows, minlength=source.count)[training]).astype(np.int32)
    counts = np.array([len(support)])
    if plan.labels is not None:
        labels = plan.labels[training[support]]
        support = support[np.argsort(labels, kind="stable")]
        counts = np.bincount(labels, minlength=len(plan.decoder.classes))
    place = np.empty(source.count, np.int32)
    place[training[support]] = np.arange(len(support))
    columns, bounded = place[rows], np.zeros(len(support), bool)
    bounded[columns[joined("bounded")]] = True

    coefficients = sparse.csr_array(
        (joined("coefficients"), columns, offsets_of(joined("counts"))), shape=(len(summaries), len(support))
    )
    vectors = support if kernel is None else source.X[training[support]].astype(np.float64, copy=False)
    expansion = Expansion(kernel, plan.gamma, vectors, coefficients, joined("intercepts"))
    expansion = _about_origin(expansion, outcomes)
    is_gram = kernel is None and source.X is source.matrix
    row_shape = (len(training),) if is_gram else getattr(source.X, "shape", ())[1:]
    if kernel is not None and not kernel.is_always_definite:
        summaries["gap"] = np.nan  # there is no primal problem to have a gap with

    return Model(
        expansion=expansion,
        support=support,
        support_counts=counts.astype(np.int32),
        bounded=bounded,
        shape=(len(training), *row_shape),
        device=outcomes[0].device,
        summaries=summaries,
        history=_history(outcomes, summaries),
        decoder=plan.decoder,
        sigmoids=None if plan.folds is None else joined("sigmoids"),
        training_input=source.X if kernel is None and not is_gram else None,
    )
