import json
import platform
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import cli
from gpusvm.cli.libsvm import predict as predict_command
from gpusvm.cli.libsvm import train as train_command
from tests.libsvm.helpers import kernel_nodes, libsvm_predict, libsvm_train, nodes, problem, write_data

same_folds = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="LIBSVM's folds follow the C library"
)
COMMANDS = {"gsvm-train": train_command.main, "gsvm-predict": predict_command.main, "gpusvm": cli.main}
NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, code=0):
    name, *words = line.split()
    result = CliRunner().invoke(COMMANDS[name], words, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(name, *arguments, base=1, **keywords):
    X, y = problem(*arguments, **keywords)
    write_data(Path(name), nodes(X, base), y)
    return nodes(X, base), y


def numbers(text):
    return [float(word) for word in re.findall(NUMBER, text)]


@pytest.mark.parametrize(
    "flags",
    [
        "-s 0",
        "-s 0 -t 1 -d 2 -r 1 -g 0.3 -c 3 -w7 4 -w-3 0.5 -w7 0.5 -h 0 -m 50",
        "-s 1 -n 0.3 -w7 5",
        "-s 2 -n 0.2",
        "-s 3 -p 0.3 -c 2",
        "-s 4 -n 0.4 -g 1",
    ],
)
def test_training_matches_libsvm(flags, capfd):
    rows, y = data("train", int(flags[3]))
    test = nodes(problem(seed=1)[0])
    svmutil.svm_save_model("theirs", svmutil.svm_train(list(map(float, y)), rows, f"{flags} -e 1e-7"))
    printed = capfd.readouterr().out
    result = run(f"gsvm-train {flags} -e 1e-7 {Path('train').resolve()}")

    ours, theirs = (Path(name).read_text().split("SV\n")[0] for name in ("train.model", "theirs"))
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    assert_allclose(numbers(ours), numbers(theirs), atol=1e-4)
    assert_allclose(libsvm_predict("train.model", test)[1], libsvm_predict("theirs", test)[1], atol=1e-4)
    ours, theirs = (re.sub(r"(?m)^[.*]*\n|#iter = \d+", "", text) for text in (result.stdout, printed))
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    assert_allclose(numbers(ours), numbers(theirs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "line"), [([-1, 1], "label 1 -1"), ([0, 1], "label 0 1"), ([5, 2], "label 5 2")]
)
def test_two_labels_order_and_sign(labels, line):
    X, y = problem(classes=2)
    y = np.where(y == y[0], *labels)
    write_data(Path("train"), nodes(X), y)
    assert run("gsvm-train -q -b 1 -e 1e-7 train ours").output == ""
    assert line in Path("ours").read_text()
    libsvm_train(nodes(X), y, "-b 1 -e 1e-7", "theirs")
    assert_allclose(libsvm_predict("ours", nodes(X))[1], libsvm_predict("theirs", nodes(X))[1], atol=1e-4)
    assert np.mean(libsvm_predict("ours", nodes(X), True)[0] == y) > 0.8


@pytest.mark.parametrize("trainer", ["libsvm", "gsvm-train"])
@pytest.mark.parametrize("probability", [0, 1])
@pytest.mark.parametrize(("svm_type", "classes"), [(0, 2), (1, 4), (2, 0), (3, 0), (4, 0)])
def test_prediction_matches_libsvm(trainer, svm_type, classes, probability):
    rows, y = data("train", svm_type, classes)
    test, truth = data("test", svm_type, classes, seed=1, width=6, base=0)  # indices the model has never seen
    if trainer == "libsvm":
        libsvm_train(rows, y, f"-s {svm_type} -b 1", "model")
    else:
        run(f"gsvm-train -s {svm_type} -b 1 train model")
    printed = run(f"gsvm-predict -b {probability} test model out").stdout.splitlines()

    with_chances = bool(probability and svm_type < 3)
    predictions, chances = libsvm_predict("model", test, with_chances)
    table = np.loadtxt("out", skiprows=int(with_chances), ndmin=2)
    if with_chances:
        header = "label normal outlier" if svm_type == 2 else " ".join(["labels", *map(str, y[:classes])])
        assert Path("out").read_text().startswith(header + "\n")
        assert_allclose(table[:, 1:], chances, atol=0.005 if classes > 2 else 1e-6)
    if with_chances and classes > 2:  # LIBSVM couples the pairs less exactly, which may turn a near tie
        predictions = y[table[:, 1:].argmax(axis=1)]
    assert_allclose(table[:, 0], predictions, atol=1e-10)

    accuracy, error, correlation = svmutil.evaluations(truth, predictions)
    expected = [f"Accuracy = {accuracy:g}% ({np.sum(truth == predictions)}/120) (classification)"]
    if svm_type >= 3:
        expected = [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    assert printed[-len(expected) :] == expected
    assert ("disabled in prediction" in printed[0]) != probability


@pytest.mark.parametrize(
    "svm_type", [2, pytest.param(3, marks=same_folds), pytest.param(4, marks=same_folds)]
)
def test_probability_fields_match_libsvm(svm_type):
    rows, y = data("train", svm_type)
    libsvm_train(rows, y, f"-s {svm_type} -b 1 -e 1e-7", "theirs")
    run(f"gsvm-train -s {svm_type} -b 1 -e 1e-7 train ours")
    ours, theirs = (numbers(re.search("prob.*", Path(name).read_text())[0]) for name in ("ours", "theirs"))
    if svm_type == 2:
        # Free vectors lie at 0, on whichever side rounding puts them, so a cut may move by that many rows.
        values = np.sort(libsvm_predict("theirs", rows)[1].ravel())
        free = np.count_nonzero(np.abs(values) < 1e-5)
        assert_allclose(np.searchsorted(values, ours), np.searchsorted(values, theirs), atol=free)
    else:
        assert_allclose(ours, theirs, rtol=1e-5)


@same_folds
@pytest.mark.parametrize(
    "flags", ["-s 0 -v 5 -w12 3", "-s 0 -v 200", "-s 1 -v 3", "-s 2 -v 4", "-s 3 -v 5", "-s 4 -v 7"]
)
def test_cross_validation_matches_libsvm(flags, capsys):
    rows, y = data("train", int(flags[3]), classes=2 if "200" in flags else 4, rows=70)
    libsvm_train(rows, y, f"{flags} -e 1e-7")
    theirs, ours = capsys.readouterr().out, run(f"gsvm-train {flags} -e 1e-7 -q train").stdout
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    assert_allclose(numbers(ours), numbers(theirs), rtol=1e-5)
    assert not Path("train.model").exists()


def test_cross_validation_by_probabilities():
    write_data(
        Path("train"), [{1: label + row / 100} for row in range(12) for label in (5, 1, 3)], [5, 1, 3] * 12
    )
    assert run("gsvm-train -b 1 -v 3 train").stdout == "Cross Validation Accuracy = 100%\n"


def test_a_fold_that_is_left_with_one_class():
    Path("train").write_text("1 1:9\n" + "0 1:1\n" * 9)
    assert run("gsvm-train -c 100 -v 3 train").stdout == "Cross Validation Accuracy = 90%\n"


def test_precomputed_rows_in_any_order():
    X, y = problem()
    K, some = X @ X.T + 1, np.random.default_rng(0).permutation(120)[:80]
    rows = kernel_nodes(K[some], (some + 1).tolist())
    write_data(Path("train"), rows, y[some])
    write_data(Path("test"), kernel_nodes(K), y)
    libsvm_train(rows, y[some], "-t 4 -e 1e-7", "theirs")
    run("gsvm-train -t 4 -e 1e-7 train ours")
    run("gsvm-predict test ours out")
    assert_array_equal(np.loadtxt("out"), libsvm_predict("theirs", kernel_nodes(K))[0])
    write_data(Path("test"), kernel_nodes(K[:, :9]), y)
    assert "kernel values" in run("gsvm-predict test ours out", 1).stderr


def test_one_class_only():
    Path("train").write_text("3 1:1\n3 1:2\n")
    assert "one class" in run("gsvm-train -b 1 train").stderr
    assert_array_equal(libsvm_predict("train.model", [{1: 5}])[0], [3])
    assert "100% (2/2)" in run("gsvm-predict -b 1 train train.model out").stdout
    assert Path("out").read_text() == "labels 3\n3 1\n3 1\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gsvm-train absent out", "absent"),
        ("gsvm-train broken out", "line 2"),
        ("gsvm-train values out", "use -s 3"),
        ("gsvm-train -t 4 train out", "0:N"),
        ("gsvm-train -c 0 train out", "-c must be"),
        ("gsvm-train -s 1 -n 2 train out", "-n must be"),
        ("gsvm-train train train", "is the input"),
        ("gsvm-predict broken train.model out", "line 2"),
        ("gsvm-predict train train out", "not a LIBSVM model"),
        ("gsvm-predict -b 1 train train.model out", "no probability model"),
    ],
)
def test_failures_are_one_line_and_keep_the_old_output(line, message):
    libsvm_train(*data("train"), "", "train.model")
    data("values", 3)
    Path("broken").write_text("1 1:1\n2 1:x\n")
    Path("out").write_text("old")
    result = run(line, 1)
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize("width", [2, 6])
def test_gpusvm_commands_take_libsvms_models(width):
    libsvm_train(*data("train"), "-c 5", "model")
    test, truth = data("test", seed=1, width=width)
    np.savez("test.npz", X=problem(seed=1, width=width)[0], y=truth)
    expected = libsvm_predict("model", test)[0]
    for name in ("test", "test.npz"):
        run(f"gpusvm predict model {name} -o out.csv")
        assert_array_equal(np.loadtxt("out.csv", skiprows=1), expected)
        report = json.loads(run(f"gpusvm evaluate model {name} --json").stdout)
        assert report["accuracy"] == pytest.approx(np.mean(expected == truth))


def test_inspect_claims_nothing_of_the_fit():
    libsvm_train(*data("train"), "-c 5", "model")
    report = json.loads(run("gpusvm inspect model --json").stdout)
    assert report["ending"] == "imported" and "C" not in report["parameters"]
    unknown = ("converged", "kkt_violation", "duality_gap", "bounded_support_vectors", "rows", "steps")
    assert [report[name] for name in unknown] == [None] * len(unknown)
    text = run("gpusvm inspect model").stdout
    assert "imported" in text and not re.search(r"(?i)converged|nan|\bC[ =]1", text)


def test_regression_keeps_libsvms_defaults_and_hints_at_flags_that_work():
    X = np.random.default_rng(0).normal(size=(100, 2))
    write_data(Path("prices"), [dict(enumerate(row, 1)) for row in X.tolist()], 1e5 * X[:, 0])
    hint = run("gsvm-train -s 3 prices").stderr
    assert hint.count("nearly constant") == 1
    flags = re.search(r"-c \S+ -p \S+ -e [^\s,]+", hint)[0]
    assert run(f"gsvm-train -s 3 {flags} prices").stderr == ""
