"""memory_limit, allocations that fail, jobs that cannot fit, and leaks."""

import gc
import tracemalloc
from contextlib import suppress
from itertools import cycle, islice

import numpy as np
import pytest
from scipy import sparse

from gpusvm import SVC, SVR, GridSearchCV
from gpusvm.backends import cpu
from tests import reference
from tests.devices import metered_gpu
from tests.solver.helpers import clusters, padded, traced_peak


@pytest.fixture
def two_threads(monkeypatch):
    """Each thread has scratch memory of its own, which would make a peak depend on the machine."""
    for module in (cpu, cpu.threads):
        monkeypatch.setattr(module, "thread_count", lambda: 2)


def very_wide(rows, classes=2):
    random = np.random.default_rng(rows)
    places = np.arange(rows).repeat(10), random.integers(1_400_000, size=10 * rows)
    return sparse.csr_array((random.random(10 * rows), places), (rows, 1_400_000)), np.arange(rows) % classes


def large(convert):
    X, y = clusters(4000, 300, 2, 0.5)
    return convert(X), y


def uneven(X):
    """Nearly all stored values are in the last rows."""
    return sparse.csr_array(X * ((np.arange(len(X))[:, None] > 0.8 * len(X)) | (np.arange(X.shape[1]) < 20)))


def gram(X):
    return X[:1200] @ X[:1200].T


HOST_JOBS = {
    "large": (lambda: large(np.asarray), {}),
    "large float32": (lambda: large(np.float32), {}),
    "large linear": (lambda: large(np.asarray), {"kernel": "linear"}),
    "filled CSR": (lambda: large(sparse.csr_array), {}),
    "uneven CSR": (lambda: large(uneven), {}),
    "precomputed": (lambda: (large(gram)[0], np.arange(1200) % 2), {"kernel": "precomputed"}),
    "many classes": (lambda: clusters(1200, 5, 80, 5), {}),
    "probabilities": (lambda: clusters(600, 5, 40, 5), {"probability": True}),
    "very wide": (lambda: very_wide(1000, 5), {}),
    "very wide linear": (lambda: very_wide(1000, 5), {"kernel": "linear"}),
}


@pytest.mark.parametrize("job", HOST_JOBS)
def test_the_limit_holds_on_the_cpu(job, two_threads):
    make, options = HOST_JOBS[job]
    (X, y), limit = make(), 4_000_000
    test = very_wide(10_000)[0] if "wide" in job else X
    model = SVC(memory_limit=limit, device="cpu", **options)
    method = "predict_proba" if model.probability else "predict"
    expected = getattr(model.fit(X, y), method)(test)  # loads the compiled code

    _, peak = traced_peak(lambda: model.fit(X, y))
    assert peak <= limit
    found, peak = traced_peak(lambda: getattr(model, method)(test))
    assert peak - found.nbytes <= limit
    assert np.array_equal(found, expected)
    assert model.fit_status_ == 0


def test_the_limit_holds_in_a_search_on_data_that_is_larger(two_threads):
    X, y = large(np.asarray)
    search = GridSearchCV(SVC(memory_limit=4_000_000, device="cpu"), {"C": [1, 2]}, cv=2).fit(X, y)
    assert traced_peak(lambda: search.fit(X, y))[1] <= 4_000_000 < X.nbytes


def test_a_kernel_function_predicts_in_chunks():
    X, y = reference.noisy_halves()
    model = SVC(kernel=lambda A, B: np.asarray(A) @ np.asarray(B).T, memory_limit="1MB").fit(X, y)
    many = np.tile(X, (50, 1))
    found, peak = traced_peak(lambda: model.decision_function(many))
    assert peak <= 1_000_000
    np.testing.assert_allclose(found, np.tile(model.decision_function(X.tolist()), 50), atol=1e-12)


DEVICE_JOBS = {
    "large": (lambda: clusters(60, 1500, 2), {}),
    "CSR": (lambda: (padded(clusters(60, 1000, 2)[0]), np.arange(60) % 2), {}),
    "precomputed": (lambda: (gram(clusters(300, 4, 2, 5)[0]), np.arange(300) % 2), {"kernel": "precomputed"}),
    "probabilities": (lambda: clusters(40, 4, 4, 5), {"probability": True}),
    "very wide linear": (lambda: very_wide(60), {"kernel": "linear"}),
}


