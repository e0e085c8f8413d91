"""Saving and loading: what comes back, what is refused, and files from earlier versions."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from gpusvm.files.data.schema import Column
from gpusvm.files.models.model_file import read_model

SAVED = Path(__file__).parent / "saved_models"
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")

X = np.random.default_rng(0).normal(size=(60, 4))
VALUES = X[:, 0] + X[:, 1] ** 2
CLASSES = np.argsort(np.argsort(VALUES)) // 15
SPARSE = sparse.csr_array(X * (np.abs(X) > 0.5))

# NuSVC has no margin on these classes with the linear kernel, which is no matter here.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same(loaded, original):
    if sparse.issparse(original):
        assert type(loaded) is type(original) and (loaded != original).nnz == 0
        return
    if isinstance(original, np.ndarray) and original.dtype.names:
        loaded, original = loaded.tobytes(), original.tobytes()
    np.testing.assert_array_equal(loaded, original, strict=isinstance(original, np.ndarray))


@pytest.fixture
def round_trip(tmp_path):
    """Save and load, and compare every parameter, fitted attribute and output."""

    def round_trip(model, X):
        gpusvm.save(model, tmp_path / "model")
        loaded = gpusvm.load(tmp_path / "model")
        assert type(loaded) is type(model)
        for method in METHODS:
            assert hasattr(loaded, method) == hasattr(model, method)
            if hasattr(model, method):
                assert_same(getattr(loaded, method)(X), getattr(model, method)(X))
        for after, before in zip(
            *(m if isinstance(m, Pipeline) else [m] for m in (loaded, model)), strict=True
        ):
            assert repr(after) == repr(before)
            for name in dir(before):
                if name.endswith("_") and not name.startswith(("_", "model_")) and hasattr(before, name):
                    assert_same(getattr(after, name), getattr(before, name))
        return loaded

    return round_trip


@pytest.mark.parametrize("data", [X, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_every_estimator_with_every_kernel(round_trip, kind, data):
    combined = 0.5 * kernels.RBF(2.0) + kernels.Linear() * kernels.Polynomial(degree=2, coef0=1.0)
    for kernel in ("rbf", "linear", "poly", "sigmoid", "laplace", "cosine", "tanimoto", combined):
        round_trip(kind(kernel=kernel).fit(data, CLASSES), data)


def test_parameters_changed_after_the_fit_do_not_change_the_model(round_trip):
    round_trip(SVC(gamma=2.0).fit(X, CLASSES).set_params(kernel="poly", gamma=9.0, multiclass="ovr"), X)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_precomputed_kernel(round_trip, kind):
    round_trip(kind(kernel="precomputed").fit(X @ X.T, CLASSES), X[:7] @ X.T)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("scheme", ["ovo", "ovr", "dag", "ecoc"])
def test_schemes_with_probabilities_and_a_weightless_class(round_trip, scheme, kernel):
    model = SVC(kernel=kernel, multiclass=scheme, probability=True, class_weight={0: 0, 1: 2.5})
    loaded = round_trip(model.fit(X, CLASSES), X)
    assert loaded.get_params() == model.get_params()


def test_several_targets(round_trip):
    round_trip(SVC(probability=True).fit(X, (X[:, :3] > 0).astype(int)), X)
    round_trip(SVR().fit(X, X[:, :2] ** 2), X)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-7, 2**40]),
        np.array([3, 200], np.uint8),
        np.array([1, 2], np.float32),
        np.array(["é", "日本"]),
        np.array(["a", "b\n"], object),
        np.array([b"a", b"bc"]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_type(round_trip, classes):
    assert_same(round_trip(SVC().fit(X, classes[CLASSES % 2]), X).classes_, classes)


@pytest.mark.parametrize(
    "data",
    [
        np.asfortranarray(X + 1000),
        X.astype(np.float32),
        (9 * X).astype(int),
        sparse.csr_matrix(SPARSE),
        sparse.hstack([SPARSE, sparse.csr_array((60, 1_400_000))], format="csr"),
        pd.DataFrame(X, columns=list("abcd")),
    ],
    ids=["Fortran", "float32", "integer", "csr_matrix", "wide", "DataFrame"],
)
@pytest.mark.filterwarnings("error")
def test_kinds_of_input(round_trip, data):
    round_trip(SVC().fit(data, CLASSES), data)


def test_parameters_that_json_lacks(tmp_path):
    kernel = np.float64(2) * kernels.Polynomial(degree=np.int64(2), gamma=1) + kernels.RBF()
    model = SVC(C=np.inf, kernel=kernel, class_weight={np.True_: np.float32(2), False: 1}, memory_limit="1GB")
    gpusvm.save(model.fit(X, X[:, 0] > 0), tmp_path / "model")
    loaded = gpusvm.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert_same(clone(loaded).fit(X, X[:, 0] > 0).dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("data", [X, SPARSE], ids=["dense", "sparse"])
def test_no_support_vectors(round_trip, data):
    loaded = round_trip(SVR(epsilon=1).fit(data, 5 + np.linspace(-0.5, 0.5, 60)), data)
    assert len(loaded.support_) == 0
    np.testing.assert_allclose(loaded.predict(data), 5)


def test_an_unconverged_model_still_says_so(round_trip):
    with pytest.warns(ConvergenceWarning):
        model = SVR(max_iter=2).fit(X, VALUES)
    assert round_trip(model, X).ending_ == "step limit"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "scaler",
    [
        StandardScaler(),
        StandardScaler(with_mean=False, with_std=False),
        MinMaxScaler((-1, 1)),
        MaxAbsScaler(),
    ],
    ids=repr,
)
def test_pipelines(round_trip, scaler, dtype):
    holed = np.where(X > 1.5, np.nan, 10 * X + 3)
    model = make_pipeline(SimpleImputer(keep_empty_features=True), scaler, SVC(probability=True))
    loaded = round_trip(model.fit(holed.astype(dtype), CLASSES), holed)
    assert list(loaded.named_steps) == list(model.named_steps)


@pytest.mark.filterwarnings("error")
def test_a_pipeline_of_tables(round_trip):
    table = pd.DataFrame(X, columns=list("abcd"))
    round_trip(
        make_pipeline(StandardScaler(), SVC()).set_output(transform="pandas").fit(table, CLASSES), table
    )


def test_the_same_model_gives_the_same_bytes_and_a_loaded_one_pickles(tmp_path):
    gpusvm.save(SVC().fit(X, CLASSES), tmp_path / "first")
    gpusvm.save(pickle.loads(pickle.dumps(gpusvm.load(tmp_path / "first"))), tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_the_documented_arrays_give_the_decision_values(tmp_path):
    gpusvm.save(SVR(gamma=0.3, tol=1e-9).fit(X, VALUES), tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        (step,) = json.loads(file["header.json"])["steps"]
        vectors = file["0/vectors"][file["0/coefficients.columns"]]
        K = np.exp(-step["gamma"] * step["kernel"]["gamma"] * ((X[:, None] - vectors) ** 2).sum(axis=2))
        values = K @ file["0/coefficients.values"] + file["0/intercepts"]
    np.testing.assert_allclose(values, svm.SVR(gamma=0.3, tol=1e-9).fit(X, VALUES).predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(kernel=lambda A, B: A @ B.T), "kernel function"),
        (svm.SVC(), "not sklearn.svm"),
        (make_pipeline(PCA(2), SVC()), "step PCA"),
        (make_pipeline(SimpleImputer(add_indicator=True), SVC()), "add_indicator"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(tmp_path, model, message):
    (path := tmp_path / "model").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        gpusvm.save(model.fit(X, CLASSES), path)
    assert path.read_text() == "earlier"


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        gpusvm.save(SVC(), tmp_path / "model")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ValueError, match="No space left"):
        gpusvm.save(SVC().fit(X, CLASSES), path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


# Users have such files. Never write them again: a new version of the format gets a folder of its own.
@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.gpusvm")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
@pytest.mark.parametrize("saved_again", [False, True])
def test_released_files_still_open(tmp_path, path, saved_again):
    expected, model = json.loads((path.parent / "expected.json").read_text())[path.stem], gpusvm.load(path)
    if saved_again:
        gpusvm.save(model, tmp_path / "copy")
        model, schema = read_model(tmp_path / "copy")
        assert schema == read_model(path)[1]
    rows = np.array(expected.pop("X"))
    if from_table := expected.pop("table.csv", None):  # what that version's `gpusvm predict` gave
        method = getattr(model, next(iter(expected)))
        frame = pd.read_csv(SAVED / "table.csv").iloc[:, ::-1]
        np.testing.assert_allclose(method(frame), from_table, rtol=1e-9, atol=1e-9)
    for method, values in expected.items():
        outputs = getattr(model, method)(rows)
        if outputs.dtype.kind == "f":
            np.testing.assert_allclose(outputs, values, rtol=1e-9, atol=1e-9)
        else:
            assert outputs.tolist() == values


def test_a_released_schema_still_opens():
    _, schema = read_model(SAVED / "version_1" / "pipeline.gpusvm")
    assert schema.columns == (Column("a"), Column("colour", ("blue", "red")))
    assert (schema.target, schema.id_column, schema.missing) == ("kind", "name", "fill")


@pytest.mark.parametrize("data", [X, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM])
def test_a_linear_model_of_weights_alone(tmp_path, kind, data):
    model = kind(kernel="linear").fit(data, CLASSES)
    expected = model.predict(X)
    model.model_ = model.model_.over_weights()
    gpusvm.save(model, tmp_path / "model")
    np.testing.assert_allclose(gpusvm.load(tmp_path / "model").predict(X), expected, atol=1e-10)
    assert kind is not SVC or not hasattr(model, "dual_coef_")
    with pytest.raises(ValueError, match="no support vectors"):
        model.to_sklearn()
