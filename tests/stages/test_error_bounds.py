"""The bounds behind the certificate, on rows whose roundings all fall one way."""

import numpy as np
import pytest
from scipy import sparse

from gpusvm import kernels
from gpusvm.backends import open_backend
from gpusvm.backends.layout import BLOCK, FROM_SCRATCH, Evaluator, jobs_for
from gpusvm.loaded_rows import LoadedRows
from gpusvm.precision import ErrorBounds, error_bounds
from gpusvm.solver.batch import Batch
from gpusvm.solver.data import empty_cache
from gpusvm.solver.smo.waves import place_wave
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
    loaded = LoadedRows.of(X, backend, 1 << 30, may_center=False)
    points, near = loaded.points(backend, dtype), kernel.near(loaded.norm, 1.0, dtype)
    bounds = ErrorBounds(
        *(np.full(count, field) for field in error_bounds(kernel, loaded.sizes, 1.0, dtype, near))
    )
    rows, cache = np.arange(count, dtype=np.int32), empty_cache(backend)
    if path == "cached":
        stored = {"dots32" if dtype == np.float32 else "dots64": backend.empty(count**2, dtype)}
        cache = cache._replace(**stored, slot=backend.upload(rows), column=backend.upload(rows), stride=count)
        backend.fill(points, cache, rows, cache.column, np.array([(0, count, 0, count)], BLOCK), False)

    zeros, free = np.zeros(count), np.full(count, np.inf)
    sizes = np.array([count], np.int32)
    batch = Batch(np.array([0, count]), sizes, np.ones(1), rows, zeros, -free, free, coefficients, zeros > 0)
    wave = place_wave(backend, batch, coefficients, 128, bounds)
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
