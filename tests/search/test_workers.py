"""Searches and many-class fits on several GPUs, on joblib's processes and on a Dask cluster."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config

import gpusvm
from gpusvm import SVC
from gpusvm.backends import open_backend
from gpusvm.estimators import training, workers
from gpusvm.estimators.search import runner
from tests.search.cluster import local_cluster
from tests.search.helpers import TOL, assert_same_scores, blobs

X, y = blobs(150, classes=5)


def search(**options):
    grid = {"C": [0.1, 1, 10], "gamma": ["scale", 0.3]}
    return gpusvm.GridSearchCV(SVC(tol=TOL), grid, cv=4, refit=False, **options).fit(X, y).cv_results_


def assert_spread_fit_is_a_lone_fit(**parameters):
    spread, lone = (SVC(n_jobs=n_jobs, **parameters).fit(X + 9, y) for n_jobs in (2, None))
    np.testing.assert_array_equal(spread.dual_coef_, lone.dual_coef_)
    np.testing.assert_allclose(spread.intercept_, lone.intercept_, rtol=1e-12)
    np.testing.assert_array_equal(spread.probA_, lone.probA_)


@pytest.fixture
def loads(monkeypatch):
    """The device and the memory of each loading of data. The CPU stands in for any GPU."""
    devices, budgets, load = [], [], training.TrainingData
    monkeypatch.setattr(
        training, "backend_for", lambda device, X: devices.append(device) or open_backend("cpu")
    )
    monkeypatch.setattr(
        training, "TrainingData", lambda *given: budgets.append(given[3].budget) or load(*given)
    )
    return devices, budgets


def test_n_jobs_starts_no_workers_on_a_cpu(monkeypatch):
    monkeypatch.setattr(workers.discovery, "usable_gpus", list)
    monkeypatch.setattr(workers, "Parallel", None)
    assert_same_scores(search(n_jobs=2), search(), error=0)
    assert_spread_fit_is_a_lone_fit()


def test_n_jobs_gives_each_local_gpu_a_share(monkeypatch, loads):
    monkeypatch.setattr(workers.discovery, "usable_gpus", lambda: [0, 3])
    results = search(n_jobs=8)
    assert sorted(loads[0]) == ["cuda:0", "cuda:3"]
    assert_same_scores(results, search())
    loads[0].clear()
    assert_spread_fit_is_a_lone_fit(kernel="linear", probability=True)
    assert sorted(loads[0]) == ["auto", "cuda:0", "cuda:3"]


def test_workers_on_one_gpu_share_its_budget(monkeypatch, loads):
    monkeypatch.setattr(workers.discovery, "usable_gpus", lambda: [0, 1])
    for rank in (None, workers.LocalRank(5, 8)):
        workers.work_as(rank, SVC(memory_limit=400_000_000).fit, X, y)
    assert loads[0] == ["auto", "cuda:1"]
    assert loads[1] == pytest.approx([400e6, 100e6], rel=0.001)


def test_joblib_processes():
    with parallel_config("loky"):
        assert_same_scores(search(n_jobs=2), search(n_jobs=1))
        assert_spread_fit_is_a_lone_fit(kernel="linear")
        processes = search(n_jobs=2, scoring=lambda *_: os.getpid())["split0_test_score"]
    assert os.getpid() not in processes


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=2) as client:
        yield client


def test_dask_gives_a_local_runs_results(client):
    def process_and_sharers(*_):
        return {"process": os.getpid(), "sharers": workers.placement("cpu")[1]}

    local = search()
    with parallel_config("dask", client=client):
        assert_same_scores(search(), local)
        assert_spread_fit_is_a_lone_fit(probability=True)
        seen = search(scoring=process_and_sharers)
    assert {*seen["split0_test_process"], *seen["split3_test_process"]} <= {*client.run(os.getpid).values()}
    assert (seen["mean_test_sharers"] == 2).all()


def test_data_goes_to_each_worker_once(client):
    with parallel_config("dask", client=client):
        pool = workers.Workers(None, "cpu", X)
        copies = set(
            pool.map(lambda shared, _: shared.setdefault("copy", os.urandom(8)), {"X": X}, range(20))
        )
    assert len(copies) <= 2


def test_a_worker_killed_midway_changes_nothing(client, tmp_path, monkeypatch):
    def dies_once(estimator, X_test, y_test):
        if estimator.C == 10:
            try:
                Path(tmp_path, "killed").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return estimator.score(X_test, y_test)

    local, before = search(), set(client.run(os.getpid).values())
    monkeypatch.setattr(runner, "_FULL_CHUNK", 3)  # several chunks for each worker
    with parallel_config("dask", client=client):
        assert_same_scores(search(scoring=dies_once), local)
    assert len(before & set(client.run(os.getpid, on_error="ignore").values())) == 1
