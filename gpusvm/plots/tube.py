"""A regression's ε-tube."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_regressor

from ..files.models.steps import in_target_units, output_count, svm_input, svm_of
from ..inspection.margins import has_training_vectors, margin_tolerance, tube_radius
from . import drawing
from .boundary import names_of_features
from .planes import answers_of, in_data_units

_CURVE_POINTS = 400


def require_tube(model: Any) -> None:
    """Raise a ValueError if the model has no tube to draw."""
    if not is_regressor(svm_of(model)):
        raise ValueError("Only a regression model has a tube. Draw this one's boundary instead.")
    if svm_of(model).ending_ == "imported":
        raise ValueError("A LIBSVM file does not record the tube's width. Train the model with gpusvm.")
    if output_count(model) > 1:
        raise ValueError("A model with several targets has no one tube. Fit one model for each target.")


def regression_tube(
    model: Any, X: Any, y: Any, *, feature_name: str | None = None, target_name: str | None = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The targets and the tube of errors that cost nothing: over the one feature, or else the predictions.

    Training rows on the tube are the free support vectors, and those outside it are the bounded ones.
    """
    require_tube(model)
    svm, target = svm_of(model), target_name or getattr(y, "name", None) or "target"
    predicted, y = np.ravel(model.predict(X)), np.asarray(y, np.float64).ravel()
    unit = abs(np.diff(in_target_units(model, np.array([0.0, 1.0]))).item())
    errors = np.abs(y - predicted)
    radius = unit * tube_radius(svm, errors[:, None] / unit).item()
    if svm.model_.expansion.kernel is not None and svm.n_features_in_ == 1:
        name = feature_name or names_of_features(model, X)[0]
        across = in_data_units(model, svm_input(model, X))[:, 0]
        line = np.linspace(across.min(), across.max(), _CURVE_POINTS)
        middle = in_target_units(model, answers_of(model, line[:, None]))
    else:
        name, across = "prediction", predicted
        middle = line = np.array([predicted.min(), predicted.max()])

    ax, shown = drawing.axes_or_new(ax), drawing.some(len(y))
    points, size = np.column_stack([across, y])[shown], drawing.dot_size(len(shown))
    width = f"ε {'≈' if hasattr(svm, 'nu') else '='} {radius:.3g}"
    entries = [
        *ax.plot(line, middle, color="0.15", linewidth=1.4, zorder=3, label="prediction"),
        ax.fill_between(
            line, middle - radius, middle + radius, color="C0", alpha=0.15, label=f"tube, {width}"
        ),
    ]
    for side in (-radius, radius):
        ax.plot(line, middle + side, color="0.15", linestyle="dashed", linewidth=0.9, zorder=3)
    is_on = np.abs(errors - radius) <= unit * margin_tolerance(svm)
    for case, ink, members in (("inside", "C0", errors < radius), ("outside", "C1", errors > radius)):
        label = f"{case} the tube ({np.sum(members & ~is_on):,})"
        own = points[(members & ~is_on)[shown]]
        entries.append(drawing.dots(ax, own, s=size, color=ink, linewidths=0, zorder=2, label=label))
    drawing.dots(ax, points[is_on[shown]], s=size, color="C0", linewidths=0, zorder=2)
    entries += drawing.vector_marks(ax, points[is_on[shown]], "free", "on the tube", int(is_on.sum()), size)
    drawing.legend(ax, entries)
    note = "\nTraining rows on the tube are the free vectors, and those outside it the bounded ones"
    ax.set_title(drawing.model_title(svm) + note * has_training_vectors(svm), wrap=True, size="medium")
    ax.set(xlabel=drawing.literal(name), ylabel=drawing.literal(target))
    return ax
