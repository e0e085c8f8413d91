"""What the stages of an automatic fit share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sklearn.pipeline import Pipeline

from ..estimators.progress import ShowStatus
from ..files.data.dataset import Dataset
from ..files.models.input_schema import SVM_STEP
from ..sklearn_compat import metric_takes_weights
from ..solver import Batch, Deadline, Settings, Solution, TrainingData, overrides, overriding, solver_for
from .goal import Goal
from .setting import Setting


@dataclass(frozen=True)
class Job:
    goal: Goal
    #: The unfitted steps before the SVM, for each of `scales`.
    steps: Callable[[str | None], list[tuple[str, Any]]]
    scales: tuple[str | None, ...]  # the likelier first
    placement: Mapping[str, Any]  # `device` and `memory_limit`, for every fit
    probability: bool = False
    seed: int = 0
    show: ShowStatus = lambda status, done=0: None

    @property
    def has_classes(self) -> bool:
        return self.goal.classes is not None

    def finished(self, setting: Setting) -> Setting:
        """With the parameters that change no ranking, and so take no part in a search."""
        setting = replace(setting, probability=self.probability or None, random_state=self.seed or None)
        if self.goal.classes is None or not self.goal.decision_metric:
            return setting
        return replace(setting, threshold=self.goal.decision_metric, pos_label=self.goal.classes.tolist()[-1])

    def prepared(self, data: Dataset, scale: str | None) -> Dataset:
        """The rows as an SVM takes them, with labels as scorers do."""
        steps, y = self.steps(scale), self.goal.coded(data.y)  # type: ignore[arg-type]
        return replace(data, X=Pipeline(steps).fit_transform(data.X) if steps else data.X, y=y)

    def fitted(self, setting: Setting, data: Dataset, **more: Any) -> Any:
        """As `gpusvm train` would fit it. `more` are parameters for this fit only."""
        svm = setting.svm(**self.placement)
        usual = {name: getattr(svm, name) for name in more}
        svm.set_params(**more)
        if steps := self.steps(setting.scale):
            model = Pipeline([*steps, (SVM_STEP, svm)])
            model.fit(data.X, data.y, **{f"{SVM_STEP}__sample_weight": data.sample_weight})
        else:
            model = svm.fit(data.X, data.y, data.sample_weight)
        svm.set_params(**usual)
        return model


def score_weights(data: Dataset, metric: str) -> dict[str, Any]:
    """A scorer's keywords."""
    has_weights = data.sample_weight is not None and metric_takes_weights(metric)
    return {"sample_weight": data.sample_weight} if has_weights else {}


@contextmanager
def abandoned_at(deadline: Deadline) -> Iterator[None]:
    """Fits and batches raise TimeUp at the deadline. Unlike `max_time`, it changes none that ends in time."""
    usual = overrides().solver

    def solve(data: TrainingData, batch: Batch, settings: Settings) -> Solution:
        deadline.check()
        with overriding(solver=usual):
            solution = solver_for(data, batch)(data, batch, replace(settings, deadline=deadline))
        deadline.check()  # the linear solver keeps the weights that it has
        return solution

    deadline.check()
    with overriding(solver=solve):
        yield
