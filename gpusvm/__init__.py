"""Exact kernel support vector machines on a GPU or a CPU, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import kernels
    from .backends import DeviceError, DeviceWarning
    from .estimators.classifiers import SVC, NuSVC
    from .estimators.interval_wrappers import predict_interval
    from .estimators.linear import LinearSVC, LinearSVR
    from .estimators.one_class import OneClassSVM
    from .estimators.regressors import SVR, NuSVR
    from .estimators.search.grid import GridSearchCV, RandomizedSearchCV
    from .estimators.search.validation import (
        cross_val_predict,
        cross_val_score,
        cross_validate,
        permutation_test_score,
    )
    from .files.data.tables.encoder import TableEncoder
    from .files.models.model_file import load, save
    from .tuning.estimator import AutoSVM

# Each name's module is imported on first use, so that `gpusvm --help` does not wait for scikit-learn.
_MODULES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "OneClassSVM": "estimators.one_class",
    "GridSearchCV": "estimators.search.grid",
    "RandomizedSearchCV": "estimators.search.grid",
    "cross_val_predict": "estimators.search.validation",
    "cross_val_score": "estimators.search.validation",
    "cross_validate": "estimators.search.validation",
    "permutation_test_score": "estimators.search.validation",
    "AutoSVM": "tuning.estimator",
    "TableEncoder": "files.data.tables.encoder",
    "predict_interval": "estimators.interval_wrappers",
    "save": "files.models.model_file",
    "load": "files.models.model_file",
    "DeviceError": "backends",
    "DeviceWarning": "backends",
}

__all__ = [
    "SVC",
    "SVR",
    "AutoSVM",
    "DeviceError",
    "DeviceWarning",
    "GridSearchCV",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "RandomizedSearchCV",
    "TableEncoder",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "kernels",
    "load",
    "permutation_test_score",
    "predict_interval",
    "save",
]


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return import_module(".kernels", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'gpusvm' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
