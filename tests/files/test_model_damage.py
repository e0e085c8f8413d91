"""A damaged, hostile or newer model file gets one clear line, or else is a model that is safe to run."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import gpusvm
from gpusvm.files.errors import FileError
from gpusvm.files.models.steps import svm_of

SAVED = Path(__file__).parent / "saved_models" / "version_1"
NAMES = sorted(
    path.stem for path in SAVED.glob("*.gpusvm") if path.stem not in ("table_minmax", "table_plain")
)
NAMES += ["../version_2/table_standard", "../version_2/scaled_target"]
ODD_VALUES = [None, True, -1, 0, 2, 2**31 - 1, 10**400, -1.0, 1e308, "", "ovr", "dense", "SVR", [], [[]], {}]


def contents(name):
    with np.load(SAVED / f"{name}.gpusvm") as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header.json")), arrays


@pytest.fixture
def rewrite(tmp_path):
    """A file with right checksums, so that only the checks of its contents can refuse it."""

    def rewrite(header, arrays, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path := tmp_path / "model.gpusvm", "w") as archive:
            archive.writestr("header.json", header if isinstance(header, str) else json.dumps(header))
            for name, array in arrays.items():
                np.save(stream := io.BytesIO(), array)
                content = array if isinstance(array, bytes) else stream.getvalue()
                archive.writestr(f"{name}.npy", content, compression)
        return path

    return rewrite


def assert_refused(path, message):
    with pytest.raises(FileError, match=message) as caught:
        gpusvm.load(path)
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


class Planted:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_never_run(tmp_path, rewrite):
    planted, (header, arrays) = Planted(tmp_path / "ran"), contents("svc")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(planted))
    assert_refused(tmp_path / "model.pkl", "is a pickle")
    assert_refused(rewrite(header, arrays | {"0/classes": np.array([planted])}), "pickled")
    assert not planted.path.exists()


def test_other_files(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.eye(2))
    (tmp_path / "empty").touch()
    assert_refused(tmp_path / "data.npz", "not a gpusvm model")
    assert_refused(tmp_path / "empty", "not a gpusvm model")
    assert_refused(tmp_path / "absent", "No such file")
    assert_refused(tmp_path, "directory")


def test_a_newer_version(rewrite):
    header, arrays = contents("svc")
    assert_refused(rewrite(header | {"version": 4}, arrays, zipfile.ZIP_DEFLATED), "version 4.*upgrade")


def test_memory_bombs(rewrite):
    header, arrays = contents("svr")
    assert_refused(
        rewrite(header, arrays | {"0/vectors": np.zeros(10**6)}, zipfile.ZIP_DEFLATED), "compressed"
    )
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**5)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), claim)
    assert_refused(rewrite(header, arrays | {"0/vectors": stream.getvalue()}), "GB of memory")
    assert_refused(rewrite("[" * 100_000, arrays), "damaged")

    kernel = pair = {"function": "sum", "left": {"function": "linear"}, "right": {"function": "cosine"}}
    for _ in range(60):
        kernel = {"function": "product", "left": kernel, "right": pair}
    header["steps"][0]["kernel"] = kernel
    assert_refused(rewrite(header, arrays), "factors")


@pytest.mark.parametrize(
    ("model", "name", "place", "value"),
    [
        ("nu_svc", "vectors.columns", 0, 3),
        ("nu_svc", "vectors.columns", 0, -1),
        ("nu_svc", "vectors.columns", slice(None), 1),
        ("nu_svc", "vectors.offsets", 1, 10**6),
        ("nu_svc", "vectors.values", 0, np.nan),
        ("nu_svc", "code", 0, 0),
        ("svc", "coefficients.columns", 0, 30),
        ("svc", "support_counts", 0, 0),
        ("svc", "summary.ending", 0, 1),
        ("svc", "classes", 0, 1),
        ("svc", "absent", slice(1, None), True),
        ("svc_precomputed", "support", 0, 30),
        ("one_class", "intercepts", 0, np.inf),
    ],
)
def test_a_bad_value_is_named(rewrite, model, name, place, value):
    header, arrays = contents(model)
    arrays[f"0/{name}"][place] = value
    assert_refused(rewrite(header, arrays), name.replace("summary.", ""))


def test_a_linear_estimator_must_hold_weights_alone(rewrite):
    header, arrays = contents("svr")
    header["steps"][0] |= {"type": "LinearSVR", "parameters": {}, "kernel": {"function": "linear"}}
    assert_refused(rewrite(header, arrays), "coefficients")


def test_unsorted_columns_and_offsets_into_no_values(rewrite):
    header, arrays = contents("nu_svc")
    rows = np.split(arrays["0/vectors.columns"], arrays["0/vectors.offsets"][1:-1])
    assert_refused(
        rewrite(header, arrays | {"0/vectors.columns": np.concatenate([r[::-1] for r in rows])}), "order"
    )
    for name in ("0/vectors.values", "0/vectors.columns"):
        arrays[name] = arrays[name][:0]
    arrays["0/vectors.offsets"][-1] = 0
    assert_refused(rewrite(header, arrays), "offsets")


def test_cut_or_flipped_bytes_never_give_another_model(tmp_path):
    original, random = (SAVED / "svc.gpusvm").read_bytes(), np.random.default_rng(0)
    gpusvm.save(gpusvm.load(SAVED / "svc.gpusvm"), tmp_path / "expected")
    for place in random.integers(len(original), size=200):
        (path := tmp_path / "damaged").write_bytes(original[:place])
        assert_refused(path, "damaged|not a gpusvm model")
        flipped = bytearray(original)
        flipped[place] ^= 1 << random.integers(8)
        path.write_bytes(flipped)
        try:
            model = gpusvm.load(path)
        except FileError:
            continue
        gpusvm.save(model, path)  # the bit was in a date or the like
        assert path.read_bytes() == (tmp_path / "expected").read_bytes()


def mutate_array(array, random):
    if array.dtype.kind == "U":
        return random.choice(array, random.integers(5))
    changes = [
        lambda: array[..., :-1] if array.ndim else array[None],
        lambda: np.concatenate([array, array], axis=None),
        lambda: array[None],
        lambda: array.T,
        lambda: array.astype(random.choice(["f4", "f8", "i1", "i4", "i8", "u8", "?", ">f8", "U3"])),
        lambda: random.permutation(array.ravel()).reshape(array.shape),
        lambda: np.where(random.random(array.shape) < 0.2, odd, array).astype(array.dtype),
    ]
    odd = random.choice([-1, 0, 1, 3, 29, 30, 2**31 - 1, 1e300, np.nan])
    with np.errstate(all="ignore"):
        return changes[min(random.integers(10), 6)]()


def mutate_json(node, random):
    key = list(node)[random.integers(len(node))] if isinstance(node, dict) else random.integers(len(node))
    if isinstance(node[key], dict | list) and node[key] and random.random() < 0.8:
        mutate_json(node[key], random)
    elif random.random() < 0.2:
        del node[key]
    else:
        node[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]


def assert_safe_for_compiled_code(svm):
    expansion = svm.model_.expansion
    assert expansion.coefficients.shape == (len(svm.intercept_), expansion.vectors.shape[0])
    for matrix in [expansion.coefficients] + ([] if expansion.kernel is None else [expansion.vectors]):
        assert matrix.dtype == np.float64
        if sparse.issparse(matrix):
            assert all(0 <= column < matrix.shape[1] for column in matrix.indices)
            assert matrix.indptr.tolist() == sorted(matrix.indptr) and matrix.indptr[-1] == len(matrix.data)
    assert expansion.kernel is None or expansion.vectors.shape[1] == svm.n_features_in_


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_drawn_changes_are_refused_or_safe(rewrite, name, draws=150):
    random, (original, saved_arrays), refused = np.random.default_rng(NAMES.index(name)), contents(name), 0
    for _ in range(draws):
        header, arrays = json.loads(json.dumps(original)), dict(saved_arrays)
        key, kind = random.choice(list(arrays)), random.random()
        if kind < 0.5:
            arrays[key] = mutate_array(arrays[key], random)
        elif kind < 0.55:
            del arrays[key]
        else:
            mutate_json(header["steps"] if kind < 0.85 else header, random)
        try:
            model = gpusvm.load(rewrite(header, arrays))
        except FileError as error:
            assert "\n" not in str(error)
            refused += 1
            continue
        assert_safe_for_compiled_code(svm := svm_of(model))
        for attribute in dir(svm):
            hasattr(svm, attribute)
        for method in ("predict", "decision_function", "predict_proba"):
            try:
                if hasattr(model, method):
                    assert len(getattr(model, method)(np.ones((2, original["features"])))) == 2
            except (ValueError, MemoryError) as error:
                text = f"{error} {error.__cause__}"  # the oldest Pipeline rewords a NotFittedError
                assert re.search("overflow|infinity|NaN|device|memory limit|features|not available", text)
    assert 0 < refused < draws
