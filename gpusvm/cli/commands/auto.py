"""gpusvm auto"""

import time
from typing import Any

import click

from ..options.data import data_options
from ..options.model import POSITIVE, device_option, memory_option, output_option
from ..options.search import scorer_name
from ..results import json_option


@click.command()
@click.argument("path", metavar="DATA")
@output_option
@click.option(
    "--max-time", type=POSITIVE, default=60, metavar="S", help="Seconds for the whole run. [default: 60]"
)
@click.option(
    "--task", type=click.Choice(["classification", "regression"]), help="[default: as the target looks]"
)
@click.option(
    "--metric",
    type=scorer_name,
    metavar="NAME",
    help="A scikit-learn scorer. [default: one that suits the target]",
)
@click.option("--probability", is_flag=True, help="Calibrate probabilities.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="For samples and folds. [default: 0]",
)
@memory_option
@device_option
@data_options()
@json_option
def auto(path: str, as_json: bool, **options: Any) -> None:
    """Choose, train and save a model, with no settings to give.

    It tells classes from regression, sets identifiers and dates aside, fills gaps, scales, and compares
    linear and RBF models. It prints each decision, a score on rows that no choice saw, and the train command
    that gives the same model.

    \b
    Examples:
      gpusvm auto data.csv
      gpusvm auto customers.csv --target churned --max-time 300 --probability
    """
    started = time.monotonic()  # the imports count
    from ..automatic import AutomaticRun

    AutomaticRun(path, started, **options).report(as_json)
