"""Precision and recall, importance, and the rows by KKT case."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.inspection import permutation_importance

import gpusvm

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RANDOM.normal(size=120),
        "plan": RANDOM.choice(["basic", "gold", "trial"], 120),
        "noise": RANDOM.normal(size=120),
    }
)
RISK = TABLE["x"] + 2 * (TABLE["plan"] == "trial") + RANDOM.normal(0, 0.7, 120)
WEIGHTS = RANDOM.uniform(0.5, 2, 120)
RATES = ("precision", "recall", "f1")


def trained(run, y, options=""):
    TABLE.assign(y=y).to_csv("a.csv", index=False)
    TABLE.assign(w=WEIGHTS, y=y).to_csv("weighted.csv", index=False)
    run(f"train a.csv {options}")
    return gpusvm.load("a.gpusvm")


@pytest.mark.parametrize(
    ("rare", "common", "option", "positive"),
    [
        ("churn", "stay", "", "churn"),
        ("churn", "stay", "--positive Stay", "stay"),
        ("No", "Yes", "", "Yes"),
        (0, 1, "", 1),
    ],
)
def test_two_classes(run, rare, common, option, positive):
    model = trained(run, y := np.where(RISK > 1.3, rare, common))
    result = run(f"evaluate a.gpusvm weighted.csv --weight-column w {option} --json").json
    expected = metrics.precision_recall_fscore_support(
        y, model.predict(TABLE), pos_label=positive, average="binary", sample_weight=WEIGHTS
    )
    scores = model.decision_function(TABLE) * (1 if positive == model.classes_[1] else -1)
    area = metrics.average_precision_score(y == positive, scores, sample_weight=WEIGHTS)
    assert [result[name] for name in (*RATES, "pr_auc")] == pytest.approx([*expected[:3], area])
    assert result["positive_class"] == positive


def test_many_classes_with_one_never_predicted_and_one_unknown(run):
    model = trained(run, y := np.digitize(RISK, [0, 0.2, 2]))
    y[:3] = 7
    TABLE.assign(y=y).to_csv("b.csv", index=False)
    result, predicted = run("evaluate a.gpusvm b.csv --json").json, model.predict(TABLE)
    assert 1 not in predicted and result["by_class"][1]["precision"] is None
    expected = metrics.precision_recall_fscore_support(y, predicted, average="macro", zero_division=0)
    area = metrics.average_precision_score(y[:, None] == range(4), model.decision_function(TABLE))
    assert [result[name] for name in (*RATES, "pr_auc")] == pytest.approx([*expected[:3], area])
    one = run("evaluate a.gpusvm b.csv --positive 2 --json").json
    assert one["f1"] == result["by_class"][2]["f1"] == pytest.approx(metrics.f1_score(y == 2, predicted == 2))
    assert f"{expected[0]:.4f} macro" in run("evaluate a.gpusvm b.csv").stdout


def test_several_labels_a_row(run):
    X, y = TABLE[["x", "noise"]].to_numpy(), np.column_stack([RISK > 0, RISK > 1.5, RISK < 1]).astype(int)
    np.savez("a.npz", X=X, y=y)
    run("train a.npz")
    model, result = gpusvm.load("a.gpusvm"), run("evaluate a.gpusvm a.npz --json").json
    for mean in ("micro", "macro"):
        expected = metrics.precision_recall_fscore_support(y, model.predict(X), average=mean)[:3]
        assert [result[f"{name}_{mean}"] for name in RATES] == pytest.approx(expected)
    assert result["pr_auc"] == pytest.approx(metrics.average_precision_score(y, model.decision_function(X)))
    assert " micro, " in run("evaluate a.gpusvm a.npz").stdout


def test_a_one_class_model_seeks_the_outliers(run):
    model = trained(
        run, y := np.where(abs(TABLE["x"]) > 1.5, "fraud", "ok"), "-e one-class --ignore y --nu 0.2"
    )
    result = run("evaluate a.gpusvm a.csv --outlier fraud --json").json
    area = metrics.average_precision_score(y == "fraud", -model.decision_function(TABLE))
    precision = metrics.precision_score(y == "fraud", model.predict(TABLE) == -1)
    assert (result["pr_auc"], result["precision"]) == pytest.approx((area, precision))


def test_importance_moves_a_column_of_categories_as_one(run):
    model = trained(run, RISK, "-e svr --scale standard")
    found = run("evaluate a.gpusvm a.csv --importance --repeats 30 --json").json["importance"]["columns"]
    expected = permutation_importance(model, TABLE, RISK, n_repeats=30, random_state=0)
    found = pd.DataFrame(found).set_index("column")
    assert found.index[-1] == "noise"
    errors = expected.importances_std * np.sqrt(2 / 30)  # of the difference between two such means
    assert (abs(found["mean"][TABLE.columns] - expected.importances_mean) < 3 * errors).all()
    assert_allclose(found["std"][TABLE.columns], expected.importances_std, rtol=0.5)
    line = "evaluate a.gpusvm a.csv --importance --metric rmse --max-rows 50 --repeats 2"
    assert run(line).stdout == run(line).stdout != run(f"{line} --seed 1").stdout
    assert run(f"{line} --json").json["importance"]["columns"][0]["mean"] > 0.2


def test_importance_of_sparse_data_is_that_of_dense(run):
    X, y = TABLE[["x", "noise"]].to_numpy().clip(0), (RISK > 1).astype(int)
    np.savez("dense.npz", X=X, y=y)
    dump_svmlight_file(X, y, "sparse.svm", zero_based=False)
    results = []
    for name in ("dense.npz", "sparse.svm"):
        run(f"train {name} -o a.gpusvm --tol 1e-8")
        result = run(f"evaluate a.gpusvm {name} --importance --repeats 2 --metric accuracy --json").json
        results.append(result["importance"])
    assert results[0] == results[1]


def test_scores_and_probabilities_together(run):
    model = trained(run, np.digitize(RISK, [0, 1.5]), "--probability")
    expected = np.column_stack([model.decision_function(TABLE), model.predict_proba(TABLE)])
    for name in ("out.csv", "out.npy"):
        run(f"predict a.gpusvm a.csv --probabilities --scores -o {name}")
    written = pd.read_csv("out.csv")
    assert list(written)[1:] == [f"{kind}_{label}" for kind in ("score", "probability") for label in range(3)]
    assert_allclose([written.iloc[:, 1:], np.load("out.npy")], [expected, expected])


def test_inspect_finds_a_wrong_label_at_its_row_in_the_file(run):
    table = TABLE.assign(name=[f"=n{row}" for row in range(120)], y=np.where(TABLE["x"] > 0, "up", "down"))
    wrong = int(table["x"][60:].idxmax())
    table.loc[wrong, "y"], table.loc[[3, 10], "noise"], table.loc[20, "y"] = "down", np.nan, None
    table.loc[30] = None
    table.to_csv("a.csv", index=False)
    run("train a.csv --missing drop --id-column name -k linear")
    result = run("inspect a.gpusvm a.csv --top 2 -o cases.csv --json").json
    worst = result["worst_rows"][0]
    assert (worst["row"], worst["id"], worst["case"]) == (wrong + 1, f"=n{wrong}", "misclassified")
    assert result["cases"]["on the margin"] == result["free_support_vectors"]
    cases = pd.read_csv("cases.csv")
    assert_array_equal(np.sort(cases["row"]), np.delete(np.arange(1, 121), [3, 10, 20, 30]))
    assert cases["id"].tolist() == [f"'=n{row - 1}" for row in cases["row"]]
    assert f"=n{wrong}" in run("inspect a.gpusvm a.csv").stdout
    table[::-1].to_csv("b.csv", index=False)
    assert "not the model's training data" in run("inspect a.gpusvm b.csv -o no.csv", 1).stderr
    assert not Path("no.csv").exists()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("evaluate a.gpusvm a.csv --positive 1", 2, "regression"),
        ("evaluate a.gpusvm a.csv --seed 1", 2, "only with --importance"),
        ("evaluate a.gpusvm a.csv --importance --metric f1", 2, "r2, rmse, mae"),
        ("inspect a.gpusvm -o cases.csv", 2, "training file"),
        ("inspect a.gpusvm a.csv -o a.csv", 1, "is the input"),
    ],
)
def test_refusals(run, line, code, message):
    trained(run, RISK, "-e svr")
    assert message in run(line, code).stderr
