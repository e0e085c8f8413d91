"""The options that say how to read a data file. A command gets them as `reading: ReadOptions`."""

from collections.abc import Collection
from typing import Any

import click

from .groups import Decorator, option_group


def _column(flag: str, help: str, multiple: bool = False) -> Decorator:
    return click.option(flag, metavar="COLUMN", help=help + " Repeatable." * multiple, multiple=multiple)


_OPTIONS: dict[str, Decorator] = {
    "target": _column(
        "--target", "The labels or values, by name or position from 1. [default: the last, or y]"
    ),
    "id_column": _column("--id-column", "Not a feature; copied to the predictions."),
    "weight_column": _column("--weight-column", "Sample weights."),
    "group_column": _column("--group-column", "Not a feature; rows of one group stay in one fold."),
    "ignore": _column("--ignore", "Leave this column out.", multiple=True),
    "categorical": _column("--categorical", "One-hot encode this column, whatever it holds.", multiple=True),
    "numeric": _column("--numeric", "A number, even if it looks like an identifier.", multiple=True),
    "missing": click.option(
        "--missing",
        type=click.Choice(["error", "drop", "fill"]),
        help="At a missing value: stop, drop the row, or fill in the mean. [default: error, or as trained]",
    ),
    "format": click.option(
        "--format",
        type=click.Choice(["npz", "npy", "mat", "libsvm", "csv", "parquet", "xlsx", "arff"]),
        help="The data's format. [default: recognised]",
    ),
    "encoding": click.option("--encoding", metavar="NAME", help="Of a text file. [default: utf-8]"),
    "delimiter": click.option("--delimiter", metavar="CHAR", help="Between CSV cells. [default: recognised]"),
    "decimal": click.option("--decimal", type=click.Choice([".", ","]), help="The CSV's decimal mark."),
    "header": click.option("--header/--no-header", default=None, help="Whether the CSV names its columns."),
    "skip_rows": click.option(
        "--skip-rows", type=click.IntRange(0), metavar="N", help="Lines above the CSV's table."
    ),
    "index_base": click.option(
        "--index-base", type=click.Choice([0, 1]), help="The first feature's index in LIBSVM text."
    ),
    "array": click.option("--array", metavar="NAME", help="The features in an .npz or .mat. [default: X]"),
    "labels": click.option("--labels", metavar="FILE", help="An .npy file of labels for an .npy matrix."),
}

outlier_option = click.option(
    "--outlier", metavar="LABEL", help="The outliers' label, for scoring a one-class model. [default: -1]"
)

#: What a trained model has settled.
TRAINING_ONLY = ("group_column", "categorical", "numeric")


def data_options(without: Collection[str] = ()) -> Decorator:
    return option_group("reading", _OPTIONS, without, _read_options)


def _read_options(**given: Any) -> Any:
    from gpusvm.files.data.options import ReadOptions

    return ReadOptions(**given)
