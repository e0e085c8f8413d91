"""gpusvm and its peers, and how each is set up to do its best."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import model_selection

from . import OURS, Record
from .workloads import Workload

REFERENCE = "sklearn"


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # holds SVC and SVR
    options: Record = field(default_factory=dict)
    dtype: type = np.float64  # of the data that it is given, converted before the clock starts
    search_jobs: int | None = None
    emulated: bool = False

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def running(self) -> AbstractContextManager[Any]:
        return device_context(self.emulated)

    def estimator(self, model: str, **params: Any) -> Any:
        return getattr(import_module(self.module), model)(**(self.options | params))

    def build(self, workload: Workload) -> Any:
        estimator = self.estimator(workload.model, **workload.params)
        if not workload.grid:
            return estimator
        search = (import_module(self.module) if self.name == OURS else model_selection).GridSearchCV
        splitter = model_selection.KFold if workload.is_regression else model_selection.StratifiedKFold
        folds = splitter(workload.folds)
        return search(estimator, workload.grid, cv=folds, n_jobs=self.search_jobs, error_score="raise")


#: Caches are in megabytes. Only scikit-learn's solver is serial, so only its search runs fits side by side.
PEERS = {
    peer.name: peer
    for peer in (
        Contender(REFERENCE, "sklearn.svm", {"cache_size": 2000}, search_jobs=-1),
        Contender("intelex", "sklearnex.svm", {"cache_size": 2000}, np.float32),
        Contender("thundersvm", "thundersvm", {"max_mem_size": 8000}, np.float32),
        Contender("cuml", "cuml.svm", {"cache_size": 8000, "output_type": "numpy"}, np.float32),
    )
}


def ours(device: str, emulated: bool) -> Contender:
    return Contender(OURS, "gpusvm", {"device": "cuda" if emulated else device}, emulated=emulated)


def installed_peers(names: list[str]) -> list[Contender]:
    return [peer for peer in PEERS.values() if peer.name in names and find_spec(peer.package)]


def device_context(emulated: bool, checked: bool = False) -> AbstractContextManager[Any]:
    """Puts the tests' emulator behind device="cuda" if `emulated`."""
    if not emulated:
        return nullcontext()
    from tests.devices import emulated_gpu

    return emulated_gpu(checked=checked)
