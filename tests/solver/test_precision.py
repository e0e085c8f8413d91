"""Float32 kernel values: the bound on their error, the certificate, and the move to float64."""

import numpy as np
import pytest

from gpusvm import SVC, OneClassSVM
from gpusvm.solver import TrainingData, driver
from gpusvm.solver.certificate import Certificate
from gpusvm.solver.gradient import Gradient
from tests import reference
from tests.solver.helpers import padded, spy

pytestmark = pytest.mark.filterwarnings("error")


def precisions(monkeypatch):
    calls = spy(monkeypatch, driver._Driver, "_solve_waiting")
    return lambda: [np.dtype(call[2]).name for call in calls]


def test_an_ordinary_fit_stays_in_float32(monkeypatch, device):
    X, y = reference.noisy_halves(300)
    used = precisions(monkeypatch)
    assert reference.violation(SVC(device=device).fit(X, y), X, y) <= 1e-3
    assert used() == ["float32"]


def test_what_float32_cannot_finish_moves_to_float64(monkeypatch):
    X, y = reference.noisy_halves(300)
    used = precisions(monkeypatch)
    assert reference.violation(SVC(C=1e7, gamma=1e-4, device="cpu").fit(X, y), X, y) <= 1e-3
    assert used()[:2] == ["float32", "float64"]


def test_the_certificate_catches_a_float32_error(monkeypatch, device):
    X, y = reference.noisy_halves(300)
    model = SVC(tol=1e-8, device=device)
    assert reference.violation(model.fit(X, y), X, y) <= 1e-8
    monkeypatch.setattr(Gradient, "recompute_near_violators", lambda self, problems: None)
    assert reference.violation(model.fit(X, y), X, y) > 1e-7


def test_a_certificate_needs_a_violation_within_tol(monkeypatch):
    X, y = reference.noisy_halves(300)
    verdicts = spy(monkeypatch, Certificate, "verdicts")
    model = SVC(tol=1e-8, device="cpu").fit(X, y)
    assert len(verdicts) > 1
    assert model.kkt_violation_ == pytest.approx(reference.violation(model, X, y), abs=1e-12)


@pytest.fixture
def error_shares(monkeypatch):
    """The true error of each float32 gradient that a certificate starts from, as a share of its bound."""
    shares, original = [], Gradient.recompute_near_violators

    def measured(self, problems):
        if self.working is not self.exact and self.error(problems)[0] > 1e-9:
            rough = self._backend.read(self._wave.gradient)
            bound, travel = self.error(problems)[0], self._travel.copy()
            self.recompute(problems)
            shares.append(np.abs(rough - self._backend.read(self._wave.gradient)).max() / bound)
            self._travel = travel
            self._backend.write(self._wave.gradient, rough)
        original(self, problems)

    monkeypatch.setattr(Gradient, "recompute_near_violators", measured)
    monkeypatch.setattr(driver, "keep_whole_gram", lambda *arguments: None)  # which is in float64
    monkeypatch.setattr(TrainingData, "suits_float32", lambda self, gamma: True)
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
