"""The options that describe a model to train. A command gets them as `recipe: Recipe`."""

from collections.abc import Collection
from typing import Any

import click

from .groups import Decorator, option_group

ESTIMATORS = {"svc": "SVC", "nu-svc": "NuSVC", "svr": "SVR", "nu-svr": "NuSVR", "one-class": "OneClassSVM"}
KERNELS = ("rbf", "linear", "poly", "sigmoid", "laplace", "cosine", "tanimoto", "precomputed")

_POSITIVE = click.FloatRange(0, min_open=True)


def gamma_value(text: str) -> str | float:
    return text if text in ("scale", "auto") else float(text)


def _class_weight(text: str) -> str | tuple[str, float]:
    if text == "balanced":
        return text
    label, equals, weight = text.rpartition("=")
    if not equals:
        raise ValueError(f"{text!r} is neither 'balanced' nor LABEL=WEIGHT, such as spam=5")
    return label, float(weight)


def _device(text: str) -> str:
    from gpusvm.backends import gpu_index

    gpu_index(text)
    return text


def _memory(text: str) -> int:
    from gpusvm.solver.limits import parse_memory

    return parse_memory(text)


output_option = click.option(
    "-o", "--output", metavar="MODEL", help="[default: DATA's name with .gpusvm, in this folder]"
)
device_option = click.option(
    "--device", type=_device, metavar="DEVICE", help="auto, cpu, cuda or cuda:N. [default: auto]"
)
memory_option = click.option(
    "--memory-limit", type=_memory, metavar="SIZE", help="Such as 2GB. [default: a share of what is free]"
)

# Apart from the first three, the keys are the estimators' parameters, and the defaults are theirs.
_OPTIONS: dict[str, Decorator] = {
    "estimator": click.option("--estimator", "-e", type=click.Choice(ESTIMATORS), help="[default: svc]"),
    "scale": click.option(
        "--scale", type=click.Choice(["standard", "minmax"]), help="Scale the features, as part of the model."
    ),
    "classes": click.option(
        "--classes", is_flag=True, help="The target is classes, even if it looks like a quantity."
    ),
    "kernel": click.option("--kernel", "-k", type=click.Choice(KERNELS), help="[default: rbf]"),
    "C": click.option(
        "-C",
        "C",
        type=_POSITIVE,
        metavar="X",
        help="The cost of errors; inf is the hard margin. [default: 1; for regression, the targets' spread]",
    ),
    "gamma": click.option(
        "--gamma", type=gamma_value, metavar="X", help="A number, scale or auto. [default: scale]"
    ),
    "degree": click.option("--degree", type=click.IntRange(0), metavar="N", help="For poly. [default: 3]"),
    "coef0": click.option("--coef0", type=float, metavar="X", help="For poly and sigmoid. [default: 0]"),
    "nu": click.option(
        "--nu",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="X",
        help="For nu-svc, nu-svr and one-class. [default: 0.5]",
    ),
    "epsilon": click.option(
        "--epsilon",
        type=click.FloatRange(0),
        metavar="X",
        help="The half-width of svr's tube. [default: 0.1 times the targets' spread]",
    ),
    "multiclass": click.option(
        "--multiclass", type=click.Choice(["ovo", "ovr", "dag", "ecoc"]), help="[default: ovo]"
    ),
    "class_weight": click.option(
        "--class-weight",
        type=_class_weight,
        multiple=True,
        metavar="LABEL=X",
        help="Multiply a class's cost. Repeatable; or the word balanced.",
    ),
    "probability": click.option("--probability", is_flag=True, default=None, help="Calibrate probabilities."),
    "random_state": click.option(
        "--seed",
        "random_state",
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="For shuffling folds, and for ecoc codes. [default: 0]",
    ),
    "tol": click.option(
        "--tol",
        type=_POSITIVE,
        metavar="X",
        help="The KKT violation to reach. [default: 0.001; for regression, times the targets' spread]",
    ),
    "max_iter": click.option(
        "--max-iter", type=click.IntRange(-1), metavar="N", help="Stop each problem after N steps."
    ),
    "max_time": click.option(
        "--max-time", type=_POSITIVE, metavar="SECONDS", help="Stop a fit after this long."
    ),
    "memory_limit": memory_option,
    "device": device_option,
}


def model_options(without: Collection[str] = ()) -> Decorator:
    """`without` names parameters, such as "C", for which the command has options of its own or none."""
    return option_group("recipe", _OPTIONS, without, _recipe)


def _recipe(estimator: str = "svc", scale: str | None = None, *, classes: bool, **parameters: Any) -> Any:
    import gpusvm

    from ..recipe import Recipe

    return Recipe(estimator, getattr(gpusvm, ESTIMATORS[estimator]), scale, classes, parameters)
