"""Gradient updates from every source of kernel values, and the caches' dot products."""

import numpy as np
import pytest
from scipy import sparse

from gpusvm.backends.layout import BLOCK, FROM_SCRATCH, Evaluator, jobs_for
from gpusvm.kernels import RBF, Cosine, Laplace, Linear, Polynomial, Sigmoid, Tanimoto
from gpusvm.solver.data import empty_cache
from tests.devices import cuda_only
from tests.stages import reference
from tests.stages.reference import ROUNDING, assert_close, dense, evaluator_of, points_of, random_rows, tune

ROWS = 131
TILES = [(np.float32, 4), (np.float32, 8), (np.float64, 4)]
STORAGES = ["dense", "sparse", "very sparse"]
COMPOSITE = 0.5 * RBF(0.7) * Polynomial(gamma=0.1, coef0=0.5) + Sigmoid(0.3, -0.2) + Cosine() * Tanimoto()


def check_update(backend, rng, X, kernel, dtype, stage, operand):
    """One job adds to a range of a shuffled gradient, one starts from p, and one has no sources."""
    batch = reference.random_batch(rng, [140, 9, 66, 5], ROWS)
    wave, total = reference.placed(backend, batch), len(batch.start)
    order = np.concatenate([rng.permutation(reference.span(batch, problem)) for problem in range(4)])
    rows, coefficients = rng.integers(ROWS, size=total, dtype=np.int32), rng.uniform(-1, 1, total)
    expected, status = rng.normal(size=total), backend.read(wave.status)
    status["sources"] = 129, 3, 17, 0
    backend.write(wave.order, order.astype(np.int32))
    backend.write(wave.source_rows, rows)
    backend.write(wave.source_coefficients, coefficients)
    backend.write(wave.gradient, expected)
    backend.write(wave.status, status)
    jobs = jobs_for(np.array([2, 0, 3]), first=[0, 7, 0], last=[65, 138, 5], level=[FROM_SCRATCH, 0, 0])
    jobs["sources"] = status["sources"][jobs["problem"]]

    stage(wave, jobs, operand)

    for problem, first, last, level in jobs[["problem", "first", "last", "level"]].tolist():
        own = reference.span(batch, problem)
        targets, sources = order[own[first:last]], own[: status["sources"][problem]]
        K = reference.kernel_matrix(kernel, X[batch.rows[targets]], X[rows[sources]], batch.gamma[problem])
        before = batch.linear if level == FROM_SCRATCH else expected
        expected[targets] = before[targets] + K @ coefficients[sources]
    assert_close(backend.read(wave.gradient), expected, ROUNDING[dtype] * np.sqrt(129))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("dtype", "tile"), TILES)
@pytest.mark.parametrize("kernel", [RBF(), COMPOSITE], ids=["rbf", "composite"])
def test_recomputed_values(backend, rng, kernel, dtype, tile, storage):
    tune(backend, tile=tile)
    X = random_rows(rng, ROWS, storage)
    check_update(backend, rng, X, kernel, dtype, backend.update, evaluator_of(backend, X, kernel, dtype))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("dtype", ROUNDING)
def test_near_pairs_keep_their_digits_under_a_square_root(backend, rng, dtype, storage):
    X = random_rows(rng, ROWS, storage)[np.arange(ROWS) % 9]
    values = X if storage == "dense" else X.data
    values *= 1 + 1e-5 * rng.normal(size=values.shape)
    evaluator = evaluator_of(backend, X, Laplace(), dtype, near=1e-2)
    check_update(backend, rng, X, Laplace(), dtype, backend.update, evaluator)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("dtype", ROUNDING)
def test_the_linear_kernel_through_w(backend, rng, dtype, storage):
    X = random_rows(rng, ROWS, storage)
    check_update(backend, rng, X, Linear(), dtype, backend.update_linear, points_of(backend, X, dtype))


