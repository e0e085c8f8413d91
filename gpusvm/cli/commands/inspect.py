"""gpusvm inspect"""

import math
from pathlib import Path
from typing import Any

import click

from ..options.data import TRAINING_ONLY, data_options
from ..options.model import device_option, memory_option
from ..results import counted, json_option, print_fields, print_json, print_table


@click.command()
@click.argument("path", metavar="MODEL")
@click.argument("data_path", metavar="[DATA]", required=False)
@click.option(
    "--top", type=click.IntRange(0), default=20, show_default=True, help="The rows of DATA to list."
)
@click.option("-o", "--output", metavar="FILE", help="Write every row's case to a .csv, .tsv or .txt.")
@memory_option
@device_option
@data_options(without=TRAINING_ONLY)
@json_option
def inspect(
    path: str, data_path: str | None, top: int, output: str | None, memory_limit: int | None,
    device: str | None, reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Show a model's parameters, support vectors, margin and certificate.

    With the training file as DATA, also list its rows by their KKT case, worst first. Wrong labels tend to
    come at the top.

    \b
    Examples:
      gpusvm inspect data.gpusvm
      gpusvm inspect data.gpusvm data.csv --top 50 -o cases.csv
    """
    from gpusvm.files.atomic import STDOUT, check_output

    from ..cases import cases_of, write_cases
    from ..description import describe, some_of, summary_fields
    from ..inputs import data_paths, load_model

    if output:
        if not data_path or output == STDOUT or ".npy" in Path(output.lower()).suffixes:
            raise click.UsageError("-o takes a .csv, .tsv or .txt file, and needs the training file as DATA.")
        check_output(output, [path, *data_paths(data_path, reading)])
    model, schema = load_model(path, device, memory_limit)
    by_case: dict[str, Any] = {}
    if data_path:
        cases = cases_of(data_path, model, schema, reading)
        counts = cases["case"].value_counts(sort=False)
        by_case = {"cases": counts[::-1].to_dict(), "worst_rows": cases.head(top).to_dict("records")}
        if output:
            write_cases(cases, output)
    figures = describe(model, schema)
    columns = [column.name for column in schema.columns] if schema.has_header else []
    if as_json:
        print_json({"model": path, **figures, "feature_names": schema.feature_names, **by_case})
        return

    def figure(name: str) -> str:
        return "unknown" if math.isnan(figures[name]) else f"{figures[name]:.6g}"

    margin = figure("narrowest_margin")
    objectives = f"primal {figure('primal_objective')}, dual {figure('dual_objective')}"
    if figures["problems"] > 1:
        margin += f" to {figure('widest_margin')}"
        objectives += f", summed over {counted(figures['problems'], 'problem')}"
    by_class = figures["support_vectors_by_class"]
    print_fields(
        {
            **summary_fields(figures),
            "Objective": objectives,
            "Margin width": margin,
            "Vectors by class": None if by_class is None else some_of(by_class),
            "Columns": some_of(columns) or None,
            "Parameters": " ".join(f"{name}={value!r}" for name, value in figures["parameters"].items()),
        }
    )
    if by_case:
        _print_cases(by_case["cases"], by_case["worst_rows"])
        if figures["parameters"].get("threshold") is not None:
            click.echo(
                "\nCases and slack go by a score of 0, as training does. Predictions go by the threshold."
            )
    if output:
        click.echo(f"Wrote {counted(len(cases), 'row')} to {output}", err=True)


def _print_cases(counts: dict[str, int], worst: list[dict[str, Any]]) -> None:
    total = sum(counts.values())
    lines = ([case, f"{count:,}", f"{count / total:.1%}"] for case, count in counts.items())
    click.echo()
    print_table([["case", "rows", "share"], *lines], align=">")
    if worst:
        click.echo("\nWorst first. Row 1 is the file's first row of data, below any header.")
        cells = (
            [f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row.values()] for row in worst
        )
        print_table([list(worst[0]), *cells])
