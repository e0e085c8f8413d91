"""A model's decision boundary, margins and support vectors on a plane."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.base import is_classifier, is_regressor

from ..files.models.input_schema import encoder_of
from ..files.models.steps import in_target_units, output_count, svm_input, svm_of
from ..inspection.margins import has_training_vectors, leads
from . import drawing
from .drawing import dot_size, dots, literal, some
from .planes import Plane, answers_of, best_plane, in_data_units, typical_row, unnamed_features

_GRID = 250  # points a side: about two pixels each in a default figure
_MOST_FEATURES = 10_000  # every point of the grid is a dense row of this width


def require_drawable(model: Any) -> None:
    """Raise a ValueError if the model has no decision boundary to draw."""
    svm = svm_of(model)
    if svm.model_.expansion.kernel is None:
        raise ValueError("A precomputed kernel or a kernel function has no features to draw a boundary over.")
    if not 2 <= svm.n_features_in_ <= _MOST_FEATURES:
        raise ValueError(
            f"A boundary needs 2 to {_MOST_FEATURES:,} features; the model has {svm.n_features_in_:,}."
            + " Draw its tube instead." * is_regressor(svm)
        )
    if output_count(svm) > 1:
        raise ValueError("A model with several targets has no one boundary. Fit one model for each target.")


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[int] | None = None,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predictions over two features, with the margins, the support vectors and the rows of X.

    `model` is any that `gpusvm.save` takes. With `features`, the others are held at their medians. Without,
    the axes are the two features that show the predictions best, and the others follow their trend with
    those. Where no two features will do, the axes are a projection of them all.
    """
    require_drawable(model)
    svm = svm_of(model)
    if features is not None and not len(features) == len(set(features)) == 2:
        raise ValueError("Give two different features.")
    names = feature_names or names_of_features(model, X)
    with unnamed_features():
        X = svm_input(model, X)
    X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
    shown = some(X.shape[0])
    X = in_data_units(model, X[shown].astype(np.float64))
    y = None if y is None else np.asarray(y)[shown]
    answers = answers_of(model, X)
    if features is None:
        plane = best_plane(model, X, answers)
        others = "Other features on their trend" if plane.pair else f"A projection of {X.shape[1]:,} features"
    else:
        plane, others = (
            Plane.at_typical_values(features, typical_row(model, X)),
            "Other features at their medians",
        )
    points, ax = plane.places(X), drawing.axes_or_new(ax)

    marks = _mark_vectors(ax, model, plane, points)
    drawn = np.vstack([points, *(np.asarray(mark.get_offsets()) for mark in marks)])
    if (
        spans := np.ptp(points, axis=0)
    ).all():  # a far vector that is not among the dots must not shrink them
        drawn = drawn[(np.abs(drawn - (points.min(axis=0) + spans / 2)) <= 0.75 * spans).all(axis=1)]
    low, high = drawn.min(axis=0), drawn.max(axis=0)
    border = np.where(high > low, 0.08 * (high - low), 0.5)
    grid = _Grid(model, plane, np.meshgrid(*np.linspace(low - border, high + border, _GRID).T))
    draw = _draw_classes if is_classifier(svm) else _draw_values
    drawing.legend(ax, [*draw(ax, grid, points, y), *marks])

    lines = [drawing.model_title(svm) + _margin_width(svm)]
    if hasattr(svm, "threshold_"):
        lines.append(
            f"Classes change at the threshold ({drawing.literal(svm.threshold)}), not at a score of 0"
        )
    if X.shape[1] > 2:
        fidelity = plane.fidelity(model, X, answers)
        agrees = f"R² = {fidelity:.2f} against" if is_regressor(svm) else f"matches {fidelity:.0%} of"
        lines.append(f"{others}; {agrees} the rows' own predictions")
    ax.set_title("\n".join(lines), wrap=True, size="medium")
    labels = [names[place] for place in plane.pair] if plane.pair else ["PLS component 1", "PLS component 2"]
    ax.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    ax.set(xlim=grid.axes[0][0, [0, -1]], ylim=grid.axes[1][[0, -1], 0])
    return ax


def names_of_features(model: Any, X: Any) -> Sequence[str]:
    if encoder := encoder_of(model):
        return encoder.get_feature_names_out().tolist()
    return getattr(X, "columns", [f"feature {place}" for place in range(svm_of(model).n_features_in_)])


def _margin_width(svm: Any) -> str:
    widths = svm.margin_[np.isfinite(svm.margin_)]
    if not is_classifier(svm) or not len(widths):
        return ""
    return ", margin width " + " to ".join(
        dict.fromkeys(f"{width:.3g}" for width in (min(widths), max(widths)))
    )


