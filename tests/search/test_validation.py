"""The cross-validation functions against scikit-learn's."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as theirs
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, OneClassSVM
from tests.search.helpers import SCORE_ERROR, TOL, assert_same_scores, blobs, curve, twin


@pytest.mark.parametrize(
    "name",
    [
        "GridSearchCV", "RandomizedSearchCV", "cross_validate", "cross_val_score", "cross_val_predict",
        "permutation_test_score",
    ],
)  # fmt: skip
def test_signatures(name):
    ours, expected = (
        [
            (p.name, p.kind, repr(p.default))
            for p in inspect.signature(getattr(module, name)).parameters.values()
            if p.name != "fit_params"  # deprecated in the oldest scikit-learn
        ]
        for module in (gpusvm, theirs)
    )
    assert ours == expected


def test_cross_validate(device, all_batched):
    X, y = blobs(60, classes=3)
    estimator = SVC(tol=TOL, device=device)
    options = {
        "groups": np.arange(60) % 3,
        "cv": theirs.LeaveOneGroupOut(),
        "scoring": ["accuracy", "f1_macro"],
        "params": {"sample_weight": np.linspace(0.5, 2, 60)},
        "return_train_score": True,
        "return_indices": True,
    }
    ours = gpusvm.cross_validate(estimator, X, y, **options)
    expected = theirs.cross_validate(twin(estimator), X, y, **options)
    assert_same_scores(ours, expected)
    np.testing.assert_equal(ours["indices"], expected["indices"])
    assert ours["converged"].all()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_returned_estimators_are_those_of_their_folds(kernel, all_batched):
    X, y = blobs(classes=3)
    X = X @ X.T / 10 if kernel == "precomputed" else pd.DataFrame(X + 5, columns=list("abcd"))
    estimator = SVC(kernel=kernel, C=0.3, tol=TOL)
    options = {"cv": theirs.ShuffleSplit(2, random_state=0), "return_estimator": True}
    ours, expected = (
        gpusvm.cross_validate(estimator, X, y, **options),
        theirs.cross_validate(twin(estimator), X, y, **options),
    )
    assert_same_scores(ours, expected)
    for model, reference in zip(ours["estimator"], expected["estimator"], strict=True):
        assert (model.shape_fit_, model.n_features_in_) == (reference.shape_fit_, reference.n_features_in_)
        assert hasattr(model, "feature_names_in_") == hasattr(reference, "feature_names_in_")
        np.testing.assert_array_equal(model.support_, reference.support_)
        np.testing.assert_allclose(model.intercept_, reference.intercept_, atol=1e-3)


@pytest.mark.parametrize(
    ("estimator", "data", "method"),
    [
        (SVC(tol=TOL), blobs(classes=3), "predict"),
        (SVC(tol=TOL), blobs(classes=3), "decision_function"),
        (make_pipeline(StandardScaler(), SVR(tol=TOL)), curve(), "predict"),
        (OneClassSVM(tol=TOL), blobs()[:1], "decision_function"),
    ],
)
def test_cross_val_predict(estimator, data, method, all_batched):
    options = {"cv": theirs.KFold(4, shuffle=True, random_state=0), "method": method}
    np.testing.assert_allclose(
        gpusvm.cross_val_predict(estimator, *data, **options),
        theirs.cross_val_predict(twin(estimator), *data, **options),
        atol=1e-4,
    )


def test_a_fold_that_lacks_a_class_gives_it_no_chance(all_batched):
    X, y = blobs(classes=3)
    y[:4] = -1
    estimator, options = SVC(probability=True, tol=TOL), {"cv": theirs.KFold(3), "method": "predict_proba"}
    with pytest.warns(RuntimeWarning, match="Number of classes in training fold"):
        ours, lone = (module.cross_val_predict(estimator, X, y, **options) for module in (gpusvm, theirs))
    assert not ours[:40, 0].any()
    np.testing.assert_allclose(ours, lone, atol=1e-4)


def test_bad_arguments():
    with pytest.raises(ValueError, match="only works for partitions"):
        gpusvm.cross_val_predict(SVC(), *blobs(), cv=theirs.ShuffleSplit(2))
    with pytest.raises(ValueError, match="'n_permutations' parameter"):
        gpusvm.permutation_test_score(SVC(), *blobs(), n_permutations=0)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 4])
def test_permutations_of_wide_data(groups, all_batched, trace):
    X, y = blobs(40, width=500)
    estimator, cv = SVC(kernel="linear", tol=TOL), 4 if groups is None else theirs.GroupKFold(4)
    ours = gpusvm.permutation_test_score(estimator, X, y, groups=groups, cv=cv, n_permutations=20)
    expected = theirs.permutation_test_score(twin(estimator), X, y, groups=groups, cv=cv, n_permutations=20)
    np.testing.assert_allclose(np.hstack(ours), np.hstack(expected), atol=SCORE_ERROR)
    assert trace.counts("batch") == [84]


def test_permutations_of_a_pipeline(device, all_batched):
    pipeline = make_pipeline(StandardScaler(), SVC(tol=TOL, device=device))
    options = {"cv": 2, "n_permutations": 4, "scoring": "roc_auc", "random_state": 5}
    np.testing.assert_allclose(
        np.hstack(gpusvm.permutation_test_score(pipeline, *blobs(50), **options)),
        np.hstack(theirs.permutation_test_score(twin(pipeline), *blobs(50), **options)),
        atol=SCORE_ERROR,
    )


def test_another_model_is_left_to_scikit_learn():
    ours, expected = (module.cross_validate(LogisticRegression(), *blobs()) for module in (gpusvm, theirs))
    assert_same_scores(ours, expected, error=0)


def test_class_weights_keep_their_classes_when_scores_are_predicted(all_batched):
    """scikit-learn numbers the labels first, and so moves the weight of class 1 to class 2."""
    X, y = blobs(classes=3)
    options = {"cv": 3, "method": "decision_function"}
    np.testing.assert_allclose(
        gpusvm.cross_val_predict(SVC(class_weight={1: 9}, tol=TOL), X, y + 1, **options),
        theirs.cross_val_predict(twin(SVC(class_weight={0: 9}, tol=TOL)), X, y, **options),
        atol=1e-3,
    )
