"""Named kernels, kernel objects, precomputed matrices and kernel functions."""

import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import clone, model_selection, svm

import gpusvm
from gpusvm import kernels
from gpusvm.backends import open_backend
from gpusvm.kernels import RBF, Cosine, Laplace, Linear, Polynomial, Sigmoid, Tanimoto
from tests.estimators.samples import CLOSE, TIGHT, blobs
from tests.reference import kernel_matrix, noisy_halves


def formula(name, **parameters):
    return lambda X, Z: kernel_matrix(name, X, Z, **parameters).astype(float)


def combined(X, Z):
    rbf, laplace = formula("rbf", gamma=0.3)(X, Z), formula("laplace", gamma=0.7)(X, Z)
    return 0.5 * rbf + 2 * (laplace + formula("tanimoto")(X, Z)) * formula("cosine")(X, Z)


COMBINED = 0.5 * RBF(0.3) + (Laplace(0.7) + Tanimoto()) * Cosine() * np.float32(2)
OBJECTS = {
    "linear": (Linear(), formula("linear")),
    "poly": (Polynomial(degree=2, gamma=0.5, coef0=1), formula("poly", degree=2, gamma=0.5, coef0=1)),
    "sigmoid": (Sigmoid(0.1, -1), formula("sigmoid", gamma=0.1, coef0=-1)),
    "rbf": (RBF(0.3), formula("rbf", gamma=0.3)),
    "laplace": (Laplace(0.7), formula("laplace", gamma=0.7)),
    "cosine": (Cosine(), formula("cosine")),
    "tanimoto": (Tanimoto(), formula("tanimoto")),
    "combined": (COMBINED, combined),
}


def with_zero_rows():
    X, y, Z = blobs(3, rows=40, features=5)
    X[np.abs(X) < 0.5] = X[:2] = Z[:1] = 0
    return X, y, Z


@pytest.mark.parametrize("name", OBJECTS)
def test_matrices_follow_the_formulas(name, device):
    (kernel, expected), (X, _, Z) = OBJECTS[name], with_zero_rows()
    for left in (X, sparse.csr_array(X)):
        assert_allclose(kernel(left, device=device), expected(X, X), atol=1e-11)
        for right in (Z[:9], sparse.coo_matrix(Z[:9])):
            assert_allclose(kernel(left, right, device=device), expected(X, Z[:9]), atol=1e-11)


def test_fingerprints_and_empty_rows(device):
    bits = np.array([[1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 0, 0]], bool)
    assert_allclose(Tanimoto()(bits, device=device), [[1, 2 / 4, 0], [2 / 4, 1, 0], [0, 0, 1]])
    assert_allclose(Cosine()(bits, device=device), [[1, 2 / 3, 0], [2 / 3, 1, 0], [0, 0, 0]])
    assert_allclose(Laplace(0.1)([[0, 0]], [[3, 4]], device=device), [[np.exp(-0.5)]])


@pytest.mark.parametrize("name", ["laplace", "cosine", "tanimoto", "combined", "precomputed", "function"])
@pytest.mark.parametrize("kind", ["SVC", "NuSVR"])
def test_fits_equal_libsvms_on_the_matrix(kind, name, device):
    X, y, Z = with_zero_rows()
    matrix = OBJECTS.get(name, OBJECTS["combined"])[1]
    K, later = matrix(X, X), matrix(Z, X)
    kernel = {"combined": COMBINED, "function": combined}.get(name, name)
    X, Z = (K, later) if name == "precomputed" else (X, Z)
    ours = getattr(gpusvm, kind)(kernel=kernel, gamma=0.7, tol=TIGHT, device=device).fit(X, y)
    theirs = getattr(svm, kind)(kernel="precomputed", tol=TIGHT).fit(K, y)
    method = "decision_function" if kind == "SVC" else "predict"
    assert_allclose(getattr(ours, method)(Z), getattr(theirs, method)(later), atol=CLOSE)


def shared_letters(left, right):
    return [[(Counter(a) & Counter(b)).total() for b in right] for a in left]


