import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusvm
from gpusvm import kernels
from gpusvm.files.errors import FileError
from gpusvm.files.exchange.libsvm_export import export_model
from gpusvm.files.exchange.libsvm_model import write_libsvm_model
from tests.libsvm.helpers import kernel_nodes, libsvm_predict, libsvm_train, nodes, problem

KERNEL_FLAGS = ["-t 0", "-t 1 -d 2 -g 0.4 -r 1", "-t 2 -g 0.7", "-t 3 -g 0.1 -r -0.3"]
# LIBSVM stops coupling the pairs' probabilities at a residual of 0.005 / classes. We solve exactly.
COUPLING = 0.005


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.model"


@pytest.mark.parametrize("kernel", KERNEL_FLAGS)
@pytest.mark.parametrize(("svm_type", "classes"), [(0, 2), (0, 4), (1, 2), (1, 3), (2, 0), (3, 0), (4, 0)])
def test_libsvms_models_give_libsvms_answers(path, svm_type, classes, kernel):
    X, y = problem(svm_type, classes)
    libsvm_train(nodes(X), y, f"-s {svm_type} {kernel} -b 1", path)
    model, test = gpusvm.load(path), problem(seed=1)[0]
    predictions, values = libsvm_predict(path, nodes(test))
    assert_allclose(model.predict(test), predictions, atol=1e-10)
    if classes == 2 or svm_type == 2:  # the first label is the greater, so the signs agree
        assert_allclose(model.decision_function(test), values[:, 0], atol=1e-10)
    if classes:
        assert_array_equal(model.classes_, np.unique(y))
        chances = libsvm_predict(path, nodes(test), True)[1][:, np.argsort(y[:classes])]
        assert_allclose(model.predict_proba(test), chances, atol=1e-7 if classes == 2 else COUPLING)
    assert (model.ending_, model.fit_status_) == ("imported", 1)
    assert np.isnan([model.kkt_violation_, model.duality_gap_]).all()

    with pytest.raises(ValueError, match="LIBSVM file"):
        gpusvm.save(model, path.with_suffix(".gpusvm"))

    written = path.with_suffix(".again")
    write_libsvm_model(export_model(pickle.loads(pickle.dumps(model))), written)
    assert_array_equal(
        *([*map(float, re.findall(r"-?[\d.]+(?:e-?\d+)?", p.read_text()))] for p in (path, written))
    )


@pytest.mark.parametrize("labels", ["1 2", "2 1", "3 1 2", "2 3 1", "1 3 2"])
@pytest.mark.parametrize("rho", [[0, 0, 0], [1, -1, 1], [-1, 1, -1], [0, -1, 0]])
def test_ties_follow_the_files_order(path, labels, rho):
    count = len(labels.split())
    rho = " ".join(map(str, rho[: 1 if count == 2 else 3]))
    path.write_text(
        f"svm_type c_svc\nkernel_type linear\nnr_class {count}\ntotal_sv 1\nrho {rho}\n"
        f"label {labels}\nnr_sv 1{' 0' * (count - 1)}\nSV\n{'1 ' * (count - 1)}1:1\n"
    )
    assert gpusvm.load(path).predict([[0.0]]) == libsvm_predict(path, [{}])[0]


@pytest.mark.parametrize("kernel", KERNEL_FLAGS)
@pytest.mark.parametrize("width", [2, 7])
@pytest.mark.parametrize("base", [0, 1])
def test_any_width(path, kernel, width, base):
    X, y = problem(3)
    libsvm_train(nodes(X, base), y, f"-s 3 {kernel}", path)
    model, test = gpusvm.load(path), problem(width=width, seed=1)[0]
    for given in (test, sparse.csr_array(test)):
        assert_allclose(model.predict(given), libsvm_predict(path, nodes(test, base))[0], atol=1e-10)


