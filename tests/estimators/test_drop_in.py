"""What programs written for scikit-learn do with an estimator besides fitting it."""

import copy

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

import gpusvm
from tests.estimators.samples import CLOSE, TIGHT, blobs, weights_for

X, y, Z = blobs(3, rows=45, features=4, spread=5)

WRAPPERS = {
    "pipeline": lambda svc: make_pipeline(StandardScaler(), svc),
    "bagging": lambda svc: BaggingClassifier(svc, 3, random_state=0),
    "stacking": lambda svc: StackingClassifier([("svc", svc)], cv=2),
    "one-vs-rest": OneVsRestClassifier,
    "one-vs-one": OneVsOneClassifier,
    "rfe": lambda svc: RFE(svc.set_params(kernel="linear")),
    "calibrated": lambda svc: CalibratedClassifierCV(svc, cv=2, ensemble=False),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_inside_scikit_learns_estimators(name, device):
    ours = WRAPPERS[name](gpusvm.SVC(tol=TIGHT, device=device)).fit(X, y)
    theirs = WRAPPERS[name](svm.SVC(tol=TIGHT)).fit(X, y)
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "decision_function"
    assert_allclose(getattr(ours, method)(Z), getattr(theirs, method)(Z), atol=CLOSE)


def test_routed_weights_reach_the_fit():
    weights = weights_for(y)
    with sklearn.config_context(enable_metadata_routing=True):
        ours = make_pipeline(gpusvm.SVC(tol=TIGHT).set_fit_request(sample_weight="cost")).fit(
            X, y, cost=weights
        )
    assert_allclose(
        ours.decision_function(Z), svm.SVC(tol=TIGHT).fit(X, y, weights).decision_function(Z), atol=CLOSE
    )


def test_copies_predict_the_same(tmp_path, device):
    model = gpusvm.SVC(probability=True, device=device).fit(X, y)
    expected = model.predict_proba(Z)
    joblib.dump(model, tmp_path / "model")
    for twin in (copy.deepcopy(model), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert_array_equal(twin.predict_proba(Z), expected)


def test_training_parameters_wait_for_the_next_fit():
    model = gpusvm.SVC(kernel="poly", degree=2, coef0=1).fit(X, y)
    expected = model.decision_function(Z)
    model.set_params(kernel="rbf", degree=5, coef0=0, gamma=9, C=9, multiclass="ovr", probability=True)
    assert_array_equal(model.decision_function(Z), expected)
    assert_allclose(model.to_sklearn().decision_function(Z), expected, atol=1e-10)
    with pytest.raises(NotFittedError, match="probability=False"):
        model.predict_proba(Z)


@pytest.mark.parametrize("kind", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_fitted_attributes_appear_with_the_fit(kind):
    def fitted_names(model):
        return {name for name in dir(model) if name[0] != "_" == name[-1] and hasattr(model, name)}

    model = getattr(gpusvm, kind)(kernel="linear")
    assert not fitted_names(model) and "support_vectors_" not in model._repr_html_()
    for attributes in (None, "support_"):
        with pytest.raises(NotFittedError):
            check_is_fitted(model, attributes)
    check_is_fitted(model.fit(X, y), ["support_", "coef_"])
    reference = getattr(svm, kind)().fit(X, y)
    assert ("support_vectors_" in model._repr_html_()) == ("support_vectors_" in reference._repr_html_())
    assert fitted_names(model) >= {"coef_"} | {name for name in vars(reference) if name[0] != "_" == name[-1]}


def test_classes_can_be_renamed():
    model = gpusvm.SVC().fit(X, y)
    original, names = copy.copy(model), np.array(["z", "x", "y"])
    model.classes_ = names
    assert_array_equal(model.predict(Z), names[original.predict(Z)])
    with pytest.raises(ValueError, match="3 classes"):
        model.classes_ = ["a", "b"]
    assert_array_equal(model.fit(X, y).classes_, [0, 1, 2])


def test_a_threshold_can_be_moved(device):
    model = gpusvm.OneClassSVM(device=device).fit(X)
    scores = model.score_samples(Z)
    model.offset_ = threshold = np.quantile(scores, 0.1)
    assert_array_equal(model.predict(Z), np.where(scores > threshold, 1, -1))
    model.intercept_ += 2
    assert_allclose(model.decision_function(Z), scores - threshold + 2)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
def test_a_change_that_predict_would_miss_is_refused(layout):
    model = gpusvm.SVC(kernel="linear").fit(layout(X), y)
    for name in ("support_vectors_", "coef_"):
        matrix = getattr(model, name)
        with pytest.raises(ValueError, match="read-only"):
            matrix *= 2
        with pytest.raises(AttributeError):
            setattr(model, name, matrix)
