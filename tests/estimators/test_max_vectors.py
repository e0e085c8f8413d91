"""Training with a budget of vectors, against LIBSVM on the kernel that such a basis implies."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM, kernels
from gpusvm.estimators.partitioned import chunks

pytestmark = pytest.mark.filterwarnings("error")


def rings(rows, classes=2, noise=0.3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    radii = np.linalg.norm(X[:, :2], axis=1) + noise * random.normal(size=rows)
    return X, np.digitize(radii, [1.2, 0.6][: classes - 1][::-1]), radii


def task(model, rows=400, **options):
    X, labels, radii = rings(rows, **options)
    return X, radii if isinstance(model, SVR | NuSVR) else labels


def values_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


MODELS = [SVC(C=3, class_weight="balanced"), NuSVC(nu=0.4), SVR(), NuSVR(), OneClassSVM(nu=0.2)]
by_kind = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@by_kind
def test_it_is_the_best_model_over_its_basis(model, device, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_VARIABLES", 300)
    (X, y), weights = task(model), np.random.default_rng(1).uniform(0.5, 2, 400)
    ours = clone(model).set_params(max_vectors=15, device=device, tol=1e-5).fit(X, y, weights)
    assert ours.restricted_
    np.testing.assert_array_equal(ours.support_vectors_, X[ours.support_])
    assert len(ours.support_) == 15 == ours.n_support_.sum()
    assert ours.gamma_ == pytest.approx(1 / (3 * X.var()))

    across = rbf_kernel(X, ours.support_vectors_, gamma=ours.gamma_)
    K = across @ np.linalg.solve(across[ours.support_], across.T)
    kept = {name: value for name, value in model.get_params().items() if name in ("C", "nu", "class_weight")}
    theirs = getattr(svm, type(model).__name__)(kernel="precomputed", tol=1e-7, **kept).fit(K, y, weights)
    expected = values_of(theirs, K)
    np.testing.assert_allclose(values_of(ours, X), expected, atol=2e-3 * np.abs(expected).max())
    assert 0 <= ours.duality_gap_ <= 1e-5 * abs(ours.primal_objective_[0])


@by_kind
def test_it_is_the_exact_model_where_that_is_small_enough(model):
    X, y = task(model, 3000, noise=0.0 if isinstance(model, SVC | NuSVC) else 0.02)
    model = clone(model).set_params(**({"nu": 0.02} if hasattr(model, "nu") else {"C": 100}))
    exact = clone(model).fit(X, y)
    budget = len(exact.support_) + 2  # tol leaves the last few open
    assert 4 * budget < 3000
    model.set_params(max_vectors=budget).fit(X, y)
    assert len(model.support_) <= budget
    np.testing.assert_allclose(values_of(model, X), values_of(exact, X), atol=0.02)
    assert model.dual_objective_ == pytest.approx(exact.dual_objective_, rel=1e-3)


@pytest.mark.parametrize("model", [NuSVC(), OneClassSVM(nu=1)], ids=["NuSVC", "OneClassSVM"])
def test_nu_at_its_limit_gives_the_exact_models_intercept(model):
    X, _, radii = rings(400)
    y = radii > np.quantile(radii, 0.75)
    exact, restricted = clone(model).fit(X, y), clone(model).set_params(max_vectors=399).fit(X, y)
    expected = exact.decision_function(X)
    np.testing.assert_allclose(restricted.decision_function(X), expected, atol=0.01 * np.ptp(expected))


def test_a_rare_class_is_in_the_basis_and_a_weightless_row_is_not():
    X, y = task(SVC(), 3000)
    X[:20], y[:20], weights = X[:20] / 4 + 8, 2, np.arange(3000) < 2000
    model = SVC(max_vectors=20, gamma=0.25).fit(X, y, weights)
    assert (model.predict(X[:20]) == 2).all()
    assert len(model.support_) == 20
    assert model.support_.max() < 2000


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_targets_unit_does_not_matter(unit):
    X, y = task(SVR())
    model = SVR(max_vectors=20, C=unit, epsilon=0.1 * unit, tol=1e-3 * unit).fit(X, y * unit)
    np.testing.assert_allclose(model.predict(X) / unit, SVR(max_vectors=20).fit(X, y).predict(X), atol=1e-2)


def test_no_more_rows_than_vectors_is_no_restriction():
    assert not SVC(max_vectors=400).fit(*task(SVC())).restricted_


@pytest.mark.parametrize("scheme", ["ovo", "ovr", "dag", "ecoc"])
def test_classes_share_one_basis_and_get_probabilities(scheme, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_VARIABLES", 6000)
    (X, y), (X_test, y_test) = task(SVC(), 900, classes=3), task(SVC(), 900, classes=3, seed=1)
    X, y = X[np.argsort(y)], np.array(["a", "b", "c"])[np.sort(y)]  # so that chunks lack classes
    exact = SVC(multiclass=scheme, probability=True).fit(X, y)
    model = clone(exact).set_params(max_vectors=40).fit(X, y)
    assert len(model.support_) == 40
    assert np.mean(model.predict(X_test) == exact.predict(X_test)) > 0.93
    assert (
        log_loss(y_test, model.predict_proba(X_test)) < log_loss(y_test, exact.predict_proba(X_test)) + 0.03
    )


def test_sparse_rows_give_the_dense_model():
    X, y = task(SVC())
    X = np.column_stack([X, np.random.default_rng(0).random((400, 400)) < 0.01])
    dense, stored = (SVC(max_vectors=20, tol=1e-6).fit(rows, y) for rows in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(stored.decision_function(X), dense.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", kernels.RBF(1) + kernels.Linear()], ids=str)
def test_other_kernels_and_repeated_rows(kernel):
    X, _ = task(SVC())
    X = np.round(X)
    y = (X[:, 0] + np.random.default_rng(0).normal(0, 0.5, 400) > 0).astype(int)
    model = SVC(kernel=kernel, max_vectors=30).fit(X, y)
    assert len(model.support_) <= (3 if kernel == "linear" else 30)
    assert model.score(X, y) > 0.75


def test_constant_rows_give_a_constant_model():
    assert SVC(max_vectors=5).fit(np.zeros((50, 2)), np.arange(50) < 40).predict(np.ones((1, 2)))
    assert SVC(kernel="linear", max_vectors=5).fit(np.zeros((50, 2)), np.arange(50) < 40).predict([[1, 1]])


def test_a_nu_with_no_margin_says_so():
    X, y = rings(400)[0], np.arange(400) % 2
    with pytest.warns(ConvergenceWarning, match="no margin"):
        NuSVC(nu=0.1, max_vectors=10).fit(X, y)


@pytest.mark.parametrize("limit", [{"max_time": 1e-9}, {"max_iter": 2}])
def test_a_limit_leaves_a_usable_model(limit):
    X, y = task(SVC())
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        assert SVC(max_vectors=30, **limit).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize(
    ("model", "rows"), [(SVC(max_vectors=60, max_iter=10), 12_000), (LinearSVC(loss="hinge"), 60_000)]
)
def test_memory_stays_within_the_limit(model, rows):
    X, y = task(model, rows)
    y = y if isinstance(model, SVC) else X[:, 0] + y > 1
    warnings.simplefilter("ignore", ConvergenceWarning)  # a few steps show the peak
    expected = clone(model).fit(X, y).primal_objective_
    tracemalloc.start()
    try:
        model = clone(model).set_params(memory_limit="5MB").fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5e6
    assert model.primal_objective_ == pytest.approx(expected, rel=2e-5)
