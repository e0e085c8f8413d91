"""Setting aside the columns that a table's reader refuses as identifiers or dates."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..files.data.options import ReadOptions
from ..files.errors import FileError, quoted

Read = TypeVar("Read")

# A refusal names its cure. Those of other faults, such as a typing error among numbers, are for the user.
_REFUSAL = re.compile(
    r"(?:(?P<identifier>looks like an identifier)|is a date or a time;).* --ignore "
    r"""(?P<name>(?:'[^']*'|"'")+|[^\s,]+(?:,[^\s,]+)*)(?:, or --\w+ (?P=name) to train on it)?$"""
)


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
            refusal = error if isinstance(error, FileError) else error.__context__  # as an encoder raises it
            found = _REFUSAL.search(str(refusal))
            if not found or (name := shlex.split(found["name"])[0]) in (*options.ignore, options.id_column):
                raise
        reasons.append(f"{quoted(name)} ({'an identifier' if found['identifier'] else 'a date or a time'})")
        if found["identifier"] and options.id_column is None:
            options = replace(options, id_column=name)
        else:
            options = replace(options, ignore=(*options.ignore, name))
