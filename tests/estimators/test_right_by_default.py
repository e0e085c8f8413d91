"""Inputs on which a plausible implementation is silently wrong, or wastes the user's time."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_info, threadpool_limits

import gpusvm
from gpusvm import SVC, SVR, OneClassSVM
from tests import reference
from tests.solver.helpers import clusters

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FRONTIERS = {
    "corners": (np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (10, 1)), 0.1),
    "bits": (np.random.default_rng(0).integers(2, size=(300, 6)).astype(float), 0.01),
    "identical": (np.full((20, 3), 7.0), 0.5),
    "normal": (reference.noisy_halves(200, 8)[0] + 3, 0.05),
}


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("data", FRONTIERS)
def test_one_class_flags_at_most_a_share_nu(data, kernel, device):
    X, nu = FRONTIERS[data]
    X = X + (kernel != "rbf")  # a row at the origin has no frontier to lie on
    model = OneClassSVM(nu=nu, kernel=kernel, device=device).fit(X)
    assert (model.predict(X) == -1).mean() <= nu
    assert_array_equal(model.to_sklearn().predict(X), model.predict(X))


def test_a_one_class_export_agrees_on_the_frontier(tmp_path):
    svmutil = pytest.importorskip("libsvm.svmutil")
    from click.testing import CliRunner

    from gpusvm.cli import main

    X, nu = FRONTIERS["bits"]
    model = OneClassSVM(nu=nu).fit(X)
    gpusvm.save(model, tmp_path / "m.gpusvm")
    for kind in ("libsvm", "onnx"):
        command = ["export", str(tmp_path / "m.gpusvm"), "--format", kind, "-o", str(tmp_path / f"m.{kind}")]
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    by_libsvm = svmutil.svm_predict([], X, svmutil.svm_load_model(str(tmp_path / "m.libsvm")), "-q")[0]
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    by_onnx = session.run(None, {session.get_inputs()[0].name: X})[0]
    assert_array_equal(by_libsvm, model.predict(X))
    assert_array_equal(by_onnx.ravel(), model.predict(X))


@pytest.mark.parametrize(("classes", "scheme"), [(2, "ovo"), (3, "ovo"), (3, "ovr"), (3, "ecoc")])
def test_a_threshold_moves_predictions_only(classes, scheme, tmp_path):
    X, y = clusters(120, 3, classes)
    model = SVC(probability=True, multiclass=scheme).fit(X, y)
    chances, predictions = model.predict_proba(X), model.predict(X)
    model.intercept_ = model.intercept_ + np.linspace(1, 0, len(model.intercept_))
    gpusvm.save(model, tmp_path / "moved.gpusvm")
    for moved in (model, gpusvm.load(tmp_path / "moved.gpusvm")):
        assert_allclose(moved.predict_proba(X), chances, atol=1e-12)
        assert (moved.predict(X) != predictions).any()


@pytest.mark.parametrize("dtype", [int, float])
def test_prices_are_not_taken_for_classes(dtype):
    random = np.random.default_rng(0)
    X, prices = random.normal(size=(2000, 2)), 100 * random.integers(150, 5000, 2000)
    with pytest.raises(ValueError, match=r"looks like a quantity.*SVR"):
        SVC().fit(X, prices.astype(dtype))


def test_many_numbered_classes_are_classes():
    X, y = clusters(400, 2, 260, spread=30)  # 120 of them have one row
    assert len(SVC().fit(X, y).classes_) == len(SVC().fit(X, (1000 * y).astype(str)).classes_) == 260


def test_outliers_do_not_cast_doubt_on_a_sound_model():
    X = np.random.default_rng(0).standard_cauchy((5000, 8))
    X, y = scale(X), X[:, :2].sum(axis=1) > 0
    model = SVC(kernel="poly").fit(X, y)
    assert model.ending_ == "converged"


@pytest.mark.parametrize("unit", [2.0**-10, 2.0**28])
@pytest.mark.parametrize("kind", [SVR, gpusvm.NuSVR])
def test_regression_in_other_units_is_the_same_job(kind, unit, device):
    X, _ = reference.noisy_halves(300)
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    plain = kind(device=device).fit(X, y)
    tube = {"epsilon": 0.1 * unit} if kind is SVR else {}
    scaled = kind(C=unit, tol=1e-3 * unit, device=device, **tube).fit(X, unit * y)
    assert scaled.n_iter_ == plain.n_iter_
    assert_allclose(scaled.predict(X) / unit, plain.predict(X), atol=1e-12)


def test_probabilities_are_coupled_on_one_thread(monkeypatch):
    X, y = clusters(60, 2, 3)
    model, seen = SVC(probability=True).fit(X, y), set()

    def solve(*arguments, original=np.linalg.solve):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return original(*arguments)

    monkeypatch.setattr(np.linalg, "solve", solve)
    with threadpool_limits(2):
        model.predict_proba(X)
    assert seen == {1}


@pytest.mark.parametrize("density", [0.0005, 0.01])
def test_a_sparse_linear_model_converts_its_weights_once(density, monkeypatch):
    X = sparse.random_array((60, 60_000), density=density, rng=0, format="csr")
    model = SVC(kernel="linear", multiclass="ovr", device="cpu").fit(X, np.arange(60) % 6)
    expected, row = (X[:1] @ model.coef_.T).toarray() + model.intercept_, X[:1]
    model.predict(row)
    monkeypatch.delattr(sparse.csc_array.__mro__[1], "tocsr")
    monkeypatch.setattr(sparse.csc_array, "tocsr", None, raising=False)
    assert_allclose(model.decision_function(row), expected)


@pytest.mark.parametrize("place", range(3))
def test_masked_values_are_refused(place):
    arguments = [*reference.noisy_halves(20), np.ones(20)]
    arguments[place] = np.ma.masked_array(arguments[place], mask=False)
    SVC().fit(*arguments)
    arguments[place][3] = np.ma.masked
    with pytest.raises(ValueError, match="masked values"):
        SVC().fit(*arguments)


@pytest.mark.parametrize(("kind", "unit"), [("SVR", 1e5), ("SVR", 1e-3), ("NuSVR", 1e5)])
def test_defaults_that_give_a_constant_model_are_named_with_a_cure(kind, unit):
    X, _ = reference.noisy_halves(300)
    y = unit * (np.sin(2 * X[:, 0]) + X[:, 1] + 5)
    with pytest.warns(UserWarning, match="nearly constant") as caught:
        assert getattr(gpusvm, kind)().fit(X, y).score(X, y) < 0.1
    cure = {name: float(value) for name, value in re.findall(r"(\w+)=([\d.e+-]+\d)", str(caught[0].message))}
    with warnings.catch_warnings(action="error"):
        assert getattr(gpusvm, kind)(**cure).fit(X, y).score(X, y) > 0.9
        getattr(gpusvm, kind)().fit(X, np.random.default_rng(0).standard_normal(300))  # no fault of the units


def test_the_precision_floor_names_a_tol_that_can_be_certified():
    X, y = reference.noisy_halves()
    with pytest.warns(ConvergenceWarning, match="precision floor") as caught:
        SVC(tol=1e-15).fit(X, y)
    assert "Scaler" not in (message := str(caught[0].message))
    assert SVC(tol=float(re.search(r"set tol=(\S+)\.", message)[1])).fit(X, y).ending_ == "converged"
    with pytest.warns(ConvergenceWarning, match="StandardScaler"):
        SVC(tol=1e-15).fit(1000 * X, y)
