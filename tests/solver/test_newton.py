"""The linear solver's own machinery: samples, screens, pieces, and the start that it gives SMO."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

from gpusvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, problems
from gpusvm.backends.cpu import CpuBackend, threads
from gpusvm.loaded_rows import LoadedRows
from gpusvm.solver import Primal, Settings, overriding, smo
from gpusvm.solver.linear import batches, coordinates, screening, waves
from gpusvm.solver.linear.features import LoadedFeatures
from gpusvm.solver.linear.pieces import LocalPieces, Piece
from tests import reference

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def with_rare_features(rows, seed=0):
    """Rows far from the margin have features that none near it has, so a screen can fail."""
    random = np.random.default_rng(seed)
    common, rare = random.normal(size=(rows, 4)), random.random((rows, 30)) < 0.003
    values = common @ [2, -1, 0.5, 0] + rare @ random.normal(0, 6, 30) + random.normal(size=rows)
    return np.column_stack([common, rare]), np.where(values > 0.5, 1, -1)


def objective(model, X, y, weights=1.0):
    values, own = X @ model.coef_.ravel() + model.intercept_, np.append(model.coef_, model.intercept_)
    slacks = np.maximum(
        np.abs(values - y) - model.epsilon if hasattr(model, "epsilon") else 1 - y * values, 0
    )
    penalty = np.abs(own).sum() if getattr(model, "penalty", "") == "l1" else own @ own / 2
    return penalty + model.C * np.sum(weights * slacks ** (1 + model.loss.startswith("squared")))


@pytest.fixture
def newton_only(monkeypatch):
    monkeypatch.setattr(coordinates, "_LEAST_PASSES", math.inf)


@pytest.fixture
def screened(monkeypatch, newton_only):
    """Samples and screens on data of any size."""
    monkeypatch.setattr(screening, "_LEAST_SAMPLED", 0)
    monkeypatch.setattr(screening, "_LEAST_SCREENED", 0)
    monkeypatch.setattr(screening, "_FIRST_SAMPLE", 100)


@pytest.mark.parametrize("method", ["coordinates", "cholesky", "conjugate gradients"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_gap_holds_the_optimum_of_an_independent_dual_solver(method, loss, monkeypatch, trace):
    X, y = with_rare_features(150)
    if method != "coordinates":
        monkeypatch.setattr(coordinates, "_LEAST_PASSES", math.inf)
    if method == "conjugate gradients":
        monkeypatch.setattr(waves, "_WIDEST_MATRIX", 0)
    model = LinearSVC(loss=loss, C=0.1, tol=1e-2).fit(X, y)
    assert {event.detail for event in trace.of("round")} == {
        "coordinates" if method == "coordinates" else "newton"
    }

    Q = np.outer(y, y) * (X @ X.T + 1) + np.eye(150) * (5 if loss == "squared_hinge" else 0)
    found = optimize.minimize(
        lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1), np.zeros(150), jac=True, tol=1e-15,
        bounds=[(0, 0.1 if loss == "hinge" else None)] * 150,
    )  # fmt: skip
    assert model.primal_objective_[0] == pytest.approx(objective(model, X, y), rel=1e-12)
    assert model.dual_objective_[0] - 1e-7 <= -found.fun <= model.primal_objective_[0]
    assert model.duality_gap_ <= 1e-2 * -found.fun


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_samples_and_screens_change_no_result(loss, request, monkeypatch):
    X, y = with_rare_features(6000)
    plain = LinearSVC(loss=loss, C=10).fit(X, y)
    request.getfixturevalue("screened")
    failures, note = [], screening.Screening.note_failure
    monkeypatch.setattr(screening.Screening, "note_failure", lambda *given: failures.append(note(*given)))
    model = LinearSVC(loss=loss, C=10).fit(X, y)
    assert objective(model, X, y) == pytest.approx(objective(plain, X, y), rel=2e-6)
    assert model.primal_objective_[0] == pytest.approx(objective(model, X, y), rel=1e-10)
    assert model.n_iter_ < 150
    assert failures or loss != "hinge"


@pytest.mark.parametrize("seed", range(40))
def test_drawn_problems_in_any_units_converge(seed, screened):
    random = np.random.default_rng(seed)
    rows, width = random.integers(50, 1500), random.integers(1, 12)
    X = random.normal(size=(rows, width)) * (random.random((rows, width)) < random.choice([0.2, 1]))
    values = X @ random.normal(size=width) + random.choice([0.1, 1]) * random.normal(size=rows)
    X = (X + random.choice([0, 100])) * 10 ** random.uniform(-3, 3, width)
    weights, C = random.random(rows) * (random.random(rows) < 0.9), 10 ** random.uniform(-3, 2)
    if seed % 3:
        y = np.where(values > np.quantile(values, random.choice([0.5, 0.9])), 1, -1)
        model = LinearSVC(
            *[("l2", "hinge"), ("l2", "squared_hinge"), ("l1", "squared_hinge")][seed // 3 % 3], C=C
        )
    else:
        y, loss = values * 10 ** random.uniform(-2, 3), "squared_" * (seed % 2) + "epsilon_insensitive"
        model = LinearSVR(loss=loss, C=C, epsilon=random.choice([0, 0.2]) * y.std())
    model.fit(sparse.csr_array(X) if seed % 5 == 0 else X, y, weights)
    assert model.primal_objective_[0] == pytest.approx(objective(model, X, y, weights), rel=1e-7)
    assert 0 <= model.duality_gap_ <= 1e-4 * model.primal_objective_[0]


@pytest.mark.parametrize(
    "kind", [("l2", "hinge"), ("l2", "squared_hinge"), ("l1", "squared_hinge")], ids=" ".join
)
@pytest.mark.parametrize("has_matrix", [True, False])
def test_wide_rows_in_raw_units_converge(kind, has_matrix, monkeypatch):
    """Like gene counts: the margin is hard in effect, and the features span many powers of ten."""
    monkeypatch.setattr(waves, "_WIDEST_MATRIX", 1000 * has_matrix)
    random = np.random.default_rng(0)
    X, y = np.exp(random.normal(5, 2, 200) + random.normal(0, 0.5, (40, 200))), random.choice([-1, 1], 40)
    model = LinearSVC(*kind).fit(X, y)
    assert model.primal_objective_[0] == pytest.approx(objective(model, X, y), rel=1e-7)
    assert model.n_iter_ < 150


@pytest.mark.parametrize("seed", range(3))
def test_rounding_in_an_early_bound_certifies_no_later_model(seed):
    """On separable rows the optimum is the hard margin's, whatever the units and however large C is."""
    X = np.random.default_rng(seed).normal(size=(40, 100))
    y, hard = np.sign(X[:, 0]), {"loss": "hinge", "fit_intercept": False}
    expected = LinearSVC(C=100, **hard).fit(X, y).primal_objective_[0]
    assert LinearSVC(C=1e6, **hard).fit(1e6 * X, y).primal_objective_[0] == pytest.approx(
        expected / 1e12, rel=2e-4, abs=0
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_rows_of_zeros_give_weights_of_zero(penalty):
    X = sparse.csr_array((20, 200_000))
    assert not LinearSVC(penalty, fit_intercept=False).fit(X, np.arange(20) % 2).coef_.any()


def test_a_generous_step_limit_keeps_newtons_start():
    X, y = reference.noisy_halves(5000, 3)
    assert SVC(kernel="linear", max_iter=1000).fit(X * [1, 30, 100], y).n_iter_ < 100


def test_a_problems_bits_depend_neither_on_its_batch_nor_on_the_threads(screened, monkeypatch):
    X, y = with_rare_features(12_000)
    labels = np.column_stack([y > 0, X[:, 0] > X[:, 1] ** 2, X[:, 3] > 2])
    together = LinearSVC(loss="hinge").fit(X, labels)
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", math.inf)
    for label, weights in zip(labels.T, together.coef_, strict=True):
        alone = LinearSVC(loss="hinge").fit(X, np.column_stack([label, label]))
        np.testing.assert_array_equal(alone.coef_[0], weights)


@pytest.mark.parametrize("has_matrix", [True, False])
@pytest.mark.parametrize("fate", ["kept", "dropped", "lost now and then"])
def test_pieces_give_the_wholes_result_whatever_they_keep(fate, has_matrix, screened, monkeypatch):
    X, y = with_rare_features(900)
    whole, backend = LinearSVC(loss="hinge").fit(X, y), CpuBackend()
    monkeypatch.setattr(waves, "_WIDEST_MATRIX", 100 * has_matrix)

    def piece(rows):
        tasks = problems.Tasks(
            np.array([0, len(rows)]), np.arange(len(rows)), y[rows] * 1.0, np.ones(len(rows))
        )
        loaded = LoadedFeatures(backend, LoadedRows.of(X[rows], backend, 1 << 30, False).exact)
        batch = replace(problems.c_svc(tasks, 1, 1), primal=Primal(intercept_scale=1))
        return Piece(lambda: (loaded, batch), 0 if fate == "dropped" else math.inf)

    parts, random = np.array_split(np.argsort(y), 3), np.random.default_rng(0)  # some have one class
    held = [piece(rows) for rows in parts]

    class Flaky(LocalPieces):
        def total(self, *arguments):
            if fate == "lost now and then" and random.random() < 0.2:
                held[1] = piece(parts[1])
            return super().total(*arguments)

    pieces, settings = Flaky(held), Settings(1e-4)
    shape = waves.Shape(Primal(intercept_scale=1), 1, X.shape[1], X.shape[1], 1, 1, 1e9)
    found = waves.solve_for_weights(
        pieces, pieces.total(Piece.survey), shape, settings, waves.goal_of(settings)
    )
    assert found.reports["ending"][0] == 0
    assert -found.reports["objective"][0] == pytest.approx(whole.dual_objective_[0], rel=2e-6)


def test_a_time_limit_leaves_a_usable_model_where_coordinate_descent_would_not():
    X, y = reference.noisy_halves(300, 4)
    with pytest.warns(match="max_time"):
        model = LinearSVC(loss="hinge", max_time=1e-9).fit(X * [1, 10, 1000, 1000], y)
    assert model.score(X * [1, 10, 1000, 1000], y) > LinearSVC().fit(X, y).score(X, y) - 0.05


@pytest.mark.parametrize(
    "model",
    [SVC(C=10), NuSVC(nu=0.6), SVR(), NuSVR(), OneClassSVM(nu=0.3)],
    ids=lambda model: type(model).__name__,
)
def test_newtons_start_leaves_smo_nothing_but_its_certificate(model, device, monkeypatch):
    monkeypatch.setattr(batches, "_LEAST_VARIABLES", 0)
    monkeypatch.setattr(batches, "_VARIABLES_PER_FEATURE", 0)
    X, y = reference.noisy_halves(500, 3)
    X, weights = X + 2, np.random.default_rng(0).integers(0, 3, 500) * 1.0
    y = X @ [1, -2, 0.5] + y if isinstance(model, SVR | NuSVR) else y
    model.set_params(kernel="linear", device=device, tol=1e-6)
    with overriding(solver=smo.solve):
        expected, steps = model.fit(X, y, weights).dual_objective_, np.sum(model.n_iter_)
    model.fit(X, y, weights)
    assert model.dual_objective_ == pytest.approx(expected, rel=1e-5)
    assert model.kkt_violation_ <= 1e-6
    assert np.sum(model.n_iter_) < min(60, steps)
    if type(model) in (SVC, SVR):
        assert reference.violation(model, X, y, weights) <= 1e-6
