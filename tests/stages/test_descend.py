"""The working set's kernel matrix, and SMO on it."""

from dataclasses import replace

import numpy as np
import pytest

from gpusvm.backends.cuda import discovery
from gpusvm.backends.layout import CAN_FALL, CAN_RISE, HAS_MOVED, KEPT, jobs_for
from gpusvm.kernels import RBF, Polynomial
from tests.devices import cuda_only, emulated_gpu
from tests.stages import reference
from tests.stages.reference import ROUNDING, assert_close, extremes, placed, random_batch, random_rows, span


def matrix_of(batch, X, problem):
    rows = X[batch.rows[span(batch, problem)]]
    return reference.kernel_matrix(RBF(), rows, rows, batch.gamma[problem])


def check_descent(backend, wave, batch, X, job, dtype):
    """All that a descent promises, for a problem whose variables were all members."""
    problem, own = job["problem"], span(batch, job["problem"])
    status, beta, K = (
        backend.read(wave.status)[problem],
        backend.read(wave.beta),
        matrix_of(batch, X, problem),
    )
    change, gradient = (beta - batch.start)[own], batch.linear.copy()
    low, high = extremes(batch, batch.start, gradient, own)
    assert np.array_equal(status["low"][: batch.groups], low)
    assert np.array_equal(status["high"][: batch.groups], high)

    assert ((batch.lower <= beta) & (beta <= batch.upper)).all()
    assert_close(np.bincount(batch.second_group[own], change), 0, 1e-13)
    error = ROUNDING[dtype] * np.abs(change).sum()
    assert_close(status["travel"], np.array(reference.bounds_of(batch))[:, own] @ np.abs(change), 1e-12)
    assert_close(status["decrease"], -change @ (gradient[own] + K @ change / 2), 10 * error)
    gradient[own] += K @ change
    assert 0 < status["steps"] < job["max_steps"]
    new_low, new_high = extremes(batch, beta, gradient, own)
    # Keys round the least gradient to 12 bits in float32 and to 9 in float64.
    assert (new_high - new_low).max() <= (job["reduction"] + 2**-9) * (high - low).max() + error

    sources = own[: status["sources"]]
    rows = backend.read(wave.source_rows)[sources]
    listed = zip(rows, backend.read(wave.source_coefficients)[sources], strict=True)
    assert sorted(listed) == sorted(zip(batch.rows[own][change != 0], change[change != 0], strict=True))
    assert np.array_equal(backend.read(wave.moved_rows)[problem * wave.capacity :][: len(rows)], rows)

    flags, expected = (
        backend.read(wave.flags)[own] & ~np.uint8(HAS_MOVED),
        reference.flags_of(batch, beta)[own],
    )
    free = own[expected & (CAN_RISE | CAN_FALL) == CAN_RISE | CAN_FALL]
    kept = backend.read(wave.members)[problem * wave.capacity :][: status["kept"]]
    assert len(set(kept) & set(free)) == len(kept) == min(len(free), job["keep"])
    assert np.array_equal(flags, expected | np.isin(own, kept) * KEPT)


def descend(backend, batch, X, dtype=np.float32, kernel=None, **fields):
    wave = placed(backend, batch)
    fields = {"width": 128, "max_steps": 5000, "tolerance": 1e-9, "reduction": 0.1, **fields}
    jobs = jobs_for(
        np.arange(len(batch))[::-1],
        first_member=128 * np.arange(len(batch))[::-1],
        keep=64,
        goal=0.75 * fields["tolerance"],
        **fields,
    )
    backend.select(wave, jobs)
    backend.descend(wave, jobs, reference.evaluator_of(backend, X, kernel or RBF(), dtype))
    return wave, jobs


