"""Targets of every kind: quantities in any unit, classes as people spell them, label sets and outliers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from sklearn import metrics, svm
from sklearn.datasets import dump_svmlight_file, make_multilabel_classification
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import gpusvm
from gpusvm.files.data.labels import looks_like_quantity, target_spread

random = np.random.default_rng(0)
X = random.normal(size=(200, 2))
CURVE = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.05 * random.normal(size=200)
FORMATS = ["npz", "npy", "mat", "csv", "parquet", "txt"]


def write(suffix, X, y, stem="data"):
    name, table = f"{stem}.{suffix}", pd.DataFrame(X).add_prefix("x").assign(y=y)
    {
        "npz": lambda: np.savez(name, X=X, y=y),
        "npy": lambda: np.save(name, table.to_numpy()),
        "mat": lambda: savemat(name, {"X": X, "y": y}),
        "csv": lambda: table.to_csv(name, index=False),
        "parquet": lambda: table.to_parquet(name),
        "txt": lambda: dump_svmlight_file(X, y, name, zero_based=False),
    }[suffix]()
    return name


def test_the_spread_by_hand():
    y = np.array([0.0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 1e9])  # the median is 8, and 1e9 counts as 16
    assert target_spread(y) == pytest.approx(np.sqrt((2 * (1 + 4 + 9 + 16) + 2 * 64) / 11))
    repeats = np.arange(11) % 3
    assert target_spread(y, repeats) == pytest.approx(target_spread(y.repeat(repeats)))
    assert target_spread(np.r_[np.zeros(99), 50]) == pytest.approx(5)
    assert target_spread(np.column_stack([y, 2 * y])) == 2 * target_spread(y)
    assert target_spread(np.array([-100, 0, 100], np.int8)) == pytest.approx(100 * np.sqrt(2 / 3))


@pytest.mark.parametrize("estimator", ["svr", "nu-svr"])
@pytest.mark.parametrize(("unit", "offset"), [(1e5, 2e5), (1e-3, 0), (1, 1e9), (1e-30, 0), (1e30, 0)])
def test_regression_follows_the_targets_units(run, estimator, unit, offset):
    result = run(f"train {write('npz', X, CURVE * unit + offset)} -e {estimator} --json")
    spread, parameters = result.json["target_spread"], result.json["parameters"]
    assert result.stderr == "" and spread / unit == pytest.approx(CURVE.std(), rel=0.1)
    assert (parameters["C"] / spread, parameters["tol"] / spread) == pytest.approx((1, 0.001))
    reference = (svm.SVR if estimator == "svr" else svm.NuSVR)(tol=1e-6)
    expected = reference.fit(X, CURVE * unit / spread).predict(X)
    np.testing.assert_allclose((gpusvm.load("data.gpusvm").predict(X) - offset) / spread, expected, atol=0.01)


def test_given_values_stand_and_the_rest_are_printed(run):
    y = CURVE * 1e5
    text, spread = run(f"train {write('csv', X, y)} -e svr -C 70000").stdout, target_spread(y)
    assert f"C 70000, epsilon {spread / 10:.6g}" in text and f"(tol {spread / 1000:g})" in text


def test_wild_and_weightless_targets_do_not_set_the_unit(run):
    write("npz", X, CURVE, "test")
    np.savez("wild.npz", X=X, y=np.where(np.arange(200) < 6, 1e9, CURVE))
    np.savez("masked.npz", X=X, y=np.where(X[:, 0] > 0, 1e9, CURVE), sample_weight=X[:, 0] <= 0)
    assert run("train wild.npz -e svr").stderr == run("train masked.npz -e svr").stderr == ""
    assert run("evaluate wild.gpusvm test.npz --json").json["r2"] > 0.95
    assert gpusvm.load("masked.gpusvm").score(X[X[:, 0] <= 0], CURVE[X[:, 0] <= 0]) > 0.95


@pytest.mark.parametrize("y", [[0, 0], [3e-9, 3e-9], [7e20, 7e20], [0.3, 0.1 + 0.2]])
def test_constant_targets_are_predicted(run, y):
    assert run(f"train {write('npz', X, np.tile(y, 100))} -e svr").stderr == ""
    np.testing.assert_allclose(gpusvm.load("data.gpusvm").predict(X), y[0], rtol=1e-9, atol=1e-20)


@pytest.mark.parametrize("options", ["-e svr", "-e svr -k linear"])
def test_a_search_is_the_same_job_in_any_unit(run, options):
    small, large, dollars = (
        run(f"tune {write('npz', X[:60], CURVE[:60] * unit)} --folds 2 {options} --json").json
        for unit in (1, 2**17, 1e5)
    )
    assert small["steps"] == large["steps"]
    assert [row["test_scores"] for row in small["results"]] == [
        row["test_scores"] for row in large["results"]
    ]
    assert dollars["best_params"]["C"] == pytest.approx(1e5 * small["best_params"]["C"])


@pytest.mark.parametrize(("unit", "option"), [(1e5, "-C 1"), (1e-3, "--epsilon 0.1")])
def test_a_nearly_constant_model_gets_one_hint(run, unit, option):
    result = run(f"train {write('npz', X, CURVE * unit)} -e svr {option} --cv 3")
    assert f"nearly constant; try training with the default {option.split()[0]}," in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("step", [1000, 0.5])
def test_a_quantity_stops_unless_it_is_said_to_be_classes(run, suffix, step):
    y = np.r_[np.arange(8), 8 + (X[8:, 0] > 0)] * step
    name = write(suffix, X, y)
    for command in ("train", "train -e nu-svc", "tune"):
        message = run(f"{command} {name}", 1).stderr
        assert "looks like regression" in message and "--estimator svr" in message and "--classes" in message
    run(f"train {name} --classes")
    accuracy = svm.SVC().fit(X, y.astype(str)).score(X, y.astype(str))
    assert run(f"evaluate data.gpusvm {name} --json").json["accuracy"] == pytest.approx(accuracy)


def test_more_scattered_codes_than_python_takes_as_numbers(run):
    y = np.arange(260) * 100
    name = write("txt", np.arange(1.0, 261)[:, None], y)
    assert "SVR" not in run(f"train {name}", 1).stderr
    run(f"train {name} --classes --multiclass ovr --gamma 5")
    assert run(f"predict data.gpusvm {name}").stdout.split() == list(map(str, y))
    assert "plain numbers" in run(f"train {write('csv', y[:, None] % 7, [f'${v}' for v in y])}", 1).stderr


def test_counts_are_told_from_classes():
    random = np.random.default_rng(0)
    quantities = [random.poisson(20, 50_000), random.geometric(0.1, 3000), random.integers(1e6, size=12)]
    classes = [
        random.integers(1000, size=20_000),
        random.binomial(6, 0.5, 1000),  # a rating
        np.arange(50).repeat(random.permutation(2000 // np.arange(1, 51))),
        np.arange(30).repeat(2),
    ]
    verdicts = [looks_like_quantity(np.unique(y, return_counts=True)[1]) for y in quantities + classes]
    assert verdicts == [True] * 3 + [False] * 4


@pytest.mark.parametrize("suffix", ["csv", "npz", "parquet"])
@pytest.mark.parametrize("spellings", [["<=50K.", ">50K."], ["<= 50k", ">50K"]])
def test_labels_match_across_case_spaces_and_full_stops(run, suffix, spellings):
    is_high = (CURVE > 0).astype(int)
    run(f"train {write(suffix, X, np.array(['<=50K', '>50K'])[is_high])}")
    expected = run(f"evaluate data.gpusvm data.{suffix} --json").json
    result = run(f"evaluate data.gpusvm {write(suffix, X, np.array(spellings)[is_high], 'test')} --json")
    assert result.json == expected and result.stderr.startswith(f"Note: took the labels '{spellings[0]}'")
    for others in (np.array(["low", "high"])[is_high], is_high):
        assert "but on '<=50K'" in run(f"evaluate data.gpusvm {write(suffix, X, others, 'test')}", 1).stderr


def test_labels_that_the_model_tells_apart_stay_apart(run):
    Path("data.csv").write_text("x,y\n-1,ab\n1,AB\n")
    Path("test.csv").write_text("x,y\n-1,ab\n1,ab\n1,AB\n1,Ab\n")
    run("train data.csv")
    result = run("evaluate data.gpusvm test.csv --json")
    assert result.json["accuracy"] == 0.5 and result.json["unknown_labels"] == ["Ab"]


@pytest.mark.parametrize(("name", "labels"), [("data.txt", ["3", "7", "10"]), ("data.npz", ["0", "1", "2"])])
def test_several_labels_a_row(run, name, labels):
    X, Y = make_multilabel_classification(90, 6, n_classes=3, random_state=0)
    np.savez("data.npz", X=X, y=Y)
    spread_out = np.zeros((90, 11), int)
    spread_out[:, [3, 7, 10]] = Y
    dump_svmlight_file(X, spread_out, "data.txt", multilabel=True, zero_based=False)
    reference = OneVsRestClassifier(svm.SVC(tol=1e-7)).fit(X, Y)
    predicted, scores = reference.predict(X), reference.decision_function(X)
    folds = cross_val_score(reference, X, Y, cv=KFold(3, shuffle=True, random_state=0), scoring="f1_micro")

    tuned = run(f"tune {name} -C 0.01,1 --gamma scale --folds 3 --metric f1_micro --tol 1e-7 --json").json
    trained = run(f"train {name} --cv 3 --metric f1_micro --tol 1e-7 --json")
    assert trained.stderr == "" and trained.json["classes"] == labels
    for result in (tuned["results"][0], trained.json["cross_validation"]):
        assert result["test_scores"] == pytest.approx(folds)
    assert "multi-label" in run("inspect data.gpusvm").stdout

    run(f"predict data.gpusvm {name} --scores -o out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == [f"{kind}_{label}" for kind in ("prediction", "score") for label in labels]
    np.testing.assert_allclose(written, np.hstack([predicted, scores]), atol=1e-4)
    expected = {
        "accuracy": (predicted == Y).all(axis=1).mean(),
        "hamming_loss": (predicted != Y).mean(),
        "f1_micro": 2 * (Y & predicted).sum() / (Y.sum() + predicted.sum()),
        "f1_macro": metrics.f1_score(Y, predicted, average="macro"),
        "roc_auc": metrics.roc_auc_score(Y, scores),
    }
    result = run(f"evaluate data.gpusvm {name} --json").json
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    gpusvm.save(gpusvm.SVC(tol=1e-7).fit(X, Y), "python.gpusvm")
    assert f"{expected['accuracy']:.2%}" in run("evaluate python.gpusvm data.npz").stdout


def test_precomputed_text_through_every_command(run):
    K, y = X[:80] @ X[:60].T, (CURVE[:80] > 0).astype(int)
    with_serials = np.column_stack([np.arange(1, 81), K])
    dump_svmlight_file(with_serials[:60], y[:60], "train.txt")
    dump_svmlight_file(with_serials[60:], y[60:], "test.txt")
    assert "-k precomputed" in run("train train.txt", 1).stderr
    reference = svm.SVC(kernel="precomputed").fit(K[:60], y[:60])
    folds = cross_val_score(reference, K[:60], y[:60], cv=StratifiedKFold(3, shuffle=True, random_state=0))
    tuned = run("tune train.txt -k precomputed -C 1 --folds 3 --json").json
    trained = run("train train.txt -k precomputed --cv 3 --json").json
    for result in (tuned["results"][0], trained["cross_validation"]):
        assert result["test_scores"] == pytest.approx(folds)
    assert run("predict train.gpusvm test.txt").stdout.split() == list(map(str, reference.predict(K[60:])))
    assert run("evaluate train.gpusvm test.txt --json").json["accuracy"] == reference.score(K[60:], y[60:])


@pytest.mark.parametrize(
    ("suffix", "inlier", "outlier"),
    [
        *((suffix, 0, 1) for suffix in FORMATS),
        ("csv", "ok", "fraud"),
        ("csv", 1.0, 0.0),
        ("npz", False, True),
    ],
)
def test_an_option_names_the_outliers_label(run, suffix, inlier, outlier):
    is_far = np.hypot(*X.T) > 2
    name = write(suffix, X, np.where(is_far, outlier, inlier))
    training = f"{name} -e one-class --nu 0.2" + {"npy": " --target 3", "txt": ""}.get(suffix, " --target y")
    run(f"train {training}")
    for command in (f"evaluate data.gpusvm {name}", f"train {training} --cv 3", f"tune {training}"):
        assert "--outlier LABEL" in run(command, 1).stderr
    assert "--outlier names '5'" in run(f"evaluate data.gpusvm {name} --outlier 5", 1).stderr
    model, signs = gpusvm.load("data.gpusvm"), np.where(is_far, -1, 1)
    result = run(f"evaluate data.gpusvm {name} --outlier {outlier} --json").json
    assert result["confusion_matrix"] == metrics.confusion_matrix(signs, model.predict(X)).tolist()
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(svm.OneClassSVM(nu=0.2, tol=1e-7), X, signs, cv=folds, scoring="roc_auc")
    result = run(f"train {training} --cv 3 --outlier {outlier} --tol 1e-7 --json").json
    assert result["cross_validation"]["test_scores"] == pytest.approx(expected)
