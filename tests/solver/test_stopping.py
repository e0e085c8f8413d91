"""max_iter, max_time and Ctrl-C, on a clock that the tests turn."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC
from gpusvm.backends.cpu import CpuBackend
from gpusvm.solver import overriding
from tests import reference
from tests.solver.helpers import KINDS, bits, build, clusters, values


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


def cut_off_after(override, batches):
    """A minute passes when that many batches have been given to the solver."""
    seen = []
    override(
        trace=lambda event: seen.append(event.kind), clock=lambda: 60.0 * (seen.count("batch") > batches)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_fit_that_starts_late_is_still_whole(kind, device, override):
    X, y = reference.noisy_halves(60)
    expected = values(build(kind, device="cpu").fit(X, y), X)
    cut_off_after(override, 0)  # as when the loops are first compiled
    model = build(kind, max_time=1, device=device).fit(X, y)
    assert (model.ending_, model.n_samples_seen_) == ("converged", 60)
    np.testing.assert_allclose(values(model, X), expected, atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_that_time_cuts_short_is_that_of_a_sample(kind, device, override, tmp_path):
    X, y = reference.noisy_halves(400)
    cut_off_after(override, 1)
    with pytest.warns(ConvergenceWarning, match="max_time=1.*seen 256 of 400 rows"):
        model = build(kind, max_time=1, gamma=0.5, device=device).fit(X, y)
    assert (model.ending_, model.n_samples_seen_, model.shape_fit_) == ("time limit", 256, X.shape)
    assert np.isnan(model.kkt_violation_)
    np.testing.assert_allclose(values(model, X), reference.decision_values(model, X, X), atol=1e-9)
    whole = build(kind, gamma=0.5, device="cpu").fit(X, y)
    assert np.corrcoef(values(model, X), values(whole, X))[0, 1] > 0.9
    gpusvm.save(model, tmp_path / "sample.gpusvm")
    assert gpusvm.load(tmp_path / "sample.gpusvm").n_samples_seen_ == 256


@pytest.mark.parametrize("kind", KINDS)
def test_a_limit_that_is_not_reached_changes_nothing(kind, trace):
    X, y = reference.noisy_halves(1500)
    weights = np.random.default_rng(0).integers(3, size=1500)
    model = build(kind, max_time=1e6, device="cpu").fit(X, y, weights)
    assert 2 <= len(trace.of("batch")) <= 3
    assert (model.ending_, model.n_samples_seen_) == ("converged", 1500)
    assert reference.violation(model, X, y, weights) <= model.tol


@pytest.mark.parametrize(
    "options", [{}, {"multiclass": "ovr", "kernel": "linear"}, {"multiclass": "dag"}], ids=str
)
def test_very_many_classes_begin_with_nearest_neighbours(options, device, override):
    X, y = clusters(1600, 8, 320, spread=6)
    clock = itertools.count()
    override(clock=lambda: 60.0 * next(clock))
    with pytest.warns(ConvergenceWarning, match="seen 320 of 1,600"):
        model = SVC(max_time=1, device=device, **options).fit(X + 5, y)
    nearest = cdist(X[:40], X[model.support_]).argmin(axis=1)
    assert np.array_equal(model.set_params(device="cpu").predict(X[:40] + 5), y[model.support_][nearest])


class SlowMachine:
    """The CPU back end, with a clock that moves only by the multiply-adds of its stages."""

    RATE = 1e9

    def __init__(self, monkeypatch, override):
        self.calls = []
        override(clock=lambda: sum(self.calls), profile={"rate": self.RATE})
        for stage in ("descend", "update", "update_linear", "fill"):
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

    def update(self, wave, jobs, evaluator, gaps):
        count = (jobs["last"] - jobs["first"]) @ wave.status["sources"][jobs["problem"]].astype(float)
        return count * (16 if evaluator.cache.stride else 16 + evaluator.points.width)

    def update_linear(self, wave, jobs, points):
        return 8.0 * (jobs["last"] - jobs["first"]).sum() * points.width

    def fill(self, points, cache, rows, columns, regions, mirror):
        heights = np.minimum(regions["last"], regions["last_column"]) if mirror else regions["last"]
        widths = regions["last_column"] - regions["first_column"]
        return (heights - regions["first"]).astype(float) @ widths * points.width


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
def test_max_time_holds_and_no_call_outlasts_ctrl_c(kind, shape, options, monkeypatch, override):
    X, y = clusters(*shape, spread=0.1)
    machine = SlowMachine(monkeypatch, override)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = build(kind, max_time=2, device="cpu", **options).fit(X, y)
    assert 1.5 < sum(machine.calls) < 3
    assert model.fit_status_ == 1
    assert np.isfinite(values(model, X[:4000])).all()
    assert max(machine.calls) < 0.6


@pytest.mark.parametrize("seconds", [0.5, 1, 2, 4])
def test_the_model_has_seen_more_rows_than_a_third_of_the_time_could_fit(seconds, monkeypatch, override):
    X, y = clusters(20_000, 20, 2, spread=0.2)
    machine = SlowMachine(monkeypatch, override)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        seen = SVC(max_time=seconds, device="cpu").fit(X, y).n_samples_seen_
    machine.calls.clear()
    SVC(device="cpu").fit(X[:seen], y[:seen])
    assert sum(machine.calls) > seconds / 3


def test_a_rescue_ends_at_the_deadline(override):
    kinds = []
    override(trace=lambda event: kinds.append(event.kind), clock=lambda: 60.0 * kinds.count("rescue"))
    X, y = clusters(300, 2, 4, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(kernel="linear", C=1e6, max_time=1, device="cpu").fit(X, y)
    assert kinds.count("rescue") == 1


def test_ctrl_c_leaves_the_estimator_as_it_was(device):
    X, y = reference.noisy_halves(60)
    model = SVC(device=device).fit(X, y)
    before = bits(model, X)

    def interrupt(event):
        if event.kind == "certificate":
            raise KeyboardInterrupt

    with overriding(trace=interrupt), pytest.raises(KeyboardInterrupt):
        model.fit(X, 1 - y)
    assert bits(model, X) == before == bits(model.fit(X, y), X)
