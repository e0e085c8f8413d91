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
from .chunks import Chunks, Job, on_chunks, ranks_in_strata
from .partitions import Holder, Partition, gathered

# In budgets of vectors: the rows of the first exact fit, and the support vectors at which the search ends.
# A fit on the hardest rows can have more of those than the fit on all.
_FIRST_ROWS, _MOST_VECTORS = 4, 2
# Each pass adds the rows that the last fit got most wrong. A few passes are usual.
_MOST_PASSES = 30
# The rows at a time whose ranks are held.
_RANKED_ROWS = 1 << 14


def _quotas(sizes: np.ndarray, count: int) -> np.ndarray:
    """Each class's rows in a sample. Half of it goes to them equally, so that a rare class is in it."""
    equal = np.minimum(sizes, max(count // (2 * len(sizes)), int(count >= len(sizes))))
    left, rest = sizes - equal, min(count, sizes.sum()) - equal.sum()
    return equal + np.diff(left.cumsum() * rest // max(left.sum(), 1), prepend=0)


def _rows_of_ranks(number: int, part: Partition, job: Job, wanted: np.ndarray) -> np.ndarray:
    """Ranks count the rows with a weight, class after class."""
    sizes, found = job.census.weighted, [np.zeros(0, int)]
    before = sizes.sum(axis=0).cumsum() - sizes[number:].sum(axis=0)
    for first in range(0, len(part.y), _RANKED_ROWS):
        rows = first + np.flatnonzero(part.weights[first : first + _RANKED_ROWS])
        found.append(rows[np.isin(ranks_in_strata(job.outline.strata_of(part.y[rows]), before), wanted)])
    return job.census.firsts[number] + np.concatenate(found)


def sampled_rows(partitions: Holder, job: Job, count: int, seed: int) -> np.ndarray:
    """The same rising rows, however they are partitioned."""
    random, sizes = np.random.default_rng(seed), job.census.weighted.sum(axis=0)
    draws = zip(sizes.cumsum() - sizes, sizes, _quotas(sizes, count), strict=True)
    ranks = np.concatenate([first + random.choice(size, quota, False) for first, size, quota in draws])
    return np.concatenate(partitions.map(_rows_of_ranks, job, ranks))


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
        rows = sampled_rows(self._partitions, job, _FIRST_ROWS * budget, seed)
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
