"""The linear solver's stages against their formulas."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm.backends import open_backend
from gpusvm.backends.cuda import linear_stages
from gpusvm.backends.linear_stages import LENGTHS, LINEAR_JOB, Variables
from tests.devices import cuda_only

UNIT = np.finfo(float).eps
both_forms = pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
both_losses = pytest.mark.parametrize("is_squared", [False, True], ids=["hinge", "squared"])


class Case(NamedTuple):
    points: object
    variables: Variables
    jobs: np.ndarray
    vectors: np.ndarray  # each variable's x̃
    bounds: np.ndarray

    @property
    def ranges(self):
        return [slice(job["first"], job["last"]) for job in self.jobs]

    @property
    def is_covered(self):
        is_covered = np.zeros(len(self.bounds), bool)
        for own in self.ranges:
            is_covered[own] = True
        return is_covered


def draw(backend, rng, lengths, width=3, is_sparse=False, intercepts=1, is_squared=False, X=None):
    """Rows repeat and some are empty. The jobs have gaps between them, and come last first."""
    if X is None:
        X = rng.normal(size=(40, width)) * (rng.random((40, width)) < rng.random((40, 1)) ** 2 + 0.05)
        X[0], X[1] = 0, 1
    points, _ = backend.load(sparse.csr_array(X) if is_sparse else X, None, 1 << 30)
    jobs = np.zeros(len(lengths), LINEAR_JOB)
    jobs["last"] = np.cumsum(np.add(lengths, 1))
    jobs["first"], count = jobs["last"] - lengths, jobs["last"][-1]
    rows = rng.integers(len(X), size=count, dtype=np.int32)
    bounds = rng.uniform(0.5, 2, count) * rng.choice([-1, 1], count)
    ones = [[], [np.ones(count)], [bounds > 0, bounds < 0]][intercepts]
    state = [backend.upload(np.zeros(count)) for _ in range(5)]
    variables = Variables(backend.upload(rows), backend.upload(bounds), *state, intercepts, is_squared)
    return Case(points, variables, jobs[::-1].copy(), np.column_stack([X[rows], *ones]), bounds)


def mostly_zero(rng, count):
    return rng.normal(size=count) * (rng.random(count) < np.linspace(0.05, 0.6, count))


def assert_sum(found, coefficients, terms):
    """To within a few roundings of the terms' own size, whatever that of the other sums."""
    exact = coefficients.astype(np.longdouble) @ terms
    assert (np.abs(found - exact) <= 32 * UNIT * (np.abs(coefficients) @ np.abs(terms))).all()


def check_products(backend, rng, case):
    count, vectors = len(case.bounds), rng.normal(size=(len(case.jobs), case.vectors.shape[1]))
    for factors in None, mostly_zero(rng, count):
        out, expected = backend.upload(np.full(count, 7.0)), np.full(count, 7.0)
        staged = None if factors is None else backend.upload(factors)
        backend.linear.products(case.points, case.variables, case.jobs, vectors, out, staged)
        for vector, own in zip(vectors, case.ranges, strict=True):
            expected[own] = case.vectors[own] @ vector * (1 if factors is None else factors[own])
        assert_allclose(backend.read(out), expected, rtol=0, atol=1e-12)


def check_sums(backend, case, coefficients):
    for power in 1, 2:
        found = backend.linear.sums(
            case.points, case.variables, case.jobs, backend.upload(coefficients), power
        )
        for total, own in zip(found, case.ranges, strict=True):
            assert_sum(total, coefficients[own], case.vectors[own] ** power)


def check_squares(backend, case, coefficients):
    found = backend.linear.squares(case.points, case.variables, case.jobs, backend.upload(coefficients))
    assert np.isfinite(found).all()
    for total, own in zip(found, case.ranges, strict=True):
        expected = case.vectors[own].T * coefficients[own] @ case.vectors[own]
        assert_allclose(np.tril(total), np.tril(expected), rtol=0, atol=1e-12)


SHAPES = pytest.mark.parametrize(
    ("width", "intercepts", "longest"),
    [(1, 0, 4200), (15, 2, 600), (54, 1, 600), (63, 2, 70), (64, 1, 40), (140, 0, 30), (300, 1, 9)],
)


