"""Small data sets, and a spy on the solver."""

import numpy as np
from sklearn.datasets import make_blobs

#: Two fits of one problem at this tol agree to `CLOSE`. LIBSVM's float32 kernel values set that bound.
TIGHT, CLOSE = 1e-7, 2e-5


def blobs(classes, rows=60, features=3, spread=3.0, seed=0):
    """Overlapping classes of about unit scale, and further rows to predict."""
    X, y = make_blobs(2 * rows, features, centers=classes, cluster_std=spread, random_state=seed)
    return X[:rows] / 5, y[:rows], X[rows:] / 5


def weights_for(y):
    return np.random.default_rng(0).uniform(0.5, 2, len(y))
