"""gpusvm evaluate"""

import math
from typing import TYPE_CHECKING, Any

import click

from ..messages import say
from ..options.data import TRAINING_ONLY, data_options
from ..options.model import device_option, memory_option
from ..results import json_option, print_fields, print_json, print_table

if TYPE_CHECKING:
    from gpusvm.files.data.options import ReadOptions

_WIDEST_MATRIX = 30


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@memory_option
@device_option
@data_options(without=TRAINING_ONLY)
@json_option
def evaluate(
    model_path: str,
    path: str,
    memory_limit: int | None,
    device: str | None,
    reading: "ReadOptions",
    as_json: bool,
) -> None:
    """Score a model on a labelled data file.

    For a one-class model, label the inliers 1 and the outliers -1.

    \b
    Example:
      gpusvm evaluate data.gpusvm test.csv
    """
    import numpy as np
    from sklearn.base import is_classifier, is_regressor

    from gpusvm.files.errors import listed
    from gpusvm.files.models.steps import output_count, svm_of

    from ..hints import hint_if_constant
    from ..inputs import load_model, stream
    from ..metrics import classification_metrics, regression_metrics
    from ..outputs import predict_with

    model, schema = load_model(model_path, device, memory_limit)
    if output_count(model) > 1:
        raise ValueError(
            f"{model_path} predicts several targets, and a data file has one; score it in Python"
        )
    if is_classifier(model):
        svm_of(model).set_params(decision_function_shape="ovr")
    chunks = [
        (
            chunk.y,
            chunk.sample_weight,
            *predict_with(model, chunk.X, None if is_regressor(model) else "score"),
        )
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
    elif is_classifier(model):
        result |= classification_metrics(y, predicted, scores, model.classes_, weights)
        if len(unknown := result["unknown_labels"]):
            say("Warning", f"the model was not trained on the labels {listed(unknown)}; they count as errors")
        if len(np.unique(y)) > 1:
            hint_if_constant(set(predicted.tolist()), "every row")
    elif set(y.tolist()) <= {-1, 1}:
        result |= classification_metrics(y, predicted, scores, np.array([-1, 1]), weights)
    else:
        raise ValueError(
            f"{path}: a one-class model is scored against 1 for an inlier and -1 for an outlier, "
            f"and the labels are {listed(np.unique(y).tolist())}; relabel them, or use gpusvm predict"
        )
    (print_json if as_json else _print_report)(result)


def _print_report(result: dict[str, Any]) -> None:
    def figure(name: str, form: str = ".4f") -> str:
        return "undefined on these rows" if math.isnan(result[name]) else format(result[name], form)

    rows = f"{result['rows']:,}" + (", weighted" if result["weighted"] else "")
    if "rmse" in result:
        rmse = f"{figure('rmse', '.6g')} (always the mean: {figure('baseline_rmse', '.6g')})"
        print_fields({"Rows": rows, "RMSE": rmse, "MAE": figure("mae", ".6g"), "R²": figure("r2")})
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
