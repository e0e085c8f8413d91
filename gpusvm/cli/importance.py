"""`evaluate --importance`: how much a figure worsens when one column of the file is shuffled."""

from typing import Any

import numpy as np

from ..estimators.progress import status_display
from ..files.data.schema import Schema
from ..inspection.importance import column_spans, shuffled_scores
from .inputs import Sample
from .metrics import LOSSES, one_metric
from .scoring import Answers


def importance(
    answers: Answers, sample: Sample, schema: Schema, positive: Any, metric: str, repeats: int, seed: int
) -> dict[str, Any]:
    """The keys are those of `--json`. The columns are in falling order of importance."""
    X = sample.X

    def score(features: Any) -> float:
        return one_metric(answers.again(sample.rows, features), positive, metric)

    if np.isnan(unshuffled := score(X)):
        raise ValueError(f"{metric} is undefined on these rows; give another --metric, or more varied rows")
    columns = _columns(schema, X)
    losses = np.zeros((len(columns), repeats))
    with status_display("shuffling", True) as show:
        for place, scores in enumerate(shuffled_scores(score, X, list(columns.values()), repeats, seed)):
            losses[place] = scores - unshuffled if metric in LOSSES else unshuffled - scores
            show(f"{place + 1:,} of {len(columns):,} columns")
    entries = [
        {"column": name, "mean": own.mean(), "std": own.std()}
        for name, own in zip(columns, losses, strict=True)
    ]
    order = np.argsort(-losses.mean(axis=1), kind="stable")
    settings = {"metric": metric, "rows": X.shape[0], "repeats": repeats, "seed": seed}
    return settings | {"unshuffled": unshuffled, "columns": [entries[place] for place in order]}


def _columns(schema: Schema, X: Any) -> dict[str, slice]:
    """Each column's features. Of sparse data, only those that the rows use, since it may have millions."""
    if schema.columns:
        return dict(zip((column.name for column in schema.columns), column_spans(schema), strict=True))
    features = range(X.shape[1]) if isinstance(X, np.ndarray) else np.unique(X.indices).tolist()
    return {schema.feature_name(feature): slice(feature, feature + 1) for feature in features}