@SHAPES
@both_forms
def test_products(backend, rng, width, intercepts, longest, is_sparse):
    check_products(backend, rng, draw(backend, rng, [0, longest, 1, 0, 33], width, is_sparse, intercepts))


@SHAPES
@both_forms
def test_sums_and_squares(backend, rng, width, intercepts, longest, is_sparse):
    case = draw(backend, rng, [0, longest, 1], width, is_sparse, intercepts)
    coefficients = mostly_zero(rng, len(case.bounds))
    check_sums(backend, case, coefficients)
    check_squares(backend, case, coefficients)


@both_forms
def test_sums_keep_their_precision_at_any_scale(backend, rng, is_sparse):
    X = rng.normal(size=(40, 7)) * 10.0 ** np.arange(-120, 121, 40)
    case = draw(backend, rng, [600, 50], is_sparse=is_sparse, X=X)
    coefficients = rng.normal(size=len(case.bounds)) * 10.0 ** rng.integers(-8, 8, len(case.bounds))
    coefficients[case.ranges[0]] *= 1e-40
    check_sums(backend, case, coefficients)


@both_forms
def test_equal_terms_add_up_exactly(backend, rng, is_sparse):
    case = draw(backend, rng, [511, 512], is_sparse=is_sparse, X=np.array([[-2 + 2.0**-40, 5e-324]]))
    found = backend.linear.sums(
        case.points, case.variables, case.jobs, backend.upload(np.ones(len(case.bounds)))
    )
    assert_array_equal(found, np.outer([512, 511], case.vectors[0]))


@both_forms
@pytest.mark.parametrize("term", [np.inf, np.nan])
def test_a_sum_shows_a_term_that_is_not_finite(backend, rng, is_sparse, term):
    case = draw(backend, rng, [5, 5], is_sparse=is_sparse, X=np.ones((1, 2)))
    coefficients = np.ones(len(case.bounds))
    coefficients[case.jobs["first"][0]] = term
    found = backend.linear.sums(case.points, case.variables, case.jobs, backend.upload(coefficients))
    assert not np.isfinite(found[0]).any()
    assert_array_equal(found[1], 5)


def beta_at(bounds, gradient, zone, width, is_squared):
    """And the slack, and where the loss is curved."""
    slack = -np.sign(bounds) * gradient
    if is_squared:
        return bounds * np.maximum(slack / width, 0), slack, slack > 0
    is_curved = np.abs(slack) < zone / 2
    return bounds * np.where(is_curved, 0.5 + slack / width, slack > 0), slack, is_curved


@both_losses
def test_losses(backend, rng, is_squared):
    case = draw(backend, rng, [0, 4200, 1, 130], is_squared=is_squared)
    variables, jobs, count = case.variables, case.jobs, len(case.bounds)
    jobs["step"], jobs["zone"], jobs["width"] = [0.5, 2, 0, 1], [1, 2, 0.8, 1], [1, 1, 0.2, 1]
    gradient, changes, beta = rng.normal(size=(3, count))
    changes[case.ranges[2]] = np.nan  # a step of 0 does not read them
    curvature = np.abs(case.bounds) * (rng.random(count) < 0.5)
    state = np.array([gradient, changes, beta, curvature, np.zeros(count)])
    for array, values in zip(variables[2:7], state, strict=True):
        backend.write(array, values)
    found = backend.linear.losses(variables, jobs)

    for job, totals, own in zip(jobs, found, case.ranges, strict=True):
        moved = gradient[own] + (job["step"] * changes[own] if job["step"] else 0)
        new, slack, is_curved = beta_at(case.bounds[own], moved, job["zone"], job["width"], is_squared)
        costs = np.abs(case.bounds[own])
        losses, change = costs * np.maximum(slack, 0) ** (1 + is_squared), costs * is_curved - curvature[own]
        state[:, own] = moved, new - beta[own], new, costs * is_curved, change
        gap = 0 if is_squared else (losses - np.sign(case.bounds[own]) * new * slack).sum()
        mass = np.sign(case.bounds[own]) @ new
        assert_allclose(totals, [losses.sum(), gap, mass, is_curved.sum(), np.count_nonzero(change)], 1e-12)
    assert_allclose([backend.read(array) for array in variables[2:7]], state, rtol=0, atol=1e-13)

    jobs["step"] = 0
    backend.linear.losses(variables, jobs)
    for array in variables.changes, variables.curvature_changes:
        assert not backend.read(array)[case.is_covered].any()


