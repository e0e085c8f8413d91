"""What the solver's tests share."""

import tracemalloc

import numpy as np
from scipy import sparse

import gpusvm

KINDS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
KERNELS = ["rbf", "linear", "poly", "laplace", "cosine", "tanimoto"]


def build(kind, **parameters):
    return getattr(gpusvm, kind)(**parameters)


def values(model, X):
    return model.predict(X) if type(model).__name__.endswith("R") else model.decision_function(X)


def bits(model, X):
    coefficients = model.model_.expansion.coefficients.data
    return [part.tobytes() for part in (model.support_, coefficients, model.intercept_, values(model, X))]


def clusters(rows, features, classes, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return spread * random.standard_normal((classes, features))[y] + random.standard_normal(
        (rows, features)
    ), y


def padded(X, columns=3000):
    """X as CSR that is too empty to be made dense."""
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), columns))], format="csr")


def spy(monkeypatch, owner, name):
    """Returns the list to which the arguments of each call are added."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


def traced_peak(call):
    """The call's result, and the most host memory that it held."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
