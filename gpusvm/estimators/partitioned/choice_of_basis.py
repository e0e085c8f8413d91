"""Which rows a model with `max_vectors` is built on."""

import math
from dataclasses import replace

import numpy as np

from ...backends.protocol import Backend
from ...kernels import Kernel
from ...solver import Batch, Ending, Settings, TimeUp, TrainingData, solver_for
from ...solver.linear.basis import Basis
from ...solver.linear.pieces import Survey
from ...solver.memory import MemoryPlan
from .chunks import Chunks, Job, on_chunks
from .partitions import Holder, Partition, gathered

# In budgets of vectors: the rows of the first exact fit, and the support vectors at which the search ends.
# A fit on the hardest rows can have more of those than the fit on all.
_FIRST_ROWS, _MOST_VECTORS = 4, 2
# Each pass adds the rows that the last fit got most wrong. A few passes are usual.
_MOST_PASSES = 30


def sampled_rows(job: Job, count: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(job.census.count, min(count, job.census.count), False))


def _with_totals(batch: Batch, totals: np.ndarray) -> Batch | None:
    """Starting with the sums that β has on all rows, or None if these rows cannot hold them."""
    start, bounds = np.zeros(len(batch.rows)), batch.lower + batch.upper
    for problem, sides in enumerate(totals):
        own = slice(*batch.offsets[problem : problem + 2])
        for total in sides[sides != 0]:
            room = bounds[own] * (bounds[own] * total > 0)
            if abs(room.sum()) < abs(total) * (1 - 1e-12):
                return None
            start[own] += room * min(total / room.sum(), 1)
    return replace(batch, start=start)


class ExactSearch:
    """Looks for the exact model by fits on a few rows: a sample, and then all that such a fit got wrong."""

    def __init__(
        self,
        partitions: Holder,
        chunks: Holder,
        job: Job,
        survey: Survey,
        kernel: Kernel,
        backend: Backend,
        settings: Settings,
    ) -> None:
        self._partitions, self._job, self._kernel, self._backend = partitions, job, kernel, backend
        self._chunks, self._totals, self._settings = chunks, survey.totals, settings

    def _fit(self, part: Partition) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Each output's coefficients by row, its intercepts, and the slack that counts as a violation."""
        batch = _with_totals(self._job.planned(part.y, part.weights).batch, self._totals)
        if batch is None:
            return None
        memory = MemoryPlan(self._backend, self._job.memory_limit, math.inf)
        data = TrainingData(part.X, self._kernel, self._backend, memory, False)
        solution = solver_for(data, batch)(data, batch, self._settings)
        if solution.reports["ending"].max() > Ending.PRECISION_FLOOR:
            return None
        coefficients = np.zeros((len(batch), len(part.y)))
        np.add.at(coefficients, (np.arange(len(batch)).repeat(batch.lengths), batch.rows), solution.beta)
        reports = solution.reports
        return coefficients, -reports["multiplier"][:, : batch.groups], float(reports["violation"].max())

    def support(self, budget: int, seed: int) -> np.ndarray | None:
        """The exact model's support vectors, or None if they seem to be more than `budget`."""
        job, chunks = self._job, self._chunks
        rows = sampled_rows(job, _FIRST_ROWS * budget, seed)
        for _ in range(_MOST_PASSES):
            part = gathered(self._partitions, job.census, rows)
            try:
                fit = self._fit(part)
            except TimeUp:
                return None
            if fit is None or len(support := np.flatnonzero(fit[0].any(axis=0))) > _MOST_VECTORS * budget:
                return None
            coefficients, intercepts, violation = fit
            support = support if len(support) else np.zeros(1, int)
            if len(rows) < job.census.count:
                basis = Basis.plain(self._kernel, job.gamma, part.X[support])
                weights = np.column_stack([coefficients[:, support], intercepts])
                found = chunks.map(on_chunks, Chunks.worst_rows, basis, weights, len(support) + budget)
                worst, slacks = map(np.concatenate, zip(*found, strict=True))
                is_new = (slacks > violation) & ~np.isin(worst, rows)
                if is_new.any():
                    rows = np.union1d(
                        rows, worst[is_new][np.argsort(-slacks[is_new], kind="stable")[:budget]]
                    )
                    continue
            return rows[support] if len(support) <= budget else None
        return None
