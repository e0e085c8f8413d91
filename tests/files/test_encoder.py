"""TableEncoder as a scikit-learn transformer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import model_selection
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, TableEncoder
from tests.devices import ForeignArray

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"size": [1.0, None, 5.0], "colour": ["red", "blue", None], "fresh": [True, False, True]}
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"size": RANDOM.normal(50, 9, 90), "colour": RANDOM.choice(["red", "blue"], 90)})
LABELS = (TABLE["size"] > 50) ^ (TABLE.colour == "red")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_features_by_hand(frame):
    encoder = TableEncoder(scale="minmax", missing="fill")
    expected = [[0, 0, 1, 1], [0.5, 1, 0, 0], [1, 0.5, 0.5, 1]]
    assert encoder.fit_transform(frame(SMALL)).tolist() == expected
    assert encoder.transform(frame(dict(reversed(SMALL.items())))).tolist() == expected
    assert encoder.get_feature_names_out().tolist() == ["size", "colour=blue", "colour=red", "fresh"]
    assert encoder.categories_ == {"colour": ("blue", "red")}


def test_columns_of_mixed_objects_and_of_categories():
    frame = pd.DataFrame({"code": [1, "a", "b", None], "kind": pd.Categorical(["p", None, "q", "p"])})
    encoder = TableEncoder(missing="fill").fit(frame)
    assert encoder.categories_ == {"code": ("1", "a", "b"), "kind": ("p", "q")}
    later = pd.DataFrame({"code": [1.0], "kind": ["q"], "other": [object()]})
    assert encoder.transform(later).tolist() == [[1, 0, 0, 0, 1]]


def test_numbers_of_a_categorical_type_are_categories():
    encoder = TableEncoder().fit(pd.DataFrame({"zone": pd.Categorical([1, 2, 10])}))
    assert encoder.transform(pd.DataFrame({"zone": [2.0]})).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("form", [TABLE.iloc[0], TABLE.to_numpy(), pl.from_pandas(TABLE).lazy()])
def test_a_table_that_is_no_frame_is_told_the_cure(form):
    with pytest.raises(ValueError, match="pandas or polars DataFrame"):
        TableEncoder().fit(TABLE).transform(form)


@pytest.mark.parametrize("column", [[0, 0.5, 0.6, 1], [0, 1e-9, 3e-9], [0, 0, 2], [0.5, 0.5], [7, 7]])
def test_measurements_are_standardised(column):
    frame = pd.DataFrame({"x": column})
    expected = StandardScaler().fit_transform(frame)
    np.testing.assert_allclose(TableEncoder(scale="standard").fit_transform(frame), expected)


def test_polars_categories_dates_and_nan():
    frame = pl.DataFrame({"kind": ["p", None, "q"], "code": [1.0, np.nan, 2.0], "day": [1, 1, 2]})
    frame = frame.cast({"kind": pl.Categorical, "day": pl.Date})
    encoder = TableEncoder(missing="fill", categorical=["code", "day"]).fit(frame)
    assert encoder.categories_ == {
        "kind": ("p", "q"),
        "code": ("1", "2"),
        "day": ("1970-01-02", "1970-01-03"),
    }
    assert encoder.transform(frame)[1].tolist() == [0.5, 0.5, 0.5, 0.5, 1, 0]


def test_a_number_that_could_be_two_categories_is_refused():
    encoder = TableEncoder(categorical=["code"]).fit(pd.DataFrame({"code": ["1", "01", "2"]}))
    assert encoder.transform(pd.DataFrame({"code": [2]})).tolist() == [[0, 0, 1]]
    with pytest.raises(ValueError, match="several categories"):
        encoder.transform(pd.DataFrame({"code": [1]}))


def test_messages_name_parameters():
    with pytest.raises(ValueError, match=r"row 2, column 'size'.*missing='fill'"):
        TableEncoder().fit(pd.DataFrame(SMALL))
    with pytest.raises(ValueError, match=r"id_column='user id' or ignore=\['user id'\]"):
        TableEncoder().fit(TABLE.assign(**{"user id": range(90)}))
    with pytest.warns(UserWarning, match=r"labels the rows.*numeric=\['index'\]"):
        encoder = TableEncoder().fit(TABLE.sample(60, random_state=0).reset_index())
    with pytest.warns(UserWarning, match="'green'"):
        assert encoder.transform(pd.DataFrame({"size": [1], "colour": ["green"]})).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_a_table_that_its_user_encoded_is_scaled_alike(dtype):
    table = TABLE.assign(colour=[f"c{row % 30:02}" for row in range(90)])
    ours, theirs = TableEncoder(scale="standard"), pd.get_dummies(table, dtype=dtype)
    np.testing.assert_allclose(ours.fit_transform(theirs), ours.fit_transform(table))


def test_missing_cells_do_not_make_a_measurement_of_zeros_and_ones():
    encoder = TableEncoder(scale="standard", missing="fill")
    assert encoder.fit_transform(pd.DataFrame({"sold": [0, None, 1]})).tolist() == [[0], [0.5], [1]]


@pytest.mark.parametrize("rows", [90, 9])
def test_row_numbers_that_give_the_class_away_are_refused(rows):
    table = TABLE.assign(n=np.random.default_rng(0).choice(100 * rows, 90, replace=False))
    with pytest.raises(ValueError, match="'n' looks like an identifier"):
        TableEncoder().fit(table, table.n > 50 * rows)
    assert TableEncoder().fit(table, LABELS).n_features_in_ == 3


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"missing": "fill"}], ids=str)
def test_a_loaded_model_takes_its_feature_matrix_on_a_gpu(tmp_path, cuda, options):
    gpusvm.save(make_pipeline(TableEncoder(**options), SVC()).fit(TABLE, LABELS), tmp_path / "model")
    model, X = gpusvm.load(tmp_path / "model"), TableEncoder().fit_transform(TABLE)
    if "missing" in options:
        X[0, 0] = np.nan
    expected = model.decision_function(X)
    np.testing.assert_allclose(model.decision_function(ForeignArray(X)), expected, atol=1e-9)


def test_misuse():
    with pytest.raises(NotFittedError):
        TableEncoder().transform(TABLE)
    with pytest.raises(TypeError, match="DataFrame"):
        TableEncoder().fit(np.eye(2))
    with pytest.raises(ValueError, match="scale='robust'"):
        TableEncoder(scale="robust").fit(TABLE)


@pytest.mark.parametrize("frame", [TABLE, pl.from_pandas(TABLE)], ids=["pandas", "polars"])
def test_searches(frame):
    model = make_pipeline(TableEncoder(), SVC(tol=1e-7))
    grid = {"tableencoder__scale": [None, "standard"], "svc__C": [1, 10]}
    ours, theirs = (
        search(model, grid, cv=3).fit(frame, LABELS)
        for search in (gpusvm.GridSearchCV, model_selection.GridSearchCV)
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_params_["tableencoder__scale"] == "standard"


def test_saving_with_tables_between_the_steps(tmp_path):
    encoder = TableEncoder(categorical=("colour",))
    model = make_pipeline(encoder, StandardScaler(), SVC()).set_output(transform="pandas").fit(TABLE, LABELS)
    gpusvm.save(model, tmp_path / "model")
    loaded = gpusvm.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(loaded.decision_function(TABLE), model.decision_function(TABLE))
