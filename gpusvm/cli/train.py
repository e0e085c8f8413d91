"""gpusvm train"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .data_options import data_options
from .messages import Exit, shows_progress, stop
from .model_options import model_options
from .results import json_option, print_fields, print_json

if TYPE_CHECKING:
    from ..files.options import ReadOptions
    from .recipe import Recipe


@click.command()
@click.argument("path", metavar="DATA")
@click.option("-o", "--output", metavar="MODEL", help="[default: DATA's name with .gpusvm, in this folder]")
@model_options()
@data_options()
@json_option
def train(path: str, output: str | None, recipe: "Recipe", reading: "ReadOptions", as_json: bool) -> None:
    """Train a model on a data file and save it.

    DATA is .npz (X and y), .npy, LIBSVM text, CSV, TSV or Parquet.

    \b
    Examples:
      gpusvm train data.npz --kernel rbf -C 10
      gpusvm train houses.csv --estimator svr --target price --scale standard
    """
    from ..files.model import save, svm_of
    from .description import describe, summary_fields
    from .hints import hint_at_one_class, hint_at_scaling
    from .inputs import require_device
    from .recipe import svm_keywords

    output = model_output(output, path, reading)
    require_device(recipe.parameters.get("device"))
    data, schema = recipe.read(path, reading)
    model = recipe.build(data)
    if not recipe.scale:
        hint_at_scaling(svm_of(model), data, schema)

    started = time.perf_counter()
    svm_of(model).set_params(verbose=shows_progress())
    model.fit(data.X, data.y, **svm_keywords(model, sample_weight=data.sample_weight))
    result = {"model": output, **describe(model, schema), "seconds": time.perf_counter() - started}
    svm_of(model).set_params(verbose=False)
    save(model, output, schema)

    hint_at_one_class(model, data)
    if as_json:
        print_json(result)
    else:
        print_fields({**summary_fields(result), "Time": f"{result['seconds']:.2f} s", "Saved": output})
    if not result["converged"]:
        stop(Exit.UNCONVERGED)


def model_output(output: str | None, path: str, reading: "ReadOptions") -> str:
    """Where to save a model that is trained on `path`, known to be writable and no input."""
    from ..files.atomic import STDOUT, check_output
    from .inputs import data_paths

    if output == STDOUT:
        raise click.UsageError("A model is saved to a file, not to standard output.")
    name = Path(path).stem if Path(path).suffix in (".gz", ".bz2", ".xz") else path
    output = output or f"{Path(name).stem}.gpusvm"
    check_output(output, data_paths(path, reading))
    return output
