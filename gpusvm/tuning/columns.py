"""Setting aside the columns that a table's reader refuses as identifiers or dates."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..files.data.options import ReadOptions
from ..files.data.schema import Schema
from ..files.errors import UnusableColumn, quoted

Read = TypeVar("Read")


def _refusal_behind(error: BaseException | None) -> UnusableColumn | None:
    """A reader raises it anew with the file's name, and an encoder with its own parameters' names."""
    while error is not None and not isinstance(error, UnusableColumn):
        error = error.__context__
    return error


def left_out(schema: Schema, options: ReadOptions) -> list[str]:
    """The columns that the reader dropped unasked, each with its reason."""
    known = {schema.target, schema.id_column, *schema.label_names, *(one.name for one in schema.columns)}
    stated = {options.weight_column, options.group_column, *options.ignore}
    return [
        f"{quoted(name)} (row labels, or empty)"
        for position, name in enumerate(schema.file_columns, 1)
        if name not in known | stated and str(position) not in stated
    ]


def read_without_refused(
    read: Callable[[ReadOptions], Read], options: ReadOptions
) -> tuple[Read, ReadOptions, list[str]]:
    """What `read` gives once it refuses no column, the options for that, and each column with its reason.

    The first identifier becomes the `id_column`, so that predictions carry it.
    """
    reasons: list[str] = []
    while True:
        try:
            return read(options), options, reasons
        except ValueError as error:
            found = _refusal_behind(error)
            if not found or (name := found.column) in (*options.ignore, options.id_column):
                raise
        reasons.append(f"{quoted(name)} ({found.kind})")
        if found.kind == found.IDENTIFIER and options.id_column is None:
            options = replace(options, id_column=name)
        else:
            options = replace(options, ignore=(*options.ignore, name))
