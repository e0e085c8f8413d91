"""Seeded problems at any scale: a certificate is never false, and every other ending is announced.

GPUSVM_DRAWS=2000 draws that many for the CPU, and a tenth as many for CUDA.
"""

import os
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from tests import reference

DRAWS = int(os.environ.get("GPUSVM_DRAWS", 200))
KERNELS = ["rbf", "rbf", "rbf", "linear", "linear", "poly", "sigmoid", "laplace", "cosine", "tanimoto"]
EXPLAINED = "overflow|not separable|nu is infeasible|same class|number of classes|negative weights"


def draw_data(random, most_rows):
    def sometimes(chance):
        return random.random() < chance

    rows, features = int(np.exp(random.uniform(1, np.log(most_rows)))), random.choice([1, 2, 5, 20, 140])
    X = random.standard_normal((rows, features))
    signal = X[:, 0] + random.choice([0, 0.3, 3]) * random.standard_normal(rows)
    if sometimes(0.2):
        X = np.round(X)
    if sometimes(0.2):
        X[rows // 2 :] = X[: rows - rows // 2] + random.choice([0, 1e-7]) * random.standard_normal(features)
    if sometimes(0.2):
        X *= 10 ** random.uniform(-3, 3, features)
    if sometimes(0.1):
        X[random.random(rows) < 0.2] += 10 ** random.uniform(1, 7)
    if sometimes(0.3):
        X += 10 ** random.uniform(0, 8)
    if sometimes(0.3):
        X *= 10 ** random.uniform(-12, 12)
    if sometimes(0.2):
        X = X.astype(np.float32)
    if sometimes(0.25):  # wide enough to stay sparse
        X = sparse.hstack(
            [sparse.csr_array(X * (random.random(X.shape) < 0.7)), sparse.csr_array((rows, 700))]
        )
    weights = 10 ** random.uniform(-3, 3, rows) * (random.random(rows) > 0.1) if sometimes(0.3) else None
    return X, signal, weights


def draw_problem(seed, most_rows, device):
    random = np.random.default_rng(seed)
    X, signal, weights = draw_data(random, most_rows)
    kind = random.choice(["SVC", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
    parameters = {
        "kernel": str(random.choice(KERNELS)),
        "gamma": "scale" if random.random() < 0.6 else 10 ** random.uniform(-8, 6),
        "degree": int(random.choice([0, 1, 2, 3, 7, 25])),
        "coef0": random.choice([0.0, 1.0, -1.0]),
        "tol": random.choice([1e-3, 1e-3, 1e-1, 1e-6, 1e-10]),
        "shrinking": bool(random.random() < 0.8),
    }
    if kind in ("SVC", "SVR", "NuSVR"):
        hard = kind != "NuSVR" and random.random() < 0.08
        parameters["C"] = np.inf if hard else 10 ** random.choice([0, random.uniform(-9, 10)])
    if kind.startswith(("Nu", "One")):
        parameters["nu"] = random.choice([1e-6, 0.01, 0.2, 0.5, 1.0])
    y = signal > 0
    if kind.endswith("R"):
        unit = 10 ** random.choice([0, random.uniform(-9, 9)])
        y = unit * (signal + random.choice([0, 1e4]))
        if kind == "SVR":
            parameters["epsilon"] = unit * random.choice([0, 0.1, 10])
    return getattr(gpusvm, kind)(device=device, **parameters), X, y, weights


def check(model, X, y, weights):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "The model is nearly constant")
        try:
            model.fit(X, y, sample_weight=weights)
        except ValueError as error:
            with pytest.raises(ValueError, match=EXPLAINED):
                raise error
            return
    assert [type(warning.message) for warning in caught] == [ConvergenceWarning] * model.fit_status_
    values = model.predict(X) if type(model).__name__.endswith("R") else model.decision_function(X)
    assert np.isfinite(values).all()
    if model.fit_status_ == 0:
        assert model.kkt_violation_ <= model.tol
        assert reference.violation(model, X, y, weights) <= model.tol
        # The intercept of the linear kernel is only as fine as the features' offset lets it be.
        allowed = model.tol + 1e-14 * np.abs(model.intercept_[0])
        np.testing.assert_allclose(values, reference.decision_values(model, X, X), rtol=1e-14, atol=allowed)
        free = model.free_support_  # these lie on the margin, which checks the intercept
        if type(model) in (gpusvm.SVC, gpusvm.NuSVC):
            assert (np.abs(np.where(y, values, -values)[free] - 1) <= model.tol + allowed).all()
        elif type(model) is gpusvm.SVR:
            assert (np.abs(np.abs(values - y)[free] - model.epsilon) <= model.tol + allowed).all()
        elif type(model) is gpusvm.OneClassSVM:
            assert (np.abs(values[free]) <= model.tol + allowed).all()


@pytest.mark.parametrize("seed", range(DRAWS))
def test_on_the_cpu(seed):
    check(*draw_problem(seed, 600, "cpu"))


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(DRAWS // 10))
def test_on_cuda(seed, cuda):
    check(*draw_problem(10**6 + seed, 120, cuda))
