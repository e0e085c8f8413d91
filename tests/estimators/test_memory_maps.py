"""A memory map is read where it lies, within the memory limit."""

import tracemalloc

import numpy as np
import pytest

from gpusvm import SVC, LinearSVC


@pytest.mark.parametrize(
    ("dtype", "order", "limit", "svm"),
    [
        ("f4", "C", 3e6, LinearSVC()),
        ("f2", "C", 3e6, LinearSVC()),
        ("i2", "F", 3e6, LinearSVC()),
        ("f8", "F", 14e6, SVC(max_vectors=5, tol=0.1)),
    ],
)
def test_a_map_is_never_copied(tmp_path, dtype, order, limit, svm):
    random = np.random.default_rng(0)
    X = np.asarray(random.integers(-9, 10, (20_000, 100)), dtype, order)
    y = X[:, 0] + 5 * random.standard_normal(len(X)) > 0
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = svm.set_params(device="cpu").fit(X, y).predict(X)
    svm.set_params(memory_limit=limit).fit(mapped[:6000], y[:6000]).predict(mapped[:6000])  # compiles
    tracemalloc.start()
    try:
        predicted = svm.fit(mapped, y).predict(mapped)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit < X.nbytes
    assert np.mean(predicted == expected) > 0.99
