"""Folds are scored for the class that `evaluate` and a threshold take as positive."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

import gpusvm


@pytest.mark.parametrize("metric", ["recall", "average_precision"])
@pytest.mark.parametrize(("option", "positive"), [("", "Yes"), ("--positive No", "No")])
def test_folds_are_scored_for_the_positive_class(run, metric, option, positive):
    x, noise = np.random.default_rng(0).normal(size=(2, 120))
    y = np.where(x + noise > -0.6, "Yes", "No")
    pd.DataFrame({"x": x, "y": y}).to_csv("d.csv", index=False)
    report = run(f"train d.csv -e linear-svc --cv 3 --metric {metric} {option} --json").json
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(x, y)
    expected = cross_val_score(gpusvm.LinearSVC(), x[:, None], y == positive, scoring=metric, cv=folds)
    assert report["cross_validation"]["test_scores"] == pytest.approx(expected)


def test_reports_name_a_threshold_weights_and_a_restriction(run):
    X = np.random.default_rng(0).normal(size=(80, 2))
    np.savez("a.npz", X=X, y=X[:, 0] > 0)
    lines = run("train a.npz --max-vectors 5 --threshold 0.5 --class-weight balanced").stdout
    assert "balanced class weights" in lines
    assert "of the objective), for the restricted problem" in lines
    assert "(tol" not in lines
    assert "Predictions go by the threshold" in run("inspect a.gpusvm a.npz").stdout