@pytest.mark.parametrize("box", [list, tuple, np.array, lambda words: [Counter(word) for word in words]])
def test_a_kernel_function_takes_strings_and_objects(box, device):
    words, y = ["aab", "abab", "baa", "aaac", "ccd", "dcdc", "cddb", "dd"], [0, 0, 0, 0, 1, 1, 1, 1]
    later = ["aaab", "cdd", "bc"]
    ours = gpusvm.SVC(kernel=shared_letters, tol=TIGHT, device=device).fit(box(words), y)
    theirs = svm.SVC(kernel="precomputed", tol=TIGHT).fit(shared_letters(words, words), y)
    expected = theirs.decision_function(shared_letters(later, words))
    assert_allclose(pickle.loads(pickle.dumps(ours)).decision_function(box(later)), expected, atol=CLOSE)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "function",
    [lambda X, Z: sparse.csr_matrix(X).todense() * 1, lambda X, Z: sparse.coo_array(X), lambda X, Z: X],
)
def test_a_kernel_function_may_return_any_matrix_even_its_input(function):
    X, y, Z = blobs(2)
    ours = gpusvm.SVC(kernel=function, tol=TIGHT).fit(X @ X.T, y)
    theirs = svm.SVC(kernel="linear", tol=TIGHT).fit(X, y)
    assert_allclose(ours.decision_function(Z @ X.T), theirs.decision_function(Z), atol=CLOSE)


def test_definiteness_is_checked_on_a_sample():
    X = with_zero_rows()[0]
    assert COMBINED.is_positive_semidefinite(X) and Linear().is_positive_semidefinite(sparse.csr_array(X))
    assert not Sigmoid(1, -1).is_positive_semidefinite(X)
    assert not Polynomial(degree=2, coef0=-1).is_positive_semidefinite(X)
    assert Polynomial(degree=2, coef0=-1).is_positive_semidefinite(X, sample=1)


@pytest.mark.parametrize(
    "make", [lambda: -1 * RBF(), lambda: RBF() * 0, lambda: RBF(-1), lambda: Polynomial(degree=1.5)]
)
def test_what_is_no_kernel_is_refused(make):
    with pytest.raises(ValueError, match="A kernel's"):
        make()


def test_kernel_objects_are_values():
    assert eval(repr(COMBINED), vars(kernels)) == COMBINED == pickle.loads(pickle.dumps(COMBINED))
    assert clone(gpusvm.SVC(kernel=COMBINED)).kernel == COMBINED != 2 * COMBINED
    assert "RBF(gamma=2.0)" in repr(gpusvm.SVC(kernel=RBF(2)))
    assert sum([RBF(), Linear(), Cosine()]) == RBF() + Linear() + Cosine()
    with pytest.raises(TypeError):
        1 + RBF()


@pytest.mark.parametrize("search", [gpusvm.GridSearchCV, model_selection.GridSearchCV])
def test_a_search_over_kernel_objects(search, device):
    X, y, _ = blobs(2, spread=6)
    objects, functions = zip(*(OBJECTS[name] for name in ("rbf", "cosine", "combined")), strict=True)
    ours = search(gpusvm.SVC(tol=TIGHT, device=device), {"kernel": objects}, cv=2, scoring="roc_auc")
    theirs = model_selection.GridSearchCV(svm.SVC(tol=TIGHT), {"kernel": functions}, cv=2, scoring="roc_auc")
    assert_allclose(*(each.fit(X, y).cv_results_["mean_test_score"] for each in (ours, theirs)))


@pytest.mark.parametrize("name", ["linear", "poly", "sigmoid", "rbf"])
def test_an_object_of_one_of_libsvms_kernels_leaves_for_scikit_learn(name):
    X, y, Z = blobs(3)
    ours = gpusvm.SVC(kernel=3 * OBJECTS[name][0]).fit(X, y)
    assert ours.to_sklearn().kernel == name
    assert_allclose(ours.to_sklearn().decision_function(Z), ours.decision_function(Z), atol=1e-10)
    with pytest.raises(ValueError, match="cannot hold the kernel Sum"):
        gpusvm.SVC(kernel=RBF() + Linear()).fit(X, y).to_sklearn()


def test_the_linear_kernel_goes_through_w(device, monkeypatch):
    X, y = noisy_halves(1300)
    for stage in ("update", "expand", "fill"):  # those that take kernel values beyond a working set
        monkeypatch.setattr(type(open_backend(device)), stage, None)
    expected = svm.SVC(kernel="linear", C=0.1, tol=TIGHT).fit(X, y)
    for kernel in ("linear", Linear()):
        model = gpusvm.SVC(kernel=kernel, C=0.1, tol=TIGHT, device=device).fit(X, y)
        assert_allclose(model.coef_, expected.coef_, atol=CLOSE)
        assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-12)
