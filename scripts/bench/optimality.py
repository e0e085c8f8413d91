"""How good a fitted model is, recomputed in float64 from its public attributes. Uses no gpusvm code."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import threadpool_limits

OBJECTIVE_PAIRS = 45
_TILE_VALUES = 1 << 18

#: Takes rows and weights, and returns K(rows, support vectors) @ weights.
KernelProduct = Callable[[Any, np.ndarray], np.ndarray]


class Optimality(NamedTuple):
    violation: float  # the worst over all class pairs
    objective: float  # the dual as a minimum, summed over the first OBJECTIVE_PAIRS pairs


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _squared_norms(X: Any) -> np.ndarray:
    return np.asarray((X.multiply(X) if sparse.issparse(X) else X * X).sum(axis=1)).ravel()


def _gamma(X: Any, setting: str | float) -> float:
    if setting == "scale":
        variance = _squared_norms(X).mean() / X.shape[1] - X.mean() ** 2
        return 1 / (X.shape[1] * variance)
    return 1 / X.shape[1] if setting == "auto" else float(setting)


def _kernel_product(vectors: Any, gamma: float, params: dict[str, Any]) -> KernelProduct:
    kernel, coef0 = params.get("kernel", "rbf"), params.get("coef0", 0.0)
    columns = vectors.T.tocsr() if sparse.issparse(vectors) else np.ascontiguousarray(vectors.T)
    scaled_norms = gamma * _squared_norms(vectors)

    def values(rows: Any) -> np.ndarray:
        if kernel == "rbf":
            exponents = _dense((2 * gamma * rows) @ columns)
            exponents -= scaled_norms
            exponents -= gamma * _squared_norms(rows)[:, None]
            return np.exp(exponents, out=exponents)
        dots = _dense(rows @ columns)
        if kernel == "poly":
            return (gamma * dots + coef0) ** params.get("degree", 3)
        return np.tanh(gamma * dots + coef0) if kernel == "sigmoid" else dots

    def product(rows: Any, weights: np.ndarray) -> np.ndarray:
        step = max(_TILE_VALUES // max(vectors.shape[0], 1), 64)
        with ThreadPoolExecutor(cpu_count()) as pool:
            tiles = pool.map(lambda i: values(rows[i : i + step]) @ weights, range(0, rows.shape[0], step))
            return np.concatenate(list(tiles))

    return product


def _judge(
    beta: np.ndarray, sums: np.ndarray, y: np.ndarray, box: tuple[Any, Any], slack: float, epsilon: float = 0
) -> Optimality:
    """Minimising ½βᵀKβ − yᵀβ + ε‖β‖₁ within the box and with Σβ = 0, where `sums` is Kβ."""
    low, high = box
    falling = (sums - y + np.where(beta > slack, epsilon, -epsilon))[beta > low + slack]
    rising = (sums - y + np.where(beta < -slack, -epsilon, epsilon))[beta < high - slack]
    total = np.abs(beta).sum()
    faults = [
        falling.max(initial=-np.inf) - rising.min(initial=np.inf),
        np.max(np.maximum(beta - high, low - beta) / (high - low)),  # infeasibility counts too, as a share
        abs(beta.sum()) / (total or 1),
    ]
    return Optimality(float(np.max(faults)), float(beta @ (sums / 2 - y) + epsilon * total))


def _judge_pairs(
    X: Any,
    y: np.ndarray,
    support: np.ndarray,
    dual: np.ndarray,
    product: KernelProduct,
    C: float,
    slack: float,
) -> Optimality:
    classes, labels = np.unique(y, return_inverse=True)
    vector_labels, count = labels[support], len(classes)
    # dual_coef_ has a row for each class but a vector's own. Here, β is positive on a pair's first class.
    against = np.zeros((len(support), count))
    against[np.arange(count) != vector_labels[:, None]] = (-dual if count == 2 else dual).T.ravel()
    betas, sums = [], []  # for each class: its rows x the other class of the pair
    for own in range(count):
        rows, is_own = np.flatnonzero(labels == own), vector_labels == own
        weights = np.where(is_own[:, None], against, 0)
        weights[np.arange(len(support)), vector_labels] = against[:, own]
        sums.append(product(X[rows], weights))
        betas.append(np.zeros((len(rows), count)))
        betas[own][np.searchsorted(rows, support[is_own])] = against[is_own]

    pairs = []
    for first, second in combinations(range(count), 2):
        beta, pair_sums = (np.r_[part[first][:, second], part[second][:, first]] for part in (betas, sums))
        signs = np.repeat([1.0, -1.0], [len(betas[first]), len(betas[second])])
        box = (np.minimum(C * signs, 0), np.maximum(C * signs, 0))
        pairs.append(_judge(beta, pair_sums, signs, box, slack))
    violations, objectives = np.transpose(pairs)
    return Optimality(float(violations.max()), float(objectives[:OBJECTIVE_PAIRS].sum()))


def can_recompute(model: str, params: dict[str, Any]) -> bool:
    known_kernel = params.get("kernel", "rbf") in ("rbf", "poly", "sigmoid", "linear")
    return model in ("SVC", "SVR") and known_kernel and "class_weight" not in params


def recompute(
    model: str, params: dict[str, Any], X: Any, y: np.ndarray, support: np.ndarray, dual_coef: Any
) -> Optimality:
    """Judge `support_` and `dual_coef_`, in scikit-learn's layout, as a solution for X, y and `params`."""
    dual, C = _dense(dual_coef), params.get("C", 1.0)
    slack = 4 * float(np.finfo(dual.dtype).eps) * C  # this near to a bound is on it
    dual, gamma = dual.astype(np.float64), _gamma(X, params.get("gamma", "scale"))
    if params.get("kernel", "rbf") == "rbf" and not sparse.issparse(X):
        X = X - X.mean(axis=0)  # distances come from norms, which an offset would swamp
    product = _kernel_product(X[support], gamma, params)
    with threadpool_limits(1):
        if model == "SVC":
            return _judge_pairs(X, y, support, dual, product, C, slack)
        beta = np.zeros(len(y))
        beta[support] = dual[0]
        return _judge(beta, product(X, dual[0]), y, (-C, C), slack, params.get("epsilon", 0.1))
