"""A damaged file gives sound data or a FileError: never another exception, and never a bad index."""

import io
import lzma
import os
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from gpusvm.files.data.reading import read_chunks, read_training
from gpusvm.files.errors import FileError

ROUNDS = int(os.environ.get("GPUSVM_FUZZ_ROUNDS", "80"))
X = np.arange(18.0).reshape(6, 3) / 4
FRAME = pd.DataFrame({"a": X[:, 0], "b": list("pqpqpq"), "c": X[:, 1], "y": [0, 1] * 3})
LIBSVM = b"1 1:0.5 3:2\n-1 2:1e3\n" * 3
SPLICES = [b"", b"\n", b",", b";", b'"', b":", b"-", b"9" * 12, b"nan", b"\0", b"\xff", b" "]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


ARCHIVES = {
    "dense.npz": {"X": X, "y": [0, 1] * 3},
    "sparse.npz": {
        "format": b"csr",
        "shape": [3, 4],
        "data": [1.0, 2, 3],
        "indices": [0, 3, 1],
        "indptr": [0, 2, 2, 3],
        "y": [0, 1, 0],
    },
}
FILES = {
    "data.npy": npy(X),
    "data.csv": FRAME.to_csv(index=False).encode(),
    "data.parquet": FRAME.to_parquet(),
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
        for key, array in ARCHIVES[name].items():
            archive.writestr(f"{key}.npy", mutated(npy(array), rng) if key == victim else npy(array))
    return file.getvalue()


def assert_sound(data, schema):
    assert data.X.shape == (len(data.y), schema.n_features)
    assert np.isfinite(data.X.data if data.sparse else data.X).all()
    if data.sparse:
        data.X.check_format(full_check=True)


@pytest.mark.filterwarnings("ignore")  # NumPy warns about some of the headers that damage produces
@pytest.mark.parametrize("name", [*FILES, *ARCHIVES])
def test_damaged_files(write, name):
    rng = np.random.default_rng(0)
    _, schema = read_training(write(build(name), name))
    for _ in range(ROUNDS):
        path = write(build(name, rng), name)
        with suppress(FileError):
            assert_sound(*read_training(path))
        with suppress(FileError):
            for chunk in read_chunks(path, schema, labelled=True):
                assert_sound(chunk, schema)
