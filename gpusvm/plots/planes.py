"""The plane through the data that a boundary is drawn on, and the choice of one that shows it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score

from ..files.data.dataset import rows_per_chunk
from ..files.models.input_schema import encoder_of
from ..files.models.steps import feature_steps, svm_input, svm_of
from ..inspection.importance import column_spans

# Trying all pairs of 8 features on 500 rows takes a quarter of the predictions of the picture itself.
_CANDIDATES, _TRIAL_ROWS = 8, 500
# Fewer values than this give stripes of dots.
_FEW_VALUES = 5
# Named axes say more, so a projection must be this many times as faithful to be taken instead.
_WORTH_A_PROJECTION = 1.15


@contextmanager
def unnamed_features() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield


def prepared(model: Any, rows: np.ndarray) -> Any:
    """Features in the data's units, as the SVM takes them."""
    with unnamed_features():
        rows = svm_input(model, rows)
    return rows if sparse.issparse(rows) else np.asarray(rows)


def in_data_units(model: Any, rows: Any) -> np.ndarray:
    """The inverse of `prepared`, but with gaps filled."""
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    for step in reversed(feature_steps(model)):
        if len(rows) and not isinstance(step, SimpleImputer):
            rows = step.inverse_transform(rows)
    return np.asarray(rows)


@dataclass(frozen=True)
class Plane:
    """In the data's units. `pair` are the features along the axes, or None for a projection."""

    origin: np.ndarray
    directions: np.ndarray  # 2 x features: a place's step along each axis
    measures: np.ndarray  # 2 x features: what gives a row's place on each axis
    pair: tuple[int, int] | None = None

    @classmethod
    def at_typical_values(cls, pair: Sequence[int], typical: np.ndarray) -> Self:
        """Over two features, with the others fixed."""
        axes = np.zeros((2, len(typical)))
        axes[[0, 1], list(pair)] = 1
        return cls(typical * (1 - axes.sum(axis=0)), axes, axes, (pair[0], pair[1]))

    @classmethod
    def along_trend(cls, pair: Sequence[int], X: np.ndarray) -> Self:
        """The others follow their regression on the two. Held fixed, they would be far from most rows."""
        pair, mean = list(pair), X.mean(axis=0)
        fixed, centred = cls.at_typical_values(pair, mean), X - mean
        slopes = np.linalg.lstsq(centred[:, pair], centred)[0]
        slopes[:, pair] = np.eye(2)
        return replace(fixed, origin=mean - mean[pair] @ slopes, directions=slopes)

    def places(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.origin) @ self.measures.T

    def map(self, model: Any, places: np.ndarray, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`convert` of the decision values at those places."""
        step = rows_per_chunk(len(self.origin))
        parts = (places[first : first + step] for first in range(0, len(places), step))
        return np.concatenate(
            [_values(model, self.origin + part @ self.directions, convert) for part in parts]
        )

    def fidelity(self, model: Any, X: np.ndarray, answers: np.ndarray) -> float:
        """How well the plane at the rows' places gives their `answers`: the share alike, or else R²."""
        on_plane = self.map(model, self.places(X), _answering(model))
        return float(np.mean(on_plane == answers)) if _has_sides(model) else r2_score(answers, on_plane)


def _values(model: Any, rows: np.ndarray, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    svm = svm_of(model)
    return svm.model_.map_values(
        prepared(model, rows), convert, device=svm.device, memory_limit=svm.memory_limit
    )


def _has_sides(model: Any) -> bool:
    return not is_regressor(svm_of(model))


def _answering(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    svm = svm_of(model)
    return lambda values: svm.model_.decoder.predict(values, getattr(svm, "break_ties", False))


def answers_of(model: Any, X: np.ndarray) -> np.ndarray:
    return _values(model, X, _answering(model))


def typical_row(model: Any, X: np.ndarray) -> np.ndarray:
    """The medians, and the commonest of each column's categories, whose medians may all be 0."""
    row = np.median(X, axis=0)
    if encoder := encoder_of(model):
        for column, span in zip(encoder.schema_.columns, column_spans(encoder.schema_), strict=True):
            if column.categories:
                row[span] = np.arange(column.width) == X[:, span].sum(axis=0).argmax()
    return row


def best_plane(model: Any, X: np.ndarray, answers: np.ndarray) -> Plane:
    """The plane that gives the rows most nearly their own `answers`, with each class counting alike."""
    if X.shape[1] == 2:
        return Plane.along_trend((0, 1), X)
    trial, targets = np.arange(len(X))[:_TRIAL_ROWS], answers[:, None]
    if _has_sides(model):
        labels, places = np.unique(answers, return_inverse=True)
        share = -(-_TRIAL_ROWS // len(labels))
        trial = np.concatenate([np.resize(np.flatnonzero(places == at), share) for at in range(len(labels))])
        targets = np.eye(len(labels))[places]
    if (
        not is_classifier(svm_of(model)) or targets.shape[1] == 1
    ):  # the values vary even where the answers do not
        targets = _values(model, X, lambda values: values[:, :1])

    def fidelity(plane: Plane) -> float:
        return plane.fidelity(model, X[trial], answers[trial])

    pairs = combinations(_telling_features(X, targets), 2)
    best = max((Plane.along_trend(sorted(pair), X) for pair in pairs), key=fidelity)
    needed = fidelity(best) * _WORTH_A_PROJECTION
    if needed < 1 and (projection := _projection(model, X, targets)) and fidelity(projection) > needed:
        return projection
    return best


def _telling_features(X: np.ndarray, targets: np.ndarray) -> list[int]:
    """The most telling first. Measurements only, if there are two."""
    forest = ExtraTreesRegressor(30, max_features="sqrt", min_samples_leaf=3, random_state=0)
    spread = X.std(axis=0)
    standard = (X - X.mean(axis=0)) / np.where(spread, spread, 1)  # trees round to float32
    forest.fit(standard, targets if targets.shape[1] > 1 else targets[:, 0])
    order = np.argsort(-forest.feature_importances_, kind="stable")
    values = 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)[order]
    least = next(least for least in (_FEW_VALUES, 2, 1) if np.sum(values >= least) >= 2)
    return order[values >= least][:_CANDIDATES].tolist()


def _projection(model: Any, X: np.ndarray, targets: np.ndarray) -> Plane | None:
    """Partial least squares: the directions in which the SVM's input varies most with the targets."""
    if len(X) < 3:
        return None
    scaled = prepared(model, X)
    scaled = scaled.toarray() if sparse.issparse(scaled) else scaled
    spread = X.std(axis=0)
    gains = np.divide(
        scaled.std(axis=0), spread, out=np.ones(len(spread)), where=scaled.std(axis=0) * spread > 0
    )
    with warnings.catch_warnings(action="ignore"):  # of targets that one direction explains
        pls = PLSRegression(2, scale=False).fit(scaled, targets)
    if not np.ptp(pls.x_scores_, axis=0).all():
        return None
    return Plane(X.mean(axis=0), pls.x_loadings_.T / gains, pls.x_rotations_.T * gains)
