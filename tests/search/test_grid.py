"""The searches against scikit-learn's, over its own SVMs."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from scipy import sparse, stats
from sklearn import model_selection as theirs
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler, TargetEncoder

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.cli import main
from tests.search.helpers import SCORE_ERROR, TOL, assert_same_scores, blobs, curve, twin

GRID = {"C": [0.3, 10], "gamma": ["scale", 0.3]}
PIPED_GRID = {f"svc__{name}": values for name, values in GRID.items()}


def compare(estimator, grid, X, y, fit=None, reference=None, **options):
    options = {"cv": 3, "return_train_score": True, **options}
    ours = gpusvm.GridSearchCV(estimator, grid, **options).fit(X, y, **fit or {})
    reference = twin(estimator) if reference is None else reference
    expected = theirs.GridSearchCV(reference, grid, **options).fit(X, y, **fit or {})
    assert_same_scores(ours.cv_results_, expected.cv_results_)
    assert ours.cv_results_["params"] == expected.cv_results_["params"]
    assert getattr(ours, "best_params_", None) == getattr(expected, "best_params_", None)
    return ours, expected


@pytest.mark.parametrize(
    ("estimator", "grid", "data"),
    [
        (SVC, GRID, blobs(60)),
        (NuSVC, {"nu": [0.3, 0.5]}, blobs(60, classes=3)),
        (SVR, {"C": [0.3, 2], "epsilon": [0.3]}, curve(45)),
        (NuSVR, {"nu": [0.2, 0.6]}, curve(45)),
    ],
)
def test_each_estimator_is_searched_in_one_batch(estimator, grid, data, device, all_batched, trace):
    ours, expected = compare(estimator(tol=TOL, device=device), grid, *data)
    assert len(trace.of("batch")[:-1]) == 1
    assert ours.cv_results_["converged"].all()
    assert ours.best_estimator_.device_.startswith(device)
    assert ours.score(*data) == pytest.approx(expected.score(*data), abs=SCORE_ERROR)


def test_one_class(device, all_batched):
    X, y = blobs(60)
    estimator = OneClassSVM(tol=TOL, device=device)
    compare(estimator, {"nu": [0.1, 0.4]}, X, 2 * y - 1, scoring="roc_auc", return_train_score=False)


@pytest.mark.parametrize("classes", [3, 9])
@pytest.mark.parametrize("width", [4, 150])
def test_many_classes_narrow_and_wide(classes, width, all_batched):
    X, y = blobs(200, classes, width)
    compare(SVC(tol=TOL), GRID, X, np.array(list("abcdefghi"))[y], scoring="balanced_accuracy")


def test_grids_of_kernels_and_tolerances(all_batched):
    grid = [{"kernel": ["linear", "rbf"], "tol": [TOL, TOL / 10]}, {"kernel": ["poly"], "degree": [2, 3]}]
    compare(SVC(tol=TOL), grid, *blobs())


def test_gamma_and_class_weights_come_from_each_training_fold(all_batched):
    X, y = blobs(classes=2)
    order = np.argsort(y + np.random.default_rng(0).normal(0, 0.7, len(y)))  # folds differ in their classes
    X, y = X[order] * np.repeat([1, 1, 8], 40)[:, None], y[order]  # and in their variance
    estimator, cv = SVC(class_weight="balanced", tol=TOL), theirs.KFold(3)
    np.testing.assert_allclose(
        gpusvm.cross_val_predict(estimator, X, y, cv=cv, method="decision_function"),
        theirs.cross_val_predict(twin(estimator), X, y, cv=cv, method="decision_function"),
        atol=1e-4,
    )


def test_a_scaler_with_group_folds_and_weights(device, all_batched, trace):
    X, y = blobs(60)
    fit = {"groups": np.arange(60) % 7, "svc__sample_weight": np.linspace(0.2, 3, 60)}
    pipeline = make_pipeline(StandardScaler(), SVC(tol=TOL, device=device))
    compare(pipeline, PIPED_GRID, X, y, fit, cv=theirs.GroupKFold(3))
    assert trace.counts("batch")[:-1] == [12]


def test_earlier_steps_are_fitted_once_for_each_fold_and_setting(all_batched, monkeypatch):
    fitted, fit = [], SelectKBest.fit
    X, y = blobs(width=6)
    pipeline = Pipeline([("scale", "passthrough"), ("pick", SelectKBest()), ("svc", SVC(tol=TOL))])
    grid = {"scale": [MinMaxScaler(), "passthrough"], "pick__k": [2, 4], **PIPED_GRID}
    compare(pipeline, grid, X, y)
    monkeypatch.setattr(SelectKBest, "fit", lambda self, X, y: fitted.append(len(X)) or fit(self, X, y))
    gpusvm.GridSearchCV(pipeline, grid, cv=3, refit=False).fit(X, y)
    assert fitted == [80] * 12


def test_a_step_whose_fit_transform_differs_from_transform(all_batched):
    X, y = blobs()
    try:
        encoder = TargetEncoder(cv=theirs.KFold(3)).fit(X, y)
    except ValueError:  # older versions take only a number of folds
        encoder = TargetEncoder(cv=3, shuffle=False)
    compare(make_pipeline(encoder, SVC(tol=TOL)), {"svc__C": [1, 5]}, np.round(X), y)


@pytest.mark.parametrize("transform_input", [None, ["X_val"]])
def test_a_pipeline_batches_whatever_it_would_do_to_metadata(transform_input, all_batched, trace):
    """The default of `transform_input` has changed between scikit-learn's versions."""
    pipeline = make_pipeline(StandardScaler(), SVC(tol=TOL)).set_params(transform_input=transform_input)
    with sklearn.config_context(enable_metadata_routing=True):
        compare(pipeline, PIPED_GRID, *blobs())
    assert trace.counts("batch")[:-1] == [12]


