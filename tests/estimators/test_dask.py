"""Dask arrays and frames, with no client and on a real cluster, against fits of the same rows in memory."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpusvm import SVC, SVR, LinearSVC, LinearSVR, OneClassSVM
from gpusvm.estimators.partitioned import cluster
from gpusvm.estimators.partitioned.blocks import graph_of, row_blocks
from gpusvm.estimators.partitioned.sums import Total
from tests.cli.conftest import run  # noqa: F401
from tests.cli.test_folders import COMMON, assert_same_model, table  # noqa: F401
from tests.devices import ForeignArray
from tests.search.cluster import local_cluster


def rows(count):
    random = np.random.default_rng(0)
    X = random.standard_normal((count, 4))
    values = X @ [1, -2, 0.5, 0] + random.standard_normal(count)
    order = np.argsort(values > 0, kind="stable")  # most partitions lack a class
    return X[order], values[order], np.where(values[order] > 0, "up", "down")


X, values, labels = rows(600)
weights = np.where(np.arange(600) < 100, 0, np.random.default_rng(1).random(600))
CHUNKS = (100, 0, 250, 1, 249)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(label=labels, weight=weights)


def linear(**parameters):
    return LinearSVC(tol=1e-12, **{"device": "cpu"} | parameters)


def assert_same_weights(model, expected):
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-5)


def of_unknown_size(array, chunks):
    array = da.from_array(array, (chunks, *array.shape[1:]))
    return array[da.ones(len(array), dtype=bool, chunks=(chunks,))]


def of_frame():
    frame = dd.from_pandas(TABLE, npartitions=3)
    return frame[list("abcd")], frame.label, frame.weight


LAYOUTS = {
    "columns in chunks": lambda: (da.from_array(X, (CHUNKS, 3)), da.from_array(labels, 77), weights),
    "sparse": lambda: (da.from_array(X, (CHUNKS, 2)).map_blocks(sparse.csr_matrix), list(labels), weights),
    "unknown sizes that differ": lambda: (
        of_unknown_size(X, (200, 400)), of_unknown_size(labels, (400, 200)), da.from_array(weights, 50),
    ),
    "frame": of_frame,
}  # fmt: skip


@pytest.fixture(scope="module")
def running_client():
    linear().fit(X, labels)  # the workers then find the compiled code
    with local_cluster(workers=2) as client:
        yield client


@pytest.fixture
def client(running_client):
    with dask.config.set(scheduler=running_client):
        yield running_client


@pytest.fixture(params=["alone", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize(
    ("anywhere", "layout"),
    [
        *(("alone", layout) for layout in LAYOUTS),
        ("cluster", "frame"),
        ("cluster", "unknown sizes that differ"),
    ],
    indirect=["anywhere"],
)
def test_any_layout_gives_a_local_fits_model(anywhere, layout):
    lazy, y, sample_weight = LAYOUTS[layout]()
    model = linear(class_weight="balanced").fit(lazy, y, sample_weight)
    local = linear(class_weight="balanced").fit(X, labels, weights)
    assert_same_weights(model, local)
    assert list(getattr(model, "feature_names_in_", [])) == list("abcd" * (layout == "frame"))
    np.testing.assert_array_equal(model.predict(lazy).compute(), local.predict(X))


def test_a_restricted_model_has_a_local_fits_basis_and_probabilities(anywhere):
    lazy = da.from_array(X, (CHUNKS, 4))
    model, local = (
        SVC(max_vectors=12, probability=True, tol=1e-7, device="cpu").fit(data, labels) for data in (lazy, X)
    )
    np.testing.assert_array_equal(model.support_, local.support_)
    np.testing.assert_allclose(model.decision_function(lazy).compute(), local.decision_function(X), atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), local.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("svm", [SVR(max_vectors=8), OneClassSVM(max_vectors=8), SVR(), SVR(max_vectors=600)])
def test_other_kernel_fits(svm):
    expected = svm.set_params(tol=1e-7, device="cpu").fit(X, values).predict(X), svm.restricted_
    svm.fit(of_unknown_size(X, (200, 400)), values)
    np.testing.assert_allclose(svm.predict(X), expected[0], atol=1e-4)
    assert svm.restricted_ == expected[1]


def test_partitions_beyond_the_memory_limit_are_read_once_and_mapped(device):
    reads = []
    lazy = da.from_array(X, (150, 4)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    model = linear(memory_limit="100kB", device=device).fit(lazy - lazy.mean(axis=0), labels)
    assert_same_weights(model, linear().fit(X - X.mean(axis=0), labels))
    assert len(reads) <= 2 * 4  # once for the mean


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True)
def test_blocks_on_a_gpu(device):
    lazy = da.from_array(X, (300, 4)).map_blocks(ForeignArray, meta=X[:0])
    model = linear(device=device).fit(lazy, labels)
    assert_same_weights(model, local := linear().fit(X, labels))
    np.testing.assert_array_equal(model.predict(lazy).compute(scheduler="sync"), local.predict(X))


def test_scores_are_sums_over_partitions(anywhere):
    lazy, both = of_unknown_size(X, (100, 150, 350)), np.column_stack([values, values**2, 0 * values])
    for svm, y in ((linear(), labels), (LinearSVR(C=2, epsilon=0.2, device="cpu"), both)):
        expected = svm.fit(X, y).score(X, y, weights)
        assert svm.score(lazy, of_unknown_size(y, (100, 150, 350)), weights) == pytest.approx(expected, 1e-12)


def test_bad_input_is_named(anywhere):
    spoiled = X.copy()
    spoiled[107, 2] = np.nan
    spoiled, lazy = da.from_array(spoiled, (CHUNKS, 4)), da.from_array(X, 300)
    with pytest.raises(ValueError, match="partition 2: Input X contains NaN in row 7"):
        linear().fit(spoiled, labels)
    with pytest.raises(ValueError, match="partition 2: Input X contains NaN in row 7"):
        linear().fit(X, labels).predict(spoiled).compute()
    with pytest.raises(ValueError, match="X has 600 rows and y has 599"):
        linear().fit(lazy, labels[1:])
    with pytest.raises(ValueError, match="zero or negative weights"):
        linear().fit(lazy, labels, np.zeros(600))
    with pytest.raises(ValueError, match="feature names should match"):
        linear().fit(TABLE[list("abdc")], labels).predict(of_frame()[0])


def test_a_total_does_not_depend_on_the_grouping():
    terms, found = np.random.default_rng(0).standard_normal((60, 500)), []
    for groups in (1, 7):
        total = Total()
        for group in range(groups):
            own = Total()
            for term in terms[group::groups]:
                own.add(term)
            total.add(own)
        found.append(total.value)
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], terms.sum(axis=0), atol=1e-13)


def test_rows_stay_on_their_workers(client, monkeypatch):
    sizes, broadcast = [], client.run

    def measured(function, *arguments, **options):
        replies = broadcast(function, *arguments, **options)
        if function is cluster._answer and arguments[0].adds:
            sizes[-1].append(len(pickle.dumps((arguments, replies))))
        return replies

    def transferred():
        return sum(broadcast(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    monkeypatch.setattr(client, "run", measured)
    for count in (2_000, 16_000):
        data, targets, _ = rows(count)
        # All on one worker, so that the other is idle and would steal.
        both = da.from_array(np.column_stack([data, targets]), (1000, 5))
        both = client.persist(both, workers=[min(client.nthreads())])
        both.sum().compute()
        sizes.append([])
        before = transferred()
        LinearSVR(loss="squared_epsilon_insensitive", device="cpu").fit(both[:, :4], both[:, 4])
        assert transferred() - before < 1000
    assert max(sizes[1]) <= max(sizes[0]) + 14 * 32 < 10_000  # each further partition is only named


def test_a_persisted_mean_does_not_draw_all_rows_to_its_worker(client):
    lazy = da.from_array(X, (150, 4))
    blocks = [(block,) for block in row_blocks(lazy - client.persist(lazy.mean(axis=0)))]
    assert not cluster._chains(blocks, graph_of([block for (block,) in blocks]))


def test_a_killed_worker_costs_only_time(client, monkeypatch):
    calls, broadcast = [], client.run

    def killing(function, *arguments, **options):
        if function is cluster._answer:
            calls.append(call := arguments[0])
            if len(calls) == 8:
                victim = list(call.ranks)[call.owners[0]]
                os.kill(broadcast(os.getpid, workers=[victim])[victim], signal.SIGKILL)
        return broadcast(function, *arguments, **options)

    monkeypatch.setattr(client, "run", killing)
    model = linear(loss="hinge").fit(da.from_array(X, (75, 4)), labels)
    assert_same_weights(model, linear(loss="hinge").fit(X, labels))
    assert calls[-1].attempts[0] > 1


def test_the_command_line_has_workers_read_a_folder(running_client, run, table):  # noqa: F811
    options = f"{COMMON} -e linear-svc --missing fill --scale standard"
    assert_same_model(run, options, f"--scheduler {running_client.scheduler.address}")