@pytest.mark.cuda
@pytest.mark.parametrize("job", DEVICE_JOBS)
def test_the_limit_holds_on_cuda(job, cuda):
    make, options = DEVICE_JOBS[job]
    X, y = make()
    model = SVC(memory_limit=500_000, tol=1e-6, device="cuda", **options)
    with metered_gpu() as meter:
        found = model.fit(X, y).decision_function(X)
    assert 0 < meter.peak <= 500_000
    expected = SVC(tol=1e-6, device="cpu", **options).fit(X, y).decision_function(X)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(60, 1500, 2), (60, 1100, 2), (48, 4, 6)], ids=["data", "wave", "waves"])
def test_a_failed_allocation_is_retried_on_a_smaller_plan(shape, cuda):
    X, y = clusters(*shape)
    many = np.tile(X, (2 if shape[1] > 4 else 40, 1))
    with metered_gpu(600_000) as meter:
        model = SVC(memory_limit="1GB", tol=1e-6, device="cuda").fit(X, y)
        found = model.decision_function(many)
        del model  # which holds its vectors on the device
        assert meter.allocated == 0
    expected = SVC(tol=1e-6, device="cpu").fit(X, y).decision_function(many)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.cuda
def test_a_device_with_no_room_ends_in_a_clear_error(cuda):
    X, y = reference.noisy_halves(60)
    model = SVC(memory_limit="1GB", device="cpu").fit(X, y).set_params(device="cuda")
    with metered_gpu(600):
        for call in (lambda: model.fit(X, y), lambda: model.predict(X)):
            with pytest.raises(MemoryError, match="even on a smaller plan"):
                call()


def never_called(X, Z):
    raise AssertionError


@pytest.mark.parametrize(
    ("model", "rows", "classes", "message"),
    [
        (SVC(kernel=never_called), 1_000_000, 2, "matrix of 1,000,000 x 1,000,000 values"),
        (SVC(kernel=never_called, memory_limit="1MB"), 1000, 2, "needs 8.0 MB, but 1.0 MB"),
        (SVC(memory_limit="10MB"), 1000, 500, "124,750 decision functions"),
        (
            SVR(memory_limit="10MB", device="cpu"),
            50_000,
            2,
            r"100,000 variables needs 18\.\d MB, but [3-6]\.",
        ),
    ],
)
def test_a_job_that_cannot_fit_is_refused(model, rows, classes, message):
    with pytest.raises(MemoryError, match=message):
        model.fit(np.arange(rows, dtype=float)[:, None], np.arange(rows) % classes)


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="limit is 2,147,483,647"):
        SVC().fit(sparse.csr_array((2, 2**40)), [0, 1])


def test_a_model_with_huge_rows_predicts_twice():
    X = np.zeros((2, 1_500_000))
    X[1] = 1
    model = SVC(device="cpu").fit(X, [0, 1])
    assert model.predict(X).tolist() == model.predict(X).tolist() == [0, 1]


@pytest.mark.parametrize(("device", "count"), [("cpu", 250), ("cuda", 15)])
def test_many_fits_with_no_garbage_collector_keep_memory_flat(device, count, emulator, request):
    X, y = reference.noisy_halves(20)
    failing = [{"kernel": "poly", "degree": 900, "gamma": 9.0}, {"memory_limit": 1000}]

    def fits(count):
        for options in islice(cycle([{}, {"kernel": "linear"}, {"probability": True}, *failing]), count):
            with suppress(ValueError, MemoryError):
                SVC(device=device, **options).fit(X, y).predict(X)
        emulator.events.clear()
        return emulator.allocated, gc.collect(), tracemalloc.get_traced_memory()[0]

    fits(10)
    gc.disable()
    request.addfinalizer(gc.enable)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    first, second = fits(count), fits(count)
    assert first[:2] == second[:2] == (0, 0)  # nothing on the device, and no reference cycles
    assert second[2] - first[2] < 50_000


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_float32_kernel_matrix_is_read_in_place(order, two_threads):
    X, y = clusters(1500, 10, 2, 0.5)
    K = np.asarray(np.exp(X @ X.T / 20), np.float32, order=order)
    model = SVC(kernel="precomputed", memory_limit=4_000_000, tol=1e-6, device="cpu")
    expected = model.fit(K.astype(np.float64), y).decision_function(K[:50])
    _, peak = traced_peak(lambda: model.fit(K, y))
    assert peak <= 4_000_000 < K.nbytes
    np.testing.assert_allclose(model.decision_function(K[:50]), expected, atol=1e-5)
