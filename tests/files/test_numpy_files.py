import gzip
import io
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from gpusvm.files.data.reading import read_chunks, read_training
from gpusvm.files.data.schema import Schema
from tests.files.helpers import dense, later, refused, train

X = np.arange(30.0).reshape(10, 3) % 7
Y = np.arange(10) % 2
CSR = {
    "format": b"csr",
    "shape": [2, 3],
    "data": [1.0, 2, 3],
    "indices": [0, 2, 1],
    "indptr": [0, 2, 3],
    "y": [0, 1],
}


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save


@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.uint8)])
def test_dense_archives(npz, small_chunks, stored):
    path = npz(X=stored, y=Y[:, None], sample_weight=Y + 1.0, groups=Y * 2)
    whole, schema = train(path)
    assert whole.groups.tolist() == (Y * 2).tolist()
    np.testing.assert_allclose(schema.fill_values, X.mean(axis=0))
    assert [chunk.progress for chunk in read_chunks(path, schema)] == [0.4, 0.8, 1]
    for data in (whole, later(path, schema, labelled=True)):
        assert data.X.dtype.isnative
        assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
        assert data.sample_weight.tolist() == (Y + 1).tolist()


def test_other_arrays_by_name(npz):
    path = npz(X=X, y=Y, fine=Y + 5, X_test=X[:2], y_test=Y[:2], fine_test=np.array([b"6", b"5"]))
    data, schema = train(path, target="fine")
    assert data.y.tolist() == (Y + 5).tolist()
    assert later(path, schema, labelled=True, array="X_test").y.tolist() == [6, 5]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_archives(tmp_path, npz, small_chunks, layout):
    sparse.save_npz(tmp_path / "X.npz", sparse.csr_array(X).asformat(layout))
    with np.load(tmp_path / "X.npz") as arrays:
        data, schema = train(npz(**arrays, y=Y))
    assert (data.X.format, dense(data.X).tolist(), data.y.tolist()) == ("csr", X.tolist(), Y.tolist())
    assert later(tmp_path / "X.npz", schema).X.tolist() == X.tolist()


def test_repeated_entries_are_summed_without_overflow(npz):
    data, _ = train(npz(**CSR | {"indices": [2, 2, 1], "data": np.array([200, 200, 3], np.uint8)}))
    assert dense(data.X).tolist() == [[0, 0, 400], [0, 3, 0]]


@pytest.mark.parametrize(
    "damage",
    [
        {"indices": [0, 3, 1]},
        {"indices": [0, -1, 1]},
        {"indices": np.array([0, -100, 1], np.int8), "shape": [2, 1000]},
        {"indices": [0, 2**32, 1]},
        {"indices": [0, 2]},
        {"indptr": [0, 4, 3]},
        {"indptr": [1, 2, 3]},
        {"indptr": [0, 3]},
        {"shape": [2, 2**40]},
        {"shape": [2]},
        {"data": [[1.0, 2, 3]]},
    ],
)
def test_inconsistent_sparse_structure(npz, damage):
    path = npz(**CSR | damage)
    with refused(path, "inconsistent"):
        train(path)


@pytest.mark.parametrize(
    ("arrays", "fragments"),
    [
        ({"features": X, "y": Y}, ["no array 'X'", "'features'", "--array"]),
        ({"X": X}, ["no array 'y'", "--target"]),
        ({"X": X, "y": Y[:9]}, ["(9,)", "10 rows"]),
        ({"X": Y, "y": Y}, ["two dimensions"]),
        ({"X": X[:0], "y": Y[:0]}, ["no rows"]),
        ({"X": X + 1j, "y": Y}, ["complex"]),
        ({"X": X.astype(str), "y": Y}, ["holds text"]),
        ({"X": X, "y": Y.astype(object)}, ["'y' holds pickled"]),
        ({"X": np.where(X == 5, np.nan, X), "y": Y}, ["row 2, column '3'", "NaN"]),
        ({"X": np.where(X == 5, np.inf, X), "y": Y}, ["row 2, column '3'", "infinite"]),
        ({"X": X, "y": np.where(Y, np.nan, 0)}, ["row 2: the target"]),
        (CSR | {"data": [1, 2, np.nan]}, ["row 2, column '2'"]),
    ],
)
def test_bad_archives(npz, arrays, fragments):
    path = npz(**arrays)
    with refused(path, *fragments):
        train(path)


