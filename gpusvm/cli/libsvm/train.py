"""gsvm-train: svm-train's flags, defaults, model file and result lines."""

from pathlib import Path
from typing import Any

import click

from ..messages import plain_messages
from ..options.model import POSITIVE
from ..wording import reworded

_FLAGS = {"C": "-c", "nu": "-n", "tol": "-e", "epsilon": "-p", "degree": "-d", "SVC": "-s 0", "SVR": "-s 3"}


class _Command(click.Command):
    """-w carries its label, as in `-w-1 5`. That becomes `-w -1 5`, which click can parse."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parts = [("-w", word[2:]) if word.startswith("-w") else (word,) for word in args]
        return super().parse_args(ctx, [word for part in parts for word in part])


def _option(flag: str, name: str, kind: Any, default: float | None, help: str) -> Any:
    return click.option(flag, name, type=kind, default=default, show_default=True, metavar="X", help=help)


@click.command(cls=_Command, no_args_is_help=True, context_settings={"max_content_width": 110})
@_option(
    "-s", "svm_type", click.IntRange(0, 4), 0, "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR."
)
@_option("-t", "kernel_type", click.IntRange(0, 4), 2, "0 linear, 1 poly, 2 RBF, 3 sigmoid, 4 precomputed.")
@_option("-d", "degree", click.IntRange(0), 3, "The polynomial's degree.")
@_option("-g", "gamma", click.FloatRange(0), 0, "The kernel's gamma; 0 means 1 / the largest index.")
@_option("-r", "coef0", float, 0, "The constant in the poly and sigmoid kernels.")
@_option("-c", "C", float, 1, "The cost of errors, for -s 0, 3 and 4.")
@_option("-n", "nu", float, 0.5, "nu, for -s 1, 2 and 4.")
@_option("-p", "epsilon", float, 0.1, "The tube's half-width, for -s 3.")
@_option("-m", "cache_size", POSITIVE, 100, "No effect: the cache follows the free memory.")
@_option("-e", "tol", POSITIVE, 0.001, "The KKT violation to reach.")
@_option("-h", "shrinking", click.IntRange(0, 1), 1, "Whether to shrink.")
@_option("-b", "probability", click.IntRange(0, 1), 0, "Whether to fit a probability model.")
@click.option(
    "-w", "weights", type=(int, float), multiple=True, help="-wLABEL X multiplies that class's cost."
)
@_option("-v", "folds", click.IntRange(2), None, "Cross-validate with this many folds, and save nothing.")
@click.option("-q", "quiet", is_flag=True, help="Print nothing about the fit.")
@click.argument("path", metavar="TRAINING_FILE")
@click.argument("output", metavar="[MODEL_FILE]", required=False)
def main(path: str, output: str | None, folds: int | None, quiet: bool, **flags: Any) -> None:
    """Train as LIBSVM's svm-train does, on a GPU where there is one.

    \b
    Example:
      gsvm-train -c 8 -g 0.5 -w1 2 train.txt train.model
    """
    with plain_messages():
        from gpusvm.files.atomic import check_output
        from gpusvm.files.exchange.libsvm_model import write_libsvm_model

        from .trainer import Trainer

        output = output or f"{Path(path).name}.model"
        if not folds:
            check_output(output, [path])
        trainer = Trainer(path, quiet, **flags)
        with reworded(trainer.svm, _FLAGS, "svm-scale"):
            if folds:
                click.echo(trainer.cross_validation_lines(folds))
                return
            model, lines = trainer.train()
        if not quiet:
            click.echo("\n".join(lines))
        write_libsvm_model(model, output)
