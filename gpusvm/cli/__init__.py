"""The `gpusvm` command. Each subcommand is the function of that name in the module of that name.

Help must come at once, so these modules import NumPy and everything heavier inside their functions.
"""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from .messages import plain_messages

_COMMANDS = ("train", "tune", "predict", "evaluate", "inspect", "plot", "export", "devices")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            getattr(import_module(f".commands.{cmd_name}", __name__), cmd_name)
            if cmd_name in _COMMANDS
            else None
        )

    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages():
            return super().invoke(ctx)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="gpusvm", message="gpusvm %(version)s")
def main() -> None:
    """Train kernel support vector machines on a GPU or a CPU.

    \b
    Example:
      gpusvm train data.csv --scale standard
      gpusvm evaluate data.gpusvm test.csv
      gpusvm predict data.gpusvm new.csv -o predictions.csv

    Exit codes: 0 done, 1 bad file or data, 2 bad usage, 3 model saved but not converged, 4 GPU not usable,
    5 out of memory, 130 interrupted.
    """
    atexit.register(
        gc.freeze
    )  # Python's last collection, over all that was imported, is a fifth of a small job
