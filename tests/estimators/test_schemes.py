"""Many classes, labels and targets, against one LIBSVM fit for each output."""

import tracemalloc
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import gpusvm
from gpusvm.estimators.tasks import code_book
from gpusvm.prediction import dag
from tests.estimators.samples import CLOSE, TIGHT, blobs, weights_for

SCHEMES = ["ovo", "ovr", "dag", "ecoc"]


@pytest.mark.parametrize(("kind", "settings"), [("SVC", {}), ("NuSVC", {"nu": 0.2, "gamma": 2})])
def test_ovr_is_one_vs_rest(kind, settings, device):
    X, y, Z = blobs(4)
    ours = getattr(gpusvm, kind)(multiclass="ovr", tol=TIGHT, device=device, **settings).fit(X, y)
    theirs = OneVsRestClassifier(getattr(svm, kind)(tol=TIGHT, **settings)).fit(X, y)
    assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=CLOSE)
    assert_array_equal(ours.predict(Z), theirs.predict(Z))


def plain_walk(values, classes):
    by_pair, standing = dict(zip(combinations(range(classes), 2), values, strict=True)), list(range(classes))
    while len(standing) > 1:
        standing.pop(-1 if by_pair[standing[0], standing[-1]] > 0 else 0)
    return standing[0]


@pytest.mark.parametrize("on_demand", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_dag_is_a_walk_over_the_pairs(kernel, on_demand, device, monkeypatch):
    monkeypatch.setattr(dag, "walking_pays", lambda expansion, X: on_demand)
    X, y, Z = blobs(7, rows=90, spread=8)
    X, Z = (X @ X.T, Z @ X.T) if kernel == "precomputed" else (X, Z)
    ours = gpusvm.SVC(kernel=kernel, multiclass="dag", tol=TIGHT, device=device).fit(X, y)
    theirs = svm.SVC(kernel=kernel, decision_function_shape="ovo", tol=TIGHT).fit(X, y)
    expected = [plain_walk(values, 7) for values in theirs.decision_function(Z)]
    assert (theirs.predict(Z) != expected).any()  # so that votes would not pass
    assert_array_equal(ours.predict(Z), expected)
    assert_array_equal(ours.decision_function(Z).argmax(axis=1), expected)


def test_a_dag_of_many_classes_makes_only_the_decisions_that_it_meets():
    X, y, Z = blobs(150, rows=900)
    model = gpusvm.SVC(multiclass="dag", decision_function_shape="ovo").fit(X, y)
    expected = [plain_walk(values, len(model.classes_)) for values in model.decision_function(Z[:64])]
    decide = dag.ValuesOnDemand.__getitem__
    with mock.patch.object(dag.ValuesOnDemand, "__getitem__", autospec=True, side_effect=decide) as spy:
        assert_array_equal(model.predict(Z[:64]), model.classes_[expected])
    assert sum(len(call.args[1][1]) for call in spy.call_args_list) == 64 * (len(model.classes_) - 1)


@pytest.mark.parametrize("classes", [4, 7])
def test_ecoc_picks_the_code_word_of_least_hinge_loss(classes, device):
    X, y, Z = blobs(classes, rows=50)
    ours = gpusvm.SVC(multiclass="ecoc", tol=TIGHT, device=device).fit(X, y)
    code = ours._decoder.code
    values = np.array([svm.SVC(tol=TIGHT).fit(X, sides[y]).decision_function(Z) for sides in code.T]).T
    losses = np.maximum(1 - values[:, None] * code, 0).mean(axis=2)
    assert_allclose(ours.decision_function(Z), -losses, atol=CLOSE)
    assert_array_equal(ours.predict(Z), losses.argmin(axis=1))


@pytest.mark.parametrize("classes", [*range(3, 18), 64, 101, 500])
def test_code_books_are_valid(classes):
    code = code_book("ecoc", classes, lambda: np.random.RandomState(classes)).astype(int)
    assert set(code.flat) == {-1, 1} and len(code) == classes
    assert (np.abs(code.sum(axis=0)) < classes).all()
    assert np.unique(code * code[0], axis=1).shape == code.shape
    assert min((a != b).sum() for a, b in combinations(code, 2)) >= code.shape[1] / 4


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_multi_label_is_a_fit_for_each_label(class_weight, layout, device):
    X, y, Z = blobs(4)
    labels = np.column_stack([y < 2, y % 2, y == 3])
    ours = gpusvm.SVC(class_weight=class_weight, tol=TIGHT, device=device).fit(X, layout(labels))
    theirs = OneVsRestClassifier(svm.SVC(class_weight=class_weight, tol=TIGHT)).fit(X, labels)
    assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=CLOSE)
    assert_array_equal(ours.predict(Z), theirs.predict(Z))


