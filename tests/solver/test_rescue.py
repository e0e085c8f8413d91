"""The interior-point rescue."""

import numpy as np
import pytest
from scipy import optimize
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, NuSVC
from gpusvm.backends import open_backend
from gpusvm.solver import costs
from gpusvm.solver.interior_point import DenseHessian, FactoredHessian, minimise
from gpusvm.solver.smo import margins, rescue
from tests import reference
from tests.devices import emulated_gpu
from tests.solver.helpers import build, spy


@pytest.mark.parametrize(
    "hessian", [lambda algebra, F: DenseHessian(algebra, F @ F.T), FactoredHessian], ids=["dense", "factor"]
)
@pytest.mark.parametrize("group_count", [1, 2])
@pytest.mark.parametrize("rank", [3, 12])
def test_the_minimum_equals_slsqps(hessian, group_count, rank, device):
    random = np.random.default_rng(rank)
    factor, linear = random.standard_normal((40, rank)), random.standard_normal(40)
    lower, upper = -random.random(40), random.random(40)
    groups = np.eye(group_count)[np.arange(40) % group_count]
    sums = (lower + upper) @ groups / 2

    expected = optimize.minimize(
        lambda x: np.square(x @ factor).sum() / 2 + linear @ x,
        (lower + upper) / 2,
        jac=lambda x: factor @ (x @ factor) + linear,
        bounds=optimize.Bounds(lower, upper),
        constraints=optimize.LinearConstraint(groups.T, sums, sums),
        method="SLSQP",
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x
    with open_backend(device).linear_algebra() as algebra:
        found = minimise(hessian(algebra, factor), linear, lower, upper, groups, sums, 1e-8, lambda: None)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.array_equal(found == lower, expected < lower + 1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["SVC", "SVR", "NuSVR"])
@pytest.mark.parametrize(("kernel", "method"), [("linear", "factored"), ("poly", "dense")])
def test_a_slow_problem_is_rescued(kind, kernel, method, trace):
    X, y = reference.noisy_halves()
    model = build(kind, kernel=kernel, coef0=1.0, C=1e6, device="cpu").fit(X, y)
    assert {event.detail for event in trace.of("rescue")} == {method}
    assert reference.violation(model, X, y) <= 1e-3
    assert np.max(model.n_iter_) < 300_000


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "answer", [lambda lower, upper: (lower + upper) / 2, lambda lower, _: lower * np.nan]
)
def test_a_rescue_that_does_not_lower_the_objective_is_dropped(answer, monkeypatch):
    changed = []

    def watched(self, problem, beta, *others, attempt=rescue.Rescues.attempt):
        before, state = beta.copy(), attempt(self, problem, beta, *others)
        changed.append(not np.array_equal(beta, before))
        return state

    monkeypatch.setattr(rescue.Rescues, "attempt", watched)
    model = SVC(kernel="linear", C=1e6, max_iter=100_000, device="cpu")
    model.fit(*reference.noisy_halves())
    assert changed[0]
    changed.clear()
    monkeypatch.setattr(rescue, "minimise", lambda hessian, linear, lower, upper, *_: answer(lower, upper))
    model.fit(*reference.noisy_halves())
    assert set(changed) == {False}


def one_wide_feature(rows, signal):
    """Two small features beside a wide one. Only a small one says anything of the class."""
    random = np.random.default_rng(0)
    X, y = random.standard_normal((rows, 3)) * [3, 0.1, 0.1], np.arange(rows) % 2
    X[:, 1] += signal * y
    return X, y


def test_a_nu_with_no_margin_is_found_out_early():
    with pytest.warns(ConvergenceWarning, match="no margin"):
        model = NuSVC(device="cpu").fit(*one_wide_feature(1200, 0.02))
    assert model.n_iter_[0] < 500_000


def assert_uncertified_but_honest(model, X, y):
    assert model.ending_ == "step limit"
    assert model.kkt_violation_ == pytest.approx(reference.violation(model, X, y), rel=1e-4)
    # No other intercept gets more training rows right.
    values = model.decision_function(X)
    assert model.score(X, y) == max(np.mean((values > cut) == y) for cut in values)


def test_a_margin_that_stays_hidden_is_given_up_unless_max_iter_is_set():
    X, y = reference.noisy_halves(3000, 5)
    (X, X_test), (y, y_test), params = np.split(X, [1000]), np.split(y, [1000]), {"nu": 0.15, "gamma": 0.03}
    with pytest.warns(ConvergenceWarning, match="max_iter.*aise nu"):
        model = NuSVC(**params, device="cpu").fit(X, y)
    assert model.n_iter_[0] < 400_000
    assert_uncertified_but_honest(model, X, y)
    assert model.score(X_test, y_test) >= svm.NuSVC(**params).fit(X, y).score(X_test, y_test)
    with pytest.warns(ConvergenceWarning, match="aise nu"):
        calibrated = NuSVC(**params, probability=True, device="cpu").fit(X, y)
    np.testing.assert_array_equal(calibrated.decision_function(X), model.decision_function(X))
    with pytest.warns(ConvergenceWarning, match="max_iter=500000"):
        assert NuSVC(**params, max_iter=500_000, device="cpu").fit(X, y).n_iter_[0] == 500_000


def test_a_hidden_margin_is_given_up_on_any_device(device, monkeypatch):
    monkeypatch.setattr(margins, "_PATIENCE", 0)  # the emulator need take few steps
    monkeypatch.setattr(rescue, "_LEAST_STEPS", 0)
    X, y = reference.noisy_halves(410, 5)
    with pytest.warns(ConvergenceWarning, match="aise nu"):
        model = NuSVC(nu=0.1, gamma=0.05, tol=0.1, device=device).fit(X, y)
    assert_uncertified_but_honest(model, X, y)


@pytest.mark.filterwarnings("error")
def test_a_small_margin_in_a_small_feature_is_kept():
    X, y = one_wide_feature(1200, 0.4)
    model = NuSVC(nu=0.1, device="cpu").fit(X * [30, 1, 1], y)
    assert model.score(X * [30, 1, 1], y) > 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("has_libraries", "float64_cost", "on_device"), [(True, 2, True), (False, 2, False), (True, 1e7, False)]
)
def test_a_gpu_rescues_sooner_where_its_profile_makes_that_cheaper(
    has_libraries, float64_cost, on_device, override, monkeypatch
):
    # With these prices the emulator need take few steps.
    monkeypatch.setattr(rescue, "_LEAST_STEPS", 0)
    monkeypatch.setattr(rescue, "_HEALTHY_STEPS", 0)
    monkeypatch.setattr(costs, "dense_rescue_steps", lambda variables: np.full(len(variables), 8000))
    monkeypatch.setattr(costs, "_DEVICE_STEP_SECONDS", 1e-4)
    override(profile={"float64_cost": float64_cost})
    hessians = spy(monkeypatch, rescue, "DenseHessian")
    X, y = reference.noisy_halves(100)
    with emulated_gpu(checked=False) as emulator:
        emulator.has_libraries = has_libraries
        model = SVC(kernel="poly", coef0=1.0, C=1e6, device="cuda").fit(X, y)
    assert {algebra.on_host for algebra, _ in hessians} == {not on_device}
    assert (model.n_iter_[0] < 5000) == on_device
    assert reference.violation(model, X, y) <= 1e-3
