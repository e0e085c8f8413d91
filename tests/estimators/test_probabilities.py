"""Platt scaling and coupling, against their definitions and against LIBSVM's results."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import expit
from sklearn import datasets, svm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import gpusvm
from gpusvm.estimators.calibration import HeldOut, fit_sigmoids
from gpusvm.prediction.coupling import couple
from gpusvm.problems import Tasks
from tests.estimators.samples import blobs, weights_for
from tests.reference import noisy_halves

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning")


def platt(values, positive, weights):
    """Weighted maximum likelihood with Platt's targets: each row counts on both sides, in those shares."""
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    shares = np.concatenate([weights * targets, weights * (1 - targets)])
    fit = LogisticRegression(C=np.inf, tol=1e-10)
    fit.fit(np.tile(values, 2)[:, None], np.repeat([1, 0], len(values)), shares)
    return fit.coef_[0, 0], fit.intercept_[0]


def test_sigmoids_are_weighted_maximum_likelihood():
    random, owners = np.random.default_rng(0), np.arange(3).repeat(400)
    positive = random.random(1200) < np.array([0.5, 0.05, 0.5])[owners]
    values = positive * np.array([1.5, 2, 12])[owners] + random.standard_normal(1200) - 1
    weights = random.uniform(0.1, 1, 1200) * np.where(positive, 3, 1)
    tasks = Tasks(np.arange(4) * 400, np.arange(1200), 2.0 * positive - 1, weights)
    for output, (slope, offset) in enumerate(
        fit_sigmoids(HeldOut(owners, tasks.targets, tasks.weights, values), 3)
    ):
        own = owners == output
        best = platt(values[own], positive[own], weights[own])
        assert_allclose(expit(slope * values[own] + offset), expit(np.polyval(best, values[own])), atol=5e-3)


def coupled(chances, classes):
    """Wu, Lin and Weng: minimise the sum of (r_ji p_i − r_ij p_j)² over the simplex."""
    pairs = list(zip(combinations(range(classes), 2), chances, strict=True))
    return optimize.minimize(
        lambda p: sum(((1 - r) * p[i] - r * p[j]) ** 2 for (i, j), r in pairs),
        np.full(classes, 1 / classes),
        bounds=[(0, 1)] * classes,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-15,
    ).x


def test_probabilities_couple_the_pairs_sigmoids(device):
    X, y, Z = blobs(4)
    model = gpusvm.SVC(probability=True, decision_function_shape="ovo", device=device).fit(X, y)
    chances = 1 / (1 + np.exp(model.probA_ * model.decision_function(Z[:5]) + model.probB_))
    expected = [coupled(row, 4) for row in chances]
    assert_allclose(model.predict_proba(Z[:5]), expected, atol=1e-6)
    assert_allclose(np.exp(model.predict_log_proba(Z[:5])), expected, atol=1e-6)


def test_coupling_recovers_consistent_probabilities():
    truth = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    chances = np.array([truth[:, i] / (truth[:, i] + truth[:, j]) for i, j in combinations(range(5), 2)]).T
    assert_allclose(couple(chances, 5), truth, atol=1e-12)


def skewed(rows, shares):
    return datasets.make_classification(
        rows, 8, n_informative=6, n_classes=len(shares), weights=shares, random_state=0
    )


SETS = {
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "imbalanced": lambda: skewed(2000, [0.93, 0.07]),
    "tiny classes": lambda: skewed(1000, [0.8, 0.17, 0.02, 0.01]),
    "over 5,000 rows": lambda: skewed(10400, [0.9, 0.098, 0.002]),
}


@pytest.mark.parametrize(
    ("name", "class_weight"), [(name, None) for name in SETS] + [("imbalanced", "balanced")]
)
def test_log_loss_is_close_to_libsvms(name, class_weight):
    X, y = SETS[name]()
    X, Z, y, truth = train_test_split(scale(X), y, test_size=0.5, stratify=y, random_state=0)
    settings = {"probability": True, "class_weight": class_weight, "random_state": 0}
    theirs = log_loss(truth, svm.SVC(**settings).fit(X, y).predict_proba(Z))
    for scheme in ("ovo", "ovr", "ecoc"):
        ours = gpusvm.SVC(multiclass=scheme, device="cpu", **settings).fit(X, y)
        assert log_loss(truth, ours.predict_proba(Z)) < 1.1 * theirs, scheme


def test_sample_weights_move_the_probabilities_and_class_weights_do_not(device):
    X, y = np.zeros((100, 1)), np.arange(100) % 2  # nothing to go by but the classes' shares
    model = gpusvm.SVC(probability=True, device=device)
    low, high = 1 / 52, 51 / 52
    assert_allclose(model.fit(X, y, 1 + 3 * y).predict_proba(X[:1])[0, 1], (low + 4 * high) / 5, atol=1e-3)
    model.set_params(class_weight={1: 4})
    assert_allclose(model.fit(X, y).predict_proba(X[:1])[0, 1], 0.5, atol=1e-3)


def test_weightless_rows_do_not_count(device):
    X, y, Z = blobs(3)
    weights = weights_for(y) * (np.arange(60) % 4 > 0)
    model, kept = gpusvm.SVC(probability=True, gamma=1, tol=1e-7, device=device), weights > 0
    expected = model.fit(X[kept], y[kept], weights[kept]).predict_proba(Z)
    assert_allclose(model.fit(X, y, weights).predict_proba(Z), expected, atol=1e-5)


def assert_unchanged_by_the_flag(model, X, y):
    plain = model.fit(X, y).dual_coef_, model.intercept_
    model.set_params(probability=True).fit(X, y)
    assert_array_equal(model.dual_coef_, plain[0])
    assert_array_equal(model.intercept_, plain[1])


@pytest.mark.parametrize(("rows", "features"), [(80, 3), (270, 200)])
@pytest.mark.parametrize("kind", [gpusvm.SVC, gpusvm.NuSVC])
def test_the_flag_leaves_the_model_as_it_is(kind, rows, features, device):
    assert_unchanged_by_the_flag(kind(device=device), *noisy_halves(rows, features))


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear", "C": 0.01}, {"multiclass": "ovr"}])
def test_the_flag_leaves_the_model_as_it_is_where_products_are_cached(settings):
    X, y = datasets.make_classification(
        1500, 300, n_informative=4, n_classes=2 + len(settings) % 2, random_state=0
    )
    assert_unchanged_by_the_flag(gpusvm.SVC(device="cpu", **settings), X, y)


@pytest.mark.parametrize("scheme", ["ovo", "ovr", "dag", "ecoc"])
@pytest.mark.parametrize("classes", [2, 3])
def test_one_row_for_each_class(classes, scheme, device):
    X, y = np.eye(classes), np.arange(classes)
    chances = gpusvm.SVC(probability=True, multiclass=scheme, device=device).fit(X, y).predict_proba(X)
    assert_array_equal(chances.argmax(axis=1), y)
    assert_allclose(chances.sum(axis=1), 1)
    if classes == 2:
        assert_allclose(chances, [[2 / 3, 1 / 3], [1 / 3, 2 / 3]], atol=1e-4)  # Platt's targets


def test_folds_share_the_batch_and_follow_the_seed(device, trace):
    X, y, Z = blobs(3)
    first, again, other = (
        gpusvm.SVC(probability=True, random_state=seed, device=device).fit(X, y).predict_proba(Z)
        for seed in (None, None, 1)
    )
    assert trace.counts("batch") == [3 * 6] * 3
    assert_array_equal(first, again)
    assert (first != other).any()
