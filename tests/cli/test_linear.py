"""-e linear-svc and -e linear-svr through every command."""

import numpy as np
import onnxruntime
import pytest
from sklearn import svm

import gpusvm


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ("-e linear-svc --class-weight 1=3", svm.LinearSVC(class_weight={1: 3})),
        ("-e linear-svc --loss hinge --no-intercept", svm.LinearSVC(loss="hinge", fit_intercept=False)),
        ("-e linear-svc --penalty l1 -C 0.02", svm.LinearSVC("l1", C=0.02)),
        ("-e linear-svr -C 2 --intercept-scaling 5", svm.LinearSVR(C=2, intercept_scaling=5)),
        (
            "-e linear-svr --loss squared-epsilon-insensitive",
            svm.LinearSVR(loss="squared_epsilon_insensitive"),
        ),
    ],
)
def test_training_and_exporting(run, iris, options, reference):
    X, y = iris
    figures = run(f"train iris.npz {options} --tol 1e-10 --json").json
    model = gpusvm.load("iris.gpusvm")
    reference.set_params(tol=1e-9, max_iter=10**6, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-3)
    assert figures["converged"] and figures["support_vectors"] is None
    assert figures["nonzero_weights"] == np.count_nonzero(reference.coef_)

    run("export iris.gpusvm --format onnx")
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("iris.onnx").run(None, {"X": X})[0], model.predict(X), atol=1e-12
    )
    assert "no support vectors" in run("export iris.gpusvm --format libsvm", code=1).stderr


def test_a_table_through_every_command(run, iris):
    trained = run("train iris.csv -e linear-svc --scale standard --probability --cv 3").stdout
    for text in (trained, run("inspect iris.gpusvm").stdout):
        assert "LinearSVC, squared-hinge loss, l2 penalty, C 1, ovr" in text and "12 nonzero of 12" in text
        assert "duality gap" in text and "upport vectors" not in text and "nan" not in text
    assert run("evaluate iris.gpusvm iris.csv --json").json["accuracy"] > 0.9
    assert "setosa" in run("predict iris.gpusvm iris.csv").stdout


@pytest.mark.parametrize(
    ("options", "axes"),
    [("-e linear-svc", {"C"}), ("-e linear-svc --penalty l1", {"C"}), ("-e linear-svr", {"C", "epsilon"})],
)
def test_tuning_has_a_default_grid(run, iris, options, axes):
    best = run(f"tune iris.npz {options} --folds 3 --json").json["results"][0]
    assert set(best["params"]) == axes and best["mean_test_score"] > 0.9 and best["converged"]


def test_regression_does_not_depend_on_the_targets_unit(run, iris):
    X, y = iris
    for loss in ("epsilon-insensitive", "squared-epsilon-insensitive"):
        weights = []
        for unit in (1, 1e5):
            np.savez("scaled.npz", X=X, y=unit * y)
            run(f"train scaled.npz -e linear-svr --loss {loss} --tol 1e-10")
            weights.append(gpusvm.load("scaled.gpusvm").coef_ / unit)
        np.testing.assert_allclose(*weights, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("-e linear-svc -k rbf", 2, "--kernel does not apply"),
        ("-e linear-svc --max-vectors 5", 2, "--max-vectors does not apply"),
        ("--no-intercept", 2, "--no-intercept does not apply"),
        ("-e linear-svr --penalty l1", 2, "--penalty does not apply"),
        ("-e linear-svr --loss hinge", 2, "is epsilon-insensitive or"),
        ("-e linear-svc --loss hinge --penalty l1", 2, "needs --loss squared-hinge"),
        ("-e linear-svc --loss hinge --max-iter 1", 3, "Raise --max-iter"),
        ("--max-vectors 5 -C inf", 1, "--max-vectors needs a finite -C"),
    ],
)
def test_messages_are_in_the_commands_words(run, iris, options, code, message):
    assert message in run(f"train iris.npz {options}", code=code).stderr
