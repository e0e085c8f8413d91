"""max_iter, max_time and Ctrl-C, on a clock that the tests turn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC
from gpusvm.backends.cpu import CpuBackend
from gpusvm.solver import TrainingData, deadline, driver
from gpusvm.solver.gradient import Gradient
from tests import reference
from tests.solver.helpers import KINDS, bits, build, clusters, spy, values


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("steps", [0, 2])
def test_max_iter(kind, steps, device):
    X, y = reference.noisy_halves(60)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={steps}"):
        model = build(kind, max_iter=steps, device=device).fit(X, y)
    assert (model.fit_status_, np.max(model.n_iter_)) == (1, steps)
    np.testing.assert_allclose(values(model, X), reference.decision_values(model, X, X), atol=1e-9)
    if kind in ("SVC", "SVR", "OneClassSVM"):
        assert model.kkt_violation_ == pytest.approx(reference.violation(model, X, y))


@pytest.fixture
def slow_start(monkeypatch):
    """A minute passes while the data is loaded, as it can when the loops are first compiled."""
    loads = spy(monkeypatch, TrainingData, "__init__")
    monkeypatch.setattr(deadline, "monotonic", lambda: 60.0 * len(loads))


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_that_starts_late_still_has_a_round(kind, device, slow_start):
    X, y = reference.noisy_halves(60)
    with pytest.warns(ConvergenceWarning, match="max_time=1"):
        model = build(kind, max_time=1, device=device).fit(X, y)
    assert model.fit_status_ == 1
    np.testing.assert_allclose(values(model, X), values(build(kind).fit(X, y), X), atol=0.02)


def test_every_wave_has_a_round(slow_start, monkeypatch):
    X, y = clusters(600, 8, 20, spread=5)
    waves = spy(monkeypatch, driver, "Rounds")
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(max_time=1, memory_limit="1MB", device="cpu").fit(X, y)
    assert len(waves) > 2
    assert model.n_iter_.min() > 0
    assert model.score(X, y) == 1


class SlowMachine:
    """The CPU back end, with a clock that moves only by the multiply-adds of its stages."""

    RATE = 1e9

    def __init__(self, monkeypatch):
        self.calls = []
        monkeypatch.setattr(deadline, "monotonic", lambda: sum(self.calls))

        def slowed(backend, original=CpuBackend.__init__):
            original(backend)
            backend.profile = replace(backend.profile, rate=self.RATE)

        monkeypatch.setattr(CpuBackend, "__init__", slowed)
        for stage in ("descend", "update", "update_linear", "fill", "expand"):
            monkeypatch.setattr(CpuBackend, stage, self._charged(stage))

    def _charged(self, stage):
        original, work = vars(CpuBackend)[stage], getattr(self, stage)

        def charged(backend, *arguments):
            result = original.__get__(backend)(*arguments)  # some stages are static
            self.calls.append(work(*arguments) / self.RATE)
            return result

        return charged

    def descend(self, wave, jobs, evaluator, moved):
        status = wave.status[jobs["problem"]]
        members = np.minimum(status["active"], jobs["width"]).astype(float)
        return members @ (members / 2 * evaluator.points.width + 8 * status["steps"])

    def update(self, wave, jobs, evaluator):
        count = (jobs["last"] - jobs["first"]) @ wave.status["sources"][jobs["problem"]].astype(float)
        return count * (16 if evaluator.cache.stride else 16 + evaluator.points.width)

    def update_linear(self, wave, jobs, points):
        return 8.0 * (jobs["last"] - jobs["first"]).sum() * points.width

    def fill(self, points, cache, rows, columns, regions, mirror):
        heights = np.minimum(regions["last"], regions["last_column"]) if mirror else regions["last"]
        widths = regions["last_column"] - regions["first_column"]
        return (heights - regions["first"]).astype(float) @ widths * points.width

    def expand(self, points, vectors, *others):
        return points.norms.size * vectors.norms.size * (16 + points.width)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("SVC", (20_000, 20, 2), {}),
        ("SVC", (5000, 400, 2), {}),
        ("SVC", (6000, 60, 30), {"probability": True}),
        ("SVC", (6000, 200, 60), {"kernel": "linear", "multiclass": "ovr"}),
        ("NuSVC", (6000, 60, 30), {"memory_limit": "20MB"}),
        ("SVR", (10_000, 40, 5), {}),
        ("OneClassSVM", (20_000, 40, 1), {}),
    ],
    ids=str,
)
def test_max_time_holds_and_no_call_outlasts_ctrl_c(kind, shape, options, monkeypatch):
    X, y = clusters(*shape, spread=0.1)
    machine = SlowMachine(monkeypatch)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = build(kind, max_time=2, device="cpu", **options).fit(X, y)
    assert 1.5 < sum(machine.calls) < 3
    assert model.fit_status_ == 1
    assert np.isfinite(values(model, X[:4000])).all()
    assert max(machine.calls) < 0.6


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_round_that_is_cut_short_still_gives_a_true_intercept(kernel, device, monkeypatch):
    def time_up(*_):
        raise deadline.TimeUp

    monkeypatch.setattr(Gradient, "follow_round", time_up)
    X, y = clusters(60, 2, 3)
    model = SVC(kernel=kernel, decision_function_shape="ovo", device=device)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        found = model.fit(X + 1, y).decision_function(X + 1)
    # One round solves so small a problem.
    peer = svm.SVC(kernel=kernel, decision_function_shape="ovo").fit(X + 1, y)
    np.testing.assert_allclose(found, peer.decision_function(X + 1), atol=0.01)
    assert np.isnan(model.kkt_violation_)


def test_no_rescue_begins_after_the_deadline(monkeypatch):
    rescues = spy(monkeypatch, driver, "rescue")
    monkeypatch.setattr(deadline, "monotonic", lambda: 60.0 * len(rescues))
    X, y = clusters(300, 2, 4, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(kernel="linear", C=1e6, max_time=1, device="cpu").fit(X, y)
    assert len(rescues) == 1


def test_ctrl_c_leaves_the_estimator_as_it_was(device, monkeypatch):
    X, y = reference.noisy_halves(60)
    model = SVC(device=device).fit(X, y)
    before = bits(model, X)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver._Driver, "_record", interrupt)
        model.fit(X, 1 - y)
    assert bits(model, X) == before == bits(model.fit(X, y), X)
