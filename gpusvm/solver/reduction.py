"""A batch in the form that is quickest to solve: variables in spatial order, and repeated ones merged."""

from dataclasses import replace

import numpy as np

from . import costs
from .batch import Batch, offsets_of
from .data import TrainingData
from .settings import overrides
from .solution import Solution


class Reduction:
    """`batch` is the one to solve.

    Variables of equal rows, with equal terms and bounds, always have the same gradient. So one variable
    with the sum of their bounds stands for them, and any way to share its β out is as optimal.
    """

    def __init__(self, data: TrainingData, batch: Batch) -> None:
        self._given = self.batch = batch
        if batch.sizes.max() < (overrides().ordered_from or costs.LEAST_ORDERED_ROWS) or data.precomputed:
            return
        data.order_in_space(batch)
        if data.cells is None and data.first_copies is None:
            return
        rows = batch.rows if data.first_copies is None else data.first_copies[batch.rows]
        ranks = rows if data.cells is None else data.ranks[rows]
        # Each problem has two parts: its variables, and its held-out rows.
        parts = np.arange(2 * len(batch)).repeat(
            np.column_stack([batch.sizes, batch.lengths - batch.sizes]).ravel()
        )
        places, bounds = parts * data.count + ranks, batch.lower + batch.upper
        self._order = np.lexsort((batch.linear + np.pi * bounds, places))
        repeats = [
            field[1:] == field[:-1]
            for field in (each[self._order] for each in (places, batch.linear, bounds))
        ]
        self._firsts = np.flatnonzero(np.r_[True, ~np.logical_and.reduce(repeats)])
        self._copies = np.diff(self._firsts, append=len(rows))

        kept = self._order[self._firsts]
        counts = np.bincount(parts[kept], minlength=2 * len(batch)).reshape(-1, 2)
        lower, upper = batch.lower[kept] * self._copies, batch.upper[kept] * self._copies
        start = np.add.reduceat(batch.start[self._order], self._firsts)
        is_full = np.logical_and.reduceat((batch.start == bounds)[self._order], self._firsts)
        self.batch = replace(
            batch,
            offsets=offsets_of(counts.sum(axis=1)),
            sizes=counts[:, 0].astype(np.int32),
            rows=rows[kept],
            linear=batch.linear[kept],
            lower=lower,
            upper=upper,
            start=np.where(is_full, lower + upper, start.clip(lower, upper)),
            second_group=batch.second_group[kept],
            is_merged=len(kept) < len(rows),
        )

    def _unsorted(self, values: np.ndarray) -> np.ndarray:
        given = np.empty_like(values)
        given[self._order] = values
        return given

    def given_beta(self, beta: np.ndarray) -> np.ndarray:
        """Copies are filled one after the other, which makes the fewest support vectors."""
        if self.batch is self._given:
            return beta
        bounds = np.abs(self._given.lower + self._given.upper)[self._order]
        before = np.arange(len(bounds)) - self._firsts.repeat(self._copies)
        sizes = np.abs(beta).repeat(self._copies)
        with np.errstate(invalid="ignore"):  # no copy comes before the first, even if its bound is infinite
            rest = sizes - np.where(before, before * bounds, 0)
        shares = np.where(sizes >= (before + 1) * bounds, bounds, rest.clip(0, bounds))
        return self._unsorted(shares * np.sign(beta).repeat(self._copies))

    def given_solution(self, solution: Solution) -> Solution:
        if self.batch is self._given:
            return solution
        held_out = self._unsorted(solution.held_out.repeat(self._copies))
        return replace(solution, beta=self.given_beta(solution.beta), held_out=held_out)
