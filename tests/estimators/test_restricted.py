"""What surrounds a model that is restricted to a basis. Its coefficients here are arbitrary."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.cli.description import describe, summary_fields
from gpusvm.files.data.schema import Schema
from gpusvm.files.exchange.libsvm_export import export_model
from gpusvm.prediction import dag

X = np.random.default_rng(0).normal(size=(300, 3))
ROWS = np.arange(300)


def restricted(estimator, y):
    """Every output has a coefficient on every vector."""
    model = estimator.fit(X, y).model_
    full = sparse.csr_array(np.random.default_rng(1).normal(size=model.expansion.coefficients.shape))
    expansion = replace(model.expansion, coefficients=full)
    estimator.model_ = replace(model, expansion=expansion, bounded=model.bounded & False, is_restricted=True)
    return estimator


def values_of(svm):
    return rbf_kernel(X, svm.support_vectors_, gamma=svm.gamma_) @ svm.dual_coef_.T + svm.intercept_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(max_vectors=0), "max_vectors"),
        (NuSVR(max_vectors=2.5), "max_vectors"),
        (NuSVC(max_vectors=5, kernel="precomputed"), "built-in kernel"),
        (OneClassSVM(max_vectors=5, kernel=rbf_kernel), "built-in kernel"),
        (SVR(max_vectors=5, C=np.inf), "finite C"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, ROWS % 2)


def test_it_says_so_also_after_saving(tmp_path):
    assert not SVC().fit(X, ROWS % 4).restricted_
    gpusvm.save(restricted(SVC(decision_function_shape="ovo"), ROWS % 4), tmp_path / "model")
    svm = gpusvm.load(tmp_path / "model")
    assert svm.restricted_ and svm.dual_coef_.shape == (6, len(svm.support_))
    np.testing.assert_allclose(svm.decision_function(X), values_of(svm), atol=1e-10)
    lines = summary_fields(describe(svm, Schema(3)))
    assert "restricted" in lines["Basis vectors"] and "restricted" in lines["Certificate"]
    for convert in (SVC.to_sklearn, export_model):
        with pytest.raises(ValueError, match="restricted basis"):
            convert(svm)


@pytest.mark.parametrize(("kind", "answer"), [(SVC, "decision_function"), (SVR, "predict")])
def test_libsvm_holds_one_output(kind, answer):
    svm = restricted(kind(), ROWS % 2)
    np.testing.assert_allclose(getattr(svm.to_sklearn(), answer)(X), values_of(svm)[:, 0], atol=1e-10)
    np.testing.assert_array_equal(abs(export_model(svm).coefficients), abs(svm.dual_coef_.T))


def test_the_dags_shortcut_takes_any_coefficients(monkeypatch):
    svm = restricted(SVC(multiclass="dag"), ROWS % 6)
    expected = svm.predict(X)
    monkeypatch.setattr(dag, "walking_pays", lambda expansion, X: True)
    np.testing.assert_array_equal(svm.predict(X), expected)


def test_a_search_fits_one_at_a_time_without_a_warning(monkeypatch):
    fit, fitted = SVC.fit, []
    monkeypatch.setattr(SVC, "fit", lambda svm, *data: fitted.append(svm) or fit(svm, *data))
    with warnings.catch_warnings(action="error"):
        gpusvm.cross_val_score(SVC(max_vectors=20), X, X[:, 0] > 0, cv=3)
    assert len(fitted) == 3
