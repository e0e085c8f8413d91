"""What the pictures share: axes, dots, legends, and the marks of support vectors."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

MOST_POINTS = 3_000  # more dots would hide the boundary
MOST_NAMED_CLASSES = 20  # the colours of matplotlib's largest palette for classes
_MOST_MARKS = 100  # of each kind of vector: together they then cover about a twentieth of a default figure
_LEGEND_WIDTH, _KEY_WIDTH = 95, 7  # in characters: a default figure's, and an entry's beside its label
_MARKERS = {"free": "o", "bounded": "s"}


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    return str(text).replace("$", r"\$")  # two dollar signs would start a formula


def dots(ax: Axes, points: np.ndarray, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], **style)


def dot_size(count: int) -> float:
    """In points²: smaller in a crowd."""
    return float(np.clip(300 / np.sqrt(count), 6, 20))


def class_colours(count: int) -> np.ndarray:
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return palette(np.arange(count) % len(palette.colors))  # type: ignore[attr-defined]


def legend(ax: Axes, entries: list[Any]) -> None:
    """Below the axes, where it hides nothing."""
    labels = [entry.get_label() for entry in entries]

    def width(columns: int) -> int:
        return sum(_KEY_WIDTH + part.max(initial=0) for part in np.array_split([*map(len, labels)], columns))

    columns = max((count for count in range(2, 8) if width(count) <= _LEGEND_WIDTH), default=1)
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1.2, "ncols": columns}
    ax.legend(entries, labels, loc="upper center", bbox_to_anchor=(0.5, -0.12), **style)


def some(count: int) -> np.ndarray:
    """Positions in a fixed random order."""
    return np.random.default_rng(0).permutation(count)[:MOST_POINTS]


def vector_marks(ax: Axes, points: np.ndarray, kind: str, name: str, total: int, size: float) -> list[Any]:
    """Outline the first few `points`, beneath dots of that `size`. The legend's entry gives the `total`."""
    if not total:
        return []
    points = points[:_MOST_MARKS]
    count = f"{total:,}" if len(points) == total else f"{len(points):,} of {total:,} shown"
    style = {"marker": _MARKERS[kind], "facecolors": "none", "zorder": 1.5, "label": f"{name} ({count})"}
    if kind == "free":
        return [dots(ax, points, s=3 * size + 14, edgecolors="k", linewidths=0.8, **style)]
    return [dots(ax, points, s=2 * size + 10, edgecolors="0.35", linewidths=0.5, **style)]


def model_title(svm: Any) -> str:
    """The estimator, its kernel, and the settings that shape it."""
    kernel, parameters = svm.model_.expansion.kernel, svm.get_params()
    name = parameters.get("kernel", "linear")
    symbols = {"C": "C", "nu": "ν"}
    if svm.ending_ == "imported":  # the file has only what prediction needs
        symbols = {}
    settings = [f"{symbol} = {parameters[key]:.3g}" for key, symbol in symbols.items() if key in parameters]
    if isinstance(name, str) and kernel is not None and "gamma" in kernel.parameter_names():
        settings.append(f"γ = {svm.gamma_:.3g}")
    if svm.model_.is_restricted:
        settings.append(f"restricted to {len(svm.model_.support):,} vectors")
    return ", ".join([type(svm).__name__, f"{literal(getattr(name, '__name__', name))} kernel", *settings])
