import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from gpusvm.cli import main
from gpusvm.files.data.schema import Schema
from gpusvm.files.models.input_schema import with_schema
from tests.libsvm.helpers import libsvm_predict, libsvm_train, nodes, problem

(X, CLASSES), VALUES, TEST = problem(), problem(3)[1], problem(seed=1)[0]
TEST[0] = 0
TARGETS = {
    "four": CLASSES,
    "two": CLASSES > 5,
    "words": np.array(["ant", "bée", "cat"])[CLASSES % 5 % 3],
    "multilabel": np.column_stack([CLASSES > 5, CLASSES < 0, VALUES > 1]),
    "values": VALUES,
    "two values": np.column_stack([VALUES, X[:, 2]]),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(model, kind, *options, schema=None, code=0):
    if model is not None:
        gpusvm.save(with_schema(model, schema) if schema else model, "a.gpusvm")
    arguments = ["export", "a.gpusvm", "--format", kind, "--json", *options]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else json.loads(result.stdout)


def assert_onnx_agrees(model, rows, atol=1e-9):
    onnx.checker.check_model("a.onnx", full_check=True)
    session = onnxruntime.InferenceSession("a.onnx")
    outputs = dict(
        zip([output.name for output in session.get_outputs()], session.run(None, {"X": rows}), strict=True)
    )
    methods = {"prediction": "predict", "scores": "decision_function", "probabilities": "predict_proba"}
    assert list(outputs) == [name for name, method in methods.items() if hasattr(model, method)]
    for name, values in outputs.items():
        expected = getattr(model, methods[name])(rows)
        assert values.shape == expected.shape
        if expected.dtype.kind == "f":
            assert_allclose(values, expected, atol=atol, rtol=0)
        else:
            assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        *((SVC(multiclass=scheme, probability=True), "four") for scheme in ("ovo", "ovr", "dag", "ecoc")),
        *(
            (SVC(multiclass=name, probability=True, class_weight={0: 0}), "four")
            for name in ("ovo", "ovr", "ecoc")
        ),
        *(
            (SVR(kernel=name, coef0=0.3), "values")
            for name in ("linear", "poly", "sigmoid", "cosine", "tanimoto")
        ),
        (SVC(kernel="laplace", break_ties=True), "four"),
        (SVC(decision_function_shape="ovo"), "words"),
        (SVC(probability=True), "multilabel"),
        (NuSVC(probability=True), "two"),
        (NuSVR(kernel=0.5 * kernels.RBF(gamma=2.0) + kernels.Linear() * kernels.Cosine()), "two values"),
        (SVR(epsilon=100), "values"),
        (OneClassSVM(), "two"),
    ],
    ids=str,
)
def test_onnx_predicts_what_the_model_predicts(model, target):
    model = clone(model).fit(X, TARGETS[target])
    assert export(model, "onnx")["model"] == "a.onnx"
    assert_onnx_agrees(model, TEST)


@pytest.mark.parametrize(
    ("model", "offset"),
    [(SVC(gamma=0.5), 1e7), (SVC(C=1e5, gamma=1e-3), 0), (SVC(kernel="linear"), 1e4)],
    ids=str,
)
def test_onnx_where_float32_fails(model, offset):
    export(model.fit(X + offset, TARGETS["two"]), "onnx")
    assert_onnx_agrees(model, TEST + offset, atol=1e-7)


def test_onnx_of_sparse_precomputed_and_imported_models():
    export(model := SVC().fit(sparse.csr_array(X), CLASSES), "onnx")
    assert_onnx_agrees(model, TEST)
    export(model := SVC(kernel="precomputed").fit(X @ X.T, CLASSES), "onnx")
    assert_onnx_agrees(model, TEST @ X.T)
    libsvm_train(nodes(X), CLASSES, "-b 1 -t 0", "a.gpusvm")
    export(None, "onnx")
    assert_onnx_agrees(gpusvm.load("a.gpusvm"), problem(rows=2000)[0])


