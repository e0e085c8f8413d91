"""Exports that take a table's raw columns, and a linear model's weights."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

import gpusvm

RANDOM = np.random.default_rng(0)
TRAIN = pd.DataFrame(
    {
        "scores": RANDOM.normal(50, 10, 400),  # an output's name
        "Concat_5": RANDOM.normal(size=400),
        "home town": RANDOM.choice(["Nîmes", "New York", "NA"], 400),
        "floor": RANDOM.choice(["0", "1", "02"], 400),
        "y": RANDOM.choice(["ant", "bée", "cat"], 400),
    }
)
NEW = TRAIN[:8].assign(
    **{
        "scores": [np.nan, *range(45, 52)],
        "home town": ["Nîmes", "Ni\u0302mes", "  New York ", "New  York", "Oslo", "", "NA", " "],
        "floor": ["0", "1.0", "2", "02", "TRUE", "7", "", "1"],
    }
)


def served(table):
    onnx.checker.check_model("a.onnx", full_check=True)
    session = onnxruntime.InferenceSession("a.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    kinds = [object if entry["categories"] else float for entry in columns]
    feed = {
        entry["input"]: table[entry["column"]].to_numpy(kind)
        for entry, kind in zip(columns, kinds, strict=True)
    }
    return session.run(None, feed)


@pytest.mark.parametrize(("scheme", "shops"), [("ovo", 2), ("ecoc", 150)], ids=["dense", "sparse"])
def test_a_messy_table_is_served_as_predict_reads_it(run, scheme, shops):
    TRAIN.assign(shop=[f"s{row % shops}" for row in range(400)]).to_csv("a.csv", index=False)
    (new := NEW.assign(shop=["s1", "", "s999", "s0"] * 2)).to_csv("new.csv", index=False)
    reading = "--target y --categorical floor --missing fill"
    run(f"train a.csv {reading} --scale standard --probability --multiclass {scheme}")
    run("predict a.gpusvm new.csv --scores --probabilities -o expected.csv")
    result, expected = run("export a.gpusvm --format onnx --json").json, pd.read_csv("expected.csv")
    assert result["inputs"] == ["scores_", "Concat_5", "home town", "floor", "shop"]
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("a.onnx").metadata_props}
    assert (metadata["classes"], metadata["target"]) == (["ant", "bée", "cat"], "y")
    # As pandas reads the file, "NA" and the empty shops are NaN.
    with_nulls = new.replace({"home town": {"NA": np.nan}, "shop": {"": None}})
    for table, rows in ((new, slice(None)), (with_nulls, slice(None)), (new[5:6], slice(5, 6))):
        prediction, *figures = served(table)
        assert_array_equal(prediction, expected["prediction"][rows])
        assert_allclose(np.hstack(figures), expected.iloc[rows, 1:], atol=1e-9)


@pytest.mark.parametrize("fault", [{"scores": np.nan}, {"scores": np.inf}, {"home town": ""}], ids=str)
def test_a_model_that_fills_no_gaps_stops_at_one(run, fault):
    TRAIN[:50].to_csv("a.csv", index=False)
    run("train a.csv")
    run("export a.gpusvm --format onnx")
    with pytest.raises(Exception, match="not trained with --missing fill"):
        served(TRAIN[:3].assign(**fault))


def test_a_gap_is_filled_though_training_met_none(run, iris):
    run("train iris.npz --missing fill")
    run("export iris.gpusvm --format onnx")
    scores = onnxruntime.InferenceSession("iris.onnx").run(["scores"], {"X": np.full((1, 4), np.nan)})[0]
    assert_allclose(scores, gpusvm.load("iris.gpusvm").decision_function([iris[0].mean(axis=0)]))


@pytest.mark.parametrize("options", ["-e linear-svc --probability", "-e linear-svc --no-intercept"])
def test_a_linear_model_is_served(run, options):
    TRAIN[["Concat_5"]].assign(y=TRAIN["Concat_5"] > 0.2).to_csv("a.csv", index=False)
    run(f"train a.csv {options}")
    run("export a.gpusvm --format onnx")
    table, model = pd.DataFrame({"Concat_5": [-1, 0, 1.0]}), gpusvm.load("a.gpusvm")  # 0 is a tie
    prediction, scores, *_ = served(table)
    assert_array_equal(prediction, model.predict(table))
    assert_allclose(scores, model.decision_function(table), atol=1e-12)


def test_the_matrix_as_input(run, iris):
    run("train iris.csv --scale standard")
    run("export iris.gpusvm --format onnx --input matrix")
    prediction = onnxruntime.InferenceSession("iris.onnx").run(None, {"X": iris[0]})[0]
    assert_array_equal(prediction, gpusvm.load("iris.gpusvm").predict(iris[0]))
    run("train iris.npz")
    assert "no columns" in run("export iris.gpusvm --format onnx --input columns", 1).stderr
    assert "only to --format onnx" in run("export iris.gpusvm --format libsvm --input matrix", 2).stderr


@pytest.mark.parametrize("name", ["iris.csv", "iris.svm"])
def test_weights_alone_predict_the_same(run, iris, name):
    dump_svmlight_file(*iris, "iris.svm", zero_based=True)
    run(f"train {name} -k linear -C 0.01 --probability --scale standard")
    result = run("export iris.gpusvm --format weights --json").json
    assert result["bytes"] == Path("iris-weights.gpusvm").stat().st_size < result["original_bytes"]
    whole, small = (
        np.loadtxt(run(f"predict {model}.gpusvm {name} --scores --probabilities").stdout.splitlines(), object)
        for model in ("iris", "iris-weights")
    )
    assert_array_equal(whole[:, 0], small[:, 0])
    assert_allclose(whole[:, 1:].astype(float), small[:, 1:].astype(float), atol=1e-14, rtol=0)
    run(f"train {name}")
    assert "-k linear" in run("export iris.gpusvm --format weights", 1).stderr
