"""The options that describe a model to train. A command gets them as `recipe: Recipe`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import click

from gpusvm.kernel_functions import KERNEL_NAMES

from ..messages import flag
from .groups import Decorator, option_group

ESTIMATORS = {
    "svc": "SVC", "nu-svc": "NuSVC", "svr": "SVR", "nu-svr": "NuSVR", "one-class": "OneClassSVM",
    "linear-svc": "LinearSVC", "linear-svr": "LinearSVR",
}  # fmt: skip
_LOSSES = {
    "linear-svc": ("squared-hinge", "hinge"),
    "linear-svr": ("epsilon-insensitive", "squared-epsilon-insensitive"),
}
KERNELS = (*KERNEL_NAMES, "precomputed")

POSITIVE = click.FloatRange(0, min_open=True)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)

#: What reads and checks each numeric parameter's text.
NUMBER_TYPES: dict[str, Any] = {
    "C": POSITIVE,
    "gamma": lambda text: text if text in ("scale", "auto") else click.FloatRange(0)(text),
    "degree": click.IntRange(0),
    "coef0": float,
    "nu": click.FloatRange(0, 1, min_open=True),
    "epsilon": click.FloatRange(0),
    "tol": POSITIVE,
    "max_iter": click.IntRange(-1),
    "max_time": POSITIVE,
    "max_vectors": click.IntRange(1),
    "intercept_scaling": POSITIVE,
    "false_alarm_rate": SHARE,
}


def _number(name: str, help: str) -> Decorator:
    return click.option(flag(name), name, type=NUMBER_TYPES[name], metavar="X", help=help)


def _class_weight(text: str) -> str | tuple[str, float]:
    if text == "balanced":
        return text
    label, equals, weight = text.rpartition("=")
    if not equals:
        raise ValueError(f"{text!r} is neither 'balanced' nor LABEL=WEIGHT, such as spam=5")
    return label, float(weight)


def _threshold(text: str) -> float | str:
    from gpusvm.estimators.decisions.thresholds import Goal

    with suppress(ValueError):
        return float(text)
    Goal.parse(text)
    return text


def _device(text: str) -> str:
    from gpusvm.backends import gpu_index

    gpu_index(text)
    return text


def _memory(text: str) -> int:
    from gpusvm.solver.memory import parse_memory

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
    "C": _number(
        "C", "The cost of errors; inf is the hard margin. [default: 1; regression: targets' spread]"
    ),
    "gamma": _number("gamma", "A number, scale or auto. [default: scale]"),
    "degree": _number("degree", "For poly. [default: 3]"),
    "coef0": _number("coef0", "For poly and sigmoid. [default: 0]"),
    "nu": _number("nu", "For nu-svc, nu-svr and one-class. [default: 0.5]"),
    "epsilon": _number(
        "epsilon", "The half-width of the tube. [default: 0.1 times the targets' spread; linear-svr: 0]"
    ),
    "loss": click.option(
        "--loss",
        type=lambda text: text.replace("-", "_"),
        metavar="NAME",
        help=" ".join(
            f"For {name}, {usual} (default) or {other}." for name, (usual, other) in _LOSSES.items()
        ),
    ),
    "penalty": click.option(
        "--penalty", type=click.Choice(["l2", "l1"]), help="For linear-svc; l1 makes weights 0. [default: l2]"
    ),
    "fit_intercept": click.option(
        "--fit-intercept/--no-intercept",
        default=None,
        help="For linear-svc and linear-svr. [default: fit one]",
    ),
    "intercept_scaling": _number(
        "intercept_scaling", "Raise it to penalise their intercept less. [default: 1]"
    ),
    "max_vectors": _number("max_vectors", "Restrict a kernel model to this many vectors. [default: exact]"),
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
    "threshold": click.option(
        "--threshold",
        type=_threshold,
        metavar="GOAL",
        help="When to predict the positive class: a metric to maximise (f1, f2, accuracy, balanced_accuracy, "
        "mcc), precision=0.9, recall=0.9, or a number: its probability with --probability, else its score.",
    ),
    "pos_label": click.option(
        "--positive",
        "pos_label",
        metavar="LABEL",
        help="The class that --threshold and --metric are for. [default: 1, true or yes, or else the rarer]",
    ),
    "false_alarm_rate": _number(
        "false_alarm_rate", "For one-class: the share of new normal rows to call outliers, such as 0.01."
    ),
    "intervals": click.option(
        "--intervals", is_flag=True, default=None, help="For regression: calibrate prediction intervals."
    ),
    "random_state": click.option(
        "--seed",
        "random_state",
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="For shuffling folds, and for ecoc codes. [default: 0]",
    ),
    "tol": _number(
        "tol",
        "The KKT violation to reach. [default: 0.001; in regression, times the spread] "
        "For linear-svc and linear-svr, the relative duality gap. [default: 0.0001]",
    ),
    "max_iter": _number("max_iter", "Stop each problem after this many steps."),
    "max_time": _number("max_time", "Stop a fit after this many seconds."),
    "memory_limit": memory_option,
    "device": device_option,
}


def model_options(without: Collection[str] = ()) -> Decorator:
    """`without` names parameters, such as "C", for which the command has options of its own or none."""
    return option_group("recipe", _OPTIONS, without, _recipe)


def _recipe(estimator: str = "svc", scale: str | None = None, *, classes: bool, **parameters: Any) -> Any:
    import gpusvm

    from ..recipe import Recipe

    recipe = Recipe(estimator, getattr(gpusvm, ESTIMATORS[estimator]), scale, classes, parameters)
    if (loss := parameters.get("loss")) and loss.replace("_", "-") not in _LOSSES[estimator]:
        raise click.UsageError(f"--loss of --estimator {estimator} is {' or '.join(_LOSSES[estimator])}.")
    if loss == "hinge" and parameters.get("penalty") == "l1":
        raise click.UsageError("--penalty l1 needs --loss squared-hinge.")
    return recipe
