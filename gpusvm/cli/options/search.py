"""The options of a cross-validation, and those that give a grid as `grid: dict[str, list]`."""

from typing import Any

import click

from ..messages import flag
from .groups import Decorator, option_group
from .model import NUMBER_TYPES

_LONGEST_RANGE = 10_000

FOLDS = click.IntRange(2)


def scorer_name(name: str) -> str:
    from sklearn.metrics import get_scorer_names

    if name not in get_scorer_names():
        raise ValueError(
            f"{name!r} is not one of scikit-learn's scorers, such as accuracy, balanced_accuracy, f1_macro, "
            "roc_auc, neg_log_loss, r2 or neg_mean_absolute_error"
        )
    return name


metric_option = click.option(
    "--metric",
    type=scorer_name,
    metavar="NAME",
    help="A scikit-learn scorer for the folds. [default: accuracy; r2 for regression; roc_auc for one-class]",
)


def _logarithmic(text: str) -> list[str]:
    """LOW:HIGH:COUNT as that many values, evenly spaced on a logarithmic scale."""
    if text.count(":") != 2:
        raise ValueError(f"{text!r} is not LOW:HIGH:COUNT, such as 0.01:100:5")
    low, high, count = (kind(part) for kind, part in zip((float, float, int), text.split(":"), strict=True))
    if not (0 < low < high < float("inf") and 2 <= count <= _LONGEST_RANGE):
        raise ValueError(f"{text!r} needs 0 < LOW < HIGH, and a COUNT from 2 to {_LONGEST_RANGE:,}")
    return [f"{low * (high / low) ** (step / (count - 1)):.6g}" for step in range(int(count))]


def _axis(name: str, help: str) -> Decorator:
    def values(text: str) -> list[Any]:
        kind, words = NUMBER_TYPES[name], [word.strip() for word in text.split(",")]
        return [kind(value) for word in words for value in (_logarithmic(word) if ":" in word else [word])]

    return click.option(flag(name), name, type=values, multiple=True, metavar="VALUES", help=help)


GRID_OPTIONS = {
    "C": _axis("C", "Costs to try, as 1,10,100 or as LOW:HIGH:COUNT on a logarithmic scale."),
    "gamma": _axis("gamma", "Likewise; scale and auto are values too."),
    "nu": _axis("nu", "Likewise, for nu-svc, nu-svr and one-class."),
    "epsilon": _axis("epsilon", "Likewise, for svr and linear-svr."),
    "degree": _axis("degree", "Likewise, for poly. [default: 3]"),
    "coef0": _axis("coef0", "Likewise, for poly and sigmoid. [default: 0]"),
}


def _grid(**given: tuple[list[Any], ...]) -> dict[str, list[Any]]:
    return {name: list(dict.fromkeys(v for values in lists for v in values)) for name, lists in given.items()}


grid_options = option_group("grid", GRID_OPTIONS, (), _grid)
