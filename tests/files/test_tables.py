"""What the columns of a CSV or Parquet file become."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer

from gpusvm.files.data.reading import read_chunks
from gpusvm.files.data.schema import Schema
from tests.files.helpers import later, refused, train

SHOP = "kind,ref,size,colour,w,site\na,r1,1.5,red,1,x\nb,r2,2.5,blue,2,x\na,r3,5,red,0.5,z\n"
SHOP_ROLES = {"target": "kind", "id_column": "ref", "weight_column": "w", "group_column": "site"}
GAPS = "size,colour,y\n1,red,0\nNA,blue,1\n4,,0\n7,red,\n7,red,1\n"


@pytest.fixture
def shop(write):
    return train(write(SHOP, "shop.csv"), **SHOP_ROLES)


def test_columns_take_their_roles(shop):
    data, schema = shop
    assert schema.feature_names == ["size", "colour=blue", "colour=red"]
    assert data.X.tolist() == [[1.5, 0, 1], [2.5, 1, 0], [5, 0, 1]]
    assert data.y.tolist() == ["a", "b", "a"]
    assert data.ids.tolist() == ["r1", "r2", "r3"]
    assert data.sample_weight.tolist() == [1, 2, 0.5]
    assert data.groups.tolist() == ["x", "x", "z"]


def test_positions_stand_for_names(write, shop):
    path = write(SHOP.partition("\n")[2])
    data, schema = train(path, target="1", ignore=("2", "5", "6"))
    assert data.X.tolist() == later(path, schema).X.tolist() == shop[0].X.tolist()
    with refused(path, "no column 'kind'", "from 1 to 6"):
        train(path, target="kind")


@pytest.mark.parametrize(
    "content",
    [
        "colour,extra,size\nblue,9,4\n",
        " Colour ,SIZE\nblue,4\n",
        "4,blue\n",
        "r9,4,blue,1,x\n",
        "a,r9,4,blue,1,x\n",
    ],
)
def test_later_files_are_matched_by_name_or_else_by_position(write, shop, content):
    assert later(write(content), shop[1]).X.tolist() == [[4, 1, 0]]


def test_absent_columns_are_named(write, shop):
    path = write("size,hue\n1,red\n")
    with refused(path, "lacks the model's column 'colour'"):
        later(path, shop[1])
    path = write("size,colour\n1,red\n")
    with refused(path, "no target column 'kind'"):
        later(path, shop[1], labelled=True)


def test_one_column_never_stands_for_two(write):
    _, schema = train(write("t,T,y\n1,2,p\n3,4,q\n"))
    path = write("t,y\n1,p\n")
    with refused(path, "lacks the model's column 'T'"):
        later(path, schema)


def test_unseen_categories_are_all_zero_and_reported_once(write, shop, small_chunks):
    data = later(write("ref,size,colour\n" + "007,1,green\n" * 40), shop[1])
    assert data.X.tolist() == [[1, 0, 0]] * 40
    assert data.ids.tolist() == ["007"] * 40
    assert len(data.notes) == 1
    assert "'green'" in data.notes[0]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["true", "False"], ["true", "False"]),
        (["1", "other"], ["1", "other"]),
        (["+1", "-1"], [1, -1]),
        (["1.0", "2.5"], [1.0, 2.5]),
        ([str(2**53 + 1), "3"], [2**53 + 1, 3]),
        (["1" * 25, "3"], ["1" * 25, "3"]),
    ],
)
def test_labels_come_back_as_written(write, written, expected):
    data, schema = train(write("x,y\n" + "".join(f"0.5,{label}\n" for label in written)))
    assert [repr(label) for label in data.y.tolist()] == [repr(label) for label in expected]
    for label, value in zip(written, expected, strict=True):  # alone, a label may look like another kind
        assert later(write(f"x,y\n0.5,{label}\n"), schema, labelled=True).y.tolist() == [value]


def test_similar_spellings_stay_apart_and_are_reported(write):
    data, schema = train(write("sex,x,y\nmale,1,yes\nMALE,2,yes.\n"))
    assert schema.feature_names == ["sex=MALE", "sex=male", "x"]
    assert "'MALE' and 'male'" in data.notes[0]
    assert "'yes' and 'yes.'" in data.notes[1]


def test_two_unicode_forms_are_one_category_and_one_label(write):
    path = write("town,y\nGen\xe8ve,caf\xe9\nGene\u0300ve,cafe\u0301\nBern,tea\n")
    whole, schema = train(path)
    assert whole.notes == ()
    for data in (whole, later(path, schema, labelled=True)):
        assert (data.X.tolist(), data.y.tolist()) == ([[0, 1], [0, 1], [1, 0]], ["caf\xe9", "caf\xe9", "tea"])


@pytest.mark.parametrize("share", [0.7, 0.1, 0.03])
@pytest.mark.parametrize("order", [["n", "x", "y"], ["x", "n", "y"]])
def test_a_sample_of_row_numbers_under_a_neutral_name(write, share, order):
    table = pd.DataFrame({"n": range(1000), "x": 0.5, "y": np.repeat(["p", "q"], 500)})
    path = write(table.sample(frac=share, random_state=0)[order].to_csv(index=False))
    with refused(path, "--ignore n"):
        train(path)


def test_regression_targets_must_be_numbers(write):
    assert train(write("x,y\n1,007\n2,1.5\n"), regression=True)[0].y.tolist() == [7, 1.5]
    path = write("x,y\n1,2\n2,high\n")
    with refused(path, "row 2", "'high'"):
        train(path, regression=True)


@pytest.mark.parametrize(
    ("name", "values", "keep"),
    [
        ("code", [f"c{i}" for i in range(12)], "categorical"),
        ("n", range(1, 13), "numeric"),
        ("PassengerId", range(500, 584, 7), "numeric"),
    ],
)
def test_identifiers_are_named_with_their_options(write, name, values, keep):
    path = write(f"{name},x,y\n" + "".join(f"{value},0.5,p\n" for value in values))
    with refused(path, f"'{name}'", f"--id-column {name}", f"--{keep} {name}"):
        train(path)
    assert train(path, id_column=name)[1].feature_names == ["x"]
    assert train(path, **{keep: (name,)})[1].columns[0].name == name


@pytest.mark.parametrize(
    "values",
    [("1", "2", "#DIV/0!"), ("1 kg", "2 kg"), ("5%", "7%"), ("$5", "$7"), ("2024-01-05", "2024-02-05")],
)
def test_damaged_or_dressed_numbers_are_not_taken_for_categories(write, values):
    path = write("x,z,y\n" + "".join(f"{value},1,p\n" for value in values))
    with refused(path, "column 'x'", "--categorical x"):
        train(path)
    assert len(train(path, categorical=("x",))[1].columns[0].categories) == len(values)


def test_missing_values_are_refused_dropped_or_left_for_the_imputer(write):
    path = write(GAPS)
    with refused(path, "row 2, column 'size'", "--missing"):
        train(path)
    dropped, _ = train(path, missing="drop")
    assert (dropped.X[:, 0].tolist(), dropped.y.tolist(), dropped.dropped_rows) == ([1, 7], [0, 1], 3)

    kept, schema = train(path, missing="fill")
    np.testing.assert_array_equal(kept.X, [[1, 0, 1], [np.nan, 1, 0], [4, np.nan, np.nan], [7, 0, 1]])
    assert (kept.y.dtype, kept.dropped_rows, kept.filled_rows) == (np.int64, 1, 2)
    np.testing.assert_allclose(later(path, schema, labelled=True).X, SimpleImputer().fit_transform(kept.X))


def test_prediction_keeps_every_row(write):
    path = write(GAPS)
    _, schema = train(path, missing="drop")
    data = later(path, schema)
    assert (data.X[:, 0].tolist(), data.filled_rows, data.dropped_rows) == ([1, 4, 4, 7, 7], 2, 0)
    with refused(path, "row 2"):
        later(path, schema, missing="error")


def test_rows_are_counted_across_chunks(write, small_chunks):
    path = write("x,y\n" + "1,0\n" * 60 + ",1\n" * 40)
    _, schema = train(path, missing="drop")
    assert later(path, schema, labelled=True).dropped_rows == 40
    with refused(path, "row 61,"):
        later(path, schema, missing="error")


@pytest.mark.parametrize(
    ("weights", "message"), [("0 0", "every weight"), ("1 -1", "row 2"), ("1 nan", "row 2")]
)
def test_bad_weights(write, weights, message):
    path = write("x,w,y\n" + "".join(f"0.5,{weight},p\n" for weight in weights.split()))
    with refused(path, message, "weight"):
        train(path, weight_column="w")


def test_models_fitted_in_python(write):
    path = write("b,a,truth\n1,2,True\n3,4,false\n")
    named = SimpleNamespace(n_features_in_=2, feature_names_in_=["a", "b"], classes_=np.array([False, True]))
    data = later(path, Schema.of_estimator(named), labelled=True)
    assert (data.X.tolist(), data.y.tolist()) == ([[2, 1], [4, 3]], [True, False])

    unnamed = Schema.of_estimator(SimpleNamespace(n_features_in_=2))
    assert later(path, unnamed).X.tolist() == [[1, 2], [3, 4]]
    assert later(path, unnamed, id_column="truth").ids.tolist() == ["True", "false"]
    with refused(path, "the model takes 7"):
        later(path, Schema(7))


def test_parquet_and_csv_agree(tmp_path, small_chunks):
    frame = pd.DataFrame(
        {
            "size": [1.5, None, 3, 4] * 5,
            "count": pd.array([1, 2, None, 4] * 5, dtype="Int32"),
            "colour": pd.Categorical(["red", "blue", None, "red"] * 5),
            "fresh": [True, False, True, True] * 5,
            "y": [3, 5, 3, 5] * 5,
        },
        index=[f"r{i}" for i in range(20)],  # stored last, yet not the target
    )
    frame.to_parquet(tmp_path / "data.parquet")
    frame.to_csv(tmp_path / "data.csv", index=False)
    data, schema = train(tmp_path / "data.parquet", missing="fill")
    assert schema == train(tmp_path / "data.csv", missing="fill")[1]
    assert data.X[0].tolist() == [1.5, 1, 0, 1, 1]
    assert data.y.tolist() == [3, 5, 3, 5] * 5
    assert (
        later(tmp_path / "data.parquet", schema).X.tolist() == later(tmp_path / "data.csv", schema).X.tolist()
    )
    for name in ("data.parquet", "data.csv"):
        progress = [chunk.progress for chunk in read_chunks(tmp_path / name, schema)]
        assert len(progress) > 3
        assert progress == sorted(progress)
        assert progress[-1] == 1


def test_nested_parquet_columns_are_named(tmp_path):
    path = tmp_path / "data.parquet"
    pd.DataFrame({"tags": [[1], [2]], "x": [1, 2], "y": [0, 1]}).to_parquet(path)
    with refused(path, "'tags'", "--ignore"):
        train(path)
    assert train(path, ignore=("tags",))[0].X.tolist() == [[1], [2]]
