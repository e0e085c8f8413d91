"""Pictures of a model and of a search. Each function draws on `ax`, or on new axes, and returns them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.impute import SimpleImputer

from .files.data.dataset import rows_per_chunk
from .files.data.tables.frames import is_frame
from .files.models.input_schema import encoder_of
from .files.models.steps import feature_steps, in_target_units, output_count, svm_input, svm_of
from .prediction.pairs import first_class_sign

try:
    from matplotlib import colormaps, colors, ticker
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need matplotlib: pip install matplotlib", name=error.name) from error

__all__ = ["convergence", "decision_boundary", "search_heat_map"]

_GRID = 250  # points a side: about two pixels each in a default figure
_MOST_FEATURES = 10_000  # every point of the grid is a dense row of this width
_MOST_POINTS = 3_000  # more dots would hide the boundary
_MOST_NAMED_CLASSES = 20  # the colours of matplotlib's largest palette for classes
_MOST_LABELLED_COLUMNS = 13  # of a heat map whose cells still have room for a score


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")  # two dollar signs would start a formula


def _dots(ax: Axes, points: np.ndarray, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], **style)


def _legend(ax: Axes, entries: list[Any]) -> None:
    """Below the axes, where it hides nothing."""
    ax.legend(handles=entries, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, frameon=False)


def _some(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_MOST_POINTS]


def require_drawable(model: Any) -> None:
    """Raise a ValueError if the model has no decision boundary to draw."""
    svm = svm_of(model)
    if svm.model_.expansion.kernel is None:
        raise ValueError("A precomputed kernel or a kernel function has no features to draw a boundary over.")
    if not 2 <= svm.n_features_in_ <= _MOST_FEATURES:
        raise ValueError(
            f"A boundary needs 2 to {_MOST_FEATURES:,} features; the model has {svm.n_features_in_:,}."
        )
    if output_count(svm) > 1:
        raise ValueError("A model with several targets has no one boundary. Fit one model for each target.")


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[int] = (0, 1),
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predictions over two features, with the margins, the support vectors and the rows of X.

    `model` is any that `gpusvm.save` takes. Other features are held at their medians.
    """
    require_drawable(model)
    svm, pair = svm_of(model), list(features)
    if len(set(pair)) != 2:
        raise ValueError("Give two different features.")
    if encoder := encoder_of(model):
        X = encoder.inverse_transform(encoder.transform(X)) if is_frame(X) else X
        feature_names = feature_names or encoder.get_feature_names_out().tolist()
    numbered = [f"feature {place}" for place in range(svm.n_features_in_)]
    names = feature_names or getattr(X, "columns", numbered)
    X = X if sparse.issparse(X) else np.asarray(X, np.float64)
    shown = _some(X.shape[0])
    X = X.tocsr()[shown].toarray() if sparse.issparse(X) else X[shown]
    y = None if y is None else np.asarray(y)[shown]
    points, vectors = X[:, pair], _support_vectors(model)[:, pair]

    drawn = np.vstack([points, vectors])
    low, high = np.nanmin(drawn, axis=0), np.nanmax(drawn, axis=0)
    border = np.where(high > low, 0.08 * (high - low), 0.5)
    grid = np.meshgrid(*np.linspace(low - border, high + border, _GRID).T)
    plane = _Plane(model, np.nanmedian(X, axis=0), pair, grid)

    ax = _axes(ax)
    draw = _draw_classes if is_classifier(svm) else _draw_values
    legend = draw(ax, plane, points, y)
    rings = _dots(
        ax, vectors, s=70, facecolors="none", edgecolors="k", linewidths=0.6, label="support vector"
    )
    _legend(ax, [*legend, rings])
    others = "\nother features at their medians" if X.shape[1] > 2 else ""
    ax.set_title(f"{type(svm).__name__}, {svm.kernel} kernel{others}", wrap=True)
    ax.set(xlabel=_literal(names[pair[0]]), ylabel=_literal(names[pair[1]]))
    return ax


def _support_vectors(model: Any) -> np.ndarray:
    """In the units of the data."""
    vectors = svm_of(model).support_vectors_
    vectors = vectors[_some(vectors.shape[0])]
    vectors = vectors.toarray() if sparse.issparse(vectors) else vectors
    for step in reversed(feature_steps(model)):
        if len(vectors) and not isinstance(step, SimpleImputer):
            vectors = step.inverse_transform(vectors)
    return vectors


@dataclass(frozen=True)
class _Plane:
    """A grid over two features, through the point `through`."""

    model: Any
    through: np.ndarray
    pair: list[int]
    grid: Sequence[np.ndarray]

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `function` to the grid's points as the SVM sees them, keeping the grid's shape."""
        places, results = np.column_stack([axis.ravel() for axis in self.grid]), []
        step = rows_per_chunk(max(len(self.through), len(svm_of(self.model).intercept_)))
        for first in range(0, len(places), step):
            rows = np.tile(self.through, (len(places[first : first + step]), 1))
            rows[:, self.pair] = places[first : first + step]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                results.append(function(svm_input(self.model, rows)))
        return np.concatenate(results).reshape(*self.grid[0].shape, *results[0].shape[1:])

    def contour(self, ax: Axes, values: np.ndarray, levels: list[float], label: str, style: Any) -> list[Any]:
        """Draw the levels that the values cross, and give the legend's entry if there are any."""
        if not (crossed := [level for level in levels if values.min() < level < values.max()]):
            return []
        width = 1.4 if style == "solid" else 0.9
        ax.contour(*self.grid, values, crossed, colors="0.15", linestyles=style, linewidths=width)
        return [Line2D([], [], color="0.15", linestyle=style, linewidth=width, label=label)]


