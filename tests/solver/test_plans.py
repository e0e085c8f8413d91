"""However a fit is planned, the model is the same."""

import numpy as np
import pytest
from sklearn import svm

from gpusvm import SVC
from gpusvm.solver import deadline, driver
from gpusvm.solver.cache import RowCache
from tests import reference
from tests.solver.helpers import bits, clusters, spy


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("source", ["recomputed", "whole", "rows", "evicting"])
def test_every_source_of_kernel_values(source, classes, monkeypatch):
    X, y = clusters(1200, 150, classes, 0.12)
    caches, grams = [], []

    def keep_whole_gram(data, *others, original=driver.keep_whole_gram):
        if source == "whole":
            original(data, *others)
        grams.append(data.gram)

    def row_cache(data, batch, dtype, room):
        if source in ("rows", "evicting"):
            caches.append(RowCache(data, batch, dtype, 1200 if source == "rows" else 500))
            return caches[-1]
        return None

    monkeypatch.setattr(driver, "keep_whole_gram", keep_whole_gram)
    monkeypatch.setattr("gpusvm.solver.cache._expected_rows", lambda batch: batch.sizes)
    monkeypatch.setattr(RowCache, "if_worthwhile", row_cache)
    monkeypatch.setattr("gpusvm.solver.rounds.Rounds._widen", lambda *_: None)  # so that a round's rows fit
    model = SVC(tol=1e-6, gamma=0.005, decision_function_shape="ovo", device="cpu").fit(X, y)
    assert (grams[0] is not None) == (source == "whole")
    assert any(cache._taken > len(cache._owner) for cache in caches) == (source == "evicting")

    peer = svm.SVC(tol=1e-8, gamma=0.005, decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose(model.decision_function(X[:100]), peer.decision_function(X[:100]), atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("cut", ["waves", "pieces"])
def test_waves_and_pieces_change_no_bit(kernel, cut, device, monkeypatch):
    X, y = clusters(1200 if device == "cpu" else 120, 5, 4)
    model = SVC(kernel=kernel, C=0.1, probability=device == "cpu", device=device)
    expected = bits(model.fit(X, y), X)

    def one_by_one(*arguments, original=driver.plan_waves):
        for problems, capacity in original(*arguments):
            yield from ((problem, capacity) for problem in problems[:, None])

    if cut == "waves":
        monkeypatch.setattr(driver, "plan_waves", one_by_one)
    else:
        monkeypatch.setattr(deadline, "_piece_count", lambda backend, work: 3)
    waves = spy(monkeypatch, driver, "Rounds")
    assert bits(model.fit(X, y), X) == expected
    assert cut != "waves" or len(waves) >= 6


def test_a_problem_does_not_depend_on_the_one_solved_before_it():
    # Small clusters far apart: what one pair leaves in a panel's spare lanes overflows the next one's kernel.
    X, y = clusters(250, 2, 30, spread=8)
    together = SVC(gamma=1.0, device="cpu").fit(X, y).n_iter_
    assert together.max() < 500


def test_data_that_does_not_fit_gives_the_same_model(device):
    X, y = reference.noisy_halves(100, 700)
    X += 1000
    model = SVC(tol=1e-6, memory_limit=X.nbytes, device=device).fit(X, y)
    assert reference.violation(model, X, y) <= 1e-6
    np.testing.assert_allclose(model.decision_function(X), reference.decision_values(model, X, X), atol=1e-9)