@both_losses
def test_slopes(backend, rng, is_squared):
    case = draw(backend, rng, [0, 4200, 1, 130], is_squared=is_squared)
    case.jobs["width"], lengths = [1, 3, 0.2, 1], rng.random((4, LENGTHS)).cumsum(axis=1)
    gradient, changes = rng.normal(size=(2, len(case.bounds)))
    backend.write(case.variables.gradient, gradient)
    backend.write(case.variables.changes, changes)
    found = backend.linear.slopes(case.variables, case.jobs, lengths)
    for width, totals, trials, own in zip(case.jobs["width"], found, lengths, case.ranges, strict=True):
        moved = gradient[own] + trials[:, None] * changes[own]
        slopes = beta_at(case.bounds[own], moved, width, width, is_squared)[0] @ changes[own]
        assert_allclose(totals, [*slopes, changes[own] @ changes[own]], rtol=1e-12, atol=1e-12)


def descent(backend, rng, lengths, width, is_sparse, intercepts, is_squared):
    """Classification, from β = 0."""
    X = rng.normal(size=(200, width)) * (rng.random((200, width)) < 0.3) * (np.arange(200) > 0)[:, None]
    case = draw(backend, rng, lengths, width, is_sparse, intercepts, is_squared, X)
    case.jobs["width"], case.jobs["strength"], case.jobs["coupling"] = 0.5, 2, 0.3 * intercepts
    backend.write(case.variables.gradient, -np.sign(case.bounds))
    return case, np.zeros((len(lengths), width + intercepts))


@both_forms
@both_losses
@pytest.mark.parametrize(("width", "intercepts", "longest"), [(120, 1, 35), (300, 0, 7)])
def test_descent_closes_the_gap(backend, rng, width, intercepts, longest, is_sparse, is_squared):
    case, weights = descent(backend, rng, [0, longest, 1], width, is_sparse, intercepts, is_squared)
    case.jobs["visits"], case.jobs["tolerance"] = 10**5, 1e-5
    for _ in range(2):  # the second takes back any variable that was dropped too soon
        visits = backend.linear.descend(case.points, case.variables, case.jobs, weights)
    assert (visits < 10**5).all()
    beta, strengths = backend.read(case.variables.beta), np.append(np.ones(width), [2] * intercepts)
    assert not beta[~case.is_covered].any()
    for found, own in zip(weights, case.ranges, strict=True):
        pulls, costs = beta[own] @ case.vectors[own], np.abs(case.bounds[own])
        assert_allclose(found[:width], pulls[:width], rtol=0, atol=1e-12)
        masses = beta[own] * np.sign(case.bounds[own])
        assert ((masses >= 0) & (is_squared | (masses <= costs))).all()
        excess = np.maximum(1 - np.sign(case.bounds[own]) * (case.vectors[own] @ found), 0)
        primal = strengths @ found**2 / 2 + costs @ excess ** (1 + is_squared)
        dual = masses.sum() - pulls**2 @ (0.5 / strengths) - is_squared * (masses**2 / (4 * costs)).sum()
        assert primal - dual <= 1e-3


def test_a_pass_visits_each_variable_once(backend, rng):
    """With rows of 0 and an intercept that follows slowly, the moves are as good as independent."""
    lengths = np.array([0, 1, 2, 3, 32, 33, 300])
    case = draw(backend, rng, lengths, is_squared=True, X=np.zeros((1, 2)))
    case.jobs["width"], case.jobs["coupling"], case.jobs["visits"] = 0.5, 1e-12, 1
    backend.write(case.variables.gradient, -np.sign(case.bounds))
    visits = backend.linear.descend(case.points, case.variables, case.jobs, np.zeros((len(lengths), 3)))
    assert_array_equal(visits, lengths[::-1] + 1)
    assert_allclose(backend.read(case.variables.beta), 2 * case.bounds * case.is_covered, rtol=1e-8)


