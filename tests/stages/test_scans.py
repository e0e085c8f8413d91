"""The stages that give each problem one block: shrink, collect and measure."""

import numpy as np
import pytest

from gpusvm.backends.layout import FROM_SCRATCH, KEPT, jobs_for
from tests.stages.reference import (
    assert_close,
    bounds_of,
    edit,
    extremes,
    flags_of,
    placed,
    random_batch,
    span,
)

# The capacity sets the number of threads.
pytestmark = pytest.mark.parametrize(("capacity", "groups"), [(128, 1), (1024, 2)])
SIZES = [1030, 3, 257]


def test_shrink_keeps_the_order_and_collect_finds_what_moved(backend, rng, capacity, groups):
    batch = random_batch(rng, SIZES, 50, groups)
    wave, gradient, group = placed(backend, batch, capacity), batch.linear, batch.second_group.astype(int)
    status, kept = backend.read(wave.status), rng.random(len(gradient)) < 0.1
    status["low"], status["high"], status["active"] = (-0.3, 0.4), (0.2, 0.1), (1025, 3, 200)
    backend.write(wave.status, status)
    edit(backend, wave.flags, kept, flags_of(batch, batch.start)[kept] | KEPT)
    margin = 0.05 + [3, 0.1] @ np.array(bounds_of(batch))[::-1]
    at_lower = (batch.start == batch.lower) & (gradient > np.array([0.2, 0.4])[group] + margin)
    at_upper = (batch.start == batch.upper) & (gradient < np.array([-0.3, 0.1])[group] - margin)
    stays = kept | ~(at_lower | at_upper)

    backend.shrink(wave, jobs_for(np.arange(3), level=2, margin=0.05, travel=(3, 0.1)))

    order, counts = backend.read(wave.order), backend.read(wave.status)["active"]
    for problem in range(3):
        active, rest = np.split(span(batch, problem), [status["active"][problem]])
        assert order[span(batch, problem)].tolist() == [
            *active[stays[active]],
            *active[~stays[active]],
            *rest,
        ]
        assert counts[problem] == stays[active].sum()

    beta = batch.start + (rng.random(len(gradient)) < 0.3)
    backend.write(wave.beta, beta)
    for level, change in [(2, beta - batch.start), (FROM_SCRATCH, beta)]:
        backend.collect(wave, jobs_for(np.arange(3), last=counts, level=level))
        for problem, count in enumerate(backend.read(wave.status)["sources"]):
            own = span(batch, problem)
            moved = [variable for variable in order[own[: counts[problem]]] if change[variable]]
            assert np.array_equal(backend.read(wave.source_rows)[own[:count]], batch.rows[moved])
            assert np.array_equal(backend.read(wave.source_coefficients)[own[:count]], change[moved])


def test_measure(backend, rng, capacity, groups):
    batch = random_batch(rng, [1030, 40, 257], 50, groups)
    wave, beta, gradient = placed(backend, batch, capacity), batch.start, rng.normal(size=len(batch.start))
    backend.write(wave.gradient, gradient)

    backend.measure(wave, jobs_for(np.arange(3), error_ratio=0.5))

    for problem, status in enumerate(backend.read(wave.status)):
        own = span(batch, problem)
        free, group = ((batch.lower < beta) & (beta < batch.upper))[own], batch.second_group[own].astype(int)
        multipliers = np.array([gradient[own][free & (group == g)].mean() for g in range(groups)])
        excess = gradient[own] - multipliers[group]
        assert np.array_equal(
            [status["low"][:groups], status["high"][:groups]], extremes(batch, beta, gradient, own)
        )
        assert_close(status["multiplier"][:groups], multipliers, 1e-14)
        assert_close(status["objective"], beta[own] @ (gradient + batch.linear)[own] / 2, 1e-11)
        bounds = np.array(bounds_of(batch))
        mass = bounds[:, own] @ np.abs(beta[own])
        assert_close(status["mass"], mass, 1e-11)
        errors = 0.5 * mass @ bounds[::-1]
        least, most = (
            extremes(batch, beta, gradient - errors, own)[0],
            extremes(batch, beta, gradient + errors, own)[1],
        )
        assert_close(
            status["error"], max(*status["low"][:groups] - least, *most - status["high"][:groups]), 1e-11
        )
        assert_close(status["spread"], np.ptp((gradient - batch.linear)[own]), 1e-14)
        gap = excess @ (beta[own] - np.where(excess > 0, batch.lower[own], batch.upper[own]))
        assert_close(status["gap"], gap, 1e-11)
