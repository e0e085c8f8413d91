"""Curves: a fit's convergence, and precision against recall."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.base import is_outlier_detector, is_regressor
from sklearn.metrics import precision_recall_curve

from ..files.models.steps import svm_input, svm_of
from ..inspection.class_scores import ClassScores
from .drawing import MOST_NAMED_CLASSES, axes_or_new, class_colours, dots, legend, literal, model_title


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The worst KKT violation by round, against the tolerance, and the dual objective on a second axis."""
    svm = svm_of(model)
    history = svm.history_
    if not len(history):
        raise ValueError("This model has no record of its fit. Train it with gpusvm.")
    if np.isnan(history["violation"]).all():
        raise ValueError(
            "This model was solved by Newton's method, which has no KKT violation by round. "
            "Its duality gap tells how well it converged."
        )
    ax, marker = axes_or_new(ax), "." if len(history) < 100 else None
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
    legend(ax, lines)
    return ax


def require_classes(model: Any) -> None:
    """Raise a ValueError if the model has no precision and recall."""
    if is_regressor(svm_of(model)):
        raise ValueError("A regression model has no precision or recall. Draw its tube instead.")


def precision_recall(
    model: Any, X: Any, y: Any, *, positive: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Precision against recall as the threshold on the scores moves. A dot marks the model's own predictions.

    The curve is that of the class `positive`. The default is that of a threshold; 1, true or yes, or else the
    rarer of two classes; a one-class model's outliers, which are -1 in y; and each of many classes against
    the rest.
    """
    require_classes(model)
    svm = svm_of(model)
    fitted, finds_outliers = svm.model_, is_outlier_detector(svm)
    predicted, values = fitted.predict_with(
        svm_input(model, X), fitted.decoder.scores, getattr(svm, "break_ties", False), device=svm.device
    )
    weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
    scores = ClassScores.of([-1, 1] if finds_outliers else svm.classes_, y, predicted, values, weights)
    if positive is None and not scores.is_multilabel:
        positive = getattr(svm_of(model), "pos_label_", None)
    return class_curves(model, scores, -1 if finds_outliers and positive is None else positive, ax)


def class_curves(model: Any, scores: ClassScores, positive: Any, ax: Axes | None) -> Axes:
    """`precision_recall`, from the scores."""
    chosen, areas, rates = scores.positive(positive), scores.areas("pr_auc"), scores.rates()
    places = [place for place in np.flatnonzero(~np.isnan(areas)) if chosen in (None, place)]
    if not places:
        raise ValueError("Precision against recall needs rows of the positive class, and rows of another.")
    ax, inks, entries = axes_or_new(ax), class_colours(len(scores.classes)), []
    for place in places:
        precision, recall, _ = precision_recall_curve(
            scores.members[:, place], scores.scores[:, place], sample_weight=scores.weights
        )
        label = f"{literal(scores.classes[place])} (PR-AUC {areas[place]:.3f})"
        entries += ax.plot(
            recall, precision, drawstyle="steps-post", color=inks[place], linewidth=1.2, label=label
        )
    own = np.column_stack([rates["recall"], rates["precision"]])[places]
    dots(ax, own, c=inks[places], edgecolors="k", zorder=3)
    entries = entries if len(entries) <= MOST_NAMED_CLASSES else []
    entries.append(
        Line2D([], [], marker="o", color="k", fillstyle="none", linestyle="", label="as predicted")
    )
    if chosen is None:
        subject = f"Each against the rest: mean PR-AUC {areas[places].mean():.3f}"
    else:
        share, subject = scores.shares[chosen], f"Positive class: {literal(scores.classes[chosen])}"
        entries.append(ax.axhline(share, color="0.4", linestyle="dotted", label=f"guessing ({share:.3f})"))
    ax.set(xlabel="recall", ylabel="precision", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.set_title(f"{model_title(svm_of(model))}\n{subject}", wrap=True, size="medium")
    legend(ax, entries)
    return ax
