"""gpusvm train and gpusvm inspect, against scikit-learn fitted on the same numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import gpusvm
from gpusvm.estimators import progress


def assert_like(reference, X, path="iris.gpusvm"):
    method = "decision_function" if hasattr(reference, "decision_function") else "predict"
    np.testing.assert_allclose(
        getattr(gpusvm.load(path), method)(X), getattr(reference, method)(X), atol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ("-C 10 --gamma 0.2", svm.SVC(C=10, gamma=0.2)),
        (
            "-k poly --degree 2 --coef0 1 --gamma auto",
            svm.SVC(kernel="poly", degree=2, coef0=1, gamma="auto"),
        ),
        ("--class-weight 1=5 --class-weight 2=0.5", svm.SVC(class_weight={1: 5, 2: 0.5})),
        ("-e nu-svc --nu 0.3", svm.NuSVC(nu=0.3)),
        ("-e svr --epsilon 0.3 -C 1 -k linear", svm.SVR(epsilon=0.3, kernel="linear")),
        ("-e nu-svr --nu 0.3 -C 2", svm.NuSVR(nu=0.3, C=2)),
        ("-e one-class --nu 0.2 --seed 1", svm.OneClassSVM(nu=0.2)),
    ],
)
def test_options_reach_the_estimator(run, iris, options, reference):
    assert run(f"train iris.npz --tol 1e-7 {options}").stderr == ""
    assert_like(reference.set_params(tol=1e-7).fit(*iris), iris[0])


def test_training_and_predicting_on_each_device(run, iris, device):
    assert run(f"train iris.npz --device {device} --json").json["device"].startswith(device)
    lines = run(f"predict iris.gpusvm iris.npz --device {device}").stdout.split()
    assert list(map(int, lines)) == svm.SVC().fit(*iris).predict(iris[0]).tolist()


@pytest.mark.parametrize(("scheme", "problems"), [("ovo", 6), ("ovr", 4), ("dag", 6), ("ecoc", 7)])
def test_schemes(run, scheme, problems):
    np.savez("data.npz", X=np.arange(20.0)[:, None], y=np.arange(20) // 5)
    assert run(f"train data.npz --multiclass {scheme} --json").json["problems"] == problems


def test_precomputed_kernel(run, iris):
    X, y = iris
    np.savez("gram.npz", X=X @ X.T, y=y)
    run("train gram.npz -k precomputed --tol 1e-7")
    assert_like(svm.SVC(kernel="precomputed", tol=1e-7).fit(X @ X.T, y), X @ X.T, "gram.gpusvm")


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler())])
def test_filling_scaling_and_weights(run, iris, scale, scaler):
    X, y, weights = iris[0].copy(), iris[1], 1 + np.arange(150) % 3
    X[::50, 1] = np.nan
    pd.DataFrame(X, columns=list("abcd")).assign(w=weights, y=y).to_csv("iris.csv", index=False)
    result = run(f"train iris.csv --missing fill --scale {scale} --weight-column w --tol 1e-7")
    assert "in 3 rows" in result.stderr
    assert_like(
        make_pipeline(SimpleImputer(), scaler, svm.SVC(tol=1e-7)).fit(X, y, svc__sample_weight=weights), X
    )
    assert "left out 3 rows" in run("train iris.csv --missing drop").stderr


def test_well_filled_sparse_data_is_scaled_as_dense(run, iris):
    dump_svmlight_file(*iris, "iris.txt", zero_based=False)
    run("train iris.txt --scale minmax --tol 1e-7")
    assert_like(make_pipeline(MinMaxScaler(), svm.SVC(tol=1e-7)).fit(*iris), iris[0])
    assert run("evaluate iris.gpusvm iris.txt --json").json["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler(with_mean=False)), ("minmax", MaxAbsScaler())]
)
def test_wide_sparse_data_stays_sparse(run, scale, scaler):
    X, y = sparse.random_array((40, 20_000), density=0.001, rng=0, format="lil"), np.arange(40) % 2
    X[0, -1] = 2
    dump_svmlight_file(X := X.tocsr(), y, "wide.txt", zero_based=False)
    assert "stays sparse" in run(f"train wide.txt --scale {scale} --tol 1e-7").stderr
    assert sparse.issparse(gpusvm.load("wide.gpusvm")[-1].support_vectors_)
    assert_like(make_pipeline(scaler, svm.SVC(tol=1e-7)).fit(X, y), X, "wide.gpusvm")
    assert run("evaluate wide.gpusvm wide.txt --json").json["accuracy"] == 1


@pytest.mark.parametrize("name", ["bare.npz", "bare.npy", "bare.csv", "bare.txt"])
def test_a_one_class_model_needs_no_target_and_loses_no_column(run, iris, name):
    X = iris[0]
    np.savez("bare.npz", X=X)
    np.save("bare.npy", X)
    np.savetxt("bare.csv", X, delimiter=",")
    Path("bare.txt").write_text(
        "".join(" ".join(f"{i}:{v}" for i, v in enumerate(row, 1)) + "\n" for row in X)
    )
    run(f"train {name} -e one-class --tol 1e-7")
    assert_like(svm.OneClassSVM(tol=1e-7).fit(X), X, "bare.gpusvm")
    assert len(run(f"predict bare.gpusvm {name}").stdout.split()) == 150


def test_an_unconverged_model_is_saved_and_marked(run, iris):
    result = run("train iris.npz --max-iter 2", 3)
    assert "NOT CONVERGED (step limit)" in result.stdout
    assert result.stderr.startswith("Warning: Solver terminated early")
    assert run("inspect iris.gpusvm --json").json["converged"] is False


def test_progress_goes_to_stderr_and_is_not_saved(run, iris, monkeypatch):
    monkeypatch.setattr(progress, "_in_log", lambda activity: progress._on_terminal(activity, None))
    assert "training" in run("train iris.npz --json").stderr
    assert not gpusvm.load("iris.gpusvm").verbose


def test_hints(run, iris):
    X, y = iris
    np.savez("wild.npz", X=X * [1, 1, 1000, 1], y=y)
    assert "Hint: feature '3' spans 5.9e+03" in run("train wild.npz").stderr
    assert run("train wild.npz --scale standard").stderr == ""
    np.savez("large.npz", X=X * 100, y=y)
    assert "--scale standard" in run("train large.npz --gamma 0.25").stderr
    np.savez("rare.npz", X=X, y=np.arange(150) % 10 == 0)
    assert "predicts 'False' for all" in run("train rare.npz").stderr
    assert "predicts 'False' for all 150" in run("evaluate rare.gpusvm rare.npz").stderr
    assert "nearly the same score" in run("predict rare.gpusvm rare.npz").stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("absent.csv -o absent/model", 1, "cannot be written"),  # before the data is read
        ("iris.csv -o ./iris.csv", 1, "is the input"),
        ("iris.csv --labels iris.npz -o iris.npz", 1, "is the input"),
        ("absent.csv", 1, "No such file"),
        ("iris.npz --target z", 1, "has no array 'z'"),
        ("iris.csv --target sl", 1, "--estimator svr"),
        ("iris.csv -e svr", 1, "setosa"),
        ("iris.csv --class-weight rose=2", 1, "'rose', but the classes are 'setosa'"),
        ("iris.csv -k linear -C inf", 1, "not separable"),
        ("iris.csv --memory-limit 10", 5, "memory limit"),
        ("iris.csv --nu 0.2", 2, "--nu does not apply"),
        ("iris.csv --gamma wide", 2, "--gamma"),
        ("iris.csv --device gpu", 2, "'cuda:N'"),
        ("iris.csv --memory-limit lots", 2, "'2GB'"),
        ("iris.csv -o -", 2, "standard output"),
    ],
)
def test_refusals_write_nothing(run, iris, arguments, code, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"train {arguments}", code)
    assert message in result.stderr and (code == 2 or result.stderr.count("\n") == 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_inspect_gives_the_textbook_hard_margin(run):
    Path("points.csv").write_text("x,y,side\n2,2,left\n2,4,left\n4,2,right\n5,4,right\n")
    run("train points.csv -k linear -C inf --tol 1e-9")
    figures = run("inspect points.gpusvm --json").json
    assert figures["narrowest_margin"] == pytest.approx(2)
    assert figures["dual_objective"] == pytest.approx(0.5)
    assert figures["parameters"]["C"] == "inf" and figures["bounded_support_vectors"] == 0
    assert (figures["feature_names"], figures["target"], figures["classes"]) == (
        ["x", "y"],
        "side",
        ["left", "right"],
    )
    assert "Margin width 2 " in " ".join(run("inspect points.gpusvm").stdout.split())


def test_inspect_counts_free_and_bounded_vectors(run, iris):
    X, y = iris[0][50:], iris[1][50:]
    np.savez("pair.npz", X=X, y=y)
    run("train pair.npz --tol 1e-7")
    alphas = np.abs(svm.SVC(tol=1e-7).fit(X, y).dual_coef_)
    figures = run("inspect pair.gpusvm --json").json
    assert (figures["free_support_vectors"], figures["bounded_support_vectors"]) == (
        (alphas < 1).sum(),
        (alphas == 1).sum(),
    )
