"""The linear estimators beside LIBLINEAR, and `max_vectors` beside Nyström's features with LIBLINEAR."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

from . import OURS, Record
from .contenders import Contender
from .isolation import isolated
from .memory import measured
from .timing import median_seconds
from .workloads import Data, Workload

_PUBLISHED = ("a9a", "ijcnn1", "covtype", "letter", "fashion-20k", "cadata", "w8a", "sector")
_LOSSES = {"SVC": "hinge", "SVR": "epsilon_insensitive"}
# gpusvm aims at a gap of this share of the objective.
_OBJECTIVE_SLACK = 1e-6


@dataclass(frozen=True)
class Job:
    workload: Workload  # with gpusvm's estimator
    peer: Any = None  # an unfitted one
    is_in_mean: bool = False


def _noisy(rows: int) -> Data:
    """20 features, and a tenth of the labels wrong."""
    X, y = datasets.make_classification(rows + 100_000, 20, n_informative=10, flip_y=0.2, random_state=0)
    X /= X.std(axis=0)
    X = np.ascontiguousarray(X)
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def jobs(workloads: list[Workload], large: bool) -> Iterator[Job]:
    chosen = [each for each in workloads if each.name in _PUBLISHED] or [w for w in workloads if not w.grid]
    for workload in chosen:
        model = f"Linear{workload.model}"
        for loss in _LOSSES[workload.model], f"squared_{_LOSSES[workload.model]}":
            own = replace(workload, name=f"{workload.name}, {loss}", model=model, params={"loss": loss})
            yield Job(own, getattr(svm, model)(loss=loss), is_in_mean=True)
        if workload.name == "covtype":
            own = replace(workload, name='covtype, SVC(kernel="linear")', params={"kernel": "linear"})
            yield Job(own, svm.LinearSVC(loss="hinge"))
    if large:
        for rows in 2_500_000, 10_000_000:
            for loss in "hinge", "squared_hinge":
                yield Job(
                    Workload(f"{rows:,} x 20, {loss}", partial(_noisy, rows), "LinearSVC", {"loss": loss})
                )
        params = {"gamma": 0.05, "max_vectors": 500}
        peer = make_pipeline(Nystroem(gamma=0.05, n_components=500, random_state=0), svm.LinearSVC())
        yield Job(Workload("1,000,000 x 20, max_vectors=500", partial(_noisy, 10**6), "SVC", params), peer)


def _objective(model: Any, data: Data) -> float:
    """LIBLINEAR's, from the weights alone, for C = 1."""
    values = data.X @ np.atleast_2d(model.coef_).T + model.intercept_
    if hasattr(model, "classes_"):
        positive = data.y[:, None] == model.classes_[-values.shape[1] :]
        slacks = np.maximum(1 - np.where(positive, values, -values), 0)
    else:
        slacks = np.abs(values - data.y[:, None])
    penalty = np.square(model.coef_).sum() + np.square(model.intercept_).sum()
    return float(penalty / 2 + (slacks ** (2 if model.loss.startswith("squared") else 1)).sum())


def _measure(ours: Contender, job: Job, is_peer: bool, repeats: int) -> Record:
    warnings.simplefilter("ignore", ConvergenceWarning)  # LIBLINEAR's hinge solver seldom converges
    data, model = job.workload.load(), job.peer if is_peer else ours.build(job.workload)
    with ours.running():
        record: Record = {}
        if not is_peer:  # this also loads the compiled loops
            model.fit(data.X[:: max(len(data.y) // 50_000, 1)], data.y[:: max(len(data.y) // 50_000, 1)])
            record["mb"] = measured("fit", lambda: model.fit(data.X, data.y))["fit_mb"]
            record["ending"] = model.ending_
        record["fit"] = median_seconds(lambda: model.fit(data.X, data.y), repeats)[0]
        record["score"] = model.score(data.X_test, data.y_test)
    return record | ({"objective": _objective(model, data)} if hasattr(model, "loss") else {})


def race(job: Job, ours: Contender, repeats: int, timeout: float) -> Record:
    own = isolated(timeout, _measure, ours, job, False, repeats)
    peer = isolated(timeout, _measure, ours, job, True, repeats) if job.peer else {}
    faults = [own["error"]] if "error" in own else [own["ending"]] * (own["ending"] != "converged")
    if own.get("objective", 0) > peer.get("objective", np.inf) * (1 + _OBJECTIVE_SLACK):
        faults.append("a worse objective")
    return {
        "name": job.workload.name,
        OURS: own,
        "peer": peer,
        "faults": faults,
        "is_in_mean": job.is_in_mean,
    }
