"""A regressor in a TransformedTargetRegressor, through the model file and every command."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVR, NuSVR, TableEncoder, plots
from tests.libsvm.helpers import libsvm_predict, nodes

X = np.random.default_rng(0).normal(size=(50, 2))
TABLE = pd.DataFrame(X, columns=["a", "b"])
PRICES = 2e5 + 5e4 * (X[:, 0] + np.sin(X[:, 1]))


def scaled(regressor, scaler=None):
    return TransformedTargetRegressor(regressor, transformer=scaler or StandardScaler())


@pytest.mark.parametrize(
    "model",
    [
        scaled(SVR()),
        scaled(make_pipeline(TableEncoder(), NuSVR()), MinMaxScaler((-1, 1))),
        make_pipeline(TableEncoder(), scaled(SVR(epsilon=0.01), MaxAbsScaler())),
    ],
    ids=["alone", "around a pipeline", "in a pipeline"],
)
def test_every_command_works_in_the_targets_units(run, model):
    expected = model.fit(TABLE, PRICES).predict(TABLE)
    gpusvm.save(model, "a.gpusvm")
    loaded = gpusvm.load("a.gpusvm")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(loaded.predict(TABLE), expected, strict=True)
    np.testing.assert_allclose(clone(loaded).fit(TABLE, PRICES).predict(TABLE), expected)

    TABLE[["b", "a"]].assign(price=PRICES).to_csv("data.csv", index=False)
    np.testing.assert_allclose(np.array(run("predict a.gpusvm data.csv").stdout.split(), float), expected)
    assert run("evaluate a.gpusvm data.csv --json").json["r2"] == pytest.approx(model.score(TABLE, PRICES))
    assert "Scaler of the target" in run("inspect a.gpusvm").stdout
    run("export a.gpusvm --format onnx --input matrix")
    np.testing.assert_allclose(onnxruntime.InferenceSession("a.onnx").run(None, {"X": X})[0], expected)
    run("export a.gpusvm --format libsvm")
    np.testing.assert_allclose(libsvm_predict("a.model", nodes(X))[0], expected)
    drawn = plots.decision_boundary(loaded, TABLE, PRICES).findobj(QuadMesh)[0].get_array()
    assert drawn.min() == pytest.approx(expected.min(), rel=0.2)


@pytest.mark.parametrize("targets", [PRICES[:, None], np.column_stack([PRICES, X[:, 0]])], ids=["one", "two"])
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_columns_of_targets(run, targets):
    gpusvm.save(model := scaled(SVR()).fit(X, targets), "a.gpusvm")
    np.testing.assert_array_equal(gpusvm.load("a.gpusvm").predict(X), model.predict(X), strict=True)
    np.savez("data.npz", X=X, y=PRICES)
    run("predict a.gpusvm data.npz -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv"), model.predict(X))


def test_a_function_of_the_target_is_refused(run):
    model = TransformedTargetRegressor(SVR(), func=np.log, inverse_func=np.exp).fit(X, PRICES)
    with pytest.raises(ValueError, match="StandardScaler"):
        gpusvm.save(model, "a.gpusvm")
