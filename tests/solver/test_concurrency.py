"""Fits and predictions beside others give the bits of a lone one."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

from gpusvm import SVC, SVR
from tests.solver.helpers import bits, clusters

# Between them they use the thread pool, the caches, calibration and the rescue.
JOBS = [
    (SVC, (3000, 20, 2, 0.3), {}),
    (SVC, (900, 150, 3, 0.1), {"probability": True}),
    (SVR, (1000, 5, 4), {}),
    (SVC, (200, 2, 2, 0.5), {"kernel": "poly", "C": 1e6}),
]


def run(job):
    kind, shape, options = job
    X, y = clusters(*shape)
    return bits(kind(**{"device": "cpu"} | options).fit(X, y), X)


@pytest.fixture(scope="module")
def alone():
    return [run(job) for job in JOBS]


def test_threads(alone):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, JOBS * 2)) == alone * 2


@pytest.mark.cuda
def test_threads_on_one_gpu(cuda):
    jobs = [(SVC, (40 + extra, 3, 3), {"device": cuda}) for extra in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, jobs)) == [run(job) for job in jobs]


def test_threads_that_share_a_model():
    X, y = clusters(2000, 20, 3, 0.3)
    shared, lone = (SVC(device="cpu").fit(X, y) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bits, [shared] * 8, [X] * 8)) == [bits(lone, X)] * 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_fork_amid_other_fits(alone):
    with ThreadPoolExecutor(1) as threads:
        running = threads.map(run, JOBS)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map_async(run, JOBS).get(timeout=120) == alone
        assert list(running) == alone


def test_joblib_workers(alone):
    assert joblib.Parallel(2)(joblib.delayed(run)(job) for job in JOBS) == alone
