"""Random problems to run a stage on, and plain float64 NumPy to check it against."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from gpusvm.backends.layout import CAN_FALL, CAN_RISE, SECOND_GROUP, Evaluator
from gpusvm.kernel_functions import Function
from gpusvm.precision import ErrorBounds
from gpusvm.solver.batch import Batch, offsets_of
from gpusvm.solver.data import empty_cache
from gpusvm.solver.smo.waves import place_wave

#: Of one kernel value of size 1, on the small data of these tests.
ROUNDING = {np.float32: 3e-6, np.float64: 1e-13}


def assert_close(actual, expected, error):
    """NaN, which is what the emulator's unwritten memory holds, is close to nothing."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=error, equal_nan=False)


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def kernel_matrix(kernel, X, Z, gamma=1.0):
    X, Z = dense(X), dense(Z)
    dot, distance = X @ Z.T, cdist(X, Z)
    x, z = np.square(X).sum(axis=1)[:, None], np.square(Z).sum(axis=1)

    def value(factor):
        scale = gamma * factor.gamma
        with np.errstate(invalid="ignore"):
            return {
                Function.LINEAR: dot,
                Function.POLY: (scale * dot + factor.coef0) ** factor.degree,
                Function.SIGMOID: np.tanh(scale * dot + factor.coef0),
                Function.RBF: np.exp(-scale * distance**2),
                Function.LAPLACE: np.exp(-scale * distance),
                Function.COSINE: np.nan_to_num(dot / np.sqrt(x * z), nan=0),
                Function.TANIMOTO: np.nan_to_num(dot / (x + z - dot), nan=1),
            }[factor.function]

    return sum(weight * np.prod([*map(value, factors)], axis=0) for weight, factors in kernel.products())


def random_rows(rng, count, storage="dense"):
    """Rows of about unit length, with one all zero. The two sparse kinds take different paths in a tile."""
    width, density = {"dense": (19, 1), "sparse": (37, 0.2), "very sparse": (400, 0.008)}[storage]
    X = rng.normal(size=(count, width)) * (rng.random((count, width)) < density) / np.sqrt(width * density)
    X[count // 2] = 0
    return X if storage == "dense" else sparse.csr_array(X)


def blobs(count, width=4, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % classes
    return rng.normal(size=(count, width)) + 4 * y[:, None] / np.sqrt(width), y


def random_batch(rng, sizes, rows, groups=1):
    """Problems over `rows` data rows, with variables at either bound and between."""
    total = sum(sizes)
    limit = rng.choice([-1, 1], total) * rng.uniform(0.5, 2, total)
    return Batch(
        offsets=offsets_of(np.array(sizes)),
        sizes=np.array(sizes, np.int32),
        gamma=rng.uniform(0.5, 1, len(sizes)),
        rows=rng.integers(rows, size=total, dtype=np.int32),
        linear=rng.normal(size=total),
        lower=np.minimum(limit, 0),
        upper=np.maximum(limit, 0),
        start=limit * rng.uniform(-1, 2, total).clip(0, 1),
        second_group=rng.integers(groups, size=total).astype(bool),
        groups=groups,
    )


def span(batch, problem):
    return np.arange(batch.offsets[problem], batch.offsets[problem + 1])


def bounds_of(batch):
    """Made-up bounds that differ from variable to variable."""
    return ErrorBounds(1 + batch.rows / 50, 0.01 * (batch.rows % 7))


def placed(backend, batch, capacity=128):
    return place_wave(backend, batch, batch.start, capacity, bounds_of(batch))


def points_of(backend, X, dtype):
    points, _ = backend.load(X, None, 1 << 30)
    return backend.narrow(points) if dtype == np.float32 else points


def evaluator_of(backend, X, kernel, dtype, near=0.0):
    return Evaluator(points_of(backend, X, dtype), kernel.formula(backend, near), empty_cache(backend))


def tune(backend, **sizes):
    if backend.name != "cpu":
        backend.tuning = replace(backend.tuning, **sizes)


def edit(backend, array, index, values):
    """array[index] = values, on the device."""
    copy = backend.read(array)
    copy[index] = values
    backend.write(array, copy)


def flags_of(batch, beta):
    return (
        (beta < batch.upper) * CAN_RISE | (beta > batch.lower) * CAN_FALL | batch.second_group * SECOND_GROUP
    )


def sides(batch, beta, variables, group):
    """Which of a group's variables can rise, and which can fall."""
    own = variables[batch.second_group[variables] == group]
    return own[beta[own] < batch.upper[own]], own[beta[own] > batch.lower[own]]


def extremes(batch, beta, gradient, variables):
    """Each group's low and each group's high."""
    groups = [sides(batch, beta, variables, group) for group in range(batch.groups)]
    low = [gradient[risers].min(initial=np.inf) for risers, _ in groups]
    return np.array(low), np.array([gradient[fallers].max(initial=-np.inf) for _, fallers in groups])
