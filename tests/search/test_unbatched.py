"""A search that cannot batch gets the same answer and says why. A bug is never a reason."""

import warnings

import numpy as np
import pytest
import sklearn
from sklearn import model_selection as theirs
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, EfficiencyWarning, FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, NuSVC
from gpusvm.estimators.search import batches, grouping
from gpusvm.estimators.search.grid import GridSearchCV
from gpusvm.estimators.search.journal import Journal
from gpusvm.estimators.search.runner import run_trials
from tests.search.helpers import TOL, assert_same_scores, blobs

X, y = blobs()
BOOTSTRAP = [(np.random.default_rng(seed).integers(80, size=80), np.arange(80, 120)) for seed in (0, 1)]
SKEWED = X @ X.T + np.triu(np.ones((120, 120)))


class OwnPipeline(Pipeline):
    pass


@pytest.mark.parametrize(
    ("estimator", "data", "cv", "reason"),
    [
        (SVC(kernel=lambda A, B: A @ B.T / B.var()), X, 3, "a Python function"),
        (SVC(max_time=60), X, 3, "max_time"),
        (SVC(), X, BOOTSTRAP, "repeats rows"),
        (SVC(kernel="precomputed"), SKEWED, 3, "not symmetric"),
        (make_pipeline(SVC(kernel="precomputed")), X @ X.T, 3, "precomputed inside"),
        (OwnPipeline([("svc", SVC())]), X, 3, "OwnPipeline has its own way"),
        (OneVsRestClassifier(SVC()), X, 3, "OneVsRestClassifier has its own way"),
    ],
)
def test_one_warning_gives_the_reason(estimator, data, cv, reason):
    with pytest.warns(EfficiencyWarning, match=reason) as caught:
        ours = gpusvm.cross_validate(estimator, data, y, cv=cv)
    assert len(caught) == 1
    assert_same_scores(ours, theirs.cross_validate(estimator, data, y, cv=cv), error=0)


def test_routed_metadata_is_a_reason():
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.warns(EfficiencyWarning, match="routed"),
    ):
        gpusvm.cross_val_score(SVC(), X, y, cv=theirs.GroupKFold(2), params={"groups": np.arange(120) % 4})


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_no_warning_where_no_speed_is_lost():
    mixed = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
    grid = {"model": [LogisticRegression(), SVC(tol=TOL)], "model__tol": [TOL, TOL / 10]}
    assert_same_scores(
        *(module.GridSearchCV(mixed, grid).fit(X, y).cv_results_ for module in (gpusvm, theirs))
    )
    gpusvm.cross_val_score(make_pipeline(StandardScaler(), gpusvm.GridSearchCV(SVC(), {"C": [1, 2]})), X, y)
    gpusvm.cross_val_score(SVC(max_time=60), X, y, cv=BOOTSTRAP[:1])
    with pytest.warns(FitFailedWarning):
        gpusvm.GridSearchCV(NuSVC(), {"nu": [0.4, 0.99, 7]}).fit(X, y)


@pytest.mark.parametrize("kind", [ValueError, TypeError, KeyError])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (batches, "solver_for"),
        (batches, "checked_weights"),
        (batches, "HeldOutEstimator"),
        (grouping.np, "split"),
    ],
)
def test_a_planted_bug_is_raised(owner, name, kind, monkeypatch):
    def bug(*_):
        raise kind("planted")

    monkeypatch.setattr(owner, name, bug)
    with warnings.catch_warnings(action="ignore"), pytest.raises(kind, match="planted"):
        gpusvm.cross_val_score(make_pipeline(StandardScaler(), SVC()), X, y, cv=2)


def test_a_batch_that_finds_no_memory_is_fitted_singly(monkeypatch):
    def full(*_):
        raise MemoryError

    expected = gpusvm.cross_validate(SVC(tol=TOL), X, y)
    monkeypatch.setattr(batches, "solver_for", full)
    with pytest.warns(EfficiencyWarning, match="does not fit in memory"):
        assert_same_scores(gpusvm.cross_validate(SVC(tol=TOL), X, y), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, CalibratedClassifierCV])
def test_an_svm_that_stopped_inside_another_estimator_is_flagged(wrapper):
    search = gpusvm.GridSearchCV(wrapper(SVC()), {"estimator__max_iter": [3, -1]}, cv=2, refit=False)
    with pytest.warns(ConvergenceWarning):
        assert search.fit(X, y).cv_results_["converged"].tolist() == [False, True]


@pytest.mark.filterwarnings("ignore:One or more of the .* scores")
def test_a_failed_fit_has_no_ending_and_is_not_journalled(tmp_path):
    path, endings = tmp_path / "journal", []

    class Journalled(GridSearchCV):
        def _run(self, study, trials, count):
            findings = Journal(path, "").run(study, trials, lambda left: run_trials(study, left, count, 1, 0))
            return [endings.append(result["ending"]) or (trial, result) for trial, result in findings]

    for _ in range(2):
        with pytest.warns(FitFailedWarning, match="2 fits failed"):
            search = Journalled(NuSVC(), {"nu": [0.4, 0.99]}, cv=2, return_train_score=True).fit(X, y)
        assert search.cv_results_["converged"].tolist() == [True, False]
    assert endings == [0, 0, None, None] * 2
    assert len(Journal(path, "")) == 2
