"""Float32 kernel values: the certificate, and the move to float64."""

import math
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import brentq

from gpusvm import SVC, OneClassSVM
from gpusvm.solver.smo.gradient import Gradient
from tests import reference
from tests.solver.helpers import padded

pytestmark = pytest.mark.filterwarnings("error")


def precisions(trace):
    return [np.dtype(event.dtype).name for event in trace.of("wave")]


def test_an_ordinary_fit_stays_in_float32(trace, device):
    X, y = reference.noisy_halves(300)
    assert reference.violation(SVC(device=device).fit(X, y), X, y) <= 1e-3
    assert precisions(trace) == ["float32"]


def test_what_float32_cannot_finish_moves_to_float64(trace):
    X, y = reference.noisy_halves(300)
    assert reference.violation(SVC(C=1e7, gamma=1e-4, device="cpu").fit(X, y), X, y) <= 1e-3
    assert precisions(trace)[:2] == ["float32", "float64"]


def test_a_tol_beyond_float32_takes_several_certificates(trace, device):
    X, y = reference.noisy_halves(300)
    model = SVC(tol=1e-8, device=device).fit(X, y)
    assert precisions(trace) == ["float32"]
    assert len(trace.of("certificate")) > 1
    assert model.kkt_violation_ == pytest.approx(reference.violation(model, X, y), abs=1e-12)
    assert model.kkt_violation_ <= 1e-8


@pytest.fixture
def error_shares(monkeypatch, override):
    """The true error of each float32 gradient that a certificate starts from, as a share of its bound."""
    shares, original = [], Gradient.measure_exactly

    def measured(self, problems, slack):
        read, travel = self._backend.read, self._travel.copy()
        if self.dtype == np.float32 and travel.any():
            rough = read(self.wave.gradient)
            bounds = read(self.wave.errors) * travel[0, 0] + read(self.wave.scales) * travel[0, 1]
            self.recompute(problems)
            shares.append(np.max((np.abs(rough - read(self.wave.gradient)) - 1e-9) / bounds))
            self.measure(problems)
        return original(self, problems, slack)

    monkeypatch.setattr(Gradient, "measure_exactly", measured)
    override(precision=np.float32, storage="none")
    return shares


def repeated_rows(rows, width, seed):
    """A few distinct rows of one positive value each, sorted by class: all their roundings go one way."""
    random = np.random.default_rng(seed)
    kinds = np.sort(random.integers(6, size=rows))
    return ((random.random((6, width)) < 0.8) * random.uniform(0.2, 0.4, (6, 1)))[kinds], kinds // 3


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "cosine"])
@pytest.mark.parametrize(("rows", "width"), [(4000, 3), (2000, 128), (300, 3000)])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_the_error_bound_holds_where_roundings_repeat(kernel, rows, width, is_sparse, error_shares):
    X, y = repeated_rows(rows, width, seed=width)
    X = padded(X, 3 * width + 100) if is_sparse else X
    for model in (SVC(C=10), SVC(C=1e-3), OneClassSVM()):
        model.set_params(kernel=kernel, device="cpu").fit(X, y)
    assert 0 < max(error_shares) <= 1


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", ["rbf", "cosine"])
def test_the_error_bound_holds_on_cuda(kernel, cuda, error_shares):
    OneClassSVM(kernel=kernel, device=cuda).fit(repeated_rows(40, 4000, seed=1)[0])
    assert 0 < max(error_shares) <= 1


def lossy_pair(rows, width):
    """Separable rows, of which the second has a tiny tail, and a maker of rows that lose its products."""
    signs, tail = 2.0 * (np.arange(rows) % 2) - 1, 0.3 / width**0.5
    X = np.zeros((rows, width))
    X[:, 0], X[:, 1] = 1.02, signs * np.linspace(0.05, 0.15, rows)
    X[1, 2:] = 0.95 * 2.0**-24 / tail
    return X, signs, lambda t: np.c_[np.full(len(t), 1.02), t, np.full((len(t), width - 2), tail)]


def test_a_violator_that_float32_cannot_see_is_found(device):
    X, y, long_rows = lossy_pair(300, 2000)
    X[4, 1] = -0.95
    model = SVC(gamma=0.5, C=1e4, device=device)
    first = model.fit(sparse.csr_array(X), y).set_params(device="cpu")
    X[-2] = long_rows([brentq(lambda t: first.decision_function(long_rows([t]))[0] + 0.985, -0.5, 0.5)])
    model.set_params(device=device).fit(sparse.csr_array(X), y)
    assert model.ending_ == "converged"
    assert reference.violation(model, X, y) <= model.tol


def test_predict_agrees_with_the_decision_values_in_a_large_batch():
    X, y, long_rows = lossy_pair(300, 2000)

    def widened(rows):
        return sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(rows), 14_000))], "csr")

    model = SVC(kernel="cosine", C=1e4, device="cpu").fit(widened(X), y)
    boundary = brentq(lambda t: model.decision_function(widened(long_rows([t])))[0], -0.5, 0.5)
    near = widened(long_rows(boundary + np.geomspace(1e-6, 1e-2, 40)))
    batch = sparse.vstack([near, widened(X[:1])[np.zeros(60_000, int)]], "csr")
    assert np.array_equal(model.predict(batch) > 0, model.decision_function(batch) > 0)


def test_a_wide_linear_fit_is_not_certified_beyond_its_rounding(override):
    """Each small feature's product is lost if it is added to the first one's."""
    row, y = np.r_[1.0, np.full(7999, 7e-9)], np.tile([1, -1], 150)
    override(storage="none")
    with warnings.catch_warnings(action="ignore"):
        model = SVC(kernel="linear", C=10, tol=2e-13, device="cpu").fit(y[:, None] * row, y)
    margin = np.abs(model.dual_coef_).sum() * math.fsum(row**2)
    assert model.ending_ != "converged" or 2 * abs(margin - 1) <= model.tol
