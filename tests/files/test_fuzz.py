"""A damaged file gives sound data or a FileError: never another exception, and never a bad index."""

import io
import lzma
import os
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from gpusvm.files.data import arrays, libsvm_text
from gpusvm.files.data.reading import read_chunks, read_training
from gpusvm.files.data.tables import csv_layout
from gpusvm.files.errors import FileError

ROUNDS = int(os.environ.get("GPUSVM_FUZZ_ROUNDS", "80"))
X = np.arange(18.0).reshape(6, 3) / 4
FRAME = pd.DataFrame({"a": X[:, 0], "b": list("pqpqpq"), "c": X[:, 1], "y": [0, 1] * 3})
LIBSVM = b"1 1:0.5 3:2\n-1 2:1e3\n" * 3
SPLICES = [b"", b"\n", b",", b";", b'"', b":", b"-", b"9" * 12, b"nan", b"\0", b"\xff", b" "]


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def npz_members(**arrays):
    return {f"{name}.npy": npy(array) for name, array in arrays.items()}


XLSX = saved(FRAME.to_excel, index=False)
ARCHIVES = {
    "dense.npz": npz_members(X=X, y=[0, 1] * 3),
    "sparse.npz": members(saved(sparse.save_npz, sparse.csr_array(X))) | npz_members(y=[0, 1] * 3),
    "coo.npz": members(saved(sparse.save_npz, sparse.coo_array(X))) | npz_members(y=[0, 1] * 3),
    "data.xlsx": {name: content for name, content in members(XLSX).items() if "docProps" not in name},
}
FILES = {
    "data.npy": npy(X),
    "data.csv": FRAME.to_csv(index=False).encode(),
    "data.parquet": FRAME.to_parquet(),
    "data.txt": FRAME.to_csv(sep=" ", index_label=False).encode(),
    "data.arff": b"@relation r\n@attribute a real\n@attribute b {p,'q r'}\n@attribute y {0,1}\n@data\n"
    + b"1.5,p,0\n2,'q r',1\n{0 3,2 1}\n" * 3,
    "dense.mat": saved(savemat, {"X": X, "y": np.array(list("pqpqpq"), object)}, do_compression=True),
    "sparse.mat": saved(savemat, {"X": sparse.csc_array(X), "y": [0, 1] * 3}),
    "whole.npz": saved(np.savez_compressed, X=X, y=[0, 1] * 3),
    "whole.xlsx": XLSX,
    "kernel.svm": b"1 0:2 1:3 2:4\n-1 0:1 1:5 2:3\n",
    "labels.svm": b"0,1 1:2 2:1\n 1:3\n2 2:4\n" * 2,
    "data.svm": LIBSVM,
    "data.svm.xz": lzma.compress(LIBSVM),
}


def mutated(content, rng):
    at = rng.integers(len(content))
    match rng.integers(4):
        case 0:
            return content[:at]
        case 1:
            return content[:at] + SPLICES[rng.integers(len(SPLICES))] + content[at + rng.integers(3) :]
        case 2:  # the values of an array are at its end
            at = max(0, len(content) - rng.integers(1, 25))
    return content[:at] + rng.bytes(1) + content[at + 1 :]


def build(name, rng=None):
    if name in FILES:
        return mutated(FILES[name], rng) if rng else FILES[name]
    # Damage goes inside a member, where the archive's checksum does not stop it early.
    victim = rng.choice(list(ARCHIVES[name])) if rng else None
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for key, content in ARCHIVES[name].items():
            archive.writestr(key, mutated(content, rng) if key == victim else content)
    return file.getvalue()


def assert_sound(data, schema):
    assert data.X.shape == (len(data.y), schema.n_features)
    assert np.isfinite(data.X.data if data.sparse else data.X).all()
    if data.sparse:
        data.X.check_format(full_check=True)


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some of the headers that damage produces
@pytest.mark.parametrize("name", [*FILES, *ARCHIVES])
def test_damaged_files(write, small_chunks, name):
    rng = np.random.default_rng(0)
    _, schema = read_training(write(build(name), name))
    for _ in range(ROUNDS):
        path = write(build(name, rng), name)
        with suppress(FileError):
            assert_sound(*read_training(path))
        with suppress(FileError):
            for chunk in read_chunks(path, schema, labelled=True):
                assert_sound(chunk, schema)


@pytest.mark.parametrize(
    ("name", "module", "function"),
    [
        ("data.csv", csv_layout, "_detect_decimal"),
        ("data.svm", libsvm_text, "_aligned"),
        ("sparse.npz", arrays, "require_numbers"),
        ("sparse.mat", arrays, "require_numbers"),
    ],
)
def test_a_bug_in_a_reader_is_not_blamed_on_the_file(write, monkeypatch, name, module, function):
    monkeypatch.setattr(module, function, lambda *_: [][0])
    with pytest.raises(IndexError):
        read_training(write(build(name), name))