def scaling_targets(regressor):
    return TransformedTargetRegressor(regressor, transformer=StandardScaler())


WRAPPERS = {
    "regressor__": scaling_targets,
    "regressor__svr__": lambda svr: scaling_targets(make_pipeline(MinMaxScaler(), svr)),
    "last__regressor__": lambda svr: Pipeline([("scale", MinMaxScaler()), ("last", scaling_targets(svr))]),
    "pipeline__svr__": lambda svr: make_pipeline(MinMaxScaler(), make_pipeline(svr)),
}


@pytest.mark.parametrize("prefix", WRAPPERS)
@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X + 0.1, y)], ids=["r2", "own"])
def test_transformed_targets_and_nested_pipelines(prefix, scoring, all_batched, trace):
    X, y = curve(45)
    ours, reference = (WRAPPERS[prefix](svr) for svr in (SVR(tol=TOL), twin(SVR(tol=TOL))))
    fit = {prefix.replace("regressor__", "") + "sample_weight": np.linspace(0.2, 3, 45)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The scoring .* does not support sample_weight")
        compare(ours, {f"{prefix}C": [0.3, 3]}, X, 30 * y + 500, fit, reference, scoring=scoring)
    assert trace.counts("batch")[:-1] == [6]


def test_the_transform_of_the_targets_can_be_searched(device, all_batched):
    X, y = curve(45)
    grid = {"transformer": [StandardScaler(), MinMaxScaler()], "regressor__C": [1, 3]}
    ours = scaling_targets(SVR(tol=TOL, device=device))
    compare(ours, grid, X, 30 * y + 500, reference=scaling_targets(twin(ours.regressor)))
    fold = gpusvm.cross_validate(ours, X, 30 * y, cv=[(range(30), range(30, 45))], return_estimator=True)
    refitted = clone(fold["estimator"][0]).fit(X[:30], 30 * y[:30])
    np.testing.assert_allclose(fold["estimator"][0].predict(X), refitted.predict(X), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 9])
def test_data_frames(classes, all_batched):
    X, y = blobs(200, classes)
    X, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(y, index=np.arange(200)[::-1])
    ours, _ = compare(SVC(tol=TOL), GRID, X, y)
    assert list(ours.feature_names_in_) == list("abcd")
    compare(make_pipeline(StandardScaler().set_output(transform="pandas"), SVC(tol=TOL)), PIPED_GRID, X, y)


def test_a_model_that_was_trained_on_a_table_file(tmp_path, monkeypatch, all_batched):
    monkeypatch.chdir(tmp_path)
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.assign(label=y).to_csv("table.csv", index=False)
    assert CliRunner().invoke(main, ["train", "table.csv", "--tol", str(TOL)]).exit_code == 0
    compare(gpusvm.load("table.gpusvm"), GRID, frame, y, reference=twin(SVC(tol=TOL)))


