"""`gpusvm auto` beside a scaled default SVM and logistic or ridge regression, on untouched test rows."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

import gpusvm
from gpusvm.matrices import dense_if_cheap

from . import CHECKOUT, Record
from .auto_tables import Table, tables
from .workloads import Data

_RESAMPLES = 100
# A difference within this many of its standard errors is sampling error.
_ERRORS = 2


class Answers(NamedTuple):
    predicted: np.ndarray
    scores: np.ndarray | None  # of two classes, for the second


def run_gpusvm(*words: Any) -> str:
    """In a process of its own, so that the time includes the start."""
    command = [sys.executable, "-m", "gpusvm", *map(str, words)]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{' '.join(command)} failed: {done.stderr}")
    return done.stdout


def _written(stem: Path, X: Any, y: np.ndarray) -> Path:
    if isinstance(X, pd.DataFrame):
        X.assign(answer=y).to_csv(path := stem.with_suffix(".csv"), index=False)
    elif sparse.issparse(X):
        dump_svmlight_file(X, y, str(path := stem.with_suffix(".svm")), zero_based=False)
    else:
        np.savez(path := stem.with_suffix(".npz"), X=X, y=y)
    return path


def _preparation(X: Any) -> Any:
    """What a user of scikit-learn would write, who knows to leave out identifiers and dates."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    if not isinstance(X, pd.DataFrame):
        return MaxAbsScaler() if sparse.issparse(X) else numbers
    numeric = list(X.select_dtypes("number"))
    text = [name for name in X if name not in numeric and X[name].nunique() <= 20]
    return make_column_transformer((numbers, numeric), (OneHotEncoder(handle_unknown="ignore"), text))


def _untuned(data: Data, is_regression: bool, is_binary: bool, seconds: float) -> dict[str, Answers]:
    """gpusvm's default SVM is scikit-learn's. One that takes over `seconds` is trained on a sample."""
    if not isinstance(data.X, pd.DataFrame):
        data = data.with_features(lambda X: dense_if_cheap(X.astype(np.float64)))
    data = data.with_features(_preparation(data.X).fit(data.X).transform)
    if is_regression:
        svr = TransformedTargetRegressor(gpusvm.SVR(max_time=seconds), transformer=StandardScaler())
        models = {"svm": svr, "linear": Ridge()}
    else:
        models = {"svm": gpusvm.SVC(max_time=seconds), "linear": LogisticRegression(max_iter=300)}
    with warnings.catch_warnings(action="ignore"):
        fitted = {name: model.fit(data.X, data.y) for name, model in models.items()}
    return {
        name: Answers(model.predict(data.X_test), model.decision_function(data.X_test) if is_binary else None)
        for name, model in fitted.items()
    }


def _scorer(metric: str, data: Data) -> Callable[[Answers, Any], float]:
    """Of some test rows. The rarer class is positive."""
    y, (classes, counts) = data.y_test, np.unique(data.y, return_counts=True)
    is_positive, sign = y == classes[counts.argmin()], 1 if counts.argmin() else -1
    function = getattr(metrics, f"{metric}_score")
    if metric in ("roc_auc", "average_precision"):
        return lambda answers, rows: function(is_positive[rows], sign * answers.scores[rows])
    if metric == "f1":
        return lambda answers, rows: function(
            is_positive[rows], answers.predicted[rows] == classes[counts.argmin()]
        )
    return lambda answers, rows: function(y[rows], answers.predicted[rows])


def _compared(metric: str, data: Data, answers: dict[str, Answers]) -> Record:
    """The error is that of the difference from the better untuned model, by resampling the test rows."""
    score, count = _scorer(metric, data), len(data.y_test)
    with warnings.catch_warnings(action="ignore"):  # of classes that a resample lacks
        scores = {name: score(one, slice(None)) for name, one in answers.items()}
        rival = max(("svm", "linear"), key=scores.__getitem__)
        resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
        error = np.nanstd([score(answers["auto"], rows) - score(answers[rival], rows) for rows in resamples])
    gain = scores["auto"] - scores[rival]
    return {
        "metric": metric,
        **scores,
        "gain": gain,
        "error": error,
        "passes": bool(gain >= -_ERRORS * error),
    }


def compare(table: Table, seconds: float, run: Callable[..., str] = run_gpusvm) -> Record:
    """By each metric that `auto` reports, and by plain accuracy."""
    data = table.read()
    is_binary = len(np.unique(data.y)) == 2
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = (
            _written(folder / "train", data.X, data.y),
            _written(folder / "test", data.X_test, data.y_test),
        )
        model, output, started = folder / "model.gpusvm", folder / "predicted.csv", time.monotonic()
        report = json.loads(run("auto", train, "-o", model, "--max-time", seconds, "--json"))
        taken = time.monotonic() - started
        run("predict", model, test, "-o", output, *["--scores"] * is_binary)
        found = pd.read_csv(output)
    ours = Answers(found["prediction"].to_numpy(), found["score"].to_numpy() if is_binary else None)
    answers = {"auto": ours, **_untuned(data, table.is_regression, is_binary, seconds)}
    names = [score["metric"] for score in report["held_out"]] + ["r2" if table.is_regression else "accuracy"]
    scores = [_compared(metric, data, answers) for metric in dict.fromkeys(names)]
    return {"name": table.name, "rows": len(data.y), "seconds": taken, "scores": scores, "report": report}


def _lines(result: Record) -> list[str]:
    report, claims = result["report"], {score["metric"]: score for score in result["report"]["held_out"]}
    lines = [
        f"{result['name']}: {result['rows']:,} rows, {result['seconds']:.1f} s, {report['estimator']} "
        + report["decisions"]["Training"].partition(", since")[0]
    ]
    for score in result["scores"]:
        claim = claims.get(score["metric"])
        lines.append(
            "  {metric:<18} auto {auto:.4f}  SVM {svm:.4f}  linear {linear:.4f}".format(**score)
            + "  gain {gain:+.4f} ± {error:.4f}".format(**score)
            + (f"  reported {claim['score']:.4f} ± {claim['error']:.4f}" if claim else "")
            + ("" if score["passes"] else "  WORSE" if claim else "  worse, but not the goal")
        )
    return lines


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option(
    "--data", type=click.Path(exists=True, path_type=Path), help="A folder of the published data sets."
)
@click.option(
    "--max-time", type=float, default=60, help="Seconds for `auto`, and for the default SVM. [default: 60]"
)
@click.option(
    "--json", "output", type=click.Path(path_type=Path), help="Also write every figure to this file."
)
def main(names: tuple[str, ...], data: Path | None, max_time: float, output: Path | None) -> None:
    known = {table.name: table for table in tables(data)}
    if unknown := set(names) - known.keys():
        raise click.UsageError(f"{', '.join(sorted(unknown))} is none of {', '.join(known)}; check --data.")
    results = []
    for name in names or known:
        results.append(compare(known[name], max_time))
        click.echo("\n".join(_lines(results[-1])))
        if output:
            output.write_text(json.dumps(results, indent=2), encoding="utf-8")
    missed = [
        result["name"]
        for result in results
        if not result["scores"][0]["passes"] or result["seconds"] > max_time
    ]
    if missed:
        raise click.ClickException(
            f"worse by the metric that auto chose, or over the time: {', '.join(missed)}"
        )
