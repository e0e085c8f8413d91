"""Small problems, and scikit-learn's own answers for them."""

import numpy as np
from sklearn import svm as libsvm
from sklearn.base import clone
from sklearn.pipeline import Pipeline

#: Tight enough that both solvers put every row on the same side.
TOL = 1e-6
SCORE_ERROR = 0.002


def blobs(rows=120, classes=2, width=4, seed=0):
    """Overlapping classes of unequal size, with features of unequal scale."""
    random = np.random.default_rng(seed)
    shares = np.arange(2.0, classes + 2)
    y = random.choice(classes, rows, p=shares / shares.sum())
    X = random.standard_normal((classes, width))[y] + random.standard_normal((rows, width))
    return X * np.linspace(0.5, 3, width), y


def curve(rows=90):
    X, _ = blobs(rows)
    return X, np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.1 * np.random.default_rng(1).standard_normal(rows)


def twin(estimator):
    """The same estimator or pipeline over scikit-learn's SVM."""
    if isinstance(estimator, Pipeline):
        name, svm = estimator.steps[-1]
        return Pipeline([*clone(estimator).steps[:-1], (name, twin(svm))])
    theirs = getattr(libsvm, type(estimator).__name__)()
    return theirs.set_params(
        **{key: getattr(estimator, key) for key in theirs.get_params() if key != "probability"}
    )


def assert_same_scores(ours, theirs, error=SCORE_ERROR):
    """Two tables of results have the same columns, but for our flag, and the same scores."""
    assert ours.keys() - {"converged"} == theirs.keys() - {"converged"}
    columns = [key for key in theirs if ("test_" in key or "train_" in key) and not key.startswith("rank")]
    assert columns
    for key in columns:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=error, err_msg=key)