def _draw_classes(ax: Axes, plane: _Plane, points: np.ndarray, y: np.ndarray | None) -> list[Any]:
    svm = svm_of(plane.model)
    count = len(svm.classes_)
    decoder = replace(svm.model_.decoder, classes=np.arange(count))

    def winner_and_lead(values: np.ndarray) -> np.ndarray:
        """The lead is the winner's least decision value against another class: 1 on its margin."""
        winner = decoder.predict(values, svm.break_ties)
        if decoder.by_pairs:
            first, second = np.triu_indices(count, 1)
            sides = first_class_sign(count) * (1 * (winner[:, None] == first) - (winner[:, None] == second))
        else:
            sides = decoder.code[winner]
        return np.column_stack([winner, np.where(sides, sides * values, np.inf).min(axis=1)])

    on_grid = plane.map(lambda rows: svm.model_.map_values(rows, winner_and_lead, device=svm.device))
    winner, lead = np.moveaxis(on_grid, -1, 0)
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    shades = palette(np.arange(count) % len(palette.colors))  # type: ignore[attr-defined]
    extent = (plane.grid[0].min(), plane.grid[0].max(), plane.grid[1].min(), plane.grid[1].max())
    ax.imshow(shades[winner.astype(int)], extent=extent, origin="lower", aspect="auto", alpha=0.18)
    legend: list[Any] = []
    if y is None:
        _dots(ax, points, s=12, color="0.4")
    else:
        _dots(ax, points[~np.isin(y, svm.classes_)], s=12, color="0.4")
        for label, shade in zip(svm.classes_, shades, strict=True):
            legend.append(_dots(ax, points[y == label], s=12, color=shade, label=_literal(label)))
    boundaries = [
        plane.contour(ax, np.where(winner == place, 1, -1) * (np.abs(lead) + 1e-9), [0], "boundary", "solid")
        for place in np.unique(winner)
    ]
    named = legend if count <= _MOST_NAMED_CLASSES else []
    return named + boundaries[0] + plane.contour(ax, lead, [1], "margin", "dashed")


def _draw_values(ax: Axes, plane: _Plane, points: np.ndarray, y: np.ndarray | None) -> list[Any]:
    """A regression's predictions with the true values on the same scale, or a one-class model's frontier."""
    svm = svm_of(plane.model)
    if is_regressor(svm):
        values = plane.map(lambda rows: in_target_units(plane.model, svm.predict(rows)))
        both = values.ravel() if y is None else np.concatenate([values.ravel(), y])
        scale: dict[str, Any] = {"cmap": "viridis", "norm": colors.Normalize(both.min(), both.max())}
    else:
        values = plane.map(svm.decision_function)
        scale, y = {"cmap": "RdBu", "norm": colors.TwoSlopeNorm(0), "alpha": 0.6}, None
    mesh = ax.pcolormesh(*plane.grid, values, rasterized=True, **scale)
    ax.figure.colorbar(mesh, ax=ax, label="prediction" if is_regressor(svm) else "decision value")
    fill: dict[str, Any] = {"color": "0.3"} if y is None else {"c": y, **scale}
    _dots(ax, points, s=16, edgecolors="w", linewidths=0.4, **fill)
    return [] if is_regressor(svm) else plane.contour(ax, values, [0], "boundary", "solid")


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The worst KKT violation by round, against the tolerance, and the dual objective on a second axis."""
    svm = svm_of(model)
    history = svm.history_
    if not len(history):
        raise ValueError("This model has no record of its fit. Train it with gpusvm.")
    ax, marker = _axes(ax), "." if len(history) < 100 else None
    right = ax.twinx()
    # A violation of 0 or less is an exact optimum, and has no place on a logarithmic axis.
    violations = np.maximum(history["violation"], svm.tol / 1000)
    lines = [
        *ax.semilogy(violations, color="C0", marker=marker, label="KKT violation"),
        ax.axhline(svm.tol, color="C0", linestyle="dashed", linewidth=0.9, label=f"tol = {svm.tol:g}"),
        *right.plot(history["objective"], color="C1", marker=marker, label="dual objective"),
    ]
    ax.set(xlabel="round", title=f"{type(svm).__name__}: {svm.ending_} after {np.sum(svm.n_iter_):,} steps")
    ax.set_ylabel("KKT violation", color="C0")
    right.set_ylabel("dual objective", color="C1")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    _legend(ax, lines)
    return ax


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
    scores, ax = np.array(list(best.values())), _axes(ax)
    # The good scores differ little, so the colours go to them.
    shades = colors.PowerNorm(2)
    if 4 * len(best) < len(rows) * len(columns) and all(
        isinstance(tick, float) and 0 < tick < np.inf for tick in rows + columns
    ):
        places = np.array(list(best))[:, ::-1]  # a random search fills no grid
        drawn: Any = _dots(ax, places, c=scores, s=90, norm=shades)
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
    ax.figure.colorbar(drawn, ax=ax, label=_literal(metric))
    C, gamma = map(_tick_label, list(best)[winner])
    ax.set(
        xlabel="gamma", ylabel=upward, title=f"Best: {scores[winner]:.4g} at {upward} = {C}, gamma = {gamma}"
    )
    return ax


def _tick(value: Any) -> float | str:
    return float(value) if isinstance(value, Real) else str(value)


def _tick_label(tick: float | str) -> str:
    return _literal(tick) if isinstance(tick, str) else f"{tick:.4g}"
