"""One contender on one workload."""

import warnings
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
from scipy import sparse

from . import OURS, Record
from .contenders import Contender
from .timing import median_seconds
from .workloads import Data, Workload


def _svm(model: Any) -> Any:
    return getattr(model, "best_estimator_", model)


def _bits(model: Any) -> list[bytes]:
    svm, scores = _svm(model), getattr(model, "cv_results_", {}).get("mean_test_score", np.zeros(0))
    dual = svm.dual_coef_.toarray() if sparse.issparse(svm.dual_coef_) else svm.dual_coef_
    return [part.tobytes() for part in (svm.support_, dual, svm.intercept_, scores)]


def _solution(svm: Any, dtype: type) -> tuple[np.ndarray, Any] | None:
    try:
        return np.asarray(svm.support_, np.intp), svm.dual_coef_.astype(dtype)
    except (AttributeError, TypeError, ValueError):  # cuML's multi-class models do not show theirs
        return None


def _work(svm: Any, X: Any, seconds: float) -> Record:
    summaries = svm.model_.summaries
    values = float(summaries["kernel_values"].sum())  # those read from a cache included
    return {
        "rounds": int(summaries["rounds"].max()),
        "steps": int(summaries["steps"].sum()),
        "longest_steps": int(summaries["steps"].max()),
        "values_over_floor": values / (X.shape[0] * max(len(svm.support_), 1)),
        "flops": 2 * values * (X.size / X.shape[0]) / seconds,  # a sparse matrix's size counts its non-zeros
    }


def _step_microseconds(record: Record) -> float:
    """A GPU runs its problems side by side. The CPU's `descend` includes the working set's Gram matrix."""
    if record["device"] == "cpu":
        return 1e6 * record["stages"].get("descend", 0) / max(record["steps"], 1)
    return 1e6 * record["kernels"].get("smo", 0) / max(record["longest_steps"], 1)


def _warm_up_peer(peer: Contender, workload: Workload, data: Data) -> None:
    rows = np.arange(0, len(data.y), max(len(data.y) // 200, 1))
    labels = np.arange(len(rows)) % 2  # the real ones might all be the same
    peer.build(replace(workload, grid=None)).fit(data.X[rows], labels).predict(data.X[rows])


def measure(contender: Contender, workload: Workload, data: Data, repeats: int, by_stage: bool) -> Record:
    """Warm times, with the "predictions" and the "solution" for the caller to judge."""
    warnings.simplefilter("ignore", FutureWarning)
    data = data.with_features(lambda X: X.astype(contender.dtype, copy=False))

    def fit() -> Any:
        # Threads leave no process behind after a time-out, and LIBSVM releases the GIL.
        with joblib.parallel_config(backend="threading" if contender.search_jobs else "loky"):
            model = contender.build(workload)
            model.fit(data.X, data.y)
        return model

    with contender.running():
        if contender.name == OURS:  # which loops are compiled depends on the size of the data
            first = fit()
            first.predict(data.X_test)
        else:
            _warm_up_peer(contender, workload, data)
        record: Record = {}
        record["fit"], model = median_seconds(fit, repeats)
        record["predict"], record["predictions"] = median_seconds(lambda: model.predict(data.X_test), repeats)
        svm = _svm(model)
        record |= {"solution": _solution(svm, contender.dtype), "best": getattr(model, "best_params_", {})}
        if contender.name != OURS:
            return record

        record |= {"device": svm.device_, "same_bits": _bits(first) == _bits(model)}
        if by_stage:
            from .stages import time_stages

            record |= time_stages(fit, svm.device_)
        if not workload.grid:  # a search keeps the counts of its last fit only
            record |= _work(svm, data.X, record["fit"])
            if by_stage:
                record["step_microseconds"] = _step_microseconds(record)
        return record