def _mark_vectors(ax: Axes, model: Any, plane: Plane, points: np.ndarray) -> list[Any]:
    """Those that are among the dots come first, so that few marks are empty."""
    svm, marks = svm_of(model), []
    fitted, unit = svm.model_, np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1)
    if has_training_vectors(svm):
        kinds = [("free", "free vectors", ~fitted.bounded), ("bounded", "bounded vectors", fitted.bounded)]
    elif fitted.has_weights_alone:
        kinds = []
    else:  # a LIBSVM file does not say which are bounded, and a basis has no bounds
        name = "basis vectors" if fitted.is_restricted else "support vectors"
        kinds = [("free", name, np.ones(len(fitted.bounded), bool))]
    for kind, name, is_of_kind in kinds:
        if len(members := np.flatnonzero(is_of_kind)):
            places = plane.places(in_data_units(model, fitted.expansion.vectors[members[some(len(members))]]))
            has_no_dot = KDTree(points / unit).query(places / unit)[0] > 1e-6
            places = places[np.argsort(has_no_dot, kind="stable")]
            marks += drawing.vector_marks(ax, places, kind, name, len(members), dot_size(len(points)))
    return marks


@dataclass(frozen=True)
class _Grid:
    model: Any
    plane: Plane
    axes: Sequence[np.ndarray]

    def map(self, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`convert` of the decision values, in the grid's shape."""
        results = self.plane.map(self.model, np.column_stack([axis.ravel() for axis in self.axes]), convert)
        return results.reshape(*self.axes[0].shape, *results.shape[1:])

    def contour(self, ax: Axes, values: np.ndarray, level: float, label: str, style: Any) -> list[Any]:
        """Draw the level if the values cross it, and give the legend's entry."""
        if not values.min() < level < values.max():
            return []
        width = 1.4 if style == "solid" else 0.9
        ax.contour(*self.axes, values, [level], colors="0.15", linestyles=style, linewidths=width, zorder=3)
        return [Line2D([], [], color="0.15", linestyle=style, linewidth=width, label=label)]


def _draw_classes(ax: Axes, grid: _Grid, points: np.ndarray, y: np.ndarray | None) -> list[Any]:
    svm = svm_of(grid.model)
    count = len(svm.classes_)
    decoder = replace(svm.model_.decoder, classes=np.arange(count))

    def describe(values: np.ndarray) -> np.ndarray:
        """The winner, its lead, and a gap that falls to 0 at the boundary, so that contours are smooth."""
        winner = decoder.predict(values, getattr(svm, "break_ties", False))
        lead = leads(decoder, values, winner)
        gap = np.abs(lead) if decoder.by_pairs else np.ptp(np.sort(decoder.scores(values))[:, -2:], axis=1)
        if decoder.thresholds:  # the boundary has moved, and the margins have not
            lead, gap = np.abs(values[:, 0]), np.abs(values[:, 0] - decoder.thresholds.values[0])
        return np.column_stack([winner, lead, gap])

    winner, lead, gap = np.moveaxis(grid.map(describe), -1, 0)
    shades, (across, up) = drawing.class_colours(count), grid.axes
    extent = (across.min(), across.max(), up.min(), up.max())
    ax.imshow(shades[winner.astype(int)], extent=extent, origin="lower", aspect="auto", alpha=0.18)
    inks, named = np.tile(colors.to_rgba("0.4"), (len(points), 1)), []
    for label, shade in zip(svm.classes_, shades, strict=True):
        if y is not None:
            inks[y == label] = shade
        named.append(
            Line2D([], [], color=shade, marker="o", markersize=4, linestyle="", label=literal(label))
        )
    # All at once and in their random order, so that no class covers the others.
    dots(ax, points, s=dot_size(len(points)), c=inks, linewidths=0, zorder=2, label="rows")
    boundaries = [
        grid.contour(ax, np.where(winner == place, 1, -1) * (gap + 1e-9), 0, "boundary", "solid")
        for place in np.unique(winner)
    ]
    margins = grid.contour(ax, lead, 1, "margin", "dashed")
    return [*(named if count <= drawing.MOST_NAMED_CLASSES else []), *boundaries[0], *margins]


def _draw_values(ax: Axes, grid: _Grid, points: np.ndarray, y: np.ndarray | None) -> list[Any]:
    """A regression's predictions with the true values on the same scale, or a one-class model's frontier."""
    svm = svm_of(grid.model)
    values = grid.map(lambda values: in_target_units(grid.model, values[:, 0]))
    if is_regressor(svm):
        ends = np.quantile(values if y is None else y, [0.01, 0.99])
        scale: dict[str, Any] = {"cmap": "coolwarm", "norm": colors.Normalize(*ends)}
    else:
        scale, y = {"cmap": "RdBu", "norm": colors.TwoSlopeNorm(0), "alpha": 0.6}, None
    mesh = ax.pcolormesh(*grid.axes, values, rasterized=True, **scale)
    ax.figure.colorbar(mesh, ax=ax, label="prediction" if is_regressor(svm) else "decision value")
    fill: dict[str, Any] = {"color": "0.3"} if y is None else {"c": y, "edgecolors": "0.3", **scale}
    dots(ax, points, s=1.5 * dot_size(len(points)), linewidths=0.25, zorder=2, label="rows", **fill)
    return [] if is_regressor(svm) else grid.contour(ax, values, 0, "boundary", "solid")
