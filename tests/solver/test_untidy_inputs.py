"""Labels, weights and matrices in every state that users hand them over in."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

from gpusvm import SVC, NuSVC
from gpusvm.backends.cuda import discovery
from tests import reference
from tests.devices import ForeignArray, emulated_gpu
from tests.solver.helpers import KERNELS, KINDS, build, padded, values

pytestmark = pytest.mark.filterwarnings("error")

X, y = reference.noisy_halves(60)
LINE, THIRDS = np.arange(6.0).repeat(2).reshape(6, 2), np.arange(6) // 2


def test_class_weights(device):
    model = SVC(class_weight={0: 0.1, 1: 10, 2: 0.5}, device=device).fit(LINE, THIRDS)
    assert model.predict(LINE[[0, 3, 5]]).tolist() == [1, 1, 2]


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_class_weights_reach_the_model_and_its_probabilities(kind, device):
    options = {"probability": True, "device": device}
    weighted, plain = kind(class_weight={1: 2}, **options).fit(X, y), kind(**options).fit(X, y)
    assert reference.violation(weighted, X, y, 1.0 + y) <= 2e-3
    chances = plain.predict_proba(X)[:, 1]
    assert np.abs(weighted.predict_proba(X)[:, 1] - chances).max() > 0.03
    # Only sample weights say that a class is more common.
    assert kind(**options).fit(X, y, 1.0 + y).predict_proba(X)[:, 1].mean() > chances.mean() + 0.03


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, lambda X: padded(X, 30_000)])
def test_a_weightless_class_stays_in_every_shape(kind, layout, device):
    model = kind(kernel="linear", device=device).fit(layout(LINE), THIRDS, THIRDS > 0)
    assert model.predict(layout(LINE)).tolist() == [1, 1, 1, 1, 2, 2]
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.decision_function(layout(LINE)).shape == (6, 3)
    assert (model.n_support_[0], model.dual_coef_.shape[0], len(model.intercept_)) == (0, 2, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", [np.zeros(60), np.r_[np.nan, np.ones(59)], np.r_[np.inf, np.ones(59)]])
def test_bad_weights_are_named(kind, weights, device):
    with pytest.raises(ValueError, match="weight"):
        build(kind, device=device).fit(X, y, weights)


@pytest.mark.parametrize("labels", [["spam", "ham"], [True, False], [2**40, -7], [2**40, 3, -7]], ids=str)
def test_labels_come_back_as_they_went_in(labels, device):
    given = np.array(labels).repeat(2)
    model = SVC(C=100, device=device).fit(LINE[: len(given)], given)
    assert model.classes_.tolist() == sorted(labels)
    found = model.predict(LINE[: len(given)])
    assert (found.tolist(), found.dtype) == (given.tolist(), given.dtype)
    if len(labels) == 2:
        assert (model.decision_function(LINE[:4]) > 0).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.linspace(0, 1, 5000), "continuous"),
        (np.ones(5000), "1 class"),
        (np.arange(5000), "limit is 4,096"),
    ],
)
def test_what_are_not_labels_is_refused_before_any_allocation(labels, message, emulator):
    with pytest.raises(ValueError, match=message):
        SVC(device="cuda").fit(np.zeros((5000, 2)), labels)
    assert emulator.events == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("layout", [np.asarray, np.float32, padded, ForeignArray])
def test_a_value_that_is_not_finite_is_named_by_its_row(kind, bad, word, layout, emulator):
    spoiled, message = X.copy(), f"{word} in row 17"
    spoiled[17, 1] = bad
    model = build(kind, device="auto" if layout is ForeignArray else "cpu").fit(layout(X[:20]), y[:20])
    with pytest.raises(ValueError, match=message):
        model.predict(layout(spoiled))
    with pytest.raises(ValueError, match=message):
        model.fit(layout(spoiled), y)
    if kind != "OneClassSVM":
        with pytest.raises(ValueError, match=message):
            model.fit(layout(X), np.where(np.arange(60) == 17, bad, y))


def test_probabilities_from_two_points_rise_with_the_decision_value(device):
    model = SVC(kernel="linear", probability=True, device=device).fit([[0.0], [1.0]], [0, 1])
    assert (np.diff(model.predict_proba(np.linspace(-1, 2, 7)[:, None])[:, 1]) > 0).all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("width", [2, 3000, 1_400_000])
def test_untidy_csr_gives_the_dense_result_and_is_left_alone(kernel, width, device):
    # Each row but the empty first holds its columns backwards, and the first of them in two halves.
    dense = np.r_[[[0.0, 0.0]], X[1:]]
    arrays = [
        np.column_stack([X[1:, 1], X[1:, 0] / 2, X[1:, 0] / 2]).ravel(),
        np.tile(np.array([width - 1, 0, 0], np.int64), 59),
        np.r_[0, 3 * np.arange(60, dtype=np.int64)],
    ]
    untidy = sparse.csr_array(tuple(array.copy() for array in arrays), shape=(60, width))
    stored = [untidy.data, untidy.indices, untidy.indptr]
    for array in stored:
        array.flags.writeable = False
    model, plain = (SVC(kernel=kernel, gamma=0.5, tol=1e-7, device=device) for _ in range(2))
    found = model.fit(untidy, y).decision_function(untidy)
    np.testing.assert_allclose(found, plain.fit(dense, y).decision_function(dense), atol=1e-5)
    for now, before in zip([untidy.data, untidy.indices, untidy.indptr], arrays, strict=True):
        assert np.array_equal(now, before)


@pytest.mark.parametrize("kernel", KERNELS)
def test_very_wide_rows_may_use_columns_that_training_did_not(kernel, device):
    random = np.random.default_rng(0)
    train, test = (random.random((rows, 9)) * (random.random((rows, 9)) < 0.6) for rows in (60, 30))
    train[:, ::2] = 0
    spread = sparse.csr_array((np.ones(9), (range(9), 100_000 * np.arange(9))), shape=(9, 10**6))
    model = SVC(kernel=kernel, gamma=0.5, device=device).fit(sparse.csr_array(train) @ spread, y)
    found = model.decision_function(sparse.csr_array(test) @ spread)
    np.testing.assert_allclose(found, reference.decision_values(model, train, test), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_from_a_gpu_predicts_without_one(kind, monkeypatch):
    with emulated_gpu(checked=False):
        model = build(kind, tol=1e-6, device="cuda").fit(X, y)
        expected, pickled = values(model, X), pickle.dumps(model)
    monkeypatch.setattr(discovery, "gpu_present", lambda: False)
    found = values(pickle.loads(pickled), X)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(found, values(getattr(svm, kind)(tol=1e-6).fit(X, y), X), atol=1e-3)
