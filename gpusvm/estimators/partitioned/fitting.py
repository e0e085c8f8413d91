"""The course of a fit over partitions: a census, a basis if there is to be one, and Newton's method."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ...backends import open_backend
from ...backends.protocol import Backend
from ...kernels import Kernel
from ...prediction import Decoder, Expansion, Model
from ...problems import scales_and_intercepts
from ...solver import Batch, Deadline, Ending, Primal, Settings, Solution
from ...solver.linear.basis import Basis
from ...solver.linear.batches import is_within_tol
from ...solver.linear.pieces import Piece, Survey
from ...solver.linear.waves import Shape, Weighted, goal_of, solve_for_weights
from ...solver.memory import TooLarge, host_budget
from ...solver.solution import margin_of
from ..assembly import Outcome, history_of, summaries_of
from ..calibration import HeldOut
from ..endings import require_a_model
from ..tasks import TaskSet
from ..workers import placement
from .choice_of_basis import ExactSearch, sampled_rows
from .chunks import Chunks, Job, on_chunks
from .partitions import Holder, Partition, gathered, take_census

# A kernel estimator's tol is a violation in the targets' units. Its relative gap is held to this.
_MOST_GAP = 1e-3
# β's total stays under its limit by this share of one row's, and by ten times the drift that is allowed.
_ROW_SHARE, _LEAST_SHARE = 1e-3, 1e-8
# Of the time, for the search for an exact model.
_SEARCH_SHARE = 1 / 4
# Of the memory, for the solver's own matrices. A basis needs this many of its size.
_SOLVER_SHARE, _BASIS_MATRICES = 1 / 4, 6


class _HeldPieces:
    """`Pieces` of all partitions."""

    def __init__(self, chunks: Holder) -> None:
        self._chunks = chunks

    def total(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return self._chunks.total(on_chunks, Chunks.total, method, *arguments)


@contextmanager
def _opened(partitions: Holder, job: Job) -> Iterator[Holder]:
    chunks = partitions.derive(Chunks, job)
    try:
        yield chunks
    finally:
        chunks.map(on_chunks, Chunks.release)


class PartitionedFit:
    """Of `svm`, which has passed its parameters' checks. `partitions` holds a `Partition` for each."""

    def __init__(self, svm: Any, partitions: Holder, settings: Settings) -> None:
        self._svm, self._partitions, self._settings = svm, partitions, settings
        self._census = census = take_census(partitions, svm._tally, getattr(svm, "gamma", None) == "scale")
        gamma = svm._gamma_from(census.width, lambda: census.variance)
        self._job = Job(
            census, svm._outline(census.tally), svm._formulate, gamma, svm.device, svm.memory_limit,
            partitions.sharers,
        )  # fmt: skip
        self._rule = svm._rule(self._job.outline.decoder)
        self._rule.require_rows(census.count)
        self._seed = int(svm._random().randint(2**31))
        self._template = self._job.planned(self._job.outline.no_y, np.zeros(0)).batch
        self._room = _SOLVER_SHARE * host_budget(svm.memory_limit, math.inf)

    def run(self) -> tuple[Model, Outcome, TaskSet | None]:
        """The last is that of the basis's rows: the only ones that are at hand."""
        job = replace(self._job, fold_seed=self._seed if self._svm._holds_out else None)
        outline, count = job.outline, self._census.count
        if self._template.primal:
            outcome, decoder = self._solve(job)
            expansion, sample = Expansion.of_weights(outcome.weights, outcome.intercepts), None
            support, classes = np.full(outline.outputs, -1), np.zeros(0, int)
        else:
            basis, support, part = self._chosen_basis(self._svm._data_options().kernel, self._svm.max_vectors)
            outcome, decoder = self._solve(replace(job, basis=basis))
            sample = outline.task_set(support, outline.targets_of(part.y), part.weights)
            coefficients = outcome.weights @ basis.transform
            values = basis.kernel.matrix(part.X, part.X, self._backend, basis.gamma) @ coefficients.T
            outcome = replace(outcome, spreads=np.ptp(values, axis=0))
            order = np.lexsort((support, classes := outline.strata_of(part.y)))
            support, coefficients = support[order], sparse.csr_array(coefficients[:, order])
            expansion = Expansion(basis.kernel, basis.gamma, part.X[order], coefficients, outcome.intercepts)
        model = Model(
            expansion=expansion,
            decoder=decoder,
            support=support.astype(np.int32),
            support_counts=np.bincount(classes, minlength=outline.strata).astype(np.int32),
            bounded=np.zeros(len(support), bool),
            shape=(count, self._census.width),
            rows_seen=count,
            device=outcome.device,
            summaries=outcome.summaries,
            history=history_of([outcome], outcome.summaries),
            is_restricted=sample is not None,
        )
        return model, outcome, sample

    @cached_property
    def _backend(self) -> Backend:
        """For the work on gathered rows, which is done here."""
        return open_backend(placement(self._job.device)[0])

    def _survey(self, chunks: Holder) -> Survey:
        survey = _HeldPieces(chunks).total(Piece.survey)
        costs, totals = survey.costs, np.abs(survey.totals)
        # If all of a side were at its bound, its intercept would have no end to stop at.
        most = costs * (1 - np.maximum(_ROW_SHARE / np.maximum(survey.counts, 1), _LEAST_SHARE))
        if (
            self._template.by_margin
        ):  # these are not sums over rows: each side has half of ν times all weights
            totals, most = (
                self._svm.nu * costs.sum(axis=1, keepdims=True) / 2,
                most.min(axis=1, keepdims=True),
            )
        return survey._replace(totals=np.minimum(totals, most) * [1, -1])

    def _chosen_basis(self, kernel: Kernel, budget: int) -> tuple[Basis, np.ndarray, Partition]:
        """With its vectors' places in the whole, and those rows."""
        job, partitions, seconds = self._job, self._partitions, self._settings.deadline.seconds_left
        first = gathered(partitions, job.census, np.zeros(1, int))
        with _opened(partitions, replace(job, basis=Basis.plain(kernel, job.gamma, first.X))) as chunks:
            settings = Settings(self._settings.tol, deadline=Deadline(_SEARCH_SHARE * seconds))
            search = ExactSearch(
                partitions, chunks, job, self._survey(chunks), kernel, self._backend, settings
            )
            if (rows := search.support(budget, self._seed)) is None:
                rows = sampled_rows(partitions, job, budget, self._seed)
        if (needed := 8 * _BASIS_MATRICES * len(rows) ** 2) > 2 * self._room:
            raise TooLarge.of(
                f"A basis of {len(rows):,} vectors", needed, 2 * self._room, "lower max_vectors"
            )
        part = gathered(partitions, job.census, rows)
        basis, kept = Basis.orthonormal(kernel, job.gamma, part.X, self._backend)
        return basis, rows[kept], part.take(kept)

    def _solve(self, job: Job) -> tuple[Outcome, Decoder]:
        with _opened(self._partitions, job) as chunks:
            return self._solve_on(job, chunks)

    def _solve_on(self, job: Job, chunks: Holder) -> tuple[Outcome, Decoder]:
        survey, template, settings = self._survey(chunks), self._template, self._settings
        width, entries, norm, goal = job.census.width, job.census.entries, 1.0, goal_of(settings)
        if basis := job.basis:
            width = entries = basis.width
            norm = (basis.transform[0, 0] or 1) ** -2  # the first pivot is the greatest
            settings = replace(settings, tol=_MOST_GAP)
            goal = replace(
                goal_of(settings),
                further=partial(is_within_tol, self._settings.tol, template.by_margin, width, norm),
            )
        shape = Shape(
            template.primal or Primal(),
            template.groups,
            width,
            entries,
            norm,
            job.outline.outputs,
            self._room,
        )
        found = solve_for_weights(_HeldPieces(chunks), survey, shape, settings, goal)
        require_a_model(Ending(found.reports["ending"].max()))

        batch, solution = self._as_two_variables(survey, found)
        scales, intercepts = scales_and_intercepts(batch, solution)
        outputs, weights, findings = job.outline.outputs, found.weights[:, :width], {}
        if job.fold_seed is not None:
            aligned = self._rule.aligned(scales, intercepts)
            parts = chunks.map(on_chunks, Chunks.held_out, np.ascontiguousarray(weights), *aligned)
            findings = self._rule.findings(HeldOut.joined([part for some in parts for part in some]), outputs)
        decoder, intercepts = self._rule.finished(job.outline.decoder, intercepts[:outputs], findings)
        summaries = summaries_of(batch, solution, scales)
        summaries["ending"][:outputs] = summaries["ending"].reshape(-1, outputs).max(axis=0)
        outcome = Outcome(
            weights=(weights * scales[:, None])[:outputs],
            intercepts=intercepts,
            summaries=summaries[:outputs],
            history=found.history[found.history["problem"] < outputs],
            findings=findings,
            center=None,
            device=chunks.map(on_chunks, Chunks.device_name)[0],
            no_margins=int(np.count_nonzero(scales[:outputs] == 0)),
        )
        return outcome, decoder

    def _as_two_variables(self, survey: Survey, found: Weighted) -> tuple[Batch, Solution]:
        """Each problem with a variable for each side, which is all that its scale and intercept depend on."""
        count, bounds, reports = len(survey.costs), (survey.costs * [1, -1]).ravel(), found.reports
        batch = replace(
            self._template,
            offsets=2 * np.arange(count + 1),
            sizes=np.full(count, 2),
            lower=np.minimum(bounds, 0),
            upper=np.maximum(bounds, 0),
        )
        reports["low"] = reports["multiplier"] - found.smoothing[:, None] / 2
        if batch.by_margin:
            is_hidden = margin_of(reports["multiplier"]) <= found.smoothing
            reports["no_margin"] = (
                is_hidden & survey.costs.all(axis=1) & (reports["ending"] <= Ending.PRECISION_FLOOR)
            )
            reports["ending"][reports["no_margin"]] = Ending.PRECISION_FLOOR
        return batch, Solution(survey.totals.ravel(), np.zeros(0), reports, found.history, found.weights)
