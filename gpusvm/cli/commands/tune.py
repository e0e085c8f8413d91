"""gpusvm tune"""

import math
from pathlib import Path
from typing import Any

import click

from ..messages import flag, say
from ..options.data import data_options, outlier_option
from ..options.model import model_options, output_option
from ..options.search import FOLDS, GRID_OPTIONS, grid_options, metric_option
from ..results import json_option, print_table


@click.command()
@click.argument("path", metavar="DATA")
@output_option
@grid_options
@click.option("--folds", type=FOLDS, default=5, metavar="K", help="[default: 5]")
@metric_option
@outlier_option
@click.option(
    "--top", type=click.IntRange(1), default=10, metavar="N", help="Rows of the table. [default: 10]"
)
@click.option(
    "--jobs", type=click.IntRange(-1), metavar="N", help="Local GPUs to use; -1 is all. [default: 1]"
)
@click.option("--scheduler", metavar="ADDRESS", help="Search on this Dask cluster, such as tcp://host:8786.")
@model_options(without=GRID_OPTIONS)
@data_options()
@json_option
def tune(
    path: str, output: str | None, grid: dict[str, list[Any]], folds: int, metric: str | None, top: int,
    outlier: str | None, jobs: int | None, scheduler: str | None, recipe: Any, reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Cross-validate a grid of settings, then train and save the best.

    C, gamma, nu and epsilon get a logarithmic grid that suits the data, unless you give their values.
    Finished fits are kept in MODEL.progress, so the same command resumes an interrupted search.

    \b
    Examples:
      gpusvm tune data.csv --scale standard
      gpusvm tune data.csv -C 1,10,100 --gamma 0.001:1:4 --folds 10 --metric roc_auc
    """
    from gpusvm.files.atomic import check_output
    from gpusvm.tuning.default_grid import default_grid

    from ..training import Training, report
    from ..validation import cross_validated

    recipe.check_applies(grid)
    if scheduler:
        _use_cluster(scheduler)
    training = Training(recipe, path, reading, output)
    check_output(journal := Path(f"{training.output}.progress"), training.inputs)
    grid = default_grid(training.model, training.data) | grid
    scores = cross_validated(training, grid, folds, metric, outlier, jobs, journal)

    best = scores["results"][0]["params"]
    figures = training.fit_and_save(**best)
    journal.unlink(missing_ok=True)
    for name, side in scores["best_on_edge"].items():
        say("Hint", f"the best {name}, {best[name]:g}, is the {side} in the grid; try {flag(name)} beyond it")
    if not as_json:
        _print_ranking(scores, top)
    report(figures | scores | {"best_params": best}, scores, as_json)


def _use_cluster(scheduler: str) -> None:
    """Until the command ends."""
    from joblib import parallel_config

    from ..streaming import connected

    client = connected(scheduler)
    click.get_current_context().with_resource(parallel_config("dask", client=client))


def _remark(result: dict[str, Any]) -> str:
    return (
        "failed" if math.isnan(result["mean_test_score"]) else "" if result["converged"] else "not converged"
    )


def _print_ranking(scores: dict[str, Any], top: int) -> None:
    results = scores["results"]
    rows = [
        [
            result["rank"],
            *(value if isinstance(value, str) else f"{value:g}" for value in result["params"].values()),
            *(f"{result[name]:.5g}" for name in ("mean_train_score", "mean_test_score")),
            f"{result['std_test_score']:.2g}",
            _remark(result),
        ]
        for result in results[:top]
    ]
    print_table([["rank", *results[0]["params"], "training", "validation", "std", ""], *rows], ">")
    click.echo(f"and {len(results) - top:,} more\n" if len(results) > top else "")