@pytest.mark.parametrize(
    ("dtype", "tile", "groups", "storage"),
    [(np.float32, 4, 1, "dense"), (np.float32, 8, 2, "sparse"), (np.float64, 4, 2, "very sparse")],
)
def test_a_ragged_batch_descends(backend, rng, dtype, tile, groups, storage):
    reference.tune(backend, tile=tile)
    X, batch = random_rows(rng, 90, storage), random_batch(rng, [65, 128, 17], 90, groups)
    wave, jobs = descend(backend, batch, X, dtype)
    for job in jobs:
        check_descent(backend, wave, batch, X, job, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_warps_without_a_maximum_instruction(rng, dtype):
    with emulated_gpu(architecture=750, seed=2):
        check_scattered_members(discovery.open_gpu(0), rng, dtype, 256, 2)


SHAPES = [(threads, size // threads) for threads in (128, 256, 512) for size in (128, 256, 512, 1024, 2048)]


@pytest.mark.parametrize(("threads", "per_thread"), [shape for shape in SHAPES if shape[1]])
@cuda_only
def test_every_block_shape(backend, rng, threads, per_thread):
    check_scattered_members(backend, rng, np.float32, threads, per_thread)


def check_scattered_members(backend, rng, dtype, threads, per_thread):
    """A few members all over a wide working set, whose empty places hold NaN."""
    capacity, X, batch = threads * per_thread, random_rows(rng, 40), random_batch(rng, [24], 40, groups=2)
    wave, places = placed(backend, batch, capacity), rng.permutation(capacity)[:24]
    members, gram = np.full(capacity, -1, np.int32), np.full((capacity, capacity), np.nan, dtype)
    members[places], gram[np.ix_(places, places)] = np.arange(24), matrix_of(batch, X, 0)
    backend.write(wave.members, members)
    jobs = jobs_for(np.arange(1), width=capacity, keep=capacity // 2, max_steps=500, reduction=0.2)
    backend._launch(
        "smo", ("float" if dtype == np.float32 else "double", threads, per_thread), (1,), threads, wave=wave,
        jobs=backend.upload(jobs), grams=backend.upload(gram),
        shrinkable=backend.upload(np.zeros(1, np.int32)),
    )  # fmt: skip
    check_descent(backend, wave, batch, X, jobs[0], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_takes_the_second_order_pair(backend, rng, dtype):
    X, batch = random_rows(rng, 100), random_batch(rng, [100], 100)
    bounds = {name: 100 * getattr(batch, name) for name in ("lower", "upper", "start")}
    batch = replace(batch, rows=np.arange(100, dtype=np.int32), **bounds)
    wave, _ = descend(backend, batch, X, dtype, max_steps=1)

    K, gradient = matrix_of(batch, X, 0), batch.linear
    risers, fallers = reference.sides(batch, batch.start, np.arange(100), 0)
    i = risers[gradient[risers].argmin()]
    fallers = fallers[gradient[fallers] > gradient[i]]
    slopes = gradient[fallers] - gradient[i]
    steps = slopes / (2 - 2 * K[i, fallers])
    best = (slopes * steps).argmax()
    j, expected = fallers[best], batch.start.copy()
    step = min(steps[best], batch.upper[i] - expected[i], expected[j] - batch.lower[j])
    expected[[i, j]] += step, -step
    assert_close(backend.read(wave.beta), expected, 10 * ROUNDING[dtype] * step)


@pytest.mark.parametrize("limit", [1e15, np.inf])
def test_a_far_bound_costs_no_digits(backend, rng, limit):
    X, batch = random_rows(rng, 60), random_batch(rng, [60], 60)
    lower, upper = np.where(batch.lower < 0, -limit, 0), np.where(batch.upper > 0, limit, 0)
    batch = replace(batch, rows=np.arange(60, dtype=np.int32), lower=lower, upper=upper)
    wave, jobs = descend(backend, batch, X, np.float64)
    check_descent(backend, wave, batch, X, jobs[0], np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bounds_that_float32_cannot_tell_apart_are_met_exactly(backend, rng, dtype):
    batch, signs = random_batch(rng, [60], 60), np.resize([1.0, -1.0], 60)
    limit = 1e-3 * signs * (1 + 1e-10 * rng.random(60))
    bounds = {"lower": np.minimum(limit, 0), "upper": np.maximum(limit, 0), "start": np.zeros(60)}
    wave, _ = descend(backend, replace(batch, linear=-signs, **bounds), random_rows(rng, 60), dtype)
    beta = backend.read(wave.beta)
    assert (np.abs(beta) <= np.abs(limit)).all()
    lighter = signs * limit.sum() < 0  # the other side must stop short, to keep the sum
    assert np.array_equal(beta[lighter], limit[lighter])
    assert_close(beta.sum(), 0, 1e-17)


def test_a_solved_problem_is_left_alone(backend, rng):
    batch = random_batch(rng, [50], 30)
    wave, _ = descend(backend, batch, random_rows(rng, 30), tolerance=100.0)
    assert backend.read(wave.status)[["steps", "sources"]].tolist() == [(0, 0)]
    assert not backend.read(wave.status)["travel"].any()
    assert np.array_equal(backend.read(wave.beta), batch.start)


def test_a_result_does_not_depend_on_the_rest_of_the_wave(backend, rng):
    X, batch = random_rows(rng, 90), random_batch(rng, [30, 200, 70], 90)
    together = backend.read(descend(backend, batch, X)[0].beta)[span(batch, 1)]
    assert np.array_equal(backend.read(descend(backend, batch.take(np.array([1])), X)[0].beta), together)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_overflow_stays_in_bounds_and_ends(backend, rng, poison):
    X, batch = random_rows(rng, 30), random_batch(rng, [40, 40], 30, groups=2)
    X[::3] *= 1e10
    batch.linear[40::7] = poison
    wave, _ = descend(backend, batch, X, kernel=Polynomial(degree=3), max_steps=50)
    beta = backend.read(wave.beta)
    assert ((batch.lower <= beta) & (beta <= batch.upper)).all()
