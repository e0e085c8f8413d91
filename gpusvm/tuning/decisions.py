"""An automatic fit's decisions, in words."""

from ..files.errors import quoted
from .automatic import Choice
from .search import Findings


def decisions_of(choice: Choice) -> dict[str, str]:
    """By topic, in the order in which they were made."""
    goal, found = choice.job.goal, choice.found
    task = f"classification, {goal.class_count} classes" if goal.class_count else "multi-label classification"
    decisions = {
        "Task": "regression" if goal.is_regression else task,
        "Metric": f"{goal.metric}: {goal.reason}",
        "Search": _search_line(found),
        **{
            name: f"{best.mean:.4g} on {best.rows:,} rows, with {best.setting}"
            for name, best in (("Best linear", found.linear), ("Best RBF", found.rbf))
            if best
        },
        "Schemes": ", ".join(f"{one.setting.multiclass or 'ovo'} {one.mean:.4g}" for one in found.schemes)
        + f" on {found.sizes[0]:,} rows"
        if found.schemes
        else None,
        "Choice": _choice_line(found),
        "Decisions": _decisions_line(choice),
        "Training": _training_line(choice),
    }
    return {topic: text for topic, text in decisions.items() if text}


def _search_line(found: Findings) -> str:
    if not found.sizes:
        return "none: " + ("the time ran out" if found.is_cut_short else "there are too few rows for folds")
    line = f"{found.fits:,} fits on folds of {', then '.join(f'{size:,}' for size in found.sizes)} rows"
    return line + "; the time ended it" * found.is_cut_short


def _choice_line(found: Findings) -> str:
    if not found.rbf:
        line = "linear, since no RBF model was tried"
    elif found.best.is_linear:
        line = "linear, since RBF is not clearly better"
    else:
        line = "RBF, which is better by more than the folds' standard error"
    return line + f"; {' and '.join(found.beyond_grid)} beyond the default grid" * bool(found.beyond_grid)


def _decisions_line(choice: Choice) -> str | None:
    if (setting := choice.fit.setting).threshold is None:
        return None
    folds = "folds" if isinstance(setting.threshold, str) else "a sample's folds"
    metric = choice.job.goal.decision_metric
    return f"the threshold for {quoted(setting.pos_label)} has the best {metric} on {folds}"


def _training_line(choice: Choice) -> str:
    total, budget = choice.total_rows, choice.fit.setting.max_vectors
    rows = f"a sample of {choice.fit.rows:,} of the {total:,} rows" if choice.is_of_sample else None
    vectors = f"a budget of {budget:,} vectors" if budget else None
    limits = " and ".join(filter(None, (rows, vectors)))
    return f"on {limits}, since the time allows no exact fit of all" if limits else f"on all {total:,} rows"


def held_out_lines(choice: Choice) -> list[str]:
    """A line for each metric, and one that says where they come from."""
    if not choice.scores:
        return ["none: there are too few rows, groups or rows of a second class"]
    trivial = "the mean" if choice.job.goal.is_regression else "the commonest class"
    tests, rows = choice.tests, sum(tested.rows for tested in choice.tests)
    if len(tests) > 1:
        source = f"{len(tests)} folds, each after a search and a fit without it"
    else:
        source = f"no choice saw them, and the model had {tests[0].trained_rows:,} other rows"
    return [
        *(
            f"{s.metric} {s.score:.4g} ± {s.error:.2g} (always {trivial}: {s.baseline:.4g})"
            for s in choice.scores
        ),
        f"± is a standard error, on {rows:,} rows: {source}",
    ]
