"""A search's launches and memory."""

import tracemalloc

import numpy as np
import pytest
from sklearn.model_selection import KFold

import gpusvm
from gpusvm import SVC
from tests.search.helpers import TOL, assert_same_scores, blobs


def search(X, y, costs, cv=3, **parameters):
    grid = {"C": list(costs)}
    return gpusvm.GridSearchCV(SVC(**parameters), grid, cv=cv, refit=False, scoring="roc_auc").fit(X, y)


@pytest.mark.cuda
def test_launches_do_not_grow_with_the_number_of_problems(emulator, all_batched):
    X, y = blobs(60)

    def launches(copies):
        emulator.events.clear()
        search(X, y, [1.0] * copies, device="cuda")  # equal problems, so that the rounds are the same
        return [name for kind, name in emulator.events if kind == "launch"]

    launches(1)  # the first use of a GPU also tests it
    assert launches(12) == launches(1) != []


@pytest.mark.cuda
def test_a_batch_beyond_the_budget_runs_in_waves(emulator, all_batched, trace):
    X, y = blobs(60)
    costs = np.geomspace(0.1, 3, 8)
    whole = search(X, y, costs, device="cuda")
    assert len(trace.of("wave")) == 1
    limit, emulator.peak = emulator.peak // 2, 0
    cut = search(X, y, costs, device="cuda", memory_limit=limit)
    assert len(trace.of("wave")) > 2
    assert emulator.peak <= limit
    assert_same_scores(cut.cv_results_, whole.cv_results_, error=0)


def test_the_memory_limit_holds_on_the_cpu(all_batched):
    X, y = blobs(500)
    costs, limit = np.geomspace(0.01, 1, 20), 3_000_000

    def measured(memory_limit):
        tracemalloc.start()
        try:
            found = search(X, y, costs, KFold(5), device="cpu", tol=TOL, memory_limit=memory_limit)
            return found.cv_results_, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    search(X, y, [1], device="cpu")  # loads the compiled code
    (whole, free_peak), (cut, peak) = measured(None), measured(limit)
    assert peak <= limit < free_peak / 2
    assert_same_scores(cut, whole)
