"""Each formulation against LIBSVM, by way of scikit-learn, and against formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits, load_iris, make_blobs

import gpusvm
from tests import reference

KINDS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 3, "coef0": 1},
    {"kernel": "sigmoid", "gamma": 0.002},
]


def problem(kind, layout, rows=150):
    random = np.random.default_rng(1)
    X = random.standard_normal((rows, 6)) + 0.5
    signal = X[:, 0] - X[:, 1] + 0.3 * random.standard_normal(rows)
    if layout == "sparse":  # too wide to be made dense
        X = sparse.hstack(
            [sparse.csr_array(X), sparse.random_array((rows, 1200), density=0.004, rng=random)]
        ).tocsr()
    return X, signal if kind.endswith("R") else np.digitize(signal, [-0.6, 0.6])


def values(model, X):
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda parameters: parameters["kernel"])
@pytest.mark.parametrize("kind", KINDS)
def test_decision_values_equal_libsvms(kind, kernel, layout, device):
    X, y = problem(kind, layout)
    weights = np.random.default_rng(2).uniform(0.5, 2, len(y))
    ours = getattr(gpusvm, kind)(tol=1e-8, device=device, **kernel).fit(X, y, weights)
    theirs = getattr(svm, kind)(tol=1e-9, **kernel).fit(X, y, weights)
    # LIBSVM keeps its kernel values in float32, which is what limits the agreement.
    assert_allclose(values(ours, X), values(theirs, X), atol=1e-4, rtol=0)
    assert ours.ending_ == "converged"
    assert ours.device_.startswith(device)
    assert ours.gamma_ == pytest.approx(theirs._gamma) or kernel["kernel"] == "linear"


@pytest.mark.parametrize("classes", [2, 4])
def test_fitted_attributes_equal_scikit_learns(classes, device):
    X, y = load_digits(n_class=classes, return_X_y=True)
    X, y = X[:160] / 16, y[:160]
    parameters = {"kernel": "linear", "C": 0.05, "tol": 1e-9, "class_weight": "balanced"}
    ours, theirs = gpusvm.SVC(device=device, **parameters).fit(X, y), svm.SVC(**parameters).fit(X, y)
    for name in ("support_", "support_vectors_", "n_support_", "classes_", "shape_fit_", "fit_status_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name)
    for name in ("dual_coef_", "intercept_", "coef_", "class_weight_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_and_defaults_are_scikit_learns(kind):
    ours, theirs = getattr(gpusvm, kind)().get_params(), getattr(svm, kind)().get_params()
    theirs.update({"probability": False} if "probability" in theirs else {})
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize("features", [8, 300])
def test_a_fit_that_shrinks_meets_the_bounds_and_repeats(features, device):
    X, y = reference.noisy_halves(2600 if features == 8 else 1300, features)
    ours = gpusvm.SVC(C=2, device=device).fit(X, y)
    theirs = svm.SVC(C=2, tol=1e-6).fit(X, y)
    beta = theirs.dual_coef_[0]
    optimum = (
        np.abs(beta).sum()
        - beta @ (theirs.decision_function(theirs.support_vectors_) - theirs.intercept_) / 2
    )
    assert ours.dual_objective_[0] == pytest.approx(optimum, rel=1e-5)
    assert ours.kkt_violation_ <= 1e-3
    assert ours.kkt_violation_ == pytest.approx(reference.violation(ours, X, y), abs=1e-9)
    assert (ours.predict(X) == theirs.predict(X)).mean() >= 0.999
    again = gpusvm.SVC(C=2, device=device).fit(X, y)
    assert_array_equal(again.dual_coef_, ours.dual_coef_)
    assert_array_equal(again.intercept_, ours.intercept_)


def test_the_hard_margin_of_four_points(device):
    model = gpusvm.SVC(C=np.inf, kernel="linear", tol=1e-9, device=device)
    model.fit([[2, 2], [2, 4], [4, 2], [5, 4]], [1, 1, -1, -1])
    assert_allclose(model.coef_, [[-1, 0]], atol=1e-8)
    assert_allclose(model.intercept_, [3], atol=1e-8)
    assert_allclose(model.margin_, [2])
    assert 0 <= model.duality_gap_ < 1e-8


@pytest.mark.parametrize("kind", ["SVC", "SVR", "NuSVC"])
def test_objectives_margin_and_history_follow_their_definitions(kind, device):
    X, y = reference.noisy_halves()
    model = getattr(gpusvm, kind)(gamma=0.5, device=device).fit(X, y)
    beta, f = model.dual_coef_[0], reference.decision_values(model, X, X)
    squared_norm = float(
        beta @ reference.kernel_matrix("rbf", model.support_vectors_, model.support_vectors_, 0.5) @ beta
    )
    if kind == "SVR":
        losses, gain = np.abs(f - y) - 0.1, beta @ y[model.support_] - 0.1 * np.abs(beta).sum()
    else:
        losses, gain = 1 - (2 * y - 1) * f, np.abs(beta).sum()
    C = np.abs(beta).max()
    assert_allclose(model.margin_, 2 / np.sqrt(squared_norm), rtol=1e-6)
    assert_allclose(model.dual_objective_, gain - squared_norm / 2, rtol=1e-6)
    assert_allclose(model.primal_objective_, squared_norm / 2 + C * np.maximum(losses, 0).sum(), rtol=1e-6)
    assert model.duality_gap_ == pytest.approx((model.primal_objective_ - model.dual_objective_)[0])
    assert_array_equal(model.bounded_support_, model.support_[np.abs(beta) == C])
    assert np.abs(losses[model.free_support_]).max() < 2e-3
    assert (np.diff(model.history_["objective"]) > -1e-4).all()
    assert model.history_["violation"][-1] == model.kkt_violation_ < model.history_["violation"][0]
    if kind != "NuSVC":
        assert_allclose(model.history_["objective"][[0, -1]], [0, model.dual_objective_[0]], rtol=1e-6)


def test_an_indefinite_kernel_stops_at_a_stationary_point_with_no_gap(device):
    X, y = load_iris(return_X_y=True)
    model = gpusvm.SVC(kernel="sigmoid", device=device).fit(X[50:, :2], y[50:])
    assert reference.violation(model, X[50:, :2], y[50:]) <= 1e-3
    assert np.isnan(model.duality_gap_)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("kind", KINDS)
def test_to_sklearn_predicts_the_same(kind, layout):
    X, y = problem(kind, layout)
    ours = getattr(gpusvm, kind)(kernel="poly", coef0=1).fit(X, y)
    twin = ours.to_sklearn()
    assert type(twin) is getattr(svm, kind)
    assert_allclose(values(twin, X), values(ours, X), atol=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
def test_to_sklearn_keeps_probabilities_and_reaches_onnx(classes):
    X, y = problem("SVC", "dense")
    ours = gpusvm.SVC(probability=True).fit(X, np.minimum(y, classes - 1))
    twin = ours.to_sklearn()
    # LIBSVM couples the pairs by an iteration that stops at 0.005.
    assert_allclose(twin.predict_proba(X), ours.predict_proba(X), atol=6e-3)
    # A release of skl2onnx can be installed beside a scikit-learn that is too new for it to import.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = skl2onnx.to_onnx(twin, X[:1].astype(np.float32))
    labels = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X.astype(np.float32)})[0]
    assert_array_equal(labels, ours.predict(X))


@pytest.mark.parametrize(
    ("model", "columns", "named"),
    [
        (gpusvm.SVC(kernel="laplace"), False, "laplace"),
        (gpusvm.SVC(multiclass="ecoc"), False, "ecoc"),
        (gpusvm.SVC(), True, "multi-label"),
        (gpusvm.SVR(), True, "multi-output"),
    ],
)
def test_to_sklearn_refuses_by_name(model, columns, named):
    X, y = problem("SVC", "dense")
    with pytest.raises(ValueError, match=named):
        model.fit(X, np.eye(3)[y] if columns else y).to_sklearn()


def test_bits_do_not_depend_on_which_thread_takes_which_pair():
    X, y = make_blobs(80, centers=10, random_state=0)  # tiny pairs, whose panels have spare lanes
    models = {gpusvm.SVC(gamma=1, device="cpu").fit(X, y).dual_coef_.tobytes() for _ in range(30)}
    assert len(models) == 1
