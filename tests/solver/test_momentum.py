"""Leaps across rounds."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC
from gpusvm.solver.feasible import with_sums
from tests import reference
from tests.solver.helpers import bits, build

# Sizes at which a small problem crawls as a large one does: its free variables outnumber a working set.
SMALL = {"capacity": 128, "first_width": 128, "stretch_steps": 1000}
NEVER = SMALL | {"stretch_steps": 10**9}


def noisy(rows=1500, classes=2):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 4))
    return X, np.digitize(X[:, 0] + random.standard_normal(rows), np.linspace(-2, 2, classes + 1)[1:-1])


@pytest.fixture(autouse=True)
def no_rescue(monkeypatch):
    monkeypatch.setattr("gpusvm.solver.smo.rescue._LEAST_STEPS", np.inf)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "parameters"), [("SVC", {"C": 2000}), ("SVR", {"C": 500}), ("NuSVR", {"C": 500})]
)
def test_leaps_halve_the_steps_to_the_optimum(kind, parameters, override):
    X, y = noisy(700)
    override(profile=NEVER)
    plain = build(kind, device="cpu", **parameters).fit(X, y)
    override(profile=SMALL)
    model = build(kind, device="cpu", **parameters).fit(X, y)
    assert np.max(model.n_iter_) < np.max(plain.n_iter_) / 2
    assert reference.violation(model, X, y) <= 1e-3
    assert (np.diff(model.history_["objective"]) > -1e-3 * abs(model.dual_objective_[0])).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("storage", ["none", "gram", "rows"])
def test_leaps_keep_the_gradient_current(storage, device, override, trace):
    X, y = noisy(300)
    override(profile=SMALL | {"stretch_steps": 100, "queued_rounds": 0}, storage=storage)
    model = SVC(C=60, gamma=0.5, device=device).fit(X, y)
    assert len(trace.of("leap")) > 3
    assert {event.dtype for event in trace.of("wave")} == {np.float32}
    assert reference.violation(model, X, y) <= 1e-3


@pytest.mark.filterwarnings("error")
def test_rounds_between_leaps_are_queued(device, override, trace, monkeypatch):
    X, y = noisy(300)
    monkeypatch.setattr("gpusvm.solver.smo.momentum._STRETCHES_BEFORE", 0)
    override(profile=SMALL | {"stretch_steps": 1000, "round_steps": 30, "queued_rounds": 3})
    model = SVC(C=60, gamma=0.5, device=device).fit(X, y)
    assert len(trace.of("leap")) > 3
    assert len(model.history_["violation"]) < 0.8 * len(trace.of("round"))
    assert reference.violation(model, X, y) <= 1e-3


@pytest.mark.filterwarnings("error")
def test_a_hard_margin_leaps(override, trace):
    X, y = noisy(300)
    override(profile=SMALL)
    model = SVC(C=np.inf, gamma=0.5, device="cpu").fit(X, y)
    assert trace.of("leap")
    assert reference.violation(model, X, y) <= 1e-3


def test_a_problem_leaps_alike_alone_and_beside_others(override, trace):
    X, y = noisy(900, classes=3)
    override(profile=SMALL)
    together = SVC(C=500, gamma=0.25, device="cpu").fit(X, y)
    assert max(trace.counts("leap")) > 1
    override(profile=SMALL | {"wave_problems": 1})
    assert bits(SVC(C=500, gamma=0.25, device="cpu").fit(X, y), X) == bits(together, X)


def test_a_step_limit_never_catches_a_fit_just_after_a_leap(override, trace):
    X, y = noisy()
    override(profile=SMALL)
    with pytest.warns(ConvergenceWarning):
        models = [SVC(C=2000, max_iter=steps, device="cpu").fit(X, y) for steps in range(30_000, 35_000, 500)]
    assert trace.of("leap")
    for model in models:
        assert model.dual_objective_[0] > 0.999 * model.history_["objective"].max() > 0


def test_sums_are_restored_by_free_variables_where_they_have_room():
    x, like = np.array([[0, 0.5, 0.25, 1, 1, 0.9], [0.3, 0.3, 0.3, 0.5, 0.5, 0.5]])
    found = with_sums(x, np.zeros(6), np.ones(6), np.arange(6) > 2, like)
    np.testing.assert_allclose(found, [0, 0.6, 0.3, *(x[3:] * 1.5 / 2.9)])


@pytest.mark.filterwarnings("error")
def test_a_stuck_problem_leaves_float32(override, trace, monkeypatch):
    monkeypatch.setattr("gpusvm.solver.smo.rescue.Rescues.least_steps", lambda self, problems: 0)
    X, y = noisy(300)
    override(profile=SMALL | {"stretch_steps": 100})
    monkeypatch.setattr("gpusvm.solver.smo.momentum._FRUITLESS_LEAPS", 1)
    model = SVC(C=30, gamma=0.5, device="cpu").fit(X, y)
    assert [event.dtype for event in trace.of("wave")] == [np.float32, np.float64]
    assert reference.violation(model, X, y) <= 1e-3
