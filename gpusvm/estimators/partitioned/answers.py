"""Predictions and scores for Dask input, made where its partitions are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import base
from sklearn.metrics import accuracy_score

from ..targets import checked_targets, host_array, row_weights
from ..workers import dask_ranks, work_in_task
from . import blocks


def _ranks() -> Any:
    return dask_ranks(client) if (client := blocks.active_client()) else {}


def _shared(value: Any) -> Any:
    """As one entry of the graph, which Dask does not look into."""
    from dask import delayed

    return delayed(partial(lambda held: held, value), name="model")()


def _in_partition(shared: tuple[Any, ...], number: int, X: Any, *others: Any) -> Any:
    ranks, work = shared
    try:
        return work_in_task(ranks, work, blocks.plain_block(X), others)
    except blocks.Misaligned:
        raise
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _answer(ask: Callable[[Any], np.ndarray], no_rows: np.ndarray, X: Any, _: Any) -> np.ndarray:
    return ask(X) if X.shape[0] else no_rows


def lazy_answers(ask: Callable[[Any], np.ndarray], X: Any, example: np.ndarray) -> Any:
    """A Dask array of `ask` on each partition of X. `example` is its answer for any rows."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    shared = _shared((_ranks(), partial(_answer, ask, example[:0])))
    rows, name = blocks.row_blocks(X), f"predict-{shared.key}"
    columns = (0,) * (example.ndim - 1)
    layer: dict[Any, Any] = {
        (name, number, *columns): (_in_partition, shared.key, (partial(int, number),), block.key)
        for number, block in enumerate(rows)
    }
    graph = HighLevelGraph.from_collections(name, layer, [shared, *rows])
    lengths = blocks.known_lengths(X) or (np.nan,) * len(rows)
    return da.Array(graph, name, (lengths, *zip(example.shape[1:])), meta=example[:0])


def _sums(summarise: Callable[..., Any], svm: Any, X: Any, others: tuple[Any, Any]) -> Any:
    y, sample_weight = map(blocks.plain_block, others)
    blocks.require_aligned(X, y, sample_weight)
    if not (count := X.shape[0]):
        return None
    weights = np.ones(count) if sample_weight is None else row_weights(sample_weight, count)
    return summarise(host_array(y), svm.predict(X), weights) if weights.any() else None


def _by_partition(summarise: Callable[..., Any], svm: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Each field of `summarise(y, predictions, weights)`, for the partitions that have weight."""
    from dask import delayed

    shared = _shared((_ranks(), partial(_sums, summarise, svm)))

    def use(aligned: list[tuple[Any, ...]]) -> list[Any]:
        tasks = [delayed(_in_partition)(shared, number, *some) for number, some in enumerate(aligned)]
        return [sums for sums in blocks.computed(tasks) if sums is not None]

    if not (sums := blocks.with_aligned(use, X, y, sample_weight)):
        raise ValueError("X has no rows with a positive weight. Give it at least one.")
    return list(map(np.array, zip(*sums, strict=True)))


def _accuracy(y: Any, predicted: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    return weights.sum(), accuracy_score(y, predicted, sample_weight=weights)


def _squares(y: Any, predicted: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
    y, predicted = checked_targets(y, len(weights)), predicted.reshape(len(weights), -1)
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {predicted.shape[1]}.")
    means = y[0] + weights @ (y - y[0]) / weights.sum()  # so that a constant has no spread at all
    return weights.sum(), means, weights @ (y - means) ** 2, weights @ (y - predicted) ** 2


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        if not blocks.is_dask(X):
            return super().score(X, y, sample_weight)
        weights, accuracies = _by_partition(_accuracy, self, X, y, sample_weight)
        return float(np.average(accuracies, weights=weights))


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        if not blocks.is_dask(X):
            return super().score(X, y, sample_weight)
        weights, means, spreads, errors = _by_partition(_squares, self, X, y, sample_weight)
        means = means - means[0]
        spread = spreads.sum(axis=0) + weights @ (means - weights @ means / weights.sum()) ** 2
        error = errors.sum(axis=0)
        # As in scikit-learn, a constant target scores 1 if it is met, and otherwise 0.
        return float(np.mean(1 - np.divide(error, spread, out=1.0 * (error > 0), where=spread > 0)))
