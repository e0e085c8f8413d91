"""Targets: labels from different files made comparable, and what numbers say of their kind."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpusvm.files.data.schema import LabelKind, label_kind
from gpusvm.files.errors import FileError, listed, quoted, require_memory

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_MOST_NUMBERED_CLASSES = 256  # the estimators take any more only as text, unless they are numbered in a run
_ROUNDING = 1e-14  # what float64 arithmetic leaves between equal targets, relative to their size


def whole_as_integers(values: np.ndarray) -> np.ndarray:
    """Integers in place of floats where all are whole, for formats that cannot tell 1 from 1.0."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore"):  # NaN and what is too large then differ from their integer
        integers = values.astype(np.int64)
    return integers if np.all(integers == values) else values


def label_matrix(lists: Sequence[Sequence[float]], names: Sequence[str]) -> np.ndarray:
    """Each row's list of labels as 0 or 1 under each name. A label that has no name is left out."""
    require_memory(len(lists) * len(names), f"a matrix of {len(names):,} labels")
    matrix = np.zeros((len(lists), len(names)), np.int8)
    columns = {name: column for column, name in enumerate(names)}
    for row, labels in enumerate(lists):
        matrix[row, [columns[name] for name in map(label_name, labels) if name in columns]] = 1
    return matrix


def label_name(label: float) -> str:
    return f"{label:.17g}"


def as_kind(labels: np.ndarray, kind: LabelKind | None) -> np.ndarray:
    """The labels in the type of a model's own, so that 1 and "1" do not count as different classes."""
    if kind is None or label_kind(labels) == kind:
        return labels
    if kind == "number" and label_kind(labels) == "boolean":
        return labels.astype(np.int64)
    texts = whole_as_integers(labels).astype(str)
    if kind == "text":
        return texts
    distinct, places = np.unique(texts, return_inverse=True)
    values: list[float] = []
    for text in distinct:
        try:
            values.append(_BOOLEANS[text.lower().strip(" .")] if kind == "boolean" else float(text))
        except (KeyError, ValueError):
            raise FileError(
                f"the label {quoted(text)} is not a {kind}, as the model needs; check --target"
            ) from None
    return whole_as_integers(np.array(values))[places]


@lru_cache(maxsize=1 << 14, typed=True)
def _spelling_key(label: object) -> str | float:
    """Equal for labels that differ in case, spaces or full stops, or in how a number is written."""
    text = re.sub(r"\s|\.(?!\d)", "", str(label)).casefold()
    return float(text) if re.fullmatch(r"[-+]?\d{1,9}(\.\d+)?", text) else text


def find_label(label: object, known: Sequence[Any]) -> Any:
    """The one of `known` that `label` spells, exactly or else nearly. None if there are none or several."""
    if label in known:
        return label
    key = _spelling_key(label)
    matches = [other for other in known if str(other) == str(label)]
    matches = matches or [other for other in known if _spelling_key(other) == key]
    return matches[0] if len(matches) == 1 else None


def looks_like_quantity(counts: np.ndarray) -> bool:
    """From the rows of each whole number in rising order: many have one row, or they form a histogram.

    Neighbouring prices or counts are about equally common, with thin tails. Neighbouring classes are not.
    """
    if np.sum(counts == 1) > max(4, len(counts) / 10):
        return True
    if len(counts) <= 20 or counts.max() < 10 * counts.min():
        return False
    sizes = np.log(counts)
    return bool(np.mean(np.diff(sizes) ** 2) < sizes.var() / 2)  # a ratio of 2 is usual in random order


def target_spread(y: Any, weights: np.ndarray | None = None) -> float:
    """The root mean square distance from the median, with the farthest tenth pulled in as possible outliers.

    It is positive, and proportional to the targets. Of several columns, the widest counts.
    """
    if y.ndim == 2:
        return max(target_spread(column, weights) for column in y.T)
    y, weights = y.astype(np.float64), np.ones(len(y)) if weights is None else weights.astype(np.float64)
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    distances = np.abs(y - median)
    apart = (distances > _ROUNDING * abs(median)) & (weights > 0)  # most targets may be the median itself
    if not apart.any():
        return float(abs(median)) or 1.0
    limit = np.quantile(distances[apart], 0.9, weights=weights[apart], method="inverted_cdf")
    return float(limit * np.sqrt(np.average((distances.clip(max=limit) / limit) ** 2, weights=weights)))


def as_classes(y: np.ndarray, target: str, is_stated: bool, counts: np.ndarray | None = None) -> np.ndarray:
    """The labels as the estimators take them. Unless `is_stated`, what looks like a quantity is refused.

    With the `counts` of their rows, they are distinct and sorted already.
    """
    values, counts = np.unique(y, return_counts=True) if counts is None else (y, counts)
    if len(values) == 1:
        raise ValueError(
            f"{target} has only one class, {quoted(y[0])}; "
            "add rows of another, check --target, or use --estimator one-class"
        )
    has_fractions = y.dtype.kind == "f" and (values != np.rint(values)).any()
    is_many = len(values) > _MOST_NUMBERED_CLASSES
    if is_stated:
        return as_kind(y, "text") if has_fractions or is_many else y
    if has_fractions or (label_kind(y) == "number" and looks_like_quantity(counts)):
        raise ValueError(
            f"{target} looks like regression, with {len(values):,} different numbers from {values[0]:g} to "
            f"{values[-1]:g}; use --estimator svr or another --target, or give --classes if they are classes"
        )
    if is_many and np.mean(counts == 1) > 0.5:
        raise ValueError(
            f"{target} has {len(values):,} different values, such as {quoted(y[0])}, most in one row only; "
            "check --target, write plain numbers for --estimator svr, or give --classes if they are classes"
        )
    return y


def as_inliers(y: np.ndarray | None, outlier: str | None) -> np.ndarray:
    """Labels for scoring a one-class model: -1 where they are `outlier`, and 1 elsewhere."""
    if y is None or y.ndim == 2:
        raise ValueError("scoring a one-class model needs a label for each row; name them with --target")
    labels = np.unique(y).tolist()
    if outlier is None:
        signs = {label: find_label(label, [-1, 1]) for label in labels}
        if None in signs.values():
            raise ValueError(
                f"the labels are {listed(labels)}, not 1 for inliers and -1 for outliers; "
                "say which marks an outlier with --outlier LABEL"
            )
        return np.array([signs[label] for label in y.tolist()])
    if (label := find_label(outlier, labels)) is None:
        raise ValueError(f"--outlier names {quoted(outlier)}, but the labels are {listed(labels)}")
    return np.where(y == label, -1, 1)
