"""Inputs at extreme scales, of the kinds on which SVM trainers go silently wrong or never finish."""

import numpy as np
import pytest
from scipy import optimize
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC
from tests import reference
from tests.solver.helpers import KINDS, build, clusters, padded, values

pytestmark = pytest.mark.filterwarnings("error")

X, y = reference.noisy_halves()


def assert_certified(model, X, y, weights=None):
    assert model.fit_status_ == 0
    assert reference.violation(model, X, y, weights) <= model.tol
    np.testing.assert_allclose(values(model, X), reference.decision_values(model, X, X), atol=model.tol)


@pytest.mark.parametrize("rows", [200, 300], ids=["float64", "float32"])
def test_a_large_cost_on_a_flat_kernel(rows, device):
    X, y = reference.noisy_halves(rows)
    assert_certified(SVC(C=1e5, gamma=1e-3, device=device).fit(X, y), X, y)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [np.asarray, padded])
def test_float32_data_far_from_the_origin(kind, layout, device):
    far = (X[:80] + 10_000).astype(np.float32)
    near = far.astype(float) - 10_000
    model, plain = (build(kind, gamma=0.5, tol=1e-6, device=device) for _ in range(2))
    found = values(model.fit(layout(far), y[:80]), layout(far))
    np.testing.assert_allclose(found, values(plain.fit(near, y[:80]), near), atol=1e-4)


def test_unscaled_features_give_libsvms_predictions(device):
    scales = np.array([300, 1])
    train, test = X[:120] * scales, X[120:] * scales
    model, peer = SVC(gamma=0.25, tol=1e-6, device=device), svm.SVC(gamma=0.25, tol=1e-6)
    found, expected = (each.fit(train, y[:120]).decision_function(test) for each in (model, peer))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("scale", "degree"), [(10, 100), (1e200, 1)])
def test_an_overflow_is_named_and_the_next_fit_works(kind, scale, degree, device):
    model = build(kind, kernel="poly", degree=degree, gamma=1.0, device=device)
    with pytest.raises(ValueError, match=r"overflow.*Scale"):
        model.fit(X * scale, y)
    assert_certified(model.set_params(degree=1).fit(X[:40], y[:40]), X[:40], y[:40])


def test_a_kernel_too_large_to_certify_counts_as_an_overflow(device):
    rows = 200 if device == "cpu" else 30
    with pytest.raises(ValueError, match=r"overflow.*Scale"):
        SVC(kernel="poly", degree=30, gamma=1.0, device=device).fit(X[:rows] * 10, y[:rows])


def test_a_row_that_overflows_in_prediction_is_refused(device):
    model = SVC(kernel="poly", device=device).fit(X[:40], y[:40])
    with pytest.raises(ValueError, match="overflow"):
        model.predict([[1e120, 0.0]])


def least_hinge_loss(X, y):
    """By linear programming. A linear SVC with a huge C gets there too."""
    signs, count = 2.0 * y[:, None] - 1, len(y)
    margins = np.hstack([signs * X, signs, np.eye(count)])
    bounds = [(None, None)] * 3 + [(0, None)] * count
    return optimize.linprog([0] * 3 + [1] * count, -margins, -np.ones(count), bounds=bounds).fun


@pytest.mark.parametrize(("scale", "C", "weight"), [(1000, 25, 1), (1, 1, 1e10)])
def test_an_ill_conditioned_problem_reaches_its_optimum(scale, C, weight, device):
    weights = np.full(len(y), weight)
    model = SVC(kernel="linear", C=C, tol=1e-2, device=device).fit(X * scale, y, weights)
    assert_certified(model, X * scale, y, weights)
    loss = np.maximum(1 - (2 * y - 1) * model.decision_function(X * scale), 0).sum()
    assert loss == pytest.approx(least_hinge_loss(X, y), rel=1e-3)
    assert model.n_iter_[0] < 200_000


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "laplace"])
def test_rows_with_both_labels(kernel, device):
    X, y = np.array([[0.0], [0.0], [1.0], [1.0]]), [0, 1, 0, 1]
    assert np.abs(SVC(kernel=kernel, device=device).fit(X, y).dual_coef_).tolist() == [[1.0] * 4]
    for model in (SVC, SVR):
        with pytest.raises(ValueError, match="not separable"):
            model(kernel=kernel, C=np.inf, device=device).fit(X, y)


@pytest.mark.parametrize("kind", ["SVC", "SVR", "NuSVR", "OneClassSVM"])
def test_an_indefinite_kernel_ends_at_a_stationary_point(kind, device):
    X, y = load_iris(return_X_y=True)
    X, y = X[:, :2], y > 0
    assert_certified(build(kind, kernel="sigmoid", device=device).fit(X, y), X, y)


@pytest.mark.parametrize("kind", ["SVC", "SVR", "NuSVR"])
def test_small_weights_are_a_small_cost(kind, device):
    weighted = build(kind, device=device).fit(X, y, np.full(200, 1 / 200))
    cheap = build(kind, C=1 / 200, device=device).fit(X, y)
    np.testing.assert_allclose(values(weighted, X), values(cheap, X), atol=1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_a_model_with_no_support_vectors_survives_saving(kernel, device, tmp_path):
    data = X @ X.T if kernel == "precomputed" else X
    model = SVR(kernel=kernel, epsilon=5, device=device).fit(data, y + 3)
    assert len(model.support_) == 0
    gpusvm.save(model, tmp_path / "flat.gpusvm")
    for each in (model, gpusvm.load(tmp_path / "flat.gpusvm")):
        assert each.predict(data).tolist() == [3.5] * 200


@pytest.mark.parametrize("nu", [0.01, 0.1, 0.2])
def test_a_nu_that_leaves_no_margin_gives_the_heavier_class(nu, device, tmp_path):
    for weights, heavier in ((1.0 + y, 1), (2.0 - y, 0)):
        with pytest.warns(ConvergenceWarning, match=r"no margin: nu is too small.*Raise nu"):
            model = NuSVC(nu=nu, kernel="linear", device=device).fit(X, y, weights)
        assert model.fit_status_ == 1
        gpusvm.save(model, tmp_path / "flat.gpusvm")
        for each in (model, gpusvm.load(tmp_path / "flat.gpusvm")):
            assert each.decision_function(X).tolist() == [2.0 * heavier - 1] * 200


def test_only_the_pairs_with_no_margin_are_constant():
    far = clusters(50, 2, 1)[0] + 20
    with pytest.warns(ConvergenceWarning, match="1 of the 3 decision functions are constant"):
        model = NuSVC(nu=0.1, kernel="linear", probability=True).fit(np.r_[X, far], np.r_[y, [2] * 50])
    assert model.predict(far).tolist() == model.predict_proba(far).argmax(axis=1).tolist() == [2] * 50
    assert np.abs(model.dual_coef_).max() < 1


def test_a_tiny_margin_is_kept_and_named():
    with pytest.warns(ConvergenceWarning, match="margin is tiny. Raise nu"):
        model = NuSVC(nu=0.1, tol=1e-9).fit(X, y)
    assert model.score(X, y) >= 0.9  # ν bounds the share of margin errors
