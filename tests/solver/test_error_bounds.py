"""The bounds behind the certificate, on rows whose roundings all fall one way."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import brentq

from gpusvm import SVC, kernels
from gpusvm.backends import open_backend
from gpusvm.backends.layout import BLOCK, FROM_SCRATCH, Evaluator
from gpusvm.solver.batch import Batch
from gpusvm.solver.data import empty_cache
from gpusvm.solver.gradient import jobs_for
from gpusvm.solver.precision import row_sizes
from gpusvm.solver.waves import place_wave
from tests import reference

KERNELS = {
    "linear": (kernels.Linear(), {}),
    "rbf": (kernels.RBF(0.5), {"gamma": 0.5}),
    "poly": (kernels.Polynomial(gamma=0.5, coef0=0.25), {"gamma": 0.5, "coef0": 0.25}),
    "sigmoid": (kernels.Sigmoid(0.5, -0.25), {"gamma": 0.5, "coef0": -0.25}),
    "laplace": (kernels.Laplace(0.5), {"gamma": 0.5}),
    "cosine": (kernels.Cosine(), {}),
    "tanimoto": (kernels.Tanimoto(), {}),
}
PATHS = ["dense", "sparse", "very sparse", "cached"]


def one_way_rows(random, count, width, unit, run):
    """Each run of `run` features starts large. A tiny row's products with a long one are then all lost."""
    X = np.zeros((count, width))
    X[:, ::run] = random.uniform(1.0, 1.05, (count, 1))
    tail = 0.3 / width**0.5
    X[0::2][:, np.arange(width) % run > 0] = tail
    X[1::2][:, np.arange(width) % run > 0] = random.uniform(0.9, 0.99, (count // 2, 1)) * unit / tail
    return X * 2.0 ** random.integers(-2, 1, (count, 1)) / np.sqrt(-(-width // run))


def error_share(backend, kernel, expected, X, path, dtype, coefficients):
    """The greatest error of the sums Σ coefficients · k, as a share of its bound."""
    count = len(X)
    if "sparse" in path:
        X = sparse.csr_array(X)
        X.resize(count, X.shape[1] * (100 if path == "very sparse" else 1))
    points, _ = backend.load(X, None, 1 << 30)
    sizes = row_sizes(backend, points)
    near = kernel.near(sizes.norms.max(), 1.0, dtype)
    bounds = kernel.error_bounds(sizes, 1.0, dtype, near)
    points = backend.narrow(points) if dtype == np.float32 else points
    rows, cache = np.arange(count, dtype=np.int32), empty_cache(backend)
    if path == "cached":
        stored = {"dots32" if dtype == np.float32 else "dots64": backend.empty(count**2, dtype)}
        cache = cache._replace(**stored, slot=backend.upload(rows), column=backend.upload(rows), stride=count)
        backend.fill(points, cache, rows, cache.column, np.array([(0, count, 0, count)], BLOCK), False)

    zeros, free = np.zeros(count), np.full(count, np.inf)
    sizes = np.array([count], np.int32)
    batch = Batch(np.array([0, count]), sizes, np.ones(1), rows, zeros, -free, free, coefficients, zeros > 0)
    wave = place_wave(backend, batch, coefficients, 128, type(bounds)(*map(np.array, bounds)))
    jobs = jobs_for(np.arange(1), last=count, level=FROM_SCRATCH)
    backend.collect(wave, jobs)
    if path == "through w":
        backend.update_linear(wave, jobs, points)
    else:
        backend.update(wave, jobs, Evaluator(points, kernel.formula(backend, near), cache))

    error = np.abs(backend.read(wave.gradient) - expected @ coefficients.astype(reference.WIDE))
    by_scale, by_error = np.array(bounds) @ np.abs(coefficients)
    assert (np.abs(expected) <= np.outer(bounds.scales, bounds.scales) * (1 + 1e-9)).all()
    return float((error / (bounds.errors * by_scale + bounds.scales * by_error)).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", KERNELS)
def test_long_rows_stay_within_their_bounds(name, path, dtype, device):
    (kernel, parameters), backend = KERNELS[name], open_backend(device)
    random, shares = np.random.default_rng(PATHS.index(path)), []
    for width, run in [(5, 5), (64, 64), (700, 64), (700, 700)]:
        X = one_way_rows(random, 6, width, np.finfo(dtype).eps / 2, run)
        coefficients = np.r_[0, random.uniform(1, 2), np.zeros(4)]
        expected = reference.kernel_matrix(name, X, X, **parameters)
        shares.append(error_share(backend, kernel, expected, X, path, dtype, coefficients))
    assert max(shares) <= 1
    if name == "linear":  # these rows come near the bound, so a tighter one would fail
        assert max(shares) > 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("path", ["dense", "sparse", "cached", "through w"])
def test_long_sums_stay_within_their_bounds(path, dtype, device):
    """One large term, then many that a plain sum would lose."""
    X, coefficients = np.ones((600, 1)), np.full(600, 0.99 * float(np.finfo(dtype).eps) / 2)
    coefficients[0] = 1
    assert error_share(open_backend(device), kernels.Linear(), X @ X.T, X, path, dtype, coefficients) <= 1


@pytest.mark.parametrize("seed", range(6))
def test_drawn_kernels_and_scales_stay_within_their_bounds(seed, device):
    random, backend = np.random.default_rng(seed), open_backend(device)
    X = one_way_rows(random, 12, int(random.integers(2, 200)), 2.0**-24, 64)
    X[6:] = X[:6] * (1 + 10.0 ** random.uniform(-8, -1, (6, 1)))  # near pairs
    X *= 10.0 ** random.uniform(-1, 0.5)
    names = random.choice(list(KERNELS), 3)
    a, b, c = (reference.kernel_matrix(name, X, X, **KERNELS[name][1]) for name in names)
    first, second, third = (KERNELS[name][0] for name in names)
    for dtype in (np.float32, np.float64):
        kernel, coefficients = 0.3 * first * second + third, random.uniform(0, 1, 12)
        expected = reference.WIDE(0.3) * a * b + c
        assert error_share(backend, kernel, expected, X, PATHS[seed % 4], dtype, coefficients) <= 1


def lossy_pair(rows, width):
    """Separable rows, of which the second has a tiny tail, and a maker of rows that lose its products."""
    signs, tail = 2.0 * (np.arange(rows) % 2) - 1, 0.3 / width**0.5
    X = np.zeros((rows, width))
    X[:, 0], X[:, 1] = 1.02, signs * np.linspace(0.05, 0.15, rows)
    X[1, 2:] = 0.95 * 2.0**-24 / tail
    return X, signs, lambda t: np.c_[np.full(len(t), 1.02), t, np.full((len(t), width - 2), tail)]


def test_a_violator_that_float32_cannot_see_is_found(device):
    X, y, long_rows = lossy_pair(300, 2000)
    X[4, 1] = -0.95
    model = SVC(gamma=0.5, C=1e4, device=device)
    first = model.fit(sparse.csr_array(X), y).set_params(device="cpu")
    X[-2] = long_rows([brentq(lambda t: first.decision_function(long_rows([t]))[0] + 0.985, -0.5, 0.5)])
    model.set_params(device=device).fit(sparse.csr_array(X), y)
    assert model.ending_ == "converged"
    assert reference.violation(model, X, y) <= model.tol


def test_predict_agrees_with_the_decision_values_in_a_large_batch():
    X, y, long_rows = lossy_pair(300, 2000)

    def widened(rows):
        return sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(rows), 14_000))], "csr")

    model = SVC(kernel="cosine", C=1e4, device="cpu").fit(widened(X), y)
    boundary = brentq(lambda t: model.decision_function(widened(long_rows([t])))[0], -0.5, 0.5)
    near = widened(long_rows(boundary + np.geomspace(1e-6, 1e-2, 40)))
    batch = sparse.vstack([near, widened(X[:1])[np.zeros(60_000, int)]], "csr")
    assert np.array_equal(model.predict(batch) > 0, model.decision_function(batch) > 0)
