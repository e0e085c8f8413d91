"""The scikit-learn API. An estimator states its tasks and its formulation; the solver does the rest."""

from typing import Any

from .classifiers import SVC, NuSVC
from .linear import LinearSVC, LinearSVR
from .one_class import OneClassSVM
from .regressors import SVR, NuSVR

#: By the names that model files use.
ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)
}