@pytest.mark.parametrize("svm_type", range(5))
def test_precomputed_both_ways(path, svm_type):
    (X, y), test = problem(svm_type), problem(seed=1)[0]
    K, test = (X @ X.T + 1) ** 2, (test @ X.T + 1) ** 2
    libsvm_train(kernel_nodes(K), y, f"-s {svm_type} -t 4", path)
    model = gpusvm.load(path)
    assert_allclose(model.predict(test), libsvm_predict(path, kernel_nodes(test))[0], atol=1e-9)
    with pytest.raises(ValueError, match="kernel values"):
        model.predict(test[:, :5])
    write_libsvm_model(export_model(model.fit(K, y)), path)
    assert_allclose(model.predict(test), libsvm_predict(path, kernel_nodes(test))[0], atol=1e-9)


@pytest.mark.parametrize(
    "kernel",
    ["linear", "poly", "rbf", "sigmoid", 3 * kernels.Polynomial(degree=2, gamma=0.3, coef0=1)],
    ids=str,
)
@pytest.mark.parametrize(
    ("name", "svm_type", "classes"),
    [("SVC", 0, 2), ("SVC", 0, 4), ("NuSVC", 1, 3), ("OneClassSVM", 2, 0), ("SVR", 3, 0), ("NuSVR", 4, 0)],
)
def test_libsvm_gives_our_models_answers(path, name, svm_type, classes, kernel):
    (X, y), test = problem(svm_type, classes), problem(seed=1)[0]
    X, test = X + 1, test + 1  # this and the large ν keep the linear kernel's w from being 0
    model = getattr(gpusvm, name)(kernel=kernel, gamma=0.1, coef0=0.5)
    model.set_params(
        **{key: value for key, value in [("probability", True), ("nu", 0.9)] if hasattr(model, key)}
    )
    write_libsvm_model(export_model(model.fit(sparse.csr_array(X) if svm_type % 2 else X, y)), path)
    assert_allclose(libsvm_predict(path, nodes(test))[0], model.predict(test), atol=1e-9)
    if classes:
        chances = libsvm_predict(path, nodes(test), True)[1]
        assert_allclose(chances, model.predict_proba(test), atol=1e-7 if classes == 2 else COUPLING)


def test_offset_data_keeps_its_digits(path):
    X, y = problem(3)
    X = X + np.pi * 1e7
    model = gpusvm.SVR(gamma=0.5).fit(X, y)
    write_libsvm_model(export_model(model), path)
    assert_allclose(libsvm_predict(path, nodes(X))[0], model.predict(X), atol=1e-9)


def test_two_classes_that_are_left_keep_their_sides(path):
    X, y = problem(0, 3)
    model = gpusvm.SVC(class_weight={y.min(): 0}, probability=True).fit(X, y)
    write_libsvm_model(export_model(model), path)
    assert_array_equal(libsvm_predict(path, nodes(X))[0], model.predict(X))
    assert_allclose(libsvm_predict(path, nodes(X), True)[1], model.predict_proba(X)[:, 1:], atol=1e-6)


def test_classes_that_are_renamed_to_fractions_stay_apart():
    model = gpusvm.SVC().fit(*problem(0, 2))
    model.classes_ = [0.25, 0.75]
    assert export_model(model).label.tolist() == [0, 1]


def test_a_weightless_class_is_left_out(path):
    X, y = problem()
    model = gpusvm.SVC(class_weight={0: 0}, probability=True).fit(X, y)
    write_libsvm_model(export_model(model), path)
    assert_array_equal(libsvm_predict(path, nodes(X))[0], model.predict(X))
    assert_allclose(
        libsvm_predict(path, nodes(X), True)[1], model.predict_proba(X)[:, [0, 2, 3]], atol=COUPLING
    )


@pytest.mark.parametrize(
    ("flags", "old", "new"),
    [
        ("-s 3", "SV\n", "label 0 0\nnr_sv 0 0\nSV\n"),  # as from R's e1071
        ("-s 4", "SV\n", "label 0 0\nprobA 0\nprobB 0\nnr_sv 0 0\nSV\n"),
        ("-s 2", "SV\n", "label 0 0\nprobA 0\nprobB 0\nnr_sv 0 0\nSV\n"),
        ("-s 0 -t 0", "SV\n", "degree 3\ngamma 0\ncoef0 0\nnr_class 4\nSV\n"),
        ("-s 0 -b 1", r"probB.*\n", ""),
        ("-s 0", r"(.*\n)(.*\n)", r"\2\1"),
        ("-s 0", r"\Z", "\nend of model\n"),
    ],
)
def test_harmless_additions_load_as_in_libsvm(path, flags, old, new):
    X, y = problem(int(flags[3]))
    libsvm_train(nodes(X), y, flags, path)
    path.write_text(re.sub(old, new, path.read_text(), count=1))
    expected = libsvm_predict(path, nodes(X))[0]
    assert_allclose(gpusvm.load(path).predict(X), expected, atol=1e-9)
    path.write_text(f"# Written by another tool\n{path.read_text()}")
    assert_allclose(gpusvm.load(path).predict(X), expected, atol=1e-9)


