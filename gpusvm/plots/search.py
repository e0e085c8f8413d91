"""A search's scores as a heat map."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes

from .drawing import axes_or_new, dots, literal

_MOST_LABELLED_COLUMNS = 13  # of a heat map whose cells still have room for a score


def search_heat_map(search: Any, *, metric: str = "mean test score", ax: Axes | None = None) -> Axes:
    """Scores by C and gamma, from a fitted search or its `cv_results_`. The best is starred.

    A cell has the best score over any other parameters. A search over ν and not C has ν in C's place.
    """
    results = search if isinstance(search, Mapping) else search.cv_results_
    if "mean_test_score" not in results:
        raise ValueError(
            "The search has several metrics. Pass its params with one of them as mean_test_score."
        )
    points = [
        {name.rpartition("__")[2]: value for name, value in point.items()} for point in results["params"]
    ]
    upward = "nu" if set().union(*points) & {"C", "nu"} == {"nu"} else "C"
    best: dict[tuple[Any, ...], float] = {}
    for point, score in zip(points, results["mean_test_score"], strict=True):
        if upward in point or "gamma" in point:
            cell = tuple(_tick(point.get(name, "–")) for name in (upward, "gamma"))
            best[cell] = np.fmax(best.get(cell, np.nan), score)
    if not np.isfinite(list(best.values())).any():
        raise ValueError("The search has no scores for C or gamma, so there is no heat map to draw.")

    rows, columns = (
        sorted(set(ticks), key=lambda tick: (isinstance(tick, str), tick))
        for ticks in zip(*best, strict=True)
    )
    places = np.array([(columns.index(gamma), rows.index(C)) for C, gamma in best])
    scores, ax = np.array(list(best.values())), axes_or_new(ax)
    # The good scores differ little, so the colours go to them.
    shades = colors.PowerNorm(2)
    if 4 * len(best) < len(rows) * len(columns) and all(
        isinstance(tick, float) and 0 < tick < np.inf for tick in rows + columns
    ):
        places = np.array(list(best))[:, ::-1]  # a random search fills no grid
        drawn: Any = dots(ax, places, c=scores, s=90, norm=shades)
        ax.set(xscale="log", yscale="log")
    else:
        table = np.full((len(rows), len(columns)), np.nan)
        table[places[:, 1], places[:, 0]] = scores
        drawn = ax.imshow(table, origin="lower", aspect="auto", norm=shades)
        ax.set_xticks(range(len(columns)), map(_tick_label, columns), rotation=45, ha="right")
        ax.set_yticks(range(len(rows)), map(_tick_label, rows))
        for place, score in zip(places, scores, strict=True):
            if max(table.shape) <= _MOST_LABELLED_COLUMNS and np.isfinite(score):
                ink = "k" if shades(score) > 0.55 else "w"
                ax.annotate(f"{score:.3g}", place, ha="center", va="center", size=7, color=ink)
    winner = int(np.nanargmax(scores))
    ax.annotate("★", places[winner], (0, 5), textcoords="offset points", ha="center", color="C3", size=11)
    ax.figure.colorbar(drawn, ax=ax, label=literal(metric))
    C, gamma = map(_tick_label, list(best)[winner])
    ax.set(
        xlabel="gamma", ylabel=upward, title=f"Best: {scores[winner]:.4g} at {upward} = {C}, gamma = {gamma}"
    )
    return ax


def _tick(value: Any) -> float | str:
    return float(value) if isinstance(value, Real) else str(value)


def _tick_label(tick: float | str) -> str:
    return literal(tick) if isinstance(tick, str) else f"{tick:.4g}"
