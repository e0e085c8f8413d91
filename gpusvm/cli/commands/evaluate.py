"""gpusvm evaluate"""

import math
from typing import Any

import click

from ..messages import flag, say
from ..options.data import TRAINING_ONLY, data_options, outlier_option
from ..options.model import SHARE, device_option, memory_option
from ..results import counted, json_option, print_fields, print_json, print_table

_WIDEST_MATRIX = 30
_MOST_COLUMNS = 30
_ERRORS_FOR_A_HINT = 5  # a good model may well miss the only few rows of a class
_METRICS = (
    "roc_auc", "pr_auc", "accuracy", "balanced_accuracy", "mcc", "precision", "recall", "f1", "hamming_loss",
    "r2", "rmse", "mae",
)  # fmt: skip
_OF_IMPORTANCE = ("metric", "repeats", "max_rows", "seed")

positive_option = click.option(
    "--positive",
    metavar="LABEL",
    help="The class that precision and recall are for. "
    "[default: the threshold's; 1, true or yes; or else the rarer of two]",
)


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@positive_option
@outlier_option
@click.option("--coverage", type=SHARE, metavar="X", help="Of the intervals to check. [default: 0.9]")
@click.option(
    "--importance", is_flag=True, help="Add how much a figure worsens when each column is shuffled."
)
@click.option("--metric", type=click.Choice(_METRICS), help="That figure. [default: roc_auc, or r2]")
@click.option(
    "--repeats", type=click.IntRange(2), default=5, show_default=True, help="Shuffles of each column."
)
@click.option(
    "--max-rows",
    type=click.IntRange(2),
    default=5000,
    show_default=True,
    help="Rows to shuffle, drawn at random.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Of that draw and the shuffles."
)
@memory_option
@device_option
@data_options(without=TRAINING_ONLY)
@json_option
def evaluate(
    model_path: str, path: str, positive: str | None, outlier: str | None, coverage: float | None,
    importance: bool, metric: str | None, repeats: int, max_rows: int, seed: int, memory_limit: int | None,
    device: str | None, reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Score a model on a labelled data file.

    \b
    Examples:
      gpusvm evaluate data.gpusvm test.csv
      gpusvm evaluate churn.gpusvm test.csv --positive left --importance
      gpusvm evaluate one-class.gpusvm test.csv --target status --outlier fraud
    """
    import numpy as np
    from sklearn.base import is_classifier, is_regressor

    from gpusvm.files.models.steps import svm_of

    from ..decisions import measured_decisions
    from ..hints import hint_if_one_class
    from ..importance import importance as importance_of
    from ..inputs import Sample, load_model
    from ..metrics import metrics_of
    from ..scoring import answers_on, positive_class

    for name in _OF_IMPORTANCE:
        source = click.get_current_context().get_parameter_source(name)
        if source != click.core.ParameterSource.DEFAULT and not importance:
            raise click.UsageError(f"{flag(name)} applies only with --importance.")
    model, schema = load_model(model_path, device, memory_limit)
    if importance and svm_of(model).model_.expansion.kernel is None:
        raise ValueError("a precomputed kernel has no columns to shuffle; leave out --importance")
    sample = Sample(max_rows, seed) if importance else None
    answers = answers_on(path, model, schema, reading, outlier, sample)
    y, sought = answers.y, positive_class(answers, positive)
    result = {"rows": len(y), "weighted": answers.weights is not None, **metrics_of(answers, sought)}
    result |= measured_decisions(model, y, answers.predicted, answers.weights, coverage)
    if is_classifier(model) and (y != y[0]).any() and np.sum(y != answers.predicted) >= _ERRORS_FOR_A_HINT:
        hint_if_one_class(model, answers.predicted)
    if sample:
        metric = metric or ("r2" if is_regressor(model) else "roc_auc")
        if metric not in result:
            choices = ", ".join(name for name in _METRICS if name in result)
            raise click.UsageError(f"--metric {metric} does not apply to this model, which has {choices}.")
        result["importance"] = importance_of(answers, sample, schema, sought, metric, repeats, seed)
    if as_json:
        print_json(result)
        return
    _print_report(result)
    if sample:
        _print_importance(result["importance"])


def _print_report(result: dict[str, Any]) -> None:
    from ..decisions import measured_fields

    def figure(name: str, form: str = ".4f") -> str:
        return "undefined on these rows" if math.isnan(result[name]) else format(result[name], form)

    rows = f"{result['rows']:,}" + (", weighted" if result["weighted"] else "")
    if "rmse" in result:
        rmse = f"{figure('rmse', '.6g')} (always the mean: {figure('baseline_rmse', '.6g')})"
        print_fields(
            {"Rows": rows, "RMSE": rmse, "MAE": figure("mae", ".6g"), "R²": figure("r2")}
            | measured_fields(result)
        )
        return

    def rate(name: str) -> str:
        if result["positive_class"] is not None:
            return figure(name)
        return ", ".join(
            f"{figure(key)} {mean}" for mean in ("micro", "macro") if (key := f"{name}_{mean}") in result
        )

    if "hamming_loss" in result:
        overall = {"All labels right": figure("accuracy", ".2%"), "Hamming loss": figure("hamming_loss")}
    else:
        baseline = f"always {result['majority_class']}: {result['baseline_accuracy']:.2%}"
        overall = {
            "Accuracy": f"{result['accuracy']:.2%} ({baseline})",
            "Balanced accuracy": f"{result['balanced_accuracy']:.2%}",
            "MCC": figure("mcc"),
        }
    guessing = "" if math.isnan(result["pr_auc"]) else f" (guessing: {figure('baseline_pr_auc')})"
    print_fields(
        {
            "Rows": rows,
            **overall,
            "ROC-AUC": figure("roc_auc"),
            "Positive class": result["positive_class"],
            "Precision": rate("precision"),
            "Recall": rate("recall"),
            "F1": rate("f1"),
            "PR-AUC": figure("pr_auc") + guessing,
            **measured_fields(result),
        }
    )
    _print_classes(result)


def _print_classes(result: dict[str, Any]) -> None:
    if (count := len(result.get("labels", result["by_class"]))) > _WIDEST_MATRIX:
        say("Note", f"the tables by class have {count:,} rows, so only --json shows them")
        return
    if result["positive_class"] is None:
        names = {"precision": "precision", "recall": "recall", "f1": "F1", "pr_auc": "PR-AUC"}
        lines = (
            [
                entry["class"],
                f"{entry['rows']:.10g}",
                *(f"{entry[name]:.4f}".replace("nan", "-") for name in names),
            ]
            for entry in result["by_class"]
        )
        click.echo()
        print_table([["class", "rows", *names.values()], *lines], align=">")
    if "confusion_matrix" in result:
        labels = result["labels"].tolist()
        counts = ([format(count, ".10g") for count in row] for row in result["confusion_matrix"])
        body = ([label, *row] for label, row in zip(labels, counts, strict=True))
        click.echo()
        print_table([["true \\ predicted", *labels], *body], align=">")


def _print_importance(importance: dict[str, Any]) -> None:
    columns = importance["columns"]
    click.echo(
        f"\nHow much {importance['metric']} worsens from {importance['unshuffled']:.4g} "
        f"when a column is shuffled ({counted(importance['rows'], 'row')}, {importance['repeats']} shuffles):"
    )
    lines = (
        [entry["column"], f"{entry['mean']:.4f}", f"{entry['std']:.4f}"] for entry in columns[:_MOST_COLUMNS]
    )
    print_table([["column", "mean", "std"], *lines], align=">")
    if len(columns) > _MOST_COLUMNS:
        say("Note", f"--json lists all {len(columns):,} columns")
