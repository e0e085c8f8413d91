"""One candidate model."""

from dataclasses import dataclass
from typing import Any

from ..estimators.classifiers import SVC
from ..estimators.linear import LinearSVC, LinearSVR
from ..estimators.regressors import SVR

_CLASSES = {"svc": SVC, "svr": SVR, "linear-svc": LinearSVC, "linear-svr": LinearSVR}


@dataclass(frozen=True)
class Setting:
    """The first two are as `gpusvm train` names them. The rest are parameters, with None for the default."""

    estimator: str
    scale: str | None
    C: float | None = None
    gamma: float | None = None
    epsilon: float | None = None
    tol: float | None = None
    loss: str | None = None
    intercept_scaling: float | None = None
    multiclass: str | None = None
    class_weight: str | None = None
    max_vectors: int | None = None
    probability: bool | None = None
    threshold: str | float | None = None
    pos_label: Any = None
    random_state: int | None = None

    @property
    def is_linear(self) -> bool:
        return self.estimator.startswith("linear")

    @property
    def parameters(self) -> dict[str, Any]:
        values = vars(self).items()
        return {name: value for name, value in values if value is not None and name not in _NO_PARAMETERS}

    def svm(self, **more: Any) -> Any:
        return _CLASSES[self.estimator](**self.parameters, **more)

    def __str__(self) -> str:
        shown = {name: value for name, value in self.parameters.items() if name not in _NOT_SEARCHED}
        words = [
            f"{name} {value if isinstance(value, str) else f'{value:g}'}" for name, value in shown.items()
        ]
        return ", ".join(["linear" if self.is_linear else "RBF", *words, f"scale {self.scale or 'none'}"])


_NO_PARAMETERS = ("estimator", "scale")
_NOT_SEARCHED = ("tol", "loss", "intercept_scaling")
