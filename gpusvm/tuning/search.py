"""The best linear and the best RBF setting: a grid on a small sample, then climbs on ever larger ones."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid

from ..estimators.search.evaluators import Scoring
from ..estimators.search.runner import converged, run_trials
from ..estimators.search.splits import numbered_splits
from ..estimators.search.study import Candidate, Study, Trial
from ..estimators.search.validation import in_order
from ..files.data.dataset import Dataset
from ..files.data.labels import target_spread
from ..sklearn_compat import metric_needs_probabilities
from ..solver import Deadline, TimeUp
from .default_grid import default_grid
from .job import Job, abandoned_at, score_weights
from .rows import FOLDS, growing_sizes, part_of, splits_of
from .setting import Setting

#: The least rows of a first sample. The constants here are choices, tried with scripts/benchmark-auto.
FIRST_ROWS = 500
_GROWTH = 3
# A sample gets no more folds than validate this many rows, which puts an accuracy within about 0.005.
_VALIDATED_ROWS, _LEAST_FOLDS = 5000, 3
# The default grid's spacing, and the last refinement's.
_STEP, _FINE_STEP = 4.0, 2.0
# This share of a score is no gain, however steady it is over the folds.
_NO_GAIN = 1e-4
_MOST_MOVES = 6
# A setting that needs more SMO steps is passed over. Good ones take under a tenth of this.
_MOST_STEPS_A_ROW = 40
# A lead of this many standard errors is taken to last on larger samples.
_CLEAR_LEAD = 2
# A move must gain this share of its standard error. A larger C is slower, so it must gain a whole one.
_LEAST_GAIN = 0.25
# A kernel fit's time grows with the rows to a power from 1 to 2.
_USUAL_POWER = 1.5


class Scored(NamedTuple):
    setting: Setting
    rows: int  # of the sample
    scores: np.ndarray  # by fold; -inf where a fit did not converge

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    def beats(self, other: "Scored", errors: float) -> bool:
        """By that many standard errors of the difference between the two on the same folds."""
        if not np.isfinite(self.mean + other.mean):
            return self.mean > other.mean
        gains = self.scores - other.scores
        error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0
        return bool(gains.mean() > errors * error + _NO_GAIN * abs(other.mean))


@dataclass
class Findings:
    """On the largest sample that was searched. Without one, there is only a default."""

    default: Setting
    linear: Scored | None = None
    rbf: Scored | None = None
    sizes: tuple[int, ...] = ()  # of the samples
    fits: int = 0
    schemes: tuple[Scored, ...] = ()  # at the best setting of the first sample
    beyond_grid: tuple[str, ...] = ()  # the parameters of `best` that left the default grid
    is_cut_short: bool = False

    @property
    def best(self) -> Setting:
        """The RBF model is the best of many more settings, and slower, so it must win clearly."""
        if self.rbf and self.rbf_leads_by(1):
            return self.rbf.setting
        return self.linear.setting if self.linear else self.default

    def rbf_leads_by(self, errors: float) -> bool:
        """A linear model that has stayed on a smaller sample was left behind there."""
        linear, rbf = self.linear, self.rbf
        return bool(linear and rbf and (rbf.rows > linear.rows or rbf.beats(linear, errors)))


class _Sample:
    """Cross-validates settings on some rows, each once.

    The rows are scaled as a whole, so that all folds share one matrix. No score from here is reported as
    held out.
    """

    def __init__(self, job: Job, data: Dataset, deadline: Deadline) -> None:
        self._job, self.deadline, self.rows = job, deadline, data.n_rows
        self.prepared = cache(lambda scale: job.prepared(data, scale))
        most = max(math.ceil(FOLDS * _VALIDATED_ROWS / data.n_rows), _LEAST_FOLDS)
        self.splits = splits_of(data, job.has_classes, most)
        self.scored: dict[Setting, Scored] = {}

    def score(self, settings: Iterable[Setting]) -> list[Scored]:
        settings = list(dict.fromkeys(settings))
        for scale in self._job.scales:
            if new := [s for s in settings if s.scale == scale and s not in self.scored]:
                with abandoned_at(self.deadline):
                    scores = zip(new, self._scores(new, scale), strict=True)
                    self.scored |= {one: Scored(one, self.rows, by_fold) for one, by_fold in scores}
        return [self.scored[setting] for setting in settings]

    def best_of(self, settings: Iterable[Setting]) -> Scored:
        """The first, among equals."""
        return max(self.score(settings), key=lambda scored: round(scored.mean, 12))

    def _scores(self, settings: list[Setting], scale: str | None) -> np.ndarray:
        job, data, metric = self._job, self.prepared(scale), self._job.goal.metric
        job.show(f"{len(settings)} settings on {data.n_rows:,} rows")
        more = {"probability": True} if metric_needs_probabilities(metric) else {}
        limit = {"max_iter": _MOST_STEPS_A_ROW * max(data.n_rows, FIRST_ROWS)}
        svms = [one.svm(**job.placement, **more, **({} if one.is_linear else limit)) for one in settings]
        candidates = [Candidate(svm, {}) for svm in svms]
        scoring = Scoring(candidates[0].estimator, metric, data.X, score_weights(data, metric))
        weights = {} if data.sample_weight is None else {"sample_weight": data.sample_weight}
        splits = list(numbered_splits(self.splits, data.y))
        trials = [Trial(number, split) for split in splits for number in range(len(settings))]
        results = in_order(
            run_trials(Study(candidates, data.X, weights, scoring), trials, len(trials), None, 0)
        )
        scores = [result["test_scores"] if converged(result) else np.nan for result in results]
        return np.where(np.isnan(scores), -np.inf, scores).reshape(len(settings), -1)


def default_settings(job: Job, data: Dataset) -> tuple[Setting, Setting]:
    """Linear and RBF, with what no search changes."""
    scale = job.scales[0]
    if not job.goal.is_regression:
        # Without weights, a rare class that overlaps the others leaves the hinge loss a constant model.
        weights = "balanced" if job.goal.is_uneven else None
        return Setting("linear-svc", scale), Setting("svc", scale, class_weight=weights)
    y: Any = data.y
    spread = target_spread(y, data.sample_weight)
    # The intercept is penalised, which would pull targets that are far from 0 towards it.
    reach = 4 * _power_of_two(max(np.abs(y.mean(axis=0)).max() / spread, 1))
    linear = Setting("linear-svr", scale, loss="squared_epsilon_insensitive", intercept_scaling=reach)
    return linear, Setting(
        "svr", scale, tol=_rounded(Setting("svr", scale).svm().defaults_for(spread)["tol"])
    )


def _power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))


def _rounded(value: float) -> float:
    """So that a command is short, and still exact."""
    return float(f"{value:.3g}")


class Search:
    """Of rows in their sampling order. The clock only ever ends it, and changes none of its steps."""

    def __init__(self, job: Job, data: Dataset, deadline: Deadline, for_grids: Deadline) -> None:
        """The first grids may go on until `for_grids`: one that is cut short gives no setting at all."""
        self._job, self._data, self._deadline, self._for_grids = job, data, deadline, for_grids
        self._defaults = default_settings(job, data)
        self._found = Findings(self._defaults[0])
        self._opening_seconds = 0.0  # of scoring the two leaders on the last sample

    def run(self) -> Findings:
        found, classes = self._found, self._job.goal.class_count
        try:
            sizes = growing_sizes(self._data.n_rows, max(FIRST_ROWS, FOLDS * classes), _GROWTH)
            for size in sizes:
                self._search(_Sample(self._job, part_of(self._data, np.arange(size)), self._deadline))
        except TimeUp:
            found.is_cut_short = True
        if found.sizes:
            found.beyond_grid = self._beyond_grid(found.best)
        return found

    def _search(self, sample: _Sample) -> None:
        found, size, before = self._found, sample.rows, self._deadline.seconds_left
        if not sample.splits:
            return
        try:
            if found.linear and found.rbf:
                if self._opening_seconds * (size / found.sizes[-1]) ** _USUAL_POWER > before:
                    raise TimeUp
                is_behind = found.rbf_leads_by(_CLEAR_LEAD)
                linear = found.linear if is_behind else sample.best_of([found.linear.setting])
                found.linear, found.rbf = linear, sample.best_of([found.rbf.setting])
                found.sizes += (size,)
                self._opening_seconds = before - self._deadline.seconds_left
            else:
                self._first, sample.deadline = sample, self._for_grids
                found.linear = sample.best_of(self._grid(self._defaults[0]))
                found.sizes = (size,)
                found.rbf = self._start(sample, self._grid(self._defaults[1]))
                sample.deadline = self._deadline
            self._improve(sample, is_last=size == self._data.n_rows)
        finally:
            found.fits += len(sample.scored) * len(sample.splits)

    def _start(self, sample: _Sample, grid: list[Setting]) -> Scored:
        """The best or, where larger samples follow, the lowest C that may be as good: it is the quickest."""
        best = sample.best_of(grid)
        if sample.rows == self._data.n_rows:
            return best
        equals = [scored for scored in sample.score(grid) if not best.beats(scored, 1)]
        return min(equals, key=lambda scored: (scored.setting.C, -scored.mean))

    def _improve(self, sample: _Sample, is_last: bool) -> None:
        """The better kind goes first, since the time may end before the other."""
        found = self._found
        for kind in ("linear", "rbf") if found.best.is_linear else ("rbf", "linear"):
            if (best := getattr(found, kind)).rows == sample.rows:
                for better in self._climb(sample, best, is_last):
                    setattr(found, kind, better)
        if sample is self._first and found.rbf and (schemes := self._schemes(found.rbf.setting, sample)):
            found.schemes = tuple(sample.score(schemes))

    def _climb(self, sample: _Sample, best: Scored, is_last: bool) -> Iterator[Scored]:
        """Each improvement. Another scaling, scheme or weighting must gain clearly."""
        has_varied = False
        for _ in range(_MOST_MOVES):
            if step := self._better_step(sample, best):
                yield (best := step)
                continue
            variants = [] if has_varied else self._variants(best.setting, sample)
            other = sample.best_of([best.setting, *variants])
            if not other.beats(best, 1 if is_last else _CLEAR_LEAD):
                break
            has_varied = True
            yield (best := other)
        if is_last and (other := sample.best_of(self._steps(best.setting, _FINE_STEP))).beats(best, 1):
            yield other

    def _better_step(self, sample: _Sample, best: Scored) -> Scored | None:
        """The quicker settings first."""
        steps = self._steps(best.setting)
        quick = [
            step for step in steps if step.is_linear or step.parameters["C"] <= best.setting.parameters["C"]
        ]
        for settings, errors in ((quick, _LEAST_GAIN), (steps, 1)):
            if (step := sample.best_of(settings)).beats(best, errors):
                return step
        return None

    def _steps(self, setting: Setting, factor: float = _STEP) -> list[Setting]:
        """Along each axis, and along the ridge on which a larger C makes up for a smaller γ."""
        moves = [{"C": 1}, {"gamma": 1}, {"C": 1, "gamma": -1}, {"epsilon": 1}]
        values = setting.parameters
        return [
            replace(
                setting, **{name: values[name] * factor ** (sign * power) for name, power in move.items()}
            )
            for move in moves
            if all(values.get(name) for name in move)
            for sign in (-1, 1)
        ]

    def _variants(self, setting: Setting, sample: _Sample) -> list[Setting]:
        variants = [self._rescaled(setting, scale) for scale in self._job.scales]
        if self._job.goal.is_uneven:
            variants.append(replace(setting, class_weight=None if setting.class_weight else "balanced"))
        return [other for other in variants + self._schemes(setting, sample) if other != setting]

    def _schemes(self, setting: Setting, sample: _Sample) -> list[Setting]:
        """A DAG asks the pairs of "ovo" and a code book is dear, so those are tried on the first sample."""
        if setting.is_linear or self._job.goal.class_count <= 2:
            return []
        schemes = [None, "ovr", "dag", "ecoc"] if sample is self._first else [None, "ovr"]
        return [replace(setting, multiclass=scheme) for scheme in schemes]

    def _rescaled(self, setting: Setting, scale: str | None) -> Setting:
        """At the same place in that scaling's grid."""
        other, name = replace(setting, scale=scale), "C" if setting.is_linear else "gamma"
        ratio = self._axes(other)[name][0] / self._axes(setting)[name][0]
        return replace(other, **{name: getattr(setting, name) * ratio})

    def _axes(self, setting: Setting) -> dict[str, list[float]]:
        axes = default_grid(setting.svm(**self._job.placement), self._first.prepared(setting.scale))
        for name in {"C", "epsilon"} & axes.keys() if self._job.goal.is_regression else ():
            axes[name] = [value and _power_of_two(value) for value in axes[name]]
        return axes

    def _grid(self, default: Setting) -> list[Setting]:
        """From the middle outwards, so that a tie goes to the more usual setting."""
        axes = self._axes(default)
        if default.is_linear:  # a large C is slow where the classes can be separated, and a climb gets there
            axes["C"] = axes["C"][:3]

        def distance(point: dict[str, Any]) -> float:
            return sum(
                abs(axes[name].index(value) - len(axes[name]) / 2 + 0.75) for name, value in point.items()
            )

        return [replace(default, **point) for point in sorted(ParameterGrid(axes), key=distance)]

    def _beyond_grid(self, setting: Setting) -> tuple[str, ...]:
        axes = self._axes(setting).items()
        return tuple(name for name, values in axes if not values[0] <= getattr(setting, name) <= values[-1])
