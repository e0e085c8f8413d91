"""What goes to standard output: aligned text for people, or one JSON object."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from .messages import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


def print_json(result: Mapping[str, Any]) -> None:
    """Strict JSON, which has no NaN or infinity: they become null and "inf". NumPy values are welcome."""
    click.echo(json.dumps(_plain(result), indent=2, allow_nan=False, default=repr))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def print_fields(fields: Mapping[str, object]) -> None:
    """A name and a value on each line. A value of None is left out."""
    print_table([(name, value) for name, value in fields.items() if value is not None])


def print_table(rows: Iterable[Sequence[object]], align: str = "<") -> None:
    """Columns after the first are aligned by `align`: "<" or ">"."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *values in cells:
        padded = (f"{value:{align}{width}}" for value, width in zip(values, widths, strict=True))
        click.echo("  ".join([name.ljust(first), *padded]).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
