"""LinearSVC and LinearSVR against LIBLINEAR, and against their objectives written out in NumPy."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import LinearSVC, LinearSVR
from tests.devices import ForeignArray

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 6)) * (RANDOM.random((150, 6)) < 0.7)
VALUES = X @ [2, -1, 0.5, 0, 0, 0] + 1 + RANDOM.normal(size=150)
CLASSES = np.digitize(VALUES, [0, 2.5])
LABELS = np.column_stack([VALUES > 0, X[:, 3] > 0]).astype(int)
WEIGHTS = RANDOM.integers(0, 4, 150) * (1.0 + CLASSES)
# With empty columns, so that it stays sparse.
WIDE = sparse.hstack([X, sparse.random(150, 1000, 0.005, random_state=0)], "csr")

PROBLEMS = {
    "squared hinge": (LinearSVC, {}),
    "hinge": (LinearSVC, {"loss": "hinge"}),
    "l1": (LinearSVC, {"penalty": "l1"}),
    "epsilon": (LinearSVR, {"epsilon": 0.2}),
    "squared epsilon": (LinearSVR, {"epsilon": 0.2, "loss": "squared_epsilon_insensitive"}),
}
each_problem = pytest.mark.parametrize(("kind", "parameters"), PROBLEMS.values(), ids=PROBLEMS)


def target_of(kind):
    return CLASSES if kind is LinearSVC else VALUES


def objectives(model, data, y, weights=1.0):
    """Of each output, for ours or scikit-learn's."""
    w, b = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    values = data @ w.T + b
    if is_classifier(model):
        sides = np.where(y[:, None] == model.classes_[-len(w) :], 1, -1)
        losses = np.maximum(1 - sides * values, 0)
    else:
        losses = np.maximum(np.abs(values - y[:, None]) - model.epsilon, 0)
    w = np.column_stack([w, np.broadcast_to(b / model.intercept_scaling, len(w))])
    penalty = np.abs(w) if getattr(model, "penalty", "") == "l1" else w**2 / 2
    costs = model.C * np.broadcast_to(weights, len(y))
    return penalty.sum(axis=1) + costs @ losses ** (1 + model.loss.startswith("squared"))


def liblinear(kind, **parameters):
    return getattr(svm, kind.__name__)(tol=1e-9, max_iter=1_000_000, random_state=0, **parameters)


@pytest.mark.parametrize("kind", [LinearSVC, LinearSVR])
def test_the_parameters_are_scikit_learns_and_a_few_more(kind):
    ours, theirs = (inspect.signature(k).parameters for k in (kind, getattr(svm, kind.__name__)))
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(theirs)] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]
    decisions = {"probability", "threshold", "pos_label"} if "penalty" in ours else {"intervals"}
    assert set(ours) - set(theirs) - decisions == {"device", "max_time", "memory_limit", "n_jobs"}


@each_problem
@pytest.mark.parametrize(
    ("data", "weights", "intercept"),
    [
        (X, None, {}),
        (X, WEIGHTS, {"fit_intercept": False}),
        (WIDE, WEIGHTS, {"intercept_scaling": 3}),
        (WIDE, None, {"fit_intercept": False}),
    ],
    ids=["dense", "weights, no intercept", "sparse, weights, scaling", "sparse, no intercept"],
)
def test_the_optimum_is_liblinears(device, kind, parameters, data, weights, intercept):
    y, parameters = target_of(kind), {"C": 0.3, **parameters, **intercept}
    y = y > 0 if kind is LinearSVC and data is WIDE else y
    ours = kind(tol=1e-9, device=device, **parameters).fit(data, y, weights)
    theirs = liblinear(kind, **parameters).fit(data, y, weights)
    found, best = (objectives(m, data, y, 1.0 if weights is None else weights) for m in (ours, theirs))
    np.testing.assert_allclose(found, best, rtol=1e-7)
    np.testing.assert_allclose(ours.primal_objective_, found, rtol=1e-10)
    assert (ours.dual_objective_ <= best * (1 + 1e-12)).all()
    assert ours.ending_ == "converged" and ours.duality_gap_ <= 1e-9 * found.max()
    for name in ("coef_", "intercept_", "n_iter_"):
        assert type(getattr(ours, name)) is type(getattr(theirs, name))
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    answer = "decision_function" if kind is LinearSVC else "predict"
    np.testing.assert_allclose(getattr(ours, answer)(data), getattr(theirs, answer)(data), atol=2e-3)


@pytest.mark.parametrize("y", [CLASSES, CLASSES > 1], ids=["three", "two"])
def test_class_weights_count_as_in_liblinear(device, y):
    given = {"class_weight": {0: 5, 1: 0.3}}
    ours = LinearSVC(tol=1e-10, device=device, **given).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.coef_, liblinear(LinearSVC, **given).fit(X, y, WEIGHTS).coef_, atol=1e-4)

    totals = np.bincount(y, WEIGHTS)
    theirs = liblinear(LinearSVC, class_weight=dict(enumerate(totals.mean() / totals))).fit(X, y, WEIGHTS)
    ours.set_params(class_weight="balanced").fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


