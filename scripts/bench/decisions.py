"""Measure whether thresholds, false-alarm rates and intervals hold on new rows.

python scripts/bench/decisions.py {thresholds,alarms,intervals} DATA.npz ROWS SPLITS 'SVC(C=10)' ...
"""

import ast
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import f1_score, precision_recall_curve, precision_score, recall_score
from sklearn.preprocessing import StandardScaler

import gpusvm

_MOST_NEW_ROWS = 8000

#: X and y to train on, and then the new rows.
Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def splits(X: np.ndarray, y: np.ndarray, rows: int, count: int) -> Iterator[Split]:
    for seed in range(count):
        train, new, _ = np.split(
            np.random.default_rng(seed).permutation(len(X)), [rows, rows + _MOST_NEW_ROWS]
        )
        scaler = StandardScaler().fit(X[train])
        yield scaler.transform(X[train]), y[train], scaler.transform(X[new]), y[new]


def thresholds(model: Any, split: Split) -> dict[str, float]:
    X, y, new_X, new_y = split
    figures = {}
    for goal, metric in {
        "precision=0.7": precision_score,
        "recall=0.9": recall_score,
        "f1": f1_score,
    }.items():
        fitted = clone(model).set_params(threshold=goal).fit(X, y)
        figures[goal] = metric(new_y, fitted.predict(new_X), pos_label=fitted.pos_label_)
    is_positive = new_y == fitted.pos_label_
    scores = fitted.decision_function(new_X) * (1 if fitted.pos_label_ == fitted.classes_[1] else -1)
    precisions, recalls, _ = precision_recall_curve(is_positive, scores)
    best = np.max(2 * precisions * recalls / np.maximum(precisions + recalls, 1e-12))
    return figures | {"f1 in hindsight": best, "f1 at 0": f1_score(is_positive, scores > 0)}


def alarms(model: Any, split: Split) -> dict[str, float]:
    X, _, new_X, _ = split
    models = {f"{rate}": clone(model).set_params(false_alarm_rate=rate) for rate in (0.01, 0.05)}
    return {name: np.mean(one.fit(X).predict(new_X) < 0) for name, one in {**models, "plain": model}.items()}


def intervals(model: Any, split: Split) -> dict[str, float]:
    X, y, new_X, new_y = split
    fitted, new_y = clone(model).set_params(intervals=True).fit(X, y / y.std()), new_y / y.std()
    ends = {coverage: fitted.predict_interval(new_X, coverage).T for coverage in (0.5, 0.9, 0.99)}
    return {
        f"{coverage}": np.mean((low <= new_y) & (new_y <= high)) for coverage, (low, high) in ends.items()
    }


def estimator(text: str) -> Any:
    call: Any = ast.parse(text, mode="eval").body
    return getattr(gpusvm, call.func.id)(**{word.arg: ast.literal_eval(word.value) for word in call.keywords})


def main(kind: str, path: str, rows: str, count: str, *models: str) -> None:
    with np.load(path) as data:
        X, y = data["X"].astype(float), data["y"].astype(float)
    if kind == "alarms":  # the commonest class is the normal one
        classes, counts = np.unique(y, return_counts=True)
        X, y = X[is_normal := y == classes[counts.argmax()]], y[is_normal]
    measure = {"thresholds": thresholds, "alarms": alarms, "intervals": intervals}[kind]
    for text in models:
        runs = [measure(estimator(text), split) for split in splits(X, y, int(rows), int(count))]
        shares = 100 * np.array([list(run.values()) for run in runs])
        cells = zip(runs[0], shares.mean(axis=0), shares.std(axis=0, ddof=1), strict=True)
        print(
            text,
            *(f"{name}: {mean:.2f} ± {spread:.2f}" for name, mean, spread in cells),
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
