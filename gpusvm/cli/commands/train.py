"""gpusvm train"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..messages import Exit, shows_progress, stop
from ..options.data import data_options
from ..options.model import model_options
from ..options.search import FOLDS, metric_option
from ..results import json_option, print_fields, print_json

if TYPE_CHECKING:
    from gpusvm.files.data.dataset import Dataset
    from gpusvm.files.data.options import ReadOptions
    from gpusvm.files.data.schema import Schema

    from ..recipe import Recipe

output_option = click.option(
    "-o", "--output", metavar="MODEL", help="[default: DATA's name with .gpusvm, in this folder]"
)


@click.command()
@click.argument("path", metavar="DATA")
@output_option
@click.option("--cv", type=FOLDS, metavar="K", help="Also score these settings by K-fold cross-validation.")
@metric_option
@model_options()
@data_options()
@json_option
def train(
    path: str, output: str | None, cv: int | None, metric: str | None,
    recipe: "Recipe", reading: "ReadOptions", as_json: bool,
) -> None:  # fmt: skip
    """Train a model on a data file and save it.

    DATA is .npz or .mat (X and y), .npy, LIBSVM text, CSV, TSV, Parquet, .xlsx or ARFF.

    \b
    Examples:
      gpusvm train data.npz --kernel rbf -C 10
      gpusvm train houses.csv --estimator svr --target price --scale standard
    """
    if metric and not cv:
        raise click.UsageError("--metric scores the folds of --cv; give that too.")
    output = model_output(output, path, reading)
    model, data, schema = prepare(recipe, path, reading)
    if not cv:
        report(fit_and_save(model, data, schema, output), None, as_json)
        return
    from ..validation import cross_validated, score_line

    scores = cross_validated(model, data, {}, cv, metric, recipe.seed)
    figures = fit_and_save(model, data, schema, output)
    figures["cross_validation"] = {"metric": scores["metric"], "folds": cv, **scores["results"][0]}
    report(figures, score_line(scores), as_json)


def prepare(recipe: "Recipe", path: str, reading: "ReadOptions") -> tuple[Any, "Dataset", "Schema"]:
    """The unfitted model and its training data."""
    from gpusvm.files.models.steps import svm_of

    from ..hints import hint_at_scaling
    from ..inputs import require_device

    require_device(recipe.parameters.get("device"))
    data, schema = recipe.read(path, reading)
    model = recipe.build(data, schema)
    if not recipe.scale:
        hint_at_scaling(svm_of(model), data, schema)
    return model, data, schema


def fit_and_save(model: Any, data: "Dataset", schema: "Schema", output: str) -> dict[str, Any]:
    """Returns the figures for `report`."""
    from gpusvm.files.models.input_schema import with_schema
    from gpusvm.files.models.model_file import save
    from gpusvm.files.models.steps import svm_of

    from ..description import describe
    from ..hints import hint_at_one_class
    from ..recipe import svm_keywords

    started = time.perf_counter()
    svm_of(model).set_params(verbose=shows_progress())
    model.fit(data.X, data.y, **svm_keywords(model, sample_weight=data.sample_weight))
    figures = {"model": output, **describe(model, schema), "seconds": time.perf_counter() - started}
    svm_of(model).set_params(verbose=False)
    save(with_schema(model, schema), output)
    hint_at_one_class(model, data)
    return figures


def report(figures: dict[str, Any], validation: str | None, as_json: bool) -> None:
    """Print a saved model's figures, and end with the code that its fit deserves."""
    from ..description import summary_fields

    if as_json:
        print_json(figures)
    else:
        time_and_place = {"Time": f"{figures['seconds']:.2f} s", "Saved": figures["model"]}
        print_fields({**summary_fields(figures), "Cross-validation": validation, **time_and_place})
    if not figures["converged"]:
        stop(Exit.UNCONVERGED)


def model_output(output: str | None, path: str, reading: "ReadOptions") -> str:
    """Where to save a model that is trained on `path`, known to be writable and no input."""
    from gpusvm.files.atomic import STDOUT, check_output

    from ..inputs import data_paths

    if output == STDOUT:
        raise click.UsageError("A model is saved to a file, not to standard output.")
    name = Path(path).stem if Path(path).suffix in (".gz", ".bz2", ".xz") else path
    output = output or f"{Path(name).stem}.gpusvm"
    check_output(output, data_paths(path, reading))
    return output
