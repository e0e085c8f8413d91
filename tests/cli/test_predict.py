"""gpusvm predict and gpusvm evaluate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import svm

import gpusvm
from gpusvm.files.data import dataset, source

NAMES = np.array(["setosa", "versicolor", "virginica"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(dataset, "CHUNK_CELLS", 2000)
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1500)


def test_identifiers_and_scores_with_columns_in_another_order(run, iris):
    run("train iris.csv --tol 1e-7")
    table = pd.read_csv("iris.csv")[["pw", "sl", "pl", "sw"]].assign(tag=[f"={row}+1" for row in range(150)])
    table.to_csv("new.csv", index=False)
    result = run("predict iris.gpusvm new.csv --id-column tag --scores -o out.csv --json")
    written, reference = pd.read_csv("out.csv"), svm.SVC(tol=1e-7).fit(iris[0], NAMES[iris[1]])
    assert list(written) == ["tag", "prediction", *(f"score_{name}" for name in NAMES)]
    assert written["tag"].tolist() == [f"'={row}+1" for row in range(150)]
    assert written["prediction"].tolist() == reference.predict(iris[0]).tolist()
    np.testing.assert_allclose(written.iloc[:, 2:], reference.decision_function(iris[0]), atol=1e-4)
    assert result.json == {
        "output": "out.csv",
        "rows": 150,
        "predicted": dict(written["prediction"].value_counts()),
    }


@pytest.mark.parametrize(
    ("training", "flag", "method"),
    [
        ("", "", "predict"),
        ("--probability --scale minmax", "--probabilities", "predict_proba"),
        ("--multiclass ecoc", "--scores", "decision_function"),
        ("-e svr", "", "predict"),
        ("-e one-class", "--scores", "decision_function"),
    ],
)
def test_npy_output_is_what_python_gives(run, iris, training, flag, method):
    run(f"train iris.npz {training}")
    assert run(f"predict iris.gpusvm iris.npz {flag} -o out.npy").stdout == ""
    expected = getattr(gpusvm.load("iris.gpusvm"), method)(iris[0])
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-9, strict=True)


def test_a_model_from_python_on_another_machine(run, iris):
    table = pd.read_csv("iris.csv")
    model = gpusvm.SVC(decision_function_shape="ovo").fit(table[["pw", "pl"]], table["species"])
    expected = model.predict(table[["pw", "pl"]])
    gpusvm.save(model.set_params(device="cuda:7", memory_limit=1), "python.gpusvm")
    assert run("predict python.gpusvm iris.csv").stdout.split() == expected.tolist()
    run("predict python.gpusvm iris.csv --scores -o out.csv")
    assert list(pd.read_csv("out.csv"))[1] == "score_setosa_vs_versicolor"
    result = run("evaluate python.gpusvm iris.csv --target species --json")
    assert result.stderr == "" and result.json["accuracy"] == np.mean(expected == table["species"])


def test_several_targets_get_a_column_each(run, iris):
    X = iris[0]
    gpusvm.save(model := gpusvm.SVR().fit(X, X[:, :2]), "two.gpusvm")
    run("predict two.gpusvm iris.npz -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")[["prediction_0", "prediction_1"]], model.predict(X))
    assert "several targets" in run("evaluate two.gpusvm iris.npz", 1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("iris.gpusvm iris.csv -o iris.csv", 1, "is the input"),
        ("iris.gpusvm iris.csv -o iris.gpusvm", 1, "is the input"),
        ("iris.csv iris.gpusvm -o out.csv", 1, "not a gpusvm model"),
        ("cut.gpusvm iris.csv -o out.csv", 1, "damaged"),
        ("iris.gpusvm late.csv -o out.csv", 1, "row 151"),
        ("iris.gpusvm iris.csv --probabilities -o out.csv", 1, "--probability"),
        ("iris.gpusvm iris.csv --probabilities --scores", 1, "no probabilities"),
        ("iris.gpusvm iris.csv --json", 2, "-o FILE"),
    ],
)
def test_refusals_change_no_file(run, iris, arguments, code, message):
    run("train iris.csv")
    Path("out.csv").write_text("earlier")
    Path("cut.gpusvm").write_bytes(Path("iris.gpusvm").read_bytes()[:-40])
    Path("late.csv").write_text(Path("iris.csv").read_text() + "1,,2,3,setosa\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"predict {arguments}", code).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.fixture
def sign_model(run):
    """Its score is x, and it predicts "yes" for a positive x."""
    Path("sign.csv").write_text("x,label\n-1,no\n1,yes\n")
    run("train sign.csv -k linear -C 100")


def test_classification_metrics_by_hand(run, sign_model):
    Path("test.csv").write_text("x,label,w\n-3,no,1\n-2,no,1\n-1,yes,1\n1,no,3\n2,yes,1\n")
    result = run("evaluate sign.gpusvm test.csv --json").json
    assert result["confusion_matrix"] == [[2, 1], [1, 1]] and result["majority_class"] == "no"
    figures = [
        result[name] for name in ("accuracy", "baseline_accuracy", "balanced_accuracy", "mcc", "roc_auc")
    ]
    assert figures == pytest.approx([3 / 5, 3 / 5, (2 / 3 + 1 / 2) / 2, 1 / 6, 5 / 6])
    assert "60.00% (always no: 60.00%)" in run("evaluate sign.gpusvm test.csv").stdout
    weighted = run("evaluate sign.gpusvm test.csv --weight-column w --json").json
    assert (weighted["accuracy"], weighted["roc_auc"]) == pytest.approx((3 / 7, 7 / 10))


def test_one_label_or_a_new_one(run, sign_model):
    Path("test.csv").write_text("x,label\n1,yes\n-1,yes\n")
    result = run("evaluate sign.gpusvm test.csv --json")
    assert (result.json["accuracy"], result.json["roc_auc"], result.stderr) == (0.5, None, "")
    Path("test.csv").write_text("x,label\n1,yes\n-1,maybe\n")
    result = run("evaluate sign.gpusvm test.csv --json")
    assert "'maybe'" in result.stderr
    assert result.json["confusion_matrix"] == [[0, 1, 0], [0, 0, 0], [0, 0, 1]]


def test_many_classes_average_each_class_against_the_rest(run, iris):
    X, y = iris
    run("train iris.csv --tol 1e-7 -C 0.1")
    scores = svm.SVC(C=0.1, tol=1e-7).fit(X, y).decision_function(X)
    areas = [np.mean(scores[y == k, k][:, None] > scores[y != k, k]) for k in range(3)]
    assert run("evaluate iris.gpusvm iris.csv --json").json["roc_auc"] == pytest.approx(
        np.mean(areas), abs=1e-3
    )


def test_regression_metrics_by_hand(run):
    Path("line.csv").write_text("x,y\n0,0\n1,1\n2,2\n")
    run("train line.csv -e svr -k linear -C 100 --epsilon 0 --tol 1e-9")
    Path("test.csv").write_text("x,y\n0,1\n1,1\n2,4\n")
    result = run("evaluate line.gpusvm test.csv --json").json
    figures = [result[name] for name in ("rmse", "baseline_rmse", "mae", "r2")]
    assert figures == pytest.approx([(5 / 3) ** 0.5, 2**0.5, 1, 1 / 6])
    assert "0.1667" in run("evaluate line.gpusvm test.csv").stdout
    assert "regression" in run("predict line.gpusvm test.csv --scores", 1).stderr


def test_a_one_class_model_is_scored_on_inliers_and_outliers(run, iris):
    run("train iris.csv -e one-class --ignore species --nu 0.1")
    Path("test.csv").write_text("sl,sw,pl,pw,ok\n5.8,3,4,1.2,1\n50,50,50,50,-1\n")
    assert run("evaluate iris.gpusvm test.csv --json").json["confusion_matrix"] == [[1, 0], [0, 1]]
    assert "--outlier LABEL" in run("evaluate iris.gpusvm iris.csv", 1).stderr