def test_a_class_with_no_weight_is_never_predicted():
    model = LinearSVC(class_weight="balanced").fit(X, CLASSES, CLASSES != 1)
    assert set(model.predict(10 * X)) == {0, 2}
    np.testing.assert_array_equal(model.to_sklearn().predict(10 * X), model.predict(10 * X))


def test_a_decision_value_of_zero_is_for_the_first_class(tmp_path):
    gpusvm.save(model := LinearSVC(fit_intercept=False).fit(X, CLASSES > 0), tmp_path / "model")
    for each in (model, gpusvm.load(tmp_path / "model"), model.to_sklearn()):
        assert each.predict(0 * X[:1]).tolist() == [False]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC(multi_class="crammer_singer"), "crammer_singer"),
        (LinearSVC("l1", "hinge"), "Use loss='squared_hinge'"),
        (LinearSVC("l1", dual=True), "when dual=True"),
        (LinearSVC(loss="hinge", dual=False), "when dual=False"),
        (LinearSVR(dual=False), "when dual=False"),
        (LinearSVR(epsilon=-1), "epsilon"),
        (LinearSVC(C=np.inf), "'C'"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, CLASSES)


@pytest.mark.parametrize("kind", [LinearSVC, LinearSVR])
def test_the_model_is_its_weights_alone(kind):
    model = kind().fit(X, target_of(kind))
    assert not [name for name in dir(model) if "support" in name or name in ("dual_coef_", "gamma_")]
    assert model.model_.expansion.vectors.size == model.coef_.size
    assert model.history_["objective"][-1] == pytest.approx(model.dual_objective_.sum(), rel=1e-3)


@pytest.mark.parametrize("how", ["fitted", "pickled", "loaded"])
def test_predictions_see_changes_to_the_weights(how, tmp_path):
    gpusvm.save(model := LinearSVC().fit(X, CLASSES), tmp_path / "model")
    model = {"pickled": pickle.loads(pickle.dumps(model)), "loaded": gpusvm.load(tmp_path / "model")}.get(
        how, model
    )
    model.predict(X)
    model.coef_[:, 0], model.intercept_[1] = 0, 7
    w, b = model.coef_.copy(), model.intercept_.copy()
    assert not w[:, 0].any() and b[1] == 7
    np.testing.assert_allclose(model.decision_function(X), X @ w.T + b)
    model.coef_, model.intercept_ = 2 * w, -b
    for form, is_sparse in [(model.sparsify, True), (model.densify, False)]:
        assert sparse.issparse(form().coef_) == is_sparse
        for rows in (X, sparse.csr_array(X)):
            np.testing.assert_allclose(model.decision_function(rows), 2 * X @ w.T - b)
    with pytest.raises(ValueError, match="shape"):
        model.coef_ = w[:2]


def test_sparse_rows_may_be_in_any_order_but_must_be_sound():
    model = LinearSVR(memory_limit="1MB").fit(X, VALUES)
    values, columns = RANDOM.normal(size=120_000), RANDOM.integers(0, 6, 120_000)
    rows = sparse.csr_array((values, columns, np.arange(0, 120_001, 3)), shape=(40_000, 6))
    np.testing.assert_allclose(
        model.predict(rows), rows.toarray() @ model.coef_ + model.intercept_, atol=1e-12
    )
    for name, place, value in [("data", 7, np.nan), ("indices", 7, 6), ("indices", 7, -1), ("indptr", 7, 99)]:
        damaged = rows.copy()
        getattr(damaged, name)[place] = value
        with pytest.raises(ValueError, match=r"NaN|ind"):
            model.predict(damaged)


def test_rows_on_a_gpu_see_changes_to_the_weights(emulator):
    model = LinearSVC(device="cpu").fit(X, CLASSES).set_params(device="cuda")
    for _ in range(2):
        np.testing.assert_allclose(
            model.decision_function(ForeignArray(X)), X @ model.coef_.T + model.intercept_
        )
        model.coef_[:, 0] = 0


def test_hashed_features_have_dense_weights_if_they_fit_and_a_small_file(device, tmp_path):
    hashed = sparse.csr_array((WIDE.data, WIDE.indices * 1000, WIDE.indptr), shape=(150, 1 << 20))
    narrow = LinearSVC(tol=1e-10, device=device).fit(WIDE, CLASSES)
    for limit in (None, "50MB"):
        model = clone(narrow).set_params(memory_limit=limit).fit(hashed, CLASSES)
        assert sparse.issparse(model.coef_) == bool(limit) and model.coef_.shape == (3, 1 << 20)
        np.testing.assert_allclose(model.decision_function(hashed), narrow.decision_function(WIDE), atol=1e-3)
        gpusvm.save(model, tmp_path / "model")
        assert (tmp_path / "model").stat().st_size < 100_000
        loaded = gpusvm.load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.decision_function(hashed), model.decision_function(hashed))


