"""`warm_start`: always the optimum, in fewer steps, and under a time limit never a step back."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR
from tests import reference
from tests.solver.helpers import KINDS, bits, build, clusters, values

X, y = reference.noisy_halves(440, 4)


def reloaded(model, tmp_path):
    gpusvm.save(model, tmp_path / "model.gpusvm")
    return gpusvm.load(tmp_path / "model.gpusvm")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", ["up", "down", "tol", "max_iter", "rows"])
def test_a_small_change_takes_fewer_steps_to_the_same_optimum(kind, change, tmp_path):
    name, value = ("C", 1.0) if kind in ("SVC", "SVR", "NuSVR") else ("nu", 0.5)
    options = {"up": {name: 1.1 * value}, "down": {name: 0.9 * value}, "tol": {"tol": 1e-4}}.get(change, {})
    cold = build(kind, device="cpu", **options).fit(X, y)
    rows, steps = 400 if change == "rows" else 440, int(0.7 * np.sum(cold.n_iter_))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        first = build(kind, device="cpu", max_iter=steps if change == "max_iter" else -1).fit(
            X[:rows], y[:rows]
        )
    warm = reloaded(first, tmp_path).set_params(warm_start=True, max_iter=-1, **options).fit(X, y)
    assert warm.ending_ == "converged"
    assert reference.violation(warm, X, y) <= warm.tol
    np.testing.assert_allclose(values(warm, X), values(cold, X), atol=0.02)
    assert np.sum(warm.n_iter_) < np.sum(cold.n_iter_)


@pytest.mark.parametrize("kind", KINDS)
def test_any_start_gives_the_optimum(kind, device):
    model = build(kind, warm_start=True, device=device).fit(X[:50], y[:50])
    assert np.sum(model.fit(X[:50], y[:50]).n_iter_) == 0
    other, weights = (X[-70:], 1 - y[-70:]), np.random.default_rng(0).integers(3, size=70)
    model.set_params(kernel="linear", **({"C": 0.05} if hasattr(model, "C") else {"nu": 0.7}))
    cold = build(kind, **model.get_params() | {"device": "cpu"}).fit(*other, weights)
    assert reference.violation(model.fit(*other, weights), *other, weights) <= model.tol
    assert model.dual_coef_.sum() == pytest.approx(cold.dual_coef_.sum(), abs=1e-9)
    assert model.dual_objective_ == pytest.approx(cold.dual_objective_, rel=1e-2)


@pytest.mark.parametrize(
    "options",
    [{"multiclass": name} for name in ("ovo", "ovr", "dag", "ecoc")]
    + [{"kernel": "precomputed"}, {"kernel": lambda A, B: A @ B.T}, {"C": np.inf}, {"kernel": "linear"}],
)
def test_every_scheme_and_input_goes_on(options):
    X, y = clusters(120, 6, 4)
    X = X @ X.T if options.get("kernel") == "precomputed" else X
    X = sparse.csr_array(X) if options.get("kernel") == "linear" else X
    model = SVC(warm_start=True, device="cpu", **options).fit(X, y)
    assert model.n_iter_.all() and not model.fit(X, y).n_iter_.any()


def test_a_model_that_does_not_suit_the_data_starts_cold():
    X, y = clusters(90, 4, 3)
    for estimator, data, options in [
        (SVC, (X, y + 1), {}),
        (SVC, (X, y % 2), {}),
        (SVC, (X[:, :3], y), {}),
        (SVC, (X[:60], y[:60]), {}),
        (SVC, (X, y), {"multiclass": "ovr"}),
        (SVC, (X, np.eye(3)[y]), {}),
        (SVR, (X, np.column_stack([y, -y])), {}),
    ]:
        warm = estimator(warm_start=True, device="cpu").fit(X, y).set_params(**options).fit(*data)
        assert bits(warm, data[0]) == bits(estimator(device="cpu", **options).fit(*data), data[0])


@pytest.fixture
def slow_rounds(override):
    """Each round takes a second, and is short."""
    kinds = []
    override(
        trace=lambda event: kinds.append(event.kind),
        clock=lambda: float(kinds.count("round")),
        profile={"capacity": 128},
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "options"), [*((kind, {}) for kind in KINDS), ("SVC", {"probability": True})]
)
def test_short_fits_add_up_to_a_whole_one(kind, options, slow_rounds, tmp_path):
    X, y = reference.noisy_halves(1200, 4)
    model, seen = build(kind, max_time=2.5, warm_start=True, device="cpu", **options), []
    while len(seen) < 200 and getattr(model, "ending_", "") != "converged":
        model = reloaded(model.fit(X, y), tmp_path)
        seen.append(model.n_samples_seen_)
        assert not (model.last_fit_.unfinished and model.last_fit_.unfinished.least_seconds > 5)
    assert model.ending_ == "converged"
    assert seen == sorted(seen) and len(set(seen)) < len(seen)  # some sample took several fits
    assert reference.violation(model, X, y) <= model.tol


def test_a_limit_that_allows_no_step_keeps_the_model_and_then_gives_way(device, override):
    model = SVC(device=device).fit(X[:60], y[:60]).set_params(warm_start=True, max_time=1)
    before, ticks = bits(model, X), iter(range(10**9))
    override(clock=lambda: 0.6 * next(ticks))
    with pytest.warns(ConvergenceWarning, match="seen 60 of 70 rows.*next fit may take 2 s"):
        model.fit(X[:70], y[:70])
    assert (bits(model, X), model.shape_fit_) == (before, (70, 4))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert any(model.fit(X[:70], y[:70]).ending_ == "converged" for _ in range(30))


def test_a_model_of_other_targets_is_not_kept_when_time_runs_out(override):
    model = SVC(device="cpu").fit(X, y).set_params(warm_start=True, max_time=1)
    ticks = iter(range(10**9))
    override(clock=lambda: 60.0 * next(ticks))
    with pytest.warns(ConvergenceWarning, match="seen 256 of 440"):
        assert model.fit(X, 1 - y).score(X, 1 - y) > 0.7
