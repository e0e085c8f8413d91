"""gpusvm train"""

from typing import Any

import click

from ..options.data import data_options, outlier_option
from ..options.model import model_options, output_option
from ..options.search import FOLDS, metric_option
from ..results import json_option


@click.command()
@click.argument("path", metavar="DATA")
@output_option
@click.option("--cv", type=FOLDS, metavar="K", help="Also score these settings by K-fold cross-validation.")
@click.option("--sample", type=click.IntRange(2), metavar="N", help="Train on N rows, drawn by --seed.")
@metric_option
@outlier_option
@click.option(
    "--scheduler", metavar="ADDRESS", help="Train on this Dask cluster, whose workers read DATA themselves."
)
@model_options()
@data_options()
@json_option
def train(
    path: str, output: str | None, cv: int | None, metric: str | None, outlier: str | None,
    sample: int | None, scheduler: str | None, recipe: Any, reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Train a model on a data file and save it.

    DATA is CSV, TSV, Parquet, .xlsx, ARFF, .npz or .mat (X and y), .npy, or LIBSVM text, which may be
    multi-label or a precomputed kernel. A 0/1 matrix as y is multi-label too.

    DATA may be a folder of Parquet files. With a linear estimator or --max-vectors, it can
    be larger than memory.

    A long fit keeps its work in MODEL.checkpoint, so the same command resumes it after an interruption.

    \b
    Examples:
      gpusvm train data.npz --kernel rbf -C 10
      gpusvm train houses.csv --estimator svr --target price --scale standard
    """
    from gpusvm.tuning.automatic import sample_of

    from ..training import Training, report
    from ..validation import cross_validated

    if (metric or outlier) and not cv:
        raise click.UsageError("--metric and --outlier score the folds of --cv; give that too.")
    if "pos_label" in recipe.parameters and not (cv or "threshold" in recipe.parameters):
        raise click.UsageError("--positive names the class that --threshold or --cv is for; give that too.")
    training = Training(recipe, path, reading, output, scheduler, needs_all_rows=bool(cv or sample))
    if sample:
        has_classes = recipe.estimator.endswith("svc") and getattr(training.data.y, "ndim", 0) == 1
        seed = recipe.parameters.get("random_state", 0)
        training.data = sample_of(training.data, has_classes, seed, sample)
    scores = cross_validated(training, {}, cv, metric, outlier) if cv else None
    figures = training.fit_and_save()
    if scores:
        figures["cross_validation"] = {"metric": scores["metric"], "folds": cv, **scores["results"][0]}
    report(figures, scores, as_json)
