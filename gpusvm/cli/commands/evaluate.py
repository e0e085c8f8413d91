"""gpusvm evaluate"""

import math
from dataclasses import replace
from typing import Any

import click

from ..messages import say
from ..options.data import TRAINING_ONLY, data_options, outlier_option
from ..options.model import device_option, memory_option
from ..results import json_option, print_fields, print_json, print_table

_WIDEST_MATRIX = 30
_ERRORS_FOR_A_HINT = 5  # a good model may well miss the only few rows of a class


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@outlier_option
@memory_option
@device_option
@data_options(without=TRAINING_ONLY)
@json_option
def evaluate(
    model_path: str, path: str, outlier: str | None, memory_limit: int | None, device: str | None,
    reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Score a model on a labelled data file.

    \b
    Examples:
      gpusvm evaluate data.gpusvm test.csv
      gpusvm evaluate one-class.gpusvm test.csv --target status --outlier fraud
    """
    import numpy as np
    from sklearn.base import is_classifier, is_outlier_detector, is_regressor

    from gpusvm.files.data.labels import as_inliers
    from gpusvm.files.models.steps import output_count, svm_of

    from ..hints import hint_if_one_class
    from ..inputs import as_model_labels, load_model, stream
    from ..metrics import classification_metrics, multilabel_metrics, regression_metrics
    from ..outputs import predict_with

    model, schema = load_model(model_path, device, memory_limit)
    if output_count(model) > 1 and not schema.label_names:
        raise ValueError(f"{model_path} predicts several targets; score it in Python")
    if is_outlier_detector(model):
        schema = replace(schema, label_kind="text", label_names=())
    elif outlier:
        raise click.UsageError("--outlier applies only to a one-class model.")
    elif is_classifier(model):
        svm_of(model).set_params(decision_function_shape="ovr")
    extra: Any = None if is_regressor(model) else "score"
    chunks = [
        (chunk.y, chunk.sample_weight, *predict_with(model, chunk.X, extra))
        for chunk in stream(path, schema, reading, labelled=True)
    ]
    columns: list[Any] = [
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*chunks, strict=True)
    ]
    y, weights, predicted, scores = columns
    if weights is not None and not weights.any():
        raise ValueError(f"{path}: every weight is 0; give some rows a positive weight")

    result: dict[str, Any] = {"rows": len(y), "weighted": weights is not None}
    if is_regressor(model):
        result |= regression_metrics(y.astype(np.float64), predicted, weights)
    elif is_outlier_detector(model):
        result |= classification_metrics(as_inliers(y, outlier), predicted, scores, np.r_[-1, 1], weights)
    elif schema.label_names:
        result |= multilabel_metrics(y, predicted, scores, weights)
    else:
        y = as_model_labels(y, model)
        result |= classification_metrics(y, predicted, scores, model.classes_, weights)
    if is_classifier(model) and (y != y[0]).any() and np.sum(y != predicted) >= _ERRORS_FOR_A_HINT:
        hint_if_one_class(model, predicted)
    (print_json if as_json else _print_report)(result)


def _print_report(result: dict[str, Any]) -> None:
    def figure(name: str, form: str = ".4f") -> str:
        return "undefined on these rows" if math.isnan(result[name]) else format(result[name], form)

    rows = f"{result['rows']:,}" + (", weighted" if result["weighted"] else "")
    if "rmse" in result:
        rmse = f"{figure('rmse', '.6g')} (always the mean: {figure('baseline_rmse', '.6g')})"
        print_fields({"Rows": rows, "RMSE": rmse, "MAE": figure("mae", ".6g"), "R²": figure("r2")})
        return
    if "hamming_loss" in result:
        f1 = f"{figure('f1_micro')} micro, {figure('f1_macro')} macro"
        by_label = {"Hamming loss": figure("hamming_loss"), "F1": f1, "ROC-AUC": figure("roc_auc")}
        print_fields({"Rows": rows, "All labels right": figure("accuracy", ".2%"), **by_label})
        return
    baseline = f"always {result['majority_class']}: {result['baseline_accuracy']:.2%}"
    print_fields(
        {
            "Rows": rows,
            "Accuracy": f"{result['accuracy']:.2%} ({baseline})",
            "Balanced accuracy": f"{result['balanced_accuracy']:.2%}",
            "MCC": figure("mcc"),
            "ROC-AUC": figure("roc_auc"),
        }
    )
    labels = result["labels"].tolist()
    if len(labels) > _WIDEST_MATRIX:
        say("Note", f"the confusion matrix has {len(labels):,} rows, so only --json shows it")
        return
    click.echo()
    counts = ([format(count, ".10g") for count in row] for row in result["confusion_matrix"])
    body = ([label, *row] for label, row in zip(labels, counts, strict=True))
    print_table([["true \\ predicted", *labels], *body], align=">")
