"""gpusvm inspect"""

import math

import click

from ..results import counted, json_option, print_fields, print_json


@click.command()
@click.argument("path", metavar="MODEL")
@json_option
def inspect(path: str, as_json: bool) -> None:
    """Show a model's parameters, support vectors, margin and certificate.

    \b
    Example:
      gpusvm inspect data.gpusvm
    """
    from ..description import describe, some_of, summary_fields
    from ..inputs import load_model

    model, schema = load_model(path)
    figures = describe(model, schema)
    columns = [column.name for column in schema.columns] if schema.has_header else []
    if as_json:
        print_json({"model": path, **figures, "feature_names": schema.feature_names})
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
