"""The `gpusvm` command.

Help must come at once, so `commands`, `options`, `messages` and `results` import NumPy, and the other
modules here, inside their functions only.
"""

import atexit
import gc

import click

from .commands import auto, devices, evaluate, export, inspect, plot, predict, train, tune
from .messages import plain_messages


@click.group(
    commands=[
        auto.auto, train.train, tune.tune, predict.predict, evaluate.evaluate, inspect.inspect, plot.plot,
        export.export, devices.devices,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)  # fmt: skip
@click.version_option(package_name="gpusvm", message="gpusvm %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Train kernel support vector machines on a GPU or a CPU.

    \b
    Example:
      gpusvm auto data.csv
      gpusvm evaluate data.gpusvm test.csv
      gpusvm predict data.gpusvm new.csv -o predictions.csv

    Exit codes: 0 done, 1 bad file or data, 2 bad usage, 3 model saved but not converged, 4 GPU not usable,
    5 out of memory, 130 interrupted.
    """
    context.with_resource(plain_messages())
    atexit.register(gc.freeze)  # Python's last collection is a fifth of a small job