@pytest.mark.parametrize(
    ("kind", "Y"), [(LinearSVC, LABELS), (LinearSVR, np.column_stack([VALUES, X[:, 3] ** 3]))]
)
def test_several_columns_of_y_are_solved_together(device, trace, kind, Y):
    model = kind(tol=1e-10, device=device).fit(X, Y)
    assert trace.counts("batch") == [2] and model.predict(X).shape == Y.shape
    alone = [liblinear(kind).fit(X, y).coef_.ravel() for y in Y.T]
    np.testing.assert_allclose(model.coef_, alone, atol=1e-3)


@pytest.mark.parametrize("y", [CLASSES, CLASSES > 0], ids=["three", "two"])
def test_probabilities_leave_the_weights_as_they_are(device, y):
    plain = LinearSVC(tol=1e-10, device=device).fit(X, y)
    model = clone(plain).set_params(probability=True).fit(X, y)
    chances = model.predict_proba(X)
    assert not hasattr(plain, "predict_proba")
    np.testing.assert_allclose(model.coef_, plain.coef_, atol=1e-4)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    platt = CalibratedClassifierCV(svm.LinearSVC(), ensemble=False).fit(X, y)
    assert log_loss(y, chances) < 1.05 * log_loss(y, platt.predict_proba(X))
    assert (model.classes_[chances.argmax(axis=1)] == model.predict(X)).mean() > 0.9
    with pytest.raises(ValueError, match="cannot hold probabilities"):
        model.to_sklearn()


@each_problem
def test_converting_and_saving_keep_the_answers(kind, parameters, tmp_path):
    model = make_pipeline(StandardScaler(), kind(**parameters)).fit(X, target_of(kind))
    gpusvm.save(model, tmp_path / "model")
    loaded, twin = gpusvm.load(tmp_path / "model"), model[-1].to_sklearn()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded[-1].get_params() == model[-1].get_params()
    assert loaded[-1].duality_gap_ == model[-1].duality_gap_
    assert type(twin) is getattr(svm, kind.__name__) and not np.shares_memory(twin.coef_, model[-1].coef_)
    np.testing.assert_allclose(twin.predict(X), model[-1].predict(X))


@pytest.mark.parametrize(("limit", "ending"), [({"max_iter": 1}, "step"), ({"max_time": 1e-9}, "time")])
def test_a_limit_leaves_a_model_and_a_warning(device, limit, ending):
    with pytest.warns(ConvergenceWarning, match=f"terminated early.*Raise {next(iter(limit))}"):
        model = LinearSVC("l1", device=device, **limit).fit(X, CLASSES)
    assert model.ending_ == f"{ending} limit" and model.n_iter_ <= 1
    assert model.predict(X).shape == CLASSES.shape


@pytest.mark.parametrize(
    ("kind", "grid", "batches"),
    [
        (LinearSVC, {"C": [0.01, 1], "loss": ["hinge", "squared_hinge"]}, [18, 18]),
        (LinearSVC, {"C": [0.03, 1], "penalty": ["l1"], "fit_intercept": [True, False]}, [18, 18]),
        (LinearSVR, {"C": [0.01, 1], "epsilon": [0, 0.5]}, [12]),
    ],
)
def test_classes_folds_and_costs_share_a_batch(device, trace, kind, grid, batches):
    ours, theirs, y = kind(tol=1e-9, device=device), liblinear(kind), target_of(kind)
    if kind is LinearSVR:  # in a pipeline
        ours, theirs = (make_pipeline(StandardScaler(), model) for model in (ours, theirs))
        grid = {f"{kind.__name__.lower()}__{name}": values for name, values in grid.items()}
    found = gpusvm.GridSearchCV(ours, grid, cv=3, refit=False).fit(X, y).cv_results_
    expected = model_selection.GridSearchCV(theirs, grid, cv=3, refit=False).fit(X, y).cv_results_
    assert trace.counts("batch") == batches and found["converged"].all()
    np.testing.assert_allclose(found["mean_test_score"], expected["mean_test_score"], atol=1e-4)


def test_a_batch_gives_the_models_and_probabilities_of_single_fits(device):
    model, y = LinearSVC(tol=1e-10, probability=True, device=device), CLASSES > 0
    ours, theirs = (
        module.cross_val_predict(model, X, y, cv=2, method="predict_proba")
        for module in (gpusvm, model_selection)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    table = gpusvm.cross_validate(model, X, y, cv=2, return_estimator=True, return_indices=True)
    for fitted, rows in zip(table["estimator"], table["indices"]["train"], strict=True):
        np.testing.assert_allclose(fitted.coef_, clone(model).fit(X[rows], y[rows]).coef_, atol=1e-4)


def test_a_scaled_target_with_no_intercept_is_saved(tmp_path):
    model = TransformedTargetRegressor(LinearSVR(fit_intercept=False), transformer=StandardScaler())
    gpusvm.save(model.fit(X, VALUES), tmp_path / "model")
    np.testing.assert_array_equal(gpusvm.load(tmp_path / "model").predict(X), model.predict(X))


def test_a_flat_regression_names_only_the_cost():
    with pytest.warns(UserWarning, match=r"nearly constant.*Set C=[\d.e+]+, or use"):
        LinearSVR().fit(X, 1e5 * VALUES)
