"""Small fits on each of the CUDA back end's main paths: a program for a sanitizer to watch."""

import sys
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

import gpusvm
from gpusvm.backends import open_backend
from gpusvm.backends.cuda import products, runtime, sources
from gpusvm.backends.cuda.device_matrix import DeviceMatrix
from gpusvm.backends.cuda.launch import Call
from gpusvm.backends.linear_stages import LENGTHS, LINEAR_JOB, Variables
from gpusvm.solver import overriding
from tests.devices import ForeignArray

from . import Record, optimality
from .contenders import device_context
from .workloads import clusters


def _is_right(model: str, X: Any, y: np.ndarray, params: Record) -> bool:
    fitted = getattr(gpusvm, model)(device="cuda", **params).fit(X, y)
    found = optimality.recompute(model, params, X, y, fitted.support_, fitted.dual_coef_)
    return found.violation <= 2 * fitted.tol and np.isfinite(fitted.predict(X)).all()


def _scatters(count: int) -> bool:
    """A fit scatters and gathers only for a row cache or for blocks, which no problem of this size needs."""
    backend, values = open_backend("cuda"), np.arange(count, dtype=np.int32)
    destination = backend.empty(count, np.int32)
    backend.scatter(destination, values[::-1].copy(), values)
    gathered = backend.gather(
        backend.upload(values / 1), backend.read(destination), backend.empty(count, float)
    )
    return np.array_equal(backend.read(gathered), values[::-1])


def _reads_in_place(X: np.ndarray) -> bool:
    return np.allclose(DeviceMatrix(ForeignArray(X)).row_moments, (X.mean(axis=1), X.var(axis=1)))


def _linear_stages_agree(X: Any) -> bool:
    """With the CPU's. A fit would take only some of them, by its shape."""
    count, width, results = X.shape[0], X.shape[1] + 1, []
    jobs, rows = np.zeros(1, LINEAR_JOB), np.arange(600, dtype=np.int32) % count
    jobs[["last", "zone", "width", "visits", "strength"]] = len(rows), 4, 4, 1, 1
    bounds = np.where(rows % 2, 1.0, -1.0)
    for backend in open_backend("cpu"), open_backend("cuda"):
        stages, points = backend.linear, backend.load(X, None, 1 << 30)[0]
        state = [backend.upload(array) for array in (rows, bounds, -bounds, *np.zeros((4, len(rows))))]
        variables = Variables(*state, 1, False)
        found = [stages.losses(variables, jobs), stages.sums(points, variables, jobs, variables.beta)]
        found.append(np.tril(stages.squares(points, variables, jobs, variables.curvature)))
        stages.products(points, variables, jobs, np.ones((1, width)), variables.changes)
        found.append(stages.slopes(variables, jobs, np.linspace(0, 1, LENGTHS)[None]))
        results.append([*found, stages.descend(points, variables, jobs, np.zeros((1, width)))])
    return all(map(np.allclose, *results))


def exercise(rows: int) -> list[str]:
    """The cases that went wrong."""
    narrow, wide = clusters(rows, 5), clusters(rows // 2, 300, 3)
    cases = {
        "narrow": ("SVC", narrow.X, narrow.y, {}),
        "wide": ("SVC", wide.X, wide.y, {}),
        "sparse": ("SVC", sparse.csr_array(wide.X * (wide.X > 2)), wide.y > 0, {}),
        "linear": ("SVC", narrow.X, narrow.y, {"kernel": "linear", "C": 0.01}),
        "regression": ("SVR", narrow.X[: rows // 2], narrow.X[: rows // 2, 0], {"C": 0.1}),
    }
    right = {name: _is_right(*case) for name, case in cases.items()}
    for storage in ("none", "gram"):
        with mock.patch.multiple(products, LEAST_SIDE=2, LEAST_WORK=0), overriding(storage=storage):
            right[f"cuBLAS with storage {storage}"] = _is_right(*cases["wide"])
    right |= {"scatter": _scatters(rows), "device input": _reads_in_place(wide.X[:, ::2])}
    for name, X in ("dense", narrow.X), ("sparse", sparse.csr_array(wide.X[:, :70] * (wide.X[:, :70] > 1))):
        right[f"{name} linear stages"] = _linear_stages_agree(X)
    return [name for name in right if not right[name]]


def main() -> None:
    emulated = "--emulator" in sys.argv
    launched, launch = set(), Call.launch

    def noted_launch(call: Call, *arguments: Any) -> None:
        launched.add(call.name)
        launch(call, *arguments)

    with (
        device_context(emulated, checked=True),
        mock.patch.object(runtime, "_POOLED_BYTES", 0),  # an overrun within a pool would go unseen
        mock.patch.object(Call, "launch", noted_launch),
    ):
        wrong = exercise(40 if emulated else 1500)
    if wrong:
        sys.exit(f"Wrong results: {', '.join(wrong)}")
    if unwatched := sorted(set(sources.kernels()) - launched):
        sys.exit(f"Kernels not launched: {', '.join(unwatched)}")
    print(f"All {len(launched)} kernels launched")


if __name__ == "__main__":
    main()
