"""A model that was trained on a table: in Python, saved again, and with columns that are easily misused."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gpusvm
from gpusvm.files.models.model_file import read_model

ROWS = 80


@pytest.fixture
def shop(run):
    """Written as shop.csv, with cells that pandas and polars read as other types than text."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "ref": [f"r{row}" for row in range(ROWS)],
            "size": random.normal(50, 9, ROWS).round(2),
            "zone": random.choice(["1", "2", "010", "2.50", ""], ROWS),
            "fresh": random.choice(["TRUE", "FALSE", ""], ROWS),
            "boxed": random.choice(["True", "False"], ROWS),
            "region": random.choice(["NA", "EU", "none"], ROWS),
            "colour": random.choice(["red", "blue", ""], ROWS),
        }
    )
    table["price"] = table["size"] / 10 + (table.zone == "010") + (table.region == "NA")
    table.to_csv("shop.csv", index=False)
    return table


SHOP = "train shop.csv -e svr --id-column ref --categorical zone --categorical boxed --missing fill"


def predicted(run, model, data):
    run(f"predict {model} {data} -o out.npy")
    return np.load("out.npy")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", ["", "--scale standard", "--scale minmax"])
@pytest.mark.parametrize(
    "read",
    [pd.read_csv, pl.read_csv, lambda path: pd.read_csv(path).convert_dtypes()],
    ids=["pandas", "polars", "nullable"],
)
def test_a_raw_frame_gives_what_the_command_gives(run, shop, scale, read):
    run(f"{SHOP} {scale}")
    expected, frame = predicted(run, "shop.gpusvm", "shop.csv"), read("shop.csv")
    model = gpusvm.load("shop.gpusvm")
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(frame[list(frame.columns)[::-1]]), expected, atol=1e-12)
    np.testing.assert_allclose(clone(model).fit(frame, frame["price"]).predict(frame), expected, atol=1e-2)
    with pytest.raises(ValueError, match="lacks the model's column 'size'"):
        model.predict(frame[[name for name in frame.columns if name != "size"]])


def test_python_learns_what_the_command_learns(run, shop):
    run(f"{SHOP} --scale standard")
    frame = pl.read_csv("shop.csv", infer_schema=False).drop("price")
    ours = gpusvm.TableEncoder(
        scale="standard", missing="fill", categorical=["zone", "boxed"], id_column="ref"
    )
    theirs = gpusvm.load("shop.gpusvm")[0]
    np.testing.assert_allclose(ours.fit_transform(frame), theirs.transform(frame), atol=1e-12)
    assert ours.get_feature_names_out().tolist() == run("inspect shop.gpusvm --json").json["feature_names"]


def test_the_feature_matrix_and_the_svms_attributes_still_serve(run, iris):
    table = pd.read_csv("iris.csv")
    run("train iris.csv -e svr --target sl -C 1 --epsilon 0.1 --tol 1e-7")
    encoded = pd.get_dummies(table.drop(columns="sl"), prefix_sep="=")
    X, model = encoded.to_numpy(float), gpusvm.load("iris.gpusvm")
    reference = svm.SVR(tol=1e-7).fit(X, table.sl)
    for form in (X, X.tolist(), sparse.csr_array(X), encoded, pd.DataFrame(X)):
        np.testing.assert_allclose(model.predict(form), reference.predict(X), atol=1e-4)
    assert model.support_ is model[-1].support_ and not hasattr(model, "predict_proba")
    model.set_params(C=3).epsilon = 0.5
    assert (model[-1].C, model[-1].epsilon) == (3, 0.5)
    with pytest.raises(ValueError, match="expecting 6 features"):
        model.predict(X[:, :4])


@pytest.mark.parametrize(
    "training",
    [
        "iris.csv --scale standard --missing drop",
        "iris.csv --target sl -e svr",
        "iris.csv -e one-class --target species",
        "bare.csv --target 1 -e svr",
        "iris.npy --target 2 -e svr --scale minmax",
        "named.npz --target kind --missing fill",
        "iris.txt",
    ],
)
def test_a_saved_copy_is_the_same_file(run, iris, training):
    X, y = iris
    np.savetxt("bare.csv", X, delimiter=",")
    np.save("iris.npy", X)
    np.savez("named.npz", X=X, kind=y > 0)
    dump_svmlight_file(X, y, "iris.txt", zero_based=True)
    run(f"train {training} -o first")
    gpusvm.save(pickle.loads(pickle.dumps(gpusvm.load("first"))), "second")
    assert read_model("second")[1] is not None
    assert Path("second").read_bytes() == Path("first").read_bytes()


