"""Many options as one argument of a command."""

from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def option_group(
    argument: str, options: Mapping[str, Decorator], without: Collection[str], combine: Callable[..., Any]
) -> Decorator:
    """Add `options`, keyed by parameter name, and pass `combine(**those that were given)` as `argument`."""
    names = [name for name in options if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            given = {name: value for name in names if (value := values.pop(name)) not in (None, ())}
            command(**values, **{argument: combine(**given)})

        decorated: Command = run
        for name in reversed(names):
            decorated = options[name](decorated)
        return decorated

    return decorate