@pytest.mark.parametrize("dtype", ROUNDING)
def test_a_whole_gram_matrix(backend, rng, dtype):
    X, rows = random_rows(rng, ROWS), np.arange(ROWS, dtype=np.int32)
    identity, stored = backend.upload(rows), backend.empty(ROWS**2, np.float64)
    cache = empty_cache(backend)._replace(dots64=stored, slot=identity, column=identity, stride=ROWS)
    for columns in [(0, 70), (70, ROWS)]:
        regions = np.array([(0, ROWS, *columns)], BLOCK)
        backend.fill(points_of(backend, X, np.float64), cache, rows, identity, regions, True)
    assert_close(backend.read(stored).reshape(ROWS, ROWS), X @ X.T, ROUNDING[np.float64])
    evaluator = evaluator_of(backend, X, RBF(), dtype)._replace(cache=cache)
    check_update(backend, rng, X, RBF(), dtype, backend.update, evaluator)


def test_a_precomputed_matrix(backend, rng):
    X = random_rows(rng, ROWS)
    points, cache, _ = backend.load_gram(X @ X.T, 1 << 30)
    assert np.array_equal(backend.read(points.norms), np.abs(X @ X.T).max(axis=1))
    evaluator = Evaluator(points, Linear().formula(backend, 0.0), cache)
    check_update(backend, rng, X, Linear(), np.float64, backend.update, evaluator)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("dtype", "tile"), TILES)
def test_a_row_cache(backend, rng, dtype, tile, storage):
    tune(backend, fill_tile=tile)
    X = random_rows(rng, ROWS, storage)
    rows, slots, by_column = (rng.permutation(ROWS).astype(np.int32) for _ in range(3))
    stored, column = backend.empty(ROWS**2, dtype), backend.upload(np.argsort(by_column).astype(np.int32))
    cache = empty_cache(backend)._replace(slot=backend.empty(ROWS, np.int32), column=column, stride=ROWS)
    cache = cache._replace(**{"dots32" if dtype == np.float32 else "dots64": stored})
    evaluator = evaluator_of(backend, X, RBF(), dtype)._replace(cache=cache)
    regions = np.array([(0, ROWS, 0, 2), (0, 1, 2, ROWS), (1, ROWS, 2, ROWS)], BLOCK)

    backend.scatter(cache.slot, rows, slots)
    backend.fill(evaluator.points, cache, rows, backend.upload(by_column), regions, False)

    dots = backend.read(stored).reshape(ROWS, ROWS)[slots]
    assert_close(dots, dense(X[rows] @ X[by_column].T), ROUNDING[dtype])
    check_update(backend, rng, X, RBF(), dtype, backend.update, evaluator)


@pytest.mark.parametrize(("dtype", "tile"), TILES)
@cuda_only
def test_sparse_products_have_the_same_bits_however_far_apart_the_features_are(backend, rng, dtype, tile):
    """The widths take each way of multiplying, and have features on both sides of a window's edge."""
    tune(backend, fill_tile=tile)
    chances = np.outer(rng.choice([0, 0.5, 1, 100], 70, p=[0.05, 0.45, 0.45, 0.05]), rng.random(48) ** 2)
    X = sparse.csr_array(rng.normal(size=chances.shape) * (rng.random(chances.shape) < chances))
    sources, targets, found = np.arange(40, dtype=np.int32), np.arange(40, 70, dtype=np.int32), []
    for columns in [
        np.arange(48),
        *(np.arange(48) // 2 * gap + np.arange(48) % 2 for gap in (8, 8191, 10**5)),
    ]:
        spaced = sparse.csr_array((X.data, columns[X.indices], X.indptr), (70, columns[-1] + 1))
        stored = backend.empty(40 * 30, dtype)
        cache = empty_cache(backend)._replace(slot=backend.upload(sources), stride=30)
        cache = cache._replace(**{"dots32" if dtype == np.float32 else "dots64": stored})
        points, regions = points_of(backend, spaced, dtype), np.array([(0, 40, 0, 30)], BLOCK)
        backend.fill(points, cache, sources, backend.upload(targets), regions, False)
        found.append(backend.read(stored).reshape(40, 30))
    assert_close(found[0], dense(X[:40] @ X[40:].T), 10 * ROUNDING[dtype])
    assert all(np.array_equal(dots, found[0]) for dots in found)
