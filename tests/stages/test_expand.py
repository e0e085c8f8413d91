"""Loading points, and prediction."""

import numpy as np
import pytest
from scipy import sparse

from gpusvm.kernels import RBF, Laplace, Polynomial
from tests.devices import cuda_only
from tests.stages.reference import ROUNDING, assert_close, kernel_matrix, points_of, random_rows


@pytest.mark.parametrize("room", [1 << 30, 2000], ids=["on the device", "left on the host"])
@cuda_only
def test_points_are_centred_and_narrowed(backend, rng, room):
    X, center = np.asfortranarray(rng.normal(size=(43, 35)), np.float32), rng.normal(size=35)
    points, used = backend.load(X, center, room)
    assert used <= room
    assert np.array_equal(backend.read(points.values), (X - center).ravel())
    assert_close(backend.read(points.norms), np.square(X - center).sum(axis=1), 1e-12)
    assert np.array_equal(
        backend.read(backend.narrow(points).values), (X - center).ravel().astype(np.float32)
    )


@pytest.mark.parametrize("storage", ["dense", "sparse", "very sparse"])
@pytest.mark.parametrize("kernel", [RBF(), Laplace() + 2 * Polynomial(gamma=0.2)], ids=["rbf", "composite"])
def test_each_output_sums_its_own_vectors(backend, rng, kernel, storage):
    vectors, X = random_rows(rng, 65, storage), random_rows(rng, 131, storage)
    coefficients = rng.uniform(-1, 1, (4, 65)) * (rng.random((4, 65)) < [[1], [0], [0.5], [0.05]])
    terms, formula = backend.terms(sparse.csr_array(coefficients)), kernel.formula(backend, 1e-4)
    values = backend.expand(
        points_of(backend, X, np.float64), points_of(backend, vectors, np.float64), formula, terms, 4
    )
    assert_close(values, coefficients @ kernel_matrix(kernel, vectors, X), ROUNDING[np.float64] * np.sqrt(65))