@pytest.mark.parametrize("kind", [gpusvm.SVC, gpusvm.NuSVC])
def test_a_constant_label_is_predicted_as_it_is(kind, device):
    X, y, Z = blobs(2)
    model = kind(probability=True, device=device).fit(X, np.column_stack([y, 0 * y, 0 * y + 1]))
    assert (model.predict(Z)[:, 1:] == [0, 1]).all()
    assert_allclose(model.predict_proba(Z)[:, 1:], [[1 / 62, 61 / 62]] * 60, atol=1e-4)  # Platt's targets


@pytest.mark.parametrize("kind", ["SVR", "NuSVR"])
def test_multi_output_is_a_fit_for_each_target(kind, device):
    X, y, Z = blobs(4, rows=40)
    targets, weights = np.column_stack([y, np.sin(X[:, 0]), X[:, 1] ** 2]), weights_for(y)
    ours = getattr(gpusvm, kind)(tol=TIGHT, device=device).fit(X, targets, weights)
    theirs = MultiOutputRegressor(getattr(svm, kind)(tol=TIGHT)).fit(X, targets, weights)
    assert_allclose(ours.predict(Z), theirs.predict(Z), atol=CLOSE)


def test_each_fit_is_one_batch(device, trace):
    X, y, _ = blobs(4, rows=30)
    for scheme in SCHEMES:
        gpusvm.SVC(multiclass=scheme, device=device).fit(X, y)
    for kind in (gpusvm.SVC, gpusvm.SVR):
        kind(device=device).fit(X, np.eye(4)[y, :3])
    assert trace.counts("batch") == [6, 4, 6, 7, 3, 3]


def test_ties_go_as_in_libsvm(device):
    X, y, _ = blobs(5, spread=8)
    Z = np.random.default_rng(0).uniform(-3, 3, (300, 3))
    answers = []
    for break_ties in (False, True):
        settings = {"kernel": "linear", "break_ties": break_ties, "tol": TIGHT}
        answers.append(gpusvm.SVC(device=device, **settings).fit(X, y).predict(Z))
        assert_array_equal(answers[-1], svm.SVC(**settings).fit(X, y).predict(Z))
    assert (answers[0] != answers[1]).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_decision_value_of_zero_goes_as_in_libsvm(classes, device):
    X, y = np.eye(classes), np.arange(classes)
    ours, theirs = gpusvm.SVC(kernel="linear", device=device).fit(X, y), svm.SVC(kernel="linear").fit(X, y)
    assert not ours.intercept_.any()
    assert ours.predict(0 * X[:1]) == theirs.predict(0 * X[:1])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("kind", "settings"), [(gpusvm.SVC, {}), (gpusvm.NuSVC, {"nu": 0.3})])
def test_weightless_classes_are_never_predicted(kind, settings, scheme, device):
    X, y, Z = blobs(5, rows=50, spread=1)
    model = kind(multiclass=scheme, probability=True, gamma=1, tol=TIGHT, device=device, **settings)
    model.set_params(class_weight={0: 0}).fit(X, y, y != 3)
    present, labels, chances = np.isin(y, [1, 2, 4]), model.predict(Z), model.predict_proba(Z)
    assert set(labels) == set(model.decision_function(Z).argmax(axis=1)) == {1, 2, 4}
    assert not chances[:, [0, 3]].any()
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(model.predict_proba(X[present]).argmax(axis=1), y[present])
    model.set_params(class_weight=None, probability=False).fit(X[present], y[present])
    assert_array_equal(labels, model.predict(Z))


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_memory_does_not_grow_with_rows_times_pairs(method):
    X, y, Z = blobs(30, rows=300)
    call, peaks = getattr(gpusvm.SVC(probability=True, device="cpu").fit(X, y), method), []
    call(Z)
    for rows in (np.tile(Z, (10, 1)), np.tile(Z, (40, 1))):
        tracemalloc.start()
        try:
            answers = call(rows)
            peaks.append(tracemalloc.get_traced_memory()[1] - answers.nbytes)
        finally:
            tracemalloc.stop()
    assert_allclose(answers[-300:], call(Z), atol=1e-12)
    assert peaks[1] - peaks[0] < 9000 * 435 / 8  # a bit for each further row and pair


def test_gpu_memory_does_not_grow_with_rows_times_pairs(emulator):
    X, y, Z = blobs(20, rows=60)
    model, rows = gpusvm.SVC(device="cpu").fit(X, y), np.tile(Z, (20, 1))
    expected = model.predict(rows)
    assert_array_equal(model.set_params(device="cuda", memory_limit="1MB").predict(rows), expected)
    assert 0 < emulator.peak < 1e6 < 8 * len(rows) * len(model.intercept_)
