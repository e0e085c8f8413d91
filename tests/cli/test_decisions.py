"""Thresholds, false-alarm rates and intervals, from training to export."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import gpusvm
from gpusvm.inspection import kkt_cases


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(40, 10, 300), "plan": random.choice(["basic", "gold"], 300)})
    price = 1000 * table["age"] + 5000 * (table["plan"] == "gold") + random.normal(0, 6000, 300)
    table.assign(price=price).to_csv(tmp_path / "prices.csv", index=False)
    table.assign(fate=np.where(price > 48000, "left", "stayed")).to_csv(tmp_path / "churn.csv", index=False)
    return table


def served(path, table, **settings):
    feed = {name: table[name].to_numpy() for name in table} | {k: np.array(v) for k, v in settings.items()}
    return onnxruntime.InferenceSession(path).run(None, feed)


@pytest.mark.parametrize(("option", "positive"), [("", "left"), ("--positive Stayed", "stayed")])
def test_a_threshold(run, table, option, positive):
    trained = run(f"train churn.csv --scale standard --probability --threshold recall=0.97 {option}").stdout
    other = "left" if option else "stayed"
    assert f"{positive} from a probability of" in trained
    assert f"it predicts {positive}, although {other} is likelier" in trained
    scored = run("evaluate churn.gpusvm churn.csv --json").json
    assert scored["positive_class"] == positive and scored["recall"] >= 0.96

    result = run("predict churn.gpusvm churn.csv --probabilities -o out.csv --json")
    out, model = pd.read_csv("out.csv"), gpusvm.load("churn.gpusvm")
    is_positive, chances = out["prediction"] == positive, out[f"probability_{positive}"]
    assert (is_positive == (chances > model[-1].threshold_)).all()
    assert result.json["overruled"] == np.sum(is_positive != (chances > 0.5)) > 0
    assert "not the likelier class" in result.stderr
    assert run("predict churn.gpusvm churn.csv").stdout.split() == out["prediction"].tolist()

    run("export churn.gpusvm --format onnx")
    predictions, scores, probabilities = served("churn.onnx", table)
    assert (predictions == out["prediction"]).all()
    np.testing.assert_allclose(scores, model.decision_function(table), atol=1e-9)
    run("export churn.gpusvm --format libsvm")
    imported, features = gpusvm.load("churn.model"), model[0].transform(table)
    assert (model.classes_[imported.predict(features)] == predictions).all()
    np.testing.assert_allclose(imported.predict_proba(features), probabilities, atol=1e-9)


def test_thresholds_by_label(run):
    X = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("tags.npz", X=X, y=(X + X[::-1] > 0).astype(int))
    assert "by label" in run("train tags.npz -e linear-svc --threshold f2").stdout
    run("export tags.gpusvm --format onnx")
    run("predict tags.gpusvm tags.npz -o out.npy")
    model = gpusvm.load("tags.gpusvm")
    expected = model.decision_function(X) > model.threshold_
    assert (onnxruntime.InferenceSession("tags.onnx").run(None, {"X": X})[0] == expected).all()
    assert (np.load("out.npy") == expected).all()


@pytest.mark.parametrize("options", ["-e svr --scale standard", "-e linear-svr"])
def test_intervals(run, table, options):
    assert "for 90% coverage" in run(f"train prices.csv {options} --intervals").stdout
    run("predict prices.gpusvm prices.csv --coverage 0.8 -o out.csv")
    out, model = pd.read_csv("out.csv"), gpusvm.load("prices.gpusvm")
    np.testing.assert_allclose(out[["lower", "upper"]], model.predict_interval(table, coverage=0.8))
    measured = pd.read_csv("prices.csv")["price"].between(out["lower"], out["upper"]).mean()
    assert f"{measured:.2%} (asked: 80%" in run("evaluate prices.gpusvm prices.csv --coverage 0.8").stdout
    assert run("evaluate prices.gpusvm prices.csv --json").json["coverage"] == pytest.approx(0.9, abs=0.03)
    assert "at most 0.996" in run("predict prices.gpusvm prices.csv --coverage 0.999", 1).stderr

    run("export prices.gpusvm --format onnx")
    np.testing.assert_allclose(served("prices.onnx", table)[1], model.predict_interval(table))
    np.testing.assert_allclose(served("prices.onnx", table, coverage=0.8)[1], out[["lower", "upper"]])
    with pytest.raises(Exception, match="more than the held-out rows support"):
        served("prices.onnx", table, coverage=0.999)


def test_a_false_alarm_rate(run, table):
    train = "train churn.csv -e one-class --ignore fate --scale standard"
    assert "set to 5% of new rows" in run(f"{train} --false-alarm-rate 0.05").stdout
    run(f"{train} -o plain.gpusvm")
    scored = run("evaluate churn.gpusvm churn.csv --target fate --outlier left --json").json
    moved, plain = gpusvm.load("churn.gpusvm"), gpusvm.load("plain.gpusvm")
    is_normal = pd.read_csv("churn.csv")["fate"] == "stayed"
    assert scored["false_alarm_rate"] == pytest.approx(np.mean(moved.predict(table)[is_normal] < 0))
    slacks = [kkt_cases(model, table)["slack"].sort_index() for model in (moved, plain)]
    np.testing.assert_allclose(*slacks, atol=1e-9)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("churn.csv --threshold best", 2, "a metric to maximise"),
        ("churn.csv --positive left", 2, "give that too"),
        ("churn.csv --threshold f1 --positive gone", 1, "the classes are 'left', 'stayed'"),
        ("churn.csv --intervals", 2, "--intervals does not apply"),
        ("prices.csv -e svr --threshold f1", 2, "--threshold does not apply"),
        ("churn.csv -e one-class --false-alarm-rate 0.001", 1, "--false-alarm-rate 0.001 needs at least 999"),
    ],
)
def test_refusals(run, table, line, code, message):
    assert message in run(f"train {line}", code).stderr
