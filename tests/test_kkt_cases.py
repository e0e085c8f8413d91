"""Rows by their KKT case, against LIBSVM's coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm.inspection import kkt_cases

X, Y = make_blobs(90, centers=3, cluster_std=1.0, random_state=0)
VALUES = np.sin(X[:, 0]) + X[:, 1] / 3 + np.random.default_rng(0).normal(0, 0.2, 90)


def codes(cases):
    return cases.sort_index()["case"].cat.codes.to_numpy()


def by_coefficient(reference):
    """0, 1 for a free vector and 2 for a bounded one."""
    sizes, expected = np.abs(reference.dual_coef_).max(axis=0), np.zeros(len(X), int)
    expected[reference.support_] = 1 + np.isclose(sizes, sizes.max())
    return expected


@pytest.mark.parametrize(("name", "y"), [("SVC", Y > 0), ("NuSVC", Y > 0), ("SVC", Y)])
def test_classes(device, name, y):
    cases = kkt_cases(getattr(gpusvm, name)(tol=1e-7, device=device).fit(X, y), X, y)
    reference = getattr(svm, name)(tol=1e-7, decision_function_shape="ovo").fit(X, y)
    assert_array_equal(codes(cases), np.where(reference.predict(X) != y, 3, by_coefficient(reference)))
    values = reference.decision_function(X)
    if y is Y:
        (a, b, c) = values.T
        margins = np.choose(y, [np.minimum(a, b), np.minimum(-a, c), np.minimum(-b, -c)])
    else:
        margins = np.where(y, values, -values)
    assert_allclose(cases.sort_index()["slack"], 1 - margins, atol=1e-4)
    assert cases["case"].is_monotonic_decreasing
    assert cases.groupby("case", observed=True)["slack"].is_monotonic_decreasing.all()


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "OneClassSVM"])
def test_regression_and_novelty(name):
    cases = kkt_cases(getattr(gpusvm, name)(tol=1e-7).fit(X, VALUES), X, VALUES)
    assert_array_equal(codes(cases), by_coefficient(getattr(svm, name)(tol=1e-7).fit(X, VALUES)))


def test_a_linear_model_goes_by_its_decision_values():
    model = gpusvm.LinearSVC().fit(X, Y)
    margins = (np.where(Y[:, None] == range(3), 1, -1) * (X @ model.coef_.T + model.intercept_)).min(axis=1)
    assert_array_equal(codes(kkt_cases(model, X, Y)), np.where(model.predict(X) != Y, 3, 2 * (margins < 1)))


def test_slack_is_in_the_units_of_the_target():
    y = 100 * VALUES
    model = TransformedTargetRegressor(gpusvm.SVR(), transformer=StandardScaler()).fit(X, y)
    assert_allclose(
        kkt_cases(model, X, y).sort_index()["slack"], np.abs(y - model.predict(X)) - 0.1 * y.std()
    )


@pytest.mark.parametrize("y", [Y, np.eye(3, dtype=int)[Y]], ids=["ovr", "multilabel"])
def test_the_worst_output_counts(y):
    rows = sparse.csr_array(X)
    margins = [
        np.where(k == Y, 1, -1) * svm.SVC(tol=1e-7).fit(X, k == Y).decision_function(X) for k in range(3)
    ]
    cases = kkt_cases(gpusvm.SVC(multiclass="ovr", tol=1e-7).fit(rows, y), rows, y)
    assert_allclose(cases.sort_index()["slack"], 1 - np.min(margins, axis=0), atol=1e-4)


def test_a_model_of_weights_has_the_same_cases_and_a_frame_keeps_its_index():
    table = pd.DataFrame(X, index=[f"r{row}" for row in range(90)], columns=["a", "b"])
    model = make_pipeline(gpusvm.TableEncoder(scale="standard"), gpusvm.SVC(kernel="linear", tol=1e-7))
    cases = kkt_cases(model.fit(table, Y), table, Y)
    model[-1].model_ = model[-1].model_.over_weights()
    pd.testing.assert_frame_equal(kkt_cases(model, table, Y).sort_index(), cases.sort_index())
    assert set(cases.index) == set(table.index)
    with pytest.raises(ValueError, match="values differ"):
        kkt_cases(model, table + 0.01, Y)


@pytest.mark.parametrize(
    ("model", "trained", "given", "message"),
    [
        (gpusvm.SVC(), (X, Y), (X[1:], Y[1:]), "has 89 rows, and training had 90"),
        (gpusvm.SVC(), (X, Y), (X[::-1], Y[::-1]), "another order"),
        (gpusvm.SVC(), (X, Y), (X, 2 - Y), "labels have changed"),
        (gpusvm.SVC(), (X, Y), (X, Y + 1), "the labels '3'"),
        (gpusvm.SVC(), (X, Y), (X, None), "needs the training targets"),
        (gpusvm.SVR(), (X, VALUES), (X, VALUES + 0.05), "targets or values"),
        (gpusvm.SVC(kernel="precomputed"), (X @ X.T, Y), (X[::-1] @ X.T, Y), "targets or values"),
    ],
)
def test_other_data_is_refused(model, trained, given, message):
    assert len(kkt_cases(model.fit(*trained), *trained)) == 90
    with pytest.raises(ValueError, match=message):
        kkt_cases(model, *given)
