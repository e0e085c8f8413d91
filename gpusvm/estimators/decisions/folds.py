"""A rule's findings from a solved batch."""

import numpy as np
from scipy import sparse

from ...prediction import Expansion
from ...prediction.evaluation import decision_chunks
from ...problems import scales_and_intercepts
from ...solver import Batch, Solution, TrainingData
from ..plan import PlannedBatch
from .rule import Findings

# The solver leaves out kernel values that are under a rounding of 1. Sums below this share of their
# problem's intercept are therefore computed again.
_FAINT = 1e-3


def findings_of(planned: PlannedBatch, batch: Batch, solution: Solution, data: TrainingData) -> Findings:
    """`batch` is the planned one as it was solved. Its outputs' own problems may hold out rows as well."""
    if not planned.held_out:
        return {}
    rule, outputs, counts = planned.rule, len(planned.tasks), planned.held_out.lengths
    places = batch.held_out()[-counts.sum() :]
    sums, problems = solution.held_out[places], np.arange(outputs, len(batch)).repeat(counts)
    scales, intercepts = scales_and_intercepts(batch, solution)
    if rule.moves_intercepts and data.kernel.uses_distances_only:
        is_faint = sums < _FAINT * np.abs(intercepts[problems])
        for problem in np.unique(problems[is_faint]):
            own = is_faint & (problems == problem)
            sums[own] = _exact_sums(batch, solution, problem, batch.rows[places[own]], data)
    scales, intercepts = rule.aligned(scales, intercepts)
    return rule.findings(planned.held_out_with(sums * scales[problems] + intercepts[problems]), outputs)


def _exact_sums(
    batch: Batch, solution: Solution, problem: int, rows: np.ndarray, data: TrainingData
) -> np.ndarray:
    first, last = batch.offsets[problem : problem + 2]
    support = first + np.flatnonzero(solution.beta[first:last])
    vectors, coefficients = (
        data.host_rows(batch.rows[support]),
        sparse.csr_array(solution.beta[None, support]),
    )
    expansion = Expansion(data.kernel, batch.gamma[problem], vectors, coefficients, np.zeros(1))
    chunks = decision_chunks(expansion, data.host_rows(rows), data.backend.name, data.room, None)
    return np.concatenate(list(chunks))[:, 0]