def test_unreadable_files(tmp_path, npz, write):
    cases = {
        write(npz(X=X, y=Y).read_bytes()[:-40], "cut.npz"): "cut short",
        write(pickle.dumps(X), "pickled.npz"): "pickle",
        write("<html>Not found</html>", "page.npz"): "not a .npz file",
        tmp_path / "absent.npz": "No such file",
        tmp_path: "is a folder with no Parquet file",
    }
    for path, message in cases.items():
        with refused(path, message):
            train(path)


def test_wrong_width_at_prediction(npz):
    path = npz(X=X)
    with refused(path, "has 3 features and the model takes 4"):
        later(path, Schema(4))


def test_an_archive_beyond_memory_is_refused_whole_and_read_in_chunks(npz, little_memory, monkeypatch):
    monkeypatch.setattr("gpusvm.files.data.dataset.CHUNK_CELLS", 100_000)
    path = npz(X=np.zeros((20_000, 100)), y=np.zeros(20_000))
    with refused(path, "memory"):
        train(path)
    assert sum(chunk.n_rows for chunk in read_chunks(path, Schema(100))) == 20_000


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_is_a_table_without_a_header(tmp_path, small_chunks, order):
    np.save(tmp_path / "both.npy", np.array(np.c_[Y, X], order=order))
    np.save(tmp_path / "X.npy", np.array(X, order=order))
    np.save(tmp_path / "y.npy", Y)
    for name, options in (("both.npy", {"target": "1"}), ("X.npy", {"labels": tmp_path / "y.npy"})):
        whole, schema = train(tmp_path / name, **options)
        for data in (whole, later(tmp_path / name, schema, labelled=True, **options)):
            assert (data.X.tolist(), data.y.tolist(), data.y.dtype) == (X.tolist(), Y.tolist(), np.int64)
        assert later(tmp_path / "X.npy", schema).X.tolist() == X.tolist()


def test_row_numbers_in_an_npy_file_are_asked_about(tmp_path):
    np.save(path := tmp_path / "data.npy", np.c_[np.arange(10)[::-1], X, Y])
    with refused(path, "--ignore 1", "--numeric 1"):
        train(path)
    assert train(path, ignore=("1",))[0].X.tolist() == X.tolist()
    assert train(path, numeric=("1",))[1].n_features == 4


def test_a_dense_archive_loads_no_slow_library(npz):
    script = (
        "import sys; from gpusvm.files.data.reading import read_training; read_training(sys.argv[1]); "
        "assert not {'pandas', 'pyarrow', 'sklearn.datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, npz(X=X, y=Y)], check=True)


@pytest.mark.parametrize("kind", ["dense", "sparse", "npy.gz"])
def test_chunks_take_a_fraction_of_the_files_memory(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("gpusvm.files.data.dataset.CHUNK_CELLS", 10_000)
    monkeypatch.setattr("gpusvm.files.data.source.BLOCK_CHARACTERS", 10_000)
    big, path = np.arange(1e6).reshape(-1, 100), tmp_path / "data.npz"
    if kind == "dense":
        np.savez(path, X=big)
    elif kind == "sparse":
        sparse.save_npz(path, sparse.csr_array(big), compressed=False)
    else:
        with gzip.open(path := tmp_path / "data.npy.gz", "wb", 0) as file:
            np.save(file, big)
    tracemalloc.start()
    total = sum(chunk.X.sum() for chunk in read_chunks(path, Schema(100)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == big.sum()
    assert peak < big.nbytes / 4


@pytest.mark.parametrize("save", [lambda f: np.save(f, np.c_[X, Y]), lambda f: np.savez(f, X=X, y=Y)])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_and_leaves_no_copy(tmp_path, monkeypatch, save, pack):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    save(content := io.BytesIO())
    reader, writer = os.pipe()
    os.write(writer, pack(content.getvalue()))
    os.close(writer)
    data, _ = train(f"/dev/fd/{reader}")
    os.close(reader)
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    assert not list(tmp_path.iterdir())


def test_an_npy_file_gives_its_labels_means_and_missing_row(tmp_path):
    table = np.random.default_rng(0).random((30_000, 21))
    table[:, -1] = table[:, -1] > 0.5
    np.save(tmp_path / "table.npy", table)
    data, schema = read_training(tmp_path / "table.npy")
    assert np.array_equal(data.X, table[:, :-1])
    assert data.y.dtype.kind == "i"
    assert np.array_equal(data.y, table[:, -1])
    np.testing.assert_allclose(schema.fill_values, table[:, :-1].mean(axis=0))

    table[29_000, 3] = np.nan
    np.save(tmp_path / "table.npy", table)
    with pytest.raises(ValueError, match="row 29001"):
        read_training(tmp_path / "table.npy")
