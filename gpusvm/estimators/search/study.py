"""What a search asks for: candidates, splits of the rows, and how to evaluate a fitted candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from ...sklearn_compat import params_for_rows, split_rows, take_rows
from ..base import BaseSVM

#: The keys that scikit-learn's result tables are built from, and "ending", which is None if the fit failed.
Result = dict[str, Any]


def rows_of(values: Any, rows: np.ndarray) -> Any:
    if values is None:
        return None
    return values[rows] if type(values) is np.ndarray else take_rows(values, rows)


@dataclass(frozen=True, eq=False)
class Split:
    """One division of the rows. It has its own y, since a permutation test changes that."""

    number: int
    y: Any
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, number: int, y: Any, train: Any, test: Any) -> "Split":
        """From a splitter's lists, masks or indices."""
        sides = (np.asarray(side) for side in (train, test))
        return cls(number, y, *(np.flatnonzero(side) if side.dtype == bool else side for side in sides))


class Candidate(NamedTuple):
    estimator: Any  # unfitted, with `parameters` set
    parameters: Mapping[str, Any]


class Trial(NamedTuple):
    """One candidate, by its number, to be trained and evaluated on one split."""

    candidate: int
    split: Split


Findings = Iterator[tuple[Trial, Result]]


class Unbatched(NamedTuple):
    """Trials that are left to their estimators' own `fit`."""

    trials: list[Trial]
    reason: str  # to follow "because" in a warning; empty where no speed is lost
    #: What their batch raised. Bad data or parameters make one of them fail too; if not, it is raised again.
    error: ValueError | None = None


class Evaluator(Protocol):
    """Turns a trained candidate into a result."""

    @property
    def needs_model(self) -> bool:
        """Whether it wants more of an estimator than its predictions for `rows`."""

    def rows(self, split: Split) -> list[np.ndarray]:
        """The sets of rows that it asks an estimator about."""

    def evaluate(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        """`inputs` is what to pass to `estimator` for each set of rows."""

    def failure(self, estimator: Any, error: Exception) -> Result:
        """The result of a fit that raised `error`, unless it is to be raised again."""


@dataclass(frozen=True)
class Study:
    """All that a search's trials share."""

    candidates: Sequence[Candidate]
    X: Any
    fit_params: Mapping[str, Any]
    evaluator: Evaluator

    def estimator_of(self, trial: Trial) -> Any:
        return self.candidates[trial.candidate].estimator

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
