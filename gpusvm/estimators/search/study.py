"""What a search asks for: candidates, splits of the rows, and how to evaluate a fitted candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator

from ...sklearn_compat import params_for_rows, split_rows
from ..base import BaseSVM
from .evaluators import Predicting, Result, Scoring
from .splits import Split
from .wrappers import final_estimator


class Candidate(NamedTuple):
    estimator: Any  # unfitted, with `parameters` set
    parameters: Mapping[str, Any]


class Trial(NamedTuple):
    """One candidate, by its number, to be trained and evaluated on one split."""

    candidate: int
    split: Split


TrialResults = Iterator[tuple[Trial, Result]]


class Unbatched(NamedTuple):
    """Trials that are left to their estimators' own `fit`."""

    trials: list[Trial]
    reason: str  # to follow "because" in a warning; empty where no speed is lost
    #: What their batch raised. Bad data or parameters make one of them fail too; if not, it is raised again.
    error: ValueError | None = None


@dataclass(frozen=True)
class Study:
    """All that a search's trials share."""

    candidates: Sequence[Candidate]
    X: Any
    fit_params: Mapping[str, Any]
    evaluator: Scoring | Predicting

    def estimator_of(self, trial: Trial) -> Any:
        return self.candidates[trial.candidate].estimator

    def svm_of(self, trial: Trial) -> BaseSVM:
        return final_estimator(self.estimator_of(trial))

    def evaluate(self, estimator: Any, split: Split) -> Result:
        """The result of a whole fitted estimator, which is given rows of the search's own X."""
        sides = self.evaluator.rows(split)
        inputs = [split_rows(estimator, self.X, None, rows, split.train)[0] for rows in sides]
        return self.evaluator.evaluate(estimator, inputs, split)

    def fit_params_for(self, split: Split) -> dict[str, Any]:
        return params_for_rows(self.X, self.fit_params, split.train) if self.fit_params else {}


def svms_within(value: Any) -> Iterator[BaseSVM]:
    """Our estimators anywhere in a fitted or unfitted estimator, a grid or a list of those."""
    if isinstance(value, BaseSVM):
        yield value
    elif isinstance(value, BaseEstimator) or "estimator" in getattr(value, "__dict__", ()):
        # The second kind is how CalibratedClassifierCV holds what it has fitted.
        yield from svms_within(vars(value))
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from svms_within(member)
