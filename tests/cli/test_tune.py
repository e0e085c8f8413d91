"""gpusvm tune, and gpusvm train --cv."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import model_selection as theirs
from sklearn import svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm.cli import main
from gpusvm.estimators.search import batches
from gpusvm.solver import smo
from tests.search.cluster import local_cluster
from tests.search.helpers import SCORE_ERROR, TOL, blobs, curve

X, y = blobs(150)
SMALL_GRID = f"tune data.npz -C 0.1,10 --gamma 0.01,0.3 --tol {TOL}"


@pytest.fixture(autouse=True)
def data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", X=X, y=y)


def run(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def report_of(command):
    return json.loads(run(f"{command} --json").stdout)


def test_scores_and_the_saved_model_are_scikit_learns(device):
    report = report_of(f"{SMALL_GRID} --scale standard --folds 3 --seed 4 --metric roc_auc --device {device}")
    expected = theirs.GridSearchCV(
        make_pipeline(StandardScaler(), svm.SVC(tol=TOL)),
        {"svc__C": [0.1, 10], "svc__gamma": [0.01, 0.3]},
        cv=theirs.StratifiedKFold(3, shuffle=True, random_state=4),
        scoring="roc_auc",
        return_train_score=True,
    ).fit(X, y)
    table = expected.cv_results_
    assert report["metric"] == "roc_auc"
    for result, row in zip(report["results"], np.argsort(table["rank_test_score"]), strict=True):
        assert {f"svc__{name}": value for name, value in result["params"].items()} == table["params"][row]
        for name in ("mean_test_score", "mean_train_score"):
            assert result[name] == pytest.approx(table[name][row], abs=SCORE_ERROR)
    values = gpusvm.load("data.gpusvm").decision_function(X)
    np.testing.assert_allclose(values, expected.decision_function(X), atol=1e-4)
    assert not Path("data.gpusvm.progress").exists()


@pytest.mark.parametrize("options", ["", "-k linear", "-e svr", "-e nu-svr", "-e nu-svc"])
def test_the_default_grid_follows_the_datas_units(options):
    features, targets = curve() if "svr" in options else (X, y)
    scores = []
    for unit in (1, 1024):
        np.savez("data.npz", X=features * unit, y=targets * (unit if "svr" in options else 1))
        scores.append(report_of(f"tune data.npz --folds 3 {options}")["results"][0]["mean_test_score"])
    untuned, splitter = (svm.SVR(), theirs.KFold) if "svr" in options else (svm.SVC(), theirs.StratifiedKFold)
    folds = splitter(3, shuffle=True, random_state=0)
    assert scores[0] >= theirs.cross_val_score(untuned, features, targets, cv=folds).mean()
    assert scores[1] == pytest.approx(scores[0], abs=SCORE_ERROR)


def test_the_table_is_ranked_and_an_edge_is_pointed_out():
    result = run("tune data.npz -C 0.0001:1:3 --gamma scale --top 2")
    header, first, second, more = result.stdout.splitlines()[:4]
    assert header.split() == ["rank", "C", "gamma", "training", "validation", "std"]
    assert (first.split()[:3], second.split()[0], more) == (["1", "1", "scale"], "2", "and 1 more")
    assert "the best C, 1, is the highest" in result.stderr


def test_limits_and_failures_are_flagged():
    assert "not converged" in run(f"{SMALL_GRID} --max-iter 2", code=3).stdout
    result = run("tune data.npz -e nu-svc --nu 0.3,0.99 --gamma scale")
    assert result.stdout.splitlines()[2].endswith("failed")
    assert "infeasible" in result.stderr
    assert "Traceback" not in result.stderr + run("tune data.npz -e nu-svc --nu 0.99", code=1).stderr


def test_an_interrupted_search_resumes(monkeypatch, override):
    expected, solved = report_of(f"{SMALL_GRID} -o whole.gpusvm"), []

    def interrupted_once(data, batch, settings):
        solved.append(len(batch))
        if len(solved) == 8:
            raise KeyboardInterrupt
        return smo.solve(data, batch, settings)

    monkeypatch.setattr(batches, "_MOST_FITS", 1)
    override(solver=interrupted_once)
    run(SMALL_GRID, code=130)
    journal = Path("data.gpusvm.progress")
    cut_short = journal.read_bytes()[:-9]  # as by a kill while writing
    journal.write_bytes(cut_short)
    result = run(f"{SMALL_GRID} --json")
    assert "resuming with 6 finished fits" in result.stderr
    assert len(solved) == 8 + 14 + 1  # and the refit
    assert json.loads(result.stdout)["results"] == expected["results"]

    for other_search in ("--seed 1", "--scale minmax", "--class-weight balanced", "--metric f1"):
        journal.write_bytes(cut_short)
        assert "resuming" not in run(f"{SMALL_GRID} {other_search}").stderr
    journal.write_bytes(cut_short)
    np.savez("data.npz", X=X + np.eye(*X.shape), y=y)
    assert "resuming" not in run(SMALL_GRID).stderr


def test_a_scheduler_carries_the_search(monkeypatch):
    expected = report_of(SMALL_GRID)
    monkeypatch.setattr(batches, "solver_for", None)  # in this process only
    with local_cluster(workers=1) as client:
        report = report_of(f"{SMALL_GRID} --scheduler {client.scheduler.address}")
    assert report["results"] == expected["results"]


def test_train_scores_one_setting_with_groups_and_weights():
    groups, weights = np.arange(len(y)) % 10, np.linspace(0.1, 3, len(y))
    np.savez("data.npz", X=X, y=y, groups=groups, sample_weight=weights)
    expected = []
    for train, test in theirs.StratifiedGroupKFold(4, shuffle=True, random_state=0).split(X, y, groups):
        model = make_pipeline(StandardScaler(), svm.SVC(C=3, tol=TOL))
        model.fit(X[train], y[train], svc__sample_weight=weights[train])
        expected.append(model.score(X[test], y[test], sample_weight=weights[test]))
    command = f"train data.npz -C 3 --tol {TOL} --scale standard --cv 4"
    assert report_of(command)["cross_validation"]["test_scores"] == pytest.approx(expected, abs=SCORE_ERROR)
    assert f"accuracy {np.mean(expected):.5g}" in run(command).stdout


def test_one_class_needs_labelled_outliers():
    assert "--outlier LABEL" in run("tune data.npz -e one-class", code=1).stderr
    is_outlier = np.arange(len(X)) % 15 == 0
    far = np.random.default_rng(0).choice([-20, 20], X.shape)
    np.savez("data.npz", X=X + far * is_outlier[:, None], y=np.where(is_outlier, -1, 1))
    assert report_of("tune data.npz -e one-class")["results"][0]["mean_test_score"] > 0.99


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("-C 0,1", 2, "not in the range x>0"),
        ("-C 1:2", 2, "LOW:HIGH:COUNT"),
        ("--gamma 5:1:3", 2, "0 < LOW < HIGH"),
        ("--nu 0.1", 2, "does not apply"),
        ("--metric best", 2, "scikit-learn's scorers"),
        ("--folds 1", 2, "--folds"),
        ("--metric neg_log_loss", 1, "--probability"),
        ("-C 1:9:9000 --gamma 1:9:9000", 1, "the limit is 1,000,000"),
        ("-o data.npz", 1, "is the input"),
    ],
)
def test_bad_requests_are_refused(options, code, message):
    assert message in run(f"tune data.npz {options}", code).stderr
