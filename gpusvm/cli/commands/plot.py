"""gpusvm plot"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..options.data import TRAINING_ONLY, data_options
from ..options.model import device_option
from ..results import json_option, print_json

if TYPE_CHECKING:
    from gpusvm.files.data.options import ReadOptions
    from gpusvm.files.data.schema import Schema

_FORMATS = ("png", "svg", "pdf")
_MOST_CELLS = 1 << 24  # of the rows that are kept for drawing

_output_option = click.option(
    "-o", "--output", metavar="FILE", help=".png, .svg or .pdf. [default: NAME-KIND.png]"
)


@click.group()
def plot() -> None:
    """Draw a decision boundary, a fit's convergence or a search's heat map.

    \b
    Examples:
      gpusvm plot boundary data.gpusvm data.csv --features length width
      gpusvm plot convergence data.gpusvm -o fit.svg
      gpusvm plot search results.json
    """


@contextmanager
def _picture(output: str | None, inputs: list[str], as_json: bool) -> Iterator[tuple[Any, Any]]:
    """The `plots` module and axes to draw on, which are saved when the block ends well."""
    from gpusvm import plots
    from gpusvm.files.atomic import atomic_write, check_output

    kind = click.get_current_context().info_name
    output = output or f"{Path(inputs[0]).stem}-{kind}.png"
    if (extension := Path(output).suffix.lower()[1:]) not in _FORMATS:
        raise click.UsageError(f"The name {output} must end in .png, .svg or .pdf.")
    check_output(output, inputs)
    from matplotlib.figure import Figure  # not pyplot, which looks for a display

    figure = Figure(figsize=(7.5, 5.5), dpi=130, layout="constrained")
    yield plots, figure.add_subplot()
    with atomic_write(output) as file:
        figure.savefig(file, format=extension)
    if as_json:
        print_json({"plot": kind, "output": output})
    else:
        click.echo(f"Wrote {output}")


@plot.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@_output_option
@click.option(
    "--features", nargs=2, metavar="A B", help="By name, or by position from 1. [default: the first two]"
)
@device_option
@data_options(without=(*TRAINING_ONLY, "weight_column"))
@json_option
def boundary(
    model_path: str,
    path: str,
    output: str | None,
    features: tuple[str, str] | None,
    device: str | None,
    reading: "ReadOptions",
    as_json: bool,
) -> None:
    """The decision boundary over two features, with margins and support vectors.

    Any other features are held at their medians in DATA.

    \b
    Example:
      gpusvm plot boundary data.gpusvm data.csv --features length width -o boundary.png
    """
    from sklearn.base import is_classifier, is_outlier_detector

    from ..inputs import as_model_labels, data_paths, load_model

    with _picture(output, [model_path, *data_paths(path, reading)], as_json) as (plots, axes):
        model, schema = load_model(model_path, device)
        plots.require_drawable(model)
        first = 1 if schema.index_base is None else schema.index_base
        names = schema.feature_names or [str(first + place) for place in range(schema.n_features)]
        chosen = [_feature(name, names) for name in features] if features else [0, 1]
        X, y = _sample(path, schema, reading, labelled=not is_outlier_detector(model))
        y = as_model_labels(y, model) if is_classifier(model) else y
        titles = names if schema.has_header else [f"feature {name}" for name in names]
        plots.decision_boundary(model, X, y, features=chosen, feature_names=titles, ax=axes)


def _feature(reference: str, names: list[str]) -> int:
    from gpusvm.files.data.columns import Header

    try:
        return Header(names, given=True).resolve(reference, "--features")
    except ValueError as error:
        raise ValueError(f"the model {error}") from None


def _sample(path: str, schema: "Schema", reading: "ReadOptions", labelled: bool) -> tuple[Any, Any]:
    """Rows drawn evenly from a file of any length: those with the least random keys."""
    import numpy as np

    from ..inputs import stream

    random, most = np.random.default_rng(0), min(_MOST_CELLS // schema.n_features, 10_000)
    kept: list[Any] = []
    for chunk in stream(path, schema, reading, labelled=labelled):
        keys = random.random(chunk.n_rows)
        part = chunk.take(rows := np.argsort(keys)[:most])
        X = part.X.toarray() if part.sparse else part.X
        new: list[Any] = [keys[rows], X, part.y if labelled else rows]
        kept = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        rows = np.argsort(kept[0])[:most]
        kept = [array[rows] for array in kept]
    return kept[1], kept[2] if labelled else None


@plot.command()
@click.argument("model_path", metavar="MODEL")
@_output_option
@json_option
def convergence(model_path: str, output: str | None, as_json: bool) -> None:
    """The KKT violation and the dual objective by round.

    \b
    Example:
      gpusvm plot convergence data.gpusvm
    """
    from ..inputs import load_model

    with _picture(output, [model_path], as_json) as (plots, axes):
        plots.convergence(load_model(model_path)[0], ax=axes)


@plot.command()
@click.argument("path", metavar="RESULTS")
@_output_option
@json_option
def search(path: str, output: str | None, as_json: bool) -> None:
    """A search's score by C and gamma.

    \b
    Example:
      gpusvm tune data.csv --json > results.json
      gpusvm plot search results.json
    """
    from gpusvm.files.errors import reading

    with _picture(output, [path], as_json) as (plots, axes):
        with reading(path):
            text = Path(path).read_bytes()
        try:
            report = json.loads(text)
            points = [dict(result["params"]) for result in report["results"]]
            scores = [result["mean_test_score"] for result in report["results"]]
            scores = [float("nan" if score is None else score) for score in scores]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path}: is not a search's results; give those of gpusvm tune --json") from None
        metric = str(report.get("metric", "score"))
        plots.search_heat_map({"params": points, "mean_test_score": scores}, metric=metric, ax=axes)