def test_sparse_data(all_batched):
    X, y = blobs(width=2000)
    X = sparse.csr_matrix(X * (np.random.default_rng(0).random(X.shape) < 0.02))
    compare(SVC(tol=TOL), {"C": [1, 10]}, X, y)
    compare(make_pipeline(MaxAbsScaler(), SVC(tol=TOL)), {"svc__C": [1, 10]}, X, y)


@pytest.mark.parametrize("classes", [2, 9])
def test_a_precomputed_kernel(classes, all_batched):
    X, y = blobs(200, classes)
    cv = theirs.StratifiedShuffleSplit(3, test_size=0.3, random_state=0)
    compare(SVC(kernel="precomputed", tol=TOL), {"C": [0.03, 0.3]}, X @ X.T, y, cv=cv)


def test_several_scorers_with_weights(all_batched):
    weights = np.random.default_rng(0).uniform(0.1, 3, 120)
    scoring = ["accuracy", "f1", "roc_auc"]
    ours, _ = compare(SVC(tol=TOL), GRID, *blobs(), {"sample_weight": weights}, scoring=scoring, refit="f1")
    assert list(ours.scorer_) == scoring


def test_a_scorer_that_inspects_the_model_and_predicts_other_rows(all_batched):
    X, y = blobs()

    def scorer(pipeline, X_test, y_test):
        return {"shifted": pipeline.score(X + 1, y), "first": float(pipeline[-1].support_[0])}

    cv = theirs.ShuffleSplit(3, random_state=0)
    compare(
        make_pipeline(StandardScaler(), SVC(tol=TOL)),
        PIPED_GRID,
        X,
        y,
        scoring=scorer,
        refit="shifted",
        cv=cv,
    )


@pytest.mark.parametrize("scheme", ["ovo", "ovr", "dag", "ecoc"])
def test_probabilities_and_schemes_match_lone_fits(scheme, all_batched):
    estimator, scoring = SVC(probability=True, multiclass=scheme, tol=TOL), ["neg_log_loss", "accuracy"]
    compare(estimator, {"C": [1, 5]}, *blobs(classes=3), reference=estimator, scoring=scoring, refit=False)


def test_several_targets_match_lone_fits(all_batched):
    X, y = curve()
    targets = np.column_stack([y, X[:, 2], -y])
    compare(SVR(tol=TOL), {"C": [1, 5]}, X, targets, reference=SVR(tol=TOL))
    compare(SVC(tol=TOL), {"C": [1, 5]}, X, (targets > 0).astype(int), reference=SVC(tol=TOL))


def test_randomized_search_draws_the_same_points(all_batched):
    X, y = blobs()
    space, options = {"C": stats.loguniform(0.1, 10), "gamma": [0.01, 0.1]}, {"n_iter": 5, "random_state": 3}
    ours = gpusvm.RandomizedSearchCV(SVC(tol=TOL), space, **options).fit(X, y)
    expected = theirs.RandomizedSearchCV(twin(ours.estimator), space, **options).fit(X, y)
    assert_same_scores(ours.cv_results_, expected.cv_results_)
    assert ours.best_params_ == expected.best_params_
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), expected.predict(X))


@pytest.mark.parametrize("outer", [gpusvm.cross_val_score, theirs.cross_val_score])
def test_a_search_nests_in_a_cross_validation(outer):
    X, y = blobs()
    expected = theirs.cross_val_score(theirs.GridSearchCV(twin(SVC(tol=TOL)), GRID, cv=3), X, y, cv=3)
    scores = outer(gpusvm.GridSearchCV(SVC(tol=TOL), GRID, cv=3), X, y, cv=3)
    np.testing.assert_allclose(scores, expected, atol=SCORE_ERROR)


def test_routed_metadata():
    X, y = blobs()
    fit = {"sample_weight": np.linspace(0.1, 3, 120), "groups": np.arange(120) % 5}
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        ours, reference = (
            svm.set_fit_request(sample_weight=True) for svm in (SVC(tol=TOL), twin(SVC(tol=TOL)))
        )
        compare(ours, GRID, X, y, fit, reference, scoring=scorer, cv=theirs.GroupKFold(3))