def test_models_with_no_vectors(path):
    X, y = problem(3)
    model = gpusvm.SVR(epsilon=100).fit(X, y)
    write_libsvm_model(export_model(model), path)
    assert_array_equal(libsvm_predict(path, nodes(X))[0], model.predict(X))
    assert_array_equal(gpusvm.load(path).predict(X), model.predict(X))
    libsvm_train(nodes(X), np.full(len(X), 5), "", path)
    assert_array_equal(gpusvm.load(path).predict(X), 5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c_svc", "svc", "unknown svm_type"),
        ("nr_class 4", "nr_class 2000000000", "label has 4 values"),
        ("nr_class 4", "nr_class 4.5", "bad nr_class"),
        ("label 7 -3", "label 7 7", "label appears twice"),
        ("gamma ", "gamma -", "gamma is below 0"),
        (r"rho \S+", "rho nan", "rho has a value"),
        (r"nr_sv \d+", "nr_sv 1", "does not add up"),
        ("SV\n", "gamma 9\nSV\n", "'gamma' appears twice"),
        ("SV\n", "colour red\nSV\n", "unknown field 'colour'"),
        (" 1:", " -1:", "line 1"),
        (" 2:", " 1:", "line 1"),
        (" 4:", " 4294967296:", "an index is"),
        (r" 1:\S+", " 1:inf", "not a finite number"),
        (r".*\n\Z", "", "of its"),
        (r"...\n\Z", "", "cut short"),
        (r"\Z", "1 1 1 1:1\n", "more than its"),
        ("rbf", "precomputed", "0:serial_number"),
    ],
)
def test_damage_is_named(path, old, new, message):
    X, y = problem()
    libsvm_train(nodes(X), y, "-b 1", path)
    path.write_text(re.sub(old, new, path.read_text(), count=1))
    with pytest.raises(FileError, match=message):
        gpusvm.load(path)


@pytest.mark.parametrize("flags", ["-s 0 -b 1", "-s 1 -t 1", "-s 2 -t 3 -b 1", "-s 3 -t 0", "-s 0 -t 4"])
def test_fuzzed_files_are_refused_or_sound(path, flags):
    X, y = problem(rows=16, classes=3)
    rows, X = (kernel_nodes(X @ X.T), X @ X.T) if "-t 4" in flags else (nodes(X), X)
    libsvm_train(rows, y, flags, path)
    words, random, loaded = re.split(r"([\s:])", path.read_text()), np.random.default_rng(0), 0
    junk = [
        "",
        "0",
        "1",
        "-1",
        "2",
        "99",
        "70000",
        "2147483648",
        "1e400",
        "nan",
        "0.5",
        "x",
        "\n",
        " ",
        ":",
        "#",
        "SV",
    ]
    for _ in range(300):
        changed = list(words)
        for place in random.integers(len(words), size=random.integers(1, 3)):
            changed[place] = random.choice(junk)
        path.write_text("".join(changed))
        try:
            model = gpusvm.load(path)
        except FileError:
            continue
        loaded += 1
        expansion = model.model_.expansion
        expansion.coefficients.check_format(full_check=True)
        assert expansion.coefficients.shape == (len(model.intercept_), expansion.vectors.shape[0])
        if expansion.kernel is None:
            assert 0 <= expansion.vectors.min() <= expansion.vectors.max() < model.n_features_in_
        else:
            expansion.vectors.check_format(full_check=True)
            assert expansion.vectors.has_canonical_format
        try:
            assert np.isfinite(model.predict(X)).all()
        except ValueError as error:
            assert re.search("overflow|kernel values", str(error))
    assert loaded > 10
