"""gpusvm plot"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..options.data import TRAINING_ONLY, data_options, outlier_option
from ..options.model import device_option
from ..results import json_option, print_json
from .evaluate import positive_option

if TYPE_CHECKING:
    from gpusvm.files.data.options import ReadOptions
    from gpusvm.files.data.schema import Schema

_FORMATS = ("png", "svg", "pdf")
_MOST_ROWS, _MOST_CELLS = 50_000, 1 << 24  # of those that are kept for drawing

_output_option = click.option(
    "-o", "--output", metavar="FILE", help=".png, .svg or .pdf. [default: NAME-KIND.png]"
)


@click.group()
def plot() -> None:
    """Draw a boundary, a tube, precision against recall, convergence or a search.

    \b
    Examples:
      gpusvm plot boundary data.gpusvm data.csv --features length width
      gpusvm plot precision-recall data.gpusvm test.csv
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
    "--features",
    nargs=2,
    metavar="A B",
    help="By name, or by position from 1. [default: the two that show most]",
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

    With --features, the others are held at their medians in DATA. By default they follow their trend with
    the two shown, or, where no two will do, the axes are a projection of them all.

    \b
    Example:
      gpusvm plot boundary data.gpusvm data.csv --features length width -o boundary.png
    """
    from sklearn.base import is_classifier, is_outlier_detector

    from gpusvm.plots.boundary import require_drawable

    from ..inputs import as_model_labels, data_paths, load_model

    with _picture(output, [model_path, *data_paths(path, reading)], as_json) as (plots, axes):
        model, schema = load_model(model_path, device)
        require_drawable(model)
        chosen = [_feature(name, _names(schema)) for name in features] if features else None
        X, y = _sample(path, schema, reading, labelled=not is_outlier_detector(model))
        y = as_model_labels(y, model) if is_classifier(model) else y
        plots.decision_boundary(model, X, y, features=chosen, feature_names=_titles(schema), ax=axes)


def _names(schema: "Schema") -> list[str]:
    return schema.feature_names or [schema.feature_name(place) for place in range(schema.n_features)]


def _titles(schema: "Schema") -> list[str]:
    return _names(schema) if schema.has_header else [f"feature {name}" for name in _names(schema)]


def _feature(reference: str, names: list[str]) -> int:
    from gpusvm.files.data.columns import Header

    try:
        return Header(names, given=True).resolve(reference, "--features")
    except ValueError as error:
        raise ValueError(f"the model {error}") from None


def _sample(path: str, schema: "Schema", reading: "ReadOptions", labelled: bool) -> tuple[Any, Any]:
    from ..inputs import Sample, stream

    sample = Sample(_MOST_ROWS if schema.sparse else min(_MOST_CELLS // schema.n_features, _MOST_ROWS))
    for chunk in stream(path, schema, reading, labelled=labelled):
        sample.add(chunk)
    return sample.X, sample.y


@plot.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@_output_option
@device_option
@data_options(without=(*TRAINING_ONLY, "weight_column"))
@json_option
def tube(
    model_path: str, path: str, output: str | None, device: str | None, reading: "ReadOptions", as_json: bool
) -> None:
    """A regression's ε-tube, over its one feature or else its predictions.

    \b
    Example:
      gpusvm plot tube prices.gpusvm prices.csv
    """
    from gpusvm.plots.tube import require_tube

    from ..inputs import data_paths, load_model

    with _picture(output, [model_path, *data_paths(path, reading)], as_json) as (plots, axes):
        model, schema = load_model(model_path, device)
        require_tube(model)
        X, y = _sample(path, schema, reading, labelled=True)
        feature = _titles(schema)[0] if schema.n_features == 1 else None
        target = schema.target if schema.has_header else None
        plots.regression_tube(model, X, y, feature_name=feature, target_name=target, ax=axes)


@plot.command("precision-recall")
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@_output_option
@positive_option
@outlier_option
@device_option
@data_options(without=TRAINING_ONLY)
@json_option
def precision_recall(
    model_path: str, path: str, output: str | None, positive: str | None, outlier: str | None,
    device: str | None, reading: "ReadOptions", as_json: bool,
) -> None:  # fmt: skip
    """Precision against recall, at every threshold on the scores.

    \b
    Example:
      gpusvm plot precision-recall churn.gpusvm test.csv --positive left
    """
    from gpusvm.plots.curves import class_curves, require_classes

    from ..inputs import data_paths, load_model
    from ..scoring import answers_on, positive_class

    with _picture(output, [model_path, *data_paths(path, reading)], as_json) as (_, axes):
        model, schema = load_model(model_path, device)
        require_classes(model)
        answers = answers_on(path, model, schema, reading, outlier)
        class_curves(model, answers.class_scores, positive_class(answers, positive), axes)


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