def test_failed_fits_get_the_error_score():
    X, y = blobs()
    estimator, grid = NuSVC(tol=TOL), {"nu": [0.4, 0.99, 7]}  # feasible, infeasible and invalid
    with pytest.warns(FitFailedWarning, match="6 fits failed out of a total of 9"):
        ours, _ = compare(estimator, grid, X, y, error_score=-1)
    assert ours.cv_results_["converged"].tolist() == [True, False, False]
    with pytest.raises(ValueError, match="infeasible"):
        gpusvm.GridSearchCV(estimator, {"nu": [0.4, 0.99]}, error_score="raise").fit(X, y)
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match=r"(?s)All the 2 fits failed.*NaN"):
        gpusvm.GridSearchCV(estimator, {}, cv=[(range(60), range(60, 120))] * 2).fit(X, y)


@pytest.mark.filterwarnings("ignore:One or more of the test scores", "ignore:Fits run one at a time")
@pytest.mark.parametrize(
    "bad", [{"C": [np.inf], "gamma": [0.0]}, {"kernel": ["poly"], "gamma": [1e200, 0.1]}]
)
def test_a_problem_with_no_solution_spoils_no_other(bad):
    X, y = blobs()
    with pytest.warns(FitFailedWarning, match="3 fits failed"):
        search = gpusvm.GridSearchCV(SVC(tol=TOL), [bad, {"C": [1]}], cv=3).fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert np.isnan(scores).tolist() == [True] + [False] * (len(scores) - 1)
    assert scores[-1] == pytest.approx(theirs.cross_val_score(twin(SVC(tol=TOL)), X, y, cv=3).mean())


def test_a_fit_that_ends_on_a_limit_is_flagged(all_batched):
    X, y = blobs()
    search = gpusvm.GridSearchCV(SVC(), {"max_iter": [3, -1]}, cv=3, refit=False)
    with pytest.warns(ConvergenceWarning, match="3 at the step limit"):
        search.fit(X, y)
    assert search.cv_results_["converged"].tolist() == [False, True]
    with pytest.warns(ConvergenceWarning):
        lone = theirs.cross_val_score(SVC(max_iter=3), X, y, cv=3)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(lone.mean())


def test_a_best_value_on_the_edge_is_pointed_out(capsys):
    X, y = blobs()
    grid = {"C": [1e-4, 1e-3, 1], "gamma": [1e-7, 0.1, 1e4]}
    assert gpusvm.GridSearchCV(SVC(), grid, verbose=1).fit(X, y).best_on_edge_ == {"C": "highest"}
    assert "The best C is the highest" in capsys.readouterr().out


def test_no_edge_where_going_further_is_impossible_or_gains_nothing():
    X, y = blobs()
    level = gpusvm.GridSearchCV(SVC(), {"C": [1, 10, 100]}).fit(X + 50 * y[:, None], y)
    assert (level.best_params_, level.best_on_edge_) == ({"C": 1}, {})
    ends = gpusvm.GridSearchCV(NuSVR(), {"nu": [0.01, 0.02, 1]}).fit(*curve())
    assert (ends.best_params_, ends.best_on_edge_) == ({"nu": 1}, {})


def test_refit_chooses_among_several_metrics(all_batched):
    X, y = blobs()
    scoring = {"plain": "accuracy", "area": get_scorer("roc_auc")}
    compare(SVC(tol=TOL), GRID, X, y, scoring=scoring, refit=lambda table: table["mean_test_area"].argmin())
    with pytest.raises(ValueError, match=r"refit must be set to a scorer key \(plain, area\)"):
        gpusvm.GridSearchCV(SVC(), GRID, scoring=scoring).fit(X, y)
    with pytest.raises(IndexError, match="refit returned -1"):
        gpusvm.GridSearchCV(SVC(), GRID, refit=lambda table: -1).fit(X, y)


def test_absurd_searches_are_refused_before_any_work():
    X, y = blobs()
    values = np.arange(1, 100_001)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        gpusvm.GridSearchCV(SVC(), dict.fromkeys(["C", "gamma", "coef0", "tol"], values)).fit(X, y)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        gpusvm.RandomizedSearchCV(SVC(), {"C": stats.loguniform(1, 2)}, n_iter=10**12).fit(X, y)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        gpusvm.permutation_test_score(SVC(), X, y, n_permutations=10**12)