@both_forms
def test_a_job_has_the_same_bits_alone(backend, rng, is_sparse):
    case, weights = descent(backend, rng, [3, 600, 70], 5, is_sparse, 1, False)
    case.jobs["zone"], case.jobs["visits"], count = 4, 1, len(case.bounds)
    coefficients, vectors = backend.upload(rng.normal(size=count)), rng.normal(size=weights.shape)
    stages, lengths = backend.linear, rng.random((3, LENGTHS)).cumsum(axis=1)

    def results(some):
        variables, jobs, moved = case.variables, case.jobs[some], weights[some]
        for array in variables.beta, variables.curvature:
            backend.write(array, np.zeros(count))
        stages.descend(case.points, variables, jobs, moved)
        stages.products(case.points, variables, jobs, vectors[some], variables.changes)
        return (
            moved,
            stages.slopes(variables, jobs, lengths[some]),
            stages.losses(variables, jobs),
            stages.sums(case.points, variables, jobs, coefficients),
            stages.squares(case.points, variables, jobs, coefficients),
        )

    together = results([0, 1, 2])
    for job in 0, 1:
        for alone, among in zip(results([job]), together, strict=True):
            assert alone[0].tobytes() == among[job].tobytes()


@cuda_only
@both_forms
def test_jobs_take_turns_in_little_scratch_memory(backend, rng, monkeypatch, is_sparse):
    backend.linear.room = 400
    monkeypatch.setattr(linear_stages, "_SEGMENT", 8)
    monkeypatch.setattr(linear_stages, "_BLOCKS", 2)
    for width in 2, 20, 600:
        case = draw(backend, rng, [5, 0, 100, 9, 1, 70], width, is_sparse)
        coefficients = mostly_zero(rng, len(case.bounds))
        check_products(backend, rng, case)
        check_sums(backend, case, coefficients)
        if width < 100:
            check_squares(backend, case, coefficients)


@both_forms
def test_scratch_memory_keeps_to_its_share(emulator, rng, is_sparse):
    backend, room = open_backend("cuda"), 1 << 20
    backend.load(np.ones((1, 1)), None, room)
    case = draw(backend, rng, [20_000, *[600] * 20], 60, is_sparse)
    coefficients = backend.upload(mostly_zero(rng, len(case.bounds)))
    emulator.peak = before = emulator.allocated
    backend.linear.sums(case.points, case.variables, case.jobs, coefficients)
    backend.linear.squares(case.points, case.variables, case.jobs, coefficients)
    assert emulator.peak - before <= room / 2
    backend.release_scratch()
    assert emulator.allocated == before


def test_more_jobs_than_a_grid_is_tall(device, rng):
    backend = open_backend(device)
    case = draw(backend, rng, np.arange(66_000) % 100 == 99, width=1, intercepts=0)
    lengths = case.jobs["last"] - case.jobs["first"]
    found = backend.linear.sums(case.points, case.variables, case.jobs, case.variables.bounds)
    assert_array_equal(found[:, 0], lengths * (case.bounds * case.vectors[:, 0])[case.jobs["last"] - 1])


@both_forms
def test_a_step_of_a_long_job_allocates_nothing_and_copies_little(emulator, rng, is_sparse):
    backend = open_backend("cuda")
    points, variables, jobs, *_ = draw(backend, rng, [5000], is_sparse=is_sparse)
    jobs["width"], stages = 1, backend.linear
    for _ in range(2):
        emulator.events.clear()
        stages.losses(variables, jobs)
        stages.sums(points, variables, jobs, variables.changes)
        stages.squares(points, variables, jobs, variables.curvature)
        stages.products(points, variables, jobs, np.ones((1, 4)), variables.changes)
        stages.slopes(variables, jobs, np.ones((1, LENGTHS)))
    kinds = [kind for kind, _ in emulator.events]
    assert [kinds.count(kind) for kind in ("allocate", "write", "read")] == [0, 3, 4]
    assert kinds.count("launch") == (12 if is_sparse else 9)
    assert max(size for kind, size in emulator.events if kind != "launch") <= 8 * (LENGTHS + 1)
