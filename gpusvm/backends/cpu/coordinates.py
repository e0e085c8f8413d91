"""Coordinate descent on the dual, through w. An item is a job."""

import numpy as np

from ..layout import Array, Points
from ..linear_stages import Variables
from .jit import helper, inlined, stage
from .row_sums import add_row, fetch_row, row_product
from .threads import next_item


@inlined
def _shuffle(order: Array, count: int, state: np.uint64) -> np.uint64:
    for place in range(count - 1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1)  # Knuth's generator
        other = place + np.int64((state >> np.uint64(32)) * np.uint64(count - place) >> np.uint64(32))
        order[place], order[other] = order[other], order[place]
    return state


@helper
def _descend(points: Points, variables: Variables, job: np.void, weights: Array, order: Array) -> int:
    width, coupling, active = points.width, job["coupling"], order.size
    intercept = weights[width] if variables.intercepts else 0.0
    total, visits, last_worst, state = 0.0, 0, np.inf, np.uint64(job["visits"])
    for place in range(active):
        order[place] = job["first"] + place
        total += variables.beta[order[place]]
    while visits < job["visits"] and last_worst >= job["tolerance"]:
        state, worst, kept = _shuffle(order, active, state), 0.0, 0
        visits += active + 1
        for place in range(active):
            fetch_row(points, variables.rows[order[min(place + 2, active - 1)]])
            variable = order[place]
            row, bound, beta = variables.rows[variable], variables.bounds[variable], variables.beta[variable]
            ridge = job["width"] / abs(bound) if variables.is_squared else 0.0
            gradient = row_product(points, row, weights) + intercept + variables.gradient[variable]
            gradient += ridge * beta
            limit = bound * np.inf if variables.is_squared else bound
            lower, upper = min(limit, 0.0), max(limit, 0.0)
            if (beta == lower and gradient > last_worst) or (beta == upper and -gradient > last_worst):
                continue
            order[kept], kept = variable, kept + 1
            curvature = max(points.norms[row] + coupling + ridge, 1e-300)
            variables.beta[variable] = min(max(beta - gradient / curvature, lower), upper)
            change = variables.beta[variable] - beta
            if change != 0:
                add_row(points, row, change, weights)
                worst = max(worst, abs(change) * curvature)
                intercept, total = intercept + coupling * change, total + change
        drift = coupling * (total - job["strength"] * intercept)
        intercept, last_worst, active = intercept + drift, max(worst, abs(drift)), kept
    if variables.intercepts:
        weights[width] = intercept
    return visits


@stage
def descend(
    counter: Array, points: Points, variables: Variables, jobs: Array, weights: Array, order: Array,
    visits: Array,
) -> None:  # fmt: skip
    item = next_item(counter)
    while item < len(jobs):
        job = jobs[item]
        visits[item] = _descend(points, variables, job, weights[item], order[: job.last - job.first])
        item = next_item(counter)
