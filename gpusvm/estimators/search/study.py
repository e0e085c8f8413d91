"""What a search asks for: candidates, splits of the rows, and a judge for each fitted candidate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from ..base import BaseSVM

#: One trial's findings, under the keys that scikit-learn's result tables are built from, and "ending".
Result = dict[str, Any]


def rows_of(values: Any, rows: np.ndarray) -> Any:
    if values is None:
        return None
    return values[rows] if type(values) is np.ndarray else _safe_indexing(values, rows)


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
    """One candidate, by its number, to be trained and judged on one split."""

    candidate: int
    split: Split


Findings = Iterator[tuple[Trial, Result]]


class Judge(Protocol):
    """Turns a trained candidate into a result."""

    @property
    def needs_model(self) -> bool:
        """Whether it wants more of an estimator than its answers for the judged rows."""

    def judged_rows(self, split: Split) -> list[np.ndarray]:
        """The sets of rows that it asks an estimator about."""

    def verdict(self, estimator: Any, inputs: Sequence[Any], split: Split) -> Result:
        """`inputs` is what to pass to `estimator` for each set of judged rows."""

    def failure(self, estimator: Any, error: Exception) -> Result:
        """The result of a fit that raised `error`, unless it is to be raised again."""


@dataclass(frozen=True)
class Study:
    """All that a search's trials share."""

    candidates: Sequence[Candidate]
    X: Any
    fit_params: Mapping[str, Any]
    judge: Judge

    def fit_params_for(self, split: Split) -> dict[str, Any]:
        return _check_method_params(self.X, self.fit_params, split.train) if self.fit_params else {}


def svms_within(value: Any) -> Iterator[BaseSVM]:
    """This package's estimators anywhere in an estimator, a parameter grid or a list of those."""
    if isinstance(value, BaseSVM):
        yield value
    elif isinstance(value, BaseEstimator | Mapping | list | tuple):
        value = value.get_params(deep=False) if isinstance(value, BaseEstimator) else value
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from svms_within(member)