def svm_scale(path, rows):
    """What `svm-scale -r` computes, before it rounds to six digits."""
    kind, bounds, *lines = Path(path).read_text().splitlines()
    (lower, upper), (indices, low, high) = map(float, bounds.split()), np.loadtxt(lines).T
    assert kind == "x" and indices.tolist() == [1, 2, 3, 4] and (high > low).all()
    return lower + (upper - lower) * (rows - low) / (high - low)


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [MinMaxScaler((-1, 1))],
        [MaxAbsScaler()],
        [StandardScaler(with_mean=False), MinMaxScaler()],
    ],
    ids=str,
)
def test_scaling_is_included(steps):
    spread, offset = np.array([1e3, 1e-3, 1, 1]), np.array([0, 5, -1e4, 2])
    train, test = (
        X * [1e3, 1e-3, 1, 0] + offset,
        TEST * spread + offset,
    )  # one feature is constant in training
    model = make_pipeline(SimpleImputer(keep_empty_features=True), *steps, SVR()).fit(train, VALUES)
    result = export(model, "libsvm")
    assert (result["model"], result["range_file"]) == ("a.model", "a.model.range")
    assert_allclose(result["fill_values"], train.mean(axis=0))
    assert_allclose(
        libsvm_predict("a.model", nodes(svm_scale("a.model.range", test)))[0], model.predict(test), atol=1e-9
    )
    export(model, "onnx")
    test[::3, 1] = np.nan
    assert_onnx_agrees(model, test)


@pytest.mark.parametrize("target", ["four", "two", "words"])
def test_libsvm_labels(target):
    model = SVC().fit(X, TARGETS[target])
    result = export(model, "libsvm", "-o", "b", schema=Schema(4, index_base=0))
    assert result["range_file"] is None
    predictions = libsvm_predict("b", nodes(TEST, 0))[0]
    assert [result["labels"][f"{number:g}"] for number in predictions] == model.predict(TEST).tolist()


@pytest.mark.parametrize(
    ("model", "target", "name"),
    [
        (SVC(kernel="laplace"), "two", "laplace"),
        (SVC(kernel=kernels.RBF() + kernels.Linear()), "two", "Sum"),
        (SVC(multiclass="dag"), "four", "dag"),
        (SVC(break_ties=True), "four", "break_ties"),
        (SVC(), "multilabel", "multi-label"),
        (SVR(), "two values", "multi-output"),
        (make_pipeline(MinMaxScaler(clip=True), SVC()), "two", "clip=True"),
        (make_pipeline(StandardScaler(), SVC()), "two", "index 0"),
    ],
)
def test_libsvm_refuses_by_name(model, target, name):
    error = export(model.fit(X, TARGETS[target]), "libsvm", schema=Schema(4, index_base=0), code=1)
    assert name in error and error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["a.gpusvm"]


def test_the_model_is_never_overwritten():
    assert "is the input" in export(SVC().fit(X, CLASSES), "onnx", "-o", "a.gpusvm", code=1)


@pytest.mark.parametrize("labels", ["1 2", "2 1", "3 1 2", "2 3 1", "1 3 2"])
def test_onnx_settles_a_libsvm_models_ties_as_libsvm_does(labels):
    count = len(labels.split())
    Path("a.gpusvm").write_text(
        f"svm_type c_svc\nkernel_type linear\nnr_class {count}\ntotal_sv 1\nrho{' 0' * (2 * count - 3)}\n"
        f"label {labels}\nnr_sv 1{' 0' * (count - 1)}\nSV\n{'1 ' * (count - 1)}1:1\n"
    )
    export(None, "onnx")
    [prediction] = onnxruntime.InferenceSession("a.onnx").run(["prediction"], {"X": np.zeros((1, 1))})
    assert prediction == libsvm_predict("a.gpusvm", [{}])[0]