def test_a_model_that_is_fitted_again_forgets_its_file(run, iris):
    run("train iris.npz")
    gpusvm.save(gpusvm.load("iris.gpusvm").fit(iris[0][:, :2], iris[1]), "narrow")
    assert read_model("narrow")[1] is None


def test_the_commands_take_an_encoder_from_python(run, shop):
    frame = pd.read_csv("shop.csv", keep_default_na=False)
    encoder = gpusvm.TableEncoder(scale="standard", missing="fill", id_column="ref", ignore=["boxed"])
    model = make_pipeline(encoder, gpusvm.SVR()).fit(frame.drop(columns="price"), frame.price)
    gpusvm.save(model, "python.gpusvm")
    run("predict python.gpusvm shop.csv -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="ref").prediction, model.predict(frame))
    r2 = run("evaluate python.gpusvm shop.csv --json").json["r2"]
    assert r2 == pytest.approx(model.score(frame, frame.price))
    run("plot boundary python.gpusvm shop.csv --features size zone")

    run("export python.gpusvm --format onnx --input matrix")
    X = model[0].inverse_transform(model[0].transform(frame))
    X[frame.zone == "", 1] = np.nan
    (exported,) = onnxruntime.InferenceSession("python.onnx").run(None, {"X": X})
    np.testing.assert_allclose(exported, model.predict(frame), atol=1e-9)


@pytest.fixture
def sorted_by_class(run):
    """A shuffled 70% of a table whose row numbers give the class away."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.normal(size=200), "b": random.normal(size=200)})
    return table.assign(y=np.repeat(["no", "yes"], 100)).sample(frac=0.7, random_state=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.to_csv("data"),
        lambda table: table.sample(frac=1, replace=True, random_state=0).to_csv("data"),
        lambda table: table.set_axis([f"r{row}" for row in table.index]).to_csv("data"),
        lambda table: table.set_axis([table.index // 10, table.index % 10]).to_csv("data"),
        lambda table: table.to_csv("data", index_label="row.names"),
        lambda table: table.reset_index(names="Unnamed: 0").to_csv("data"),
        lambda table: table.assign(**{"Unnamed: 0": table.index}).to_csv("data", index=False),
        lambda table: table.reset_index().to_csv("data", index=False),
        lambda table: table.reset_index().to_parquet("data"),
        lambda table: table.to_parquet("data"),
        lambda table: pl.from_pandas(table.assign(__index_level_0__=table.index)).write_parquet("data"),
    ],
)
def test_a_row_label_is_never_a_feature(run, sorted_by_class, write):
    write(sorted_by_class)
    run("train data")
    figures = run("inspect data.gpusvm --json").json
    assert (figures["feature_names"], figures["target"]) == (["a", "b"], "y")
    assert len(run("predict data.gpusvm data").stdout.split()) == 140


def test_a_row_label_is_noted_and_can_be_asked_for(run, sorted_by_class):
    sorted_by_class.to_csv("data.csv")
    assert "'1' labels the rows and was left out; --numeric 1" in run("train data.csv").stderr
    run("train data.csv --numeric 1")
    frame = pd.read_csv("data.csv")  # which calls the column "Unnamed: 0"
    assert gpusvm.load("data.gpusvm").score(frame, frame.y) > 0.95
    sorted_by_class.set_axis([0, 1, 2], axis=1).to_csv("numbered.csv")
    assert run("train numbered.csv --header --json").json["features"] == 2


def test_a_row_label_is_not_matched_by_position(run, sorted_by_class):
    np.savez("data.npz", X=sorted_by_class[["a", "b"]], y=sorted_by_class.a > 0)
    sorted_by_class[["a", "b"]].to_csv("new.csv")
    run("train data.npz")
    assert run("predict data.gpusvm new.csv").stdout == run("predict data.gpusvm data.npz").stdout


@pytest.mark.parametrize(("options", "name"), [({"index_label": "X"}, "X"), ({"header": False}, "1")])
def test_row_numbers_under_any_other_name_are_asked_about(run, sorted_by_class, options, name):
    sorted_by_class.to_csv("data.csv", **options)
    assert f"--ignore {name}" in run("train data.csv", 1).stderr


@pytest.mark.parametrize("values", [range(1900, 2040), range(0, 700, 5), np.arange(140) ** 2])
def test_other_distinct_whole_numbers_are_features(run, sorted_by_class, values):
    sorted_by_class.assign(a=values).to_csv("data.csv", index=False)
    assert run("train data.csv --json").json["features"] == 2


@pytest.mark.parametrize("method", ["to_csv", "to_parquet"])
def test_empty_rows_are_not_data_and_yet_are_predicted(run, iris, method):
    table = pd.read_csv("iris.csv")
    spaced = table.set_axis([*range(50), *range(52, 152)]).reindex(range(152))
    getattr(spaced, method)("spaced", index=False)
    assert run("train spaced").stderr == ""
    run("train iris.csv")
    np.testing.assert_allclose(gpusvm.load("spaced.gpusvm").dual_coef_, gpusvm.load("iris.gpusvm").dual_coef_)
    assert run("evaluate iris.gpusvm spaced --json").json["rows"] == 150
    assert "row 51" in run("predict iris.gpusvm spaced", 1).stderr
    lines = run("predict iris.gpusvm spaced --missing fill").stdout.split()
    assert lines[:50] + lines[52:] == run("predict iris.gpusvm iris.csv").stdout.split()


def many_categories(rows, categories):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    shops = [f"s{code}" for code in random.permutation(rows) % categories]
    return pd.DataFrame({"shop": shops, "x": 1000 + 50 * x, "y": x > 0})


@pytest.mark.parametrize("categories", [5, 300], ids=["dense", "sparse"])
def test_one_hot_columns_are_not_standardised(run, categories):
    (table := many_categories(600, categories)).to_csv("data.csv", index=False)
    result = run("train data.csv --scale standard --tol 1e-7 --cv 3 --json")
    assert result.json["cross_validation"]["mean_test_score"] > 0.95 and result.stderr == ""
    front = ColumnTransformer([("", OneHotEncoder(), ["shop"]), ("x", StandardScaler(), ["x"])])
    reference = make_pipeline(front, svm.SVC(tol=1e-7)).fit(table, table.y)
    np.testing.assert_allclose(
        gpusvm.load("data.gpusvm").decision_function(table), reference.decision_function(table), atol=1e-4
    )


@pytest.mark.parametrize("name", ["data.csv", "bare.csv", "data.npz", "data.txt"])
def test_columns_that_the_user_encoded_are_not_standardised(run, name):
    table = many_categories(600, 300)
    encoded = pd.get_dummies(table.drop(columns="y"), dtype=int).assign(x=(table.x - 1000) / 9)
    X, y = encoded.to_numpy(), table.y.astype(int)
    encoded.assign(y=y).to_csv("data.csv", index=False)
    np.savetxt("bare.csv", np.c_[X, y], "%g", ",")
    np.savez("data.npz", X=X, y=y)
    dump_svmlight_file(X, y, "data.txt")
    result = run(f"train {name} --scale standard --cv 3 --json -o model")
    assert result.json["cross_validation"]["mean_test_score"] > 0.95
    np.testing.assert_array_equal(gpusvm.load("model")[0].transform(X)[:, 1:], X[:, 1:])


def test_many_categories_take_memory_that_follows_the_file(run):
    table = many_categories(4000, 2000)  # 64 MB if dense
    table.loc[::7, "shop"], table.loc[::9, "x"] = None, np.nan
    table.to_csv("data.csv", index=False)
    run("train data.csv --missing fill --scale standard")
    assert Path("data.gpusvm").stat().st_size < 3 * Path("data.csv").stat().st_size
    model = gpusvm.load("data.gpusvm")
    assert predicted(run, "data.gpusvm", "data.csv").tolist() == model.predict(table).astype(str).tolist()
    tracemalloc.start()
    X = clone(model[0]).set_params(schema=None, ignore=["y"]).fit_transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert X.nnz <= 2 * len(table) and peak < 4e6
