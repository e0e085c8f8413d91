"""Changes to the input that must not change the model."""

from itertools import product

import numpy as np
import pytest

from gpusvm import SVC, SVR, NuSVR, OneClassSVM
from tests import reference
from tests.solver.helpers import KERNELS, KINDS, build, clusters, padded, values

pytestmark = pytest.mark.filterwarnings("error")

CASES = list(enumerate(product(KINDS, KERNELS)))


class Drawn:
    """A seeded problem. On the CPU it has enough rows to start in float32."""

    def __init__(self, seed, kind, kernel, device):
        self.random, self.rows = np.random.default_rng(seed), 300 if device == "cpu" else 40
        X, y = clusters(self.rows + 20, 4, 2, 0.7, seed)
        X += 1.5  # so that one class has a margin from the origin
        y = y + 0.3 * X[:, 0] if kind.endswith("R") else y
        self.X, self.y, self.test = X[20:], y[20:], X[:20]
        self.kind = kind
        self.options = {"kernel": kernel, "gamma": 0.2, "degree": 2, "coef0": 1.0, "tol": 1e-8}
        self.options |= {"device": device} | ({"nu": 0.73} if kind.startswith(("Nu", "One")) else {})

    def values(self, X=None, y=None, weights=None, test=None):
        model = build(self.kind, **self.options).fit(
            self.X if X is None else X, self.y if y is None else y, weights
        )
        return values(model, self.test if test is None else test)


@pytest.fixture(params=CASES, ids=lambda case: "-".join(case[1]))
def drawn(request, device):
    seed, (kind, kernel) = request.param
    return Drawn(seed, kind, kernel, device)


def test_order_layout_weights_and_shifts(drawn):
    X, y, expected = drawn.X, drawn.y, drawn.values()

    def assert_same(found, expected):
        np.testing.assert_allclose(found, expected, atol=1e-5)

    order = drawn.random.permutation(drawn.rows)
    assert_same(drawn.values(X[order], y[order]), expected)
    assert_same(drawn.values(padded(X, 7000), test=padded(drawn.test, 7000)), expected)
    counts = drawn.random.permutation(np.resize([0, 1, 1, 2, 3], drawn.rows // 2)).repeat(2)
    assert_same(drawn.values(weights=counts), drawn.values(X.repeat(counts, axis=0), y.repeat(counts)))
    kernel = drawn.options["kernel"]
    if kernel in ("rbf", "laplace") or (kernel == "linear" and drawn.kind != "OneClassSVM"):
        shift = 1e6 * drawn.random.standard_normal(4)
        assert_same(drawn.values(X + shift, test=drawn.test + shift), expected)


@pytest.mark.parametrize("kernel", [*KERNELS, "sigmoid"])
@pytest.mark.parametrize("layout", [np.asarray, padded])
def test_a_prediction_does_not_depend_on_the_rows_beside_it(kernel, layout, device):
    X, y = reference.noisy_halves(60, 3)
    model = SVC(kernel=kernel, gamma=0.3, device=device).fit(layout(X), y)
    expected = reference.decision_values(model, X, X[:5])
    for others in (X[:0], X, X + 1e9, np.full((70, 3), -1e30), np.zeros((3, 3))):
        found = model.decision_function(layout(np.r_[others, X[:5]]))[-5:]
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
@pytest.mark.parametrize("unit", [1e-6, 1e-12, 1e-60])
def test_tiny_targets_are_solved_as_finely_as_ordinary_ones(kind, unit, device):
    X, y = reference.noisy_halves(300 if device == "cpu" else 60)

    def fitted(unit, tol):
        options = {"epsilon": 0.1 * unit} if kind is SVR else {}
        return kind(C=unit, tol=tol, device=device, **options).fit(X, unit * (y + X[:, 1]))

    tiny = fitted(unit, 1e-3)
    spread = np.ptp(y + X[:, 1])
    assert reference.violation(tiny, X, unit * (y + X[:, 1])) <= 1e-3 * unit * spread
    np.testing.assert_allclose(tiny.predict(X) / unit, fitted(1, 1e-7).predict(X), atol=1e-2 * spread)


@pytest.mark.parametrize("scale", [1e-5, 1e-9])
def test_a_tiny_cost_or_tiny_weights_scale_the_tolerance(scale, device):
    X, y = reference.noisy_halves(300 if device == "cpu" else 60)
    weights = np.full(len(y), scale)
    for model in (SVC(device=device), OneClassSVM(device=device)):
        spread = np.ptp(model.fit(X, y, weights).decision_function(X))
        assert 0 < spread < 1e3 * scale
        assert reference.violation(model, X, y, weights) <= 1e-3 * spread
