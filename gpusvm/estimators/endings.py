"""What a fit says when it has no certified model."""

from typing import Any

import numpy as np
from scipy import sparse

from ..backends.protocol import Matrix
from ..prediction import Model
from ..solver import Ending
from .assembly import Outcome

_NU_ADVICE = "Raise nu to at least twice the error rate that you expect, or use SVC."
_SCALING_ADVICE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
# Either scaler leaves a typical value under 1. Features are unscaled if one has values this much larger.
_UNSCALED = 10
_SAMPLE_ROWS = 200
# A violation of this share of the margin still leaves a usable model.
_TOLERABLE = 0.1


def require_a_model(ending: Ending) -> None:
    if ending == Ending.UNBOUNDED:
        raise ValueError(
            "The data is not separable with this kernel, so there is no hard margin (C=inf): "
            "the problem is unbounded. Use a finite C, and look for inseparable duplicates of a row."
        )
    if ending == Ending.NON_FINITE:
        raise ValueError(
            "The dual coefficients or intercepts are not finite: the sums overflow. "
            "Scale the features and targets, or lower C and the weights."
        )


def _scaling_advice(X: Matrix | None, model: Model) -> str:
    if X is None:
        return ""
    rows = X[np.linspace(0, X.shape[0] - 1, min(_SAMPLE_ROWS, X.shape[0])).astype(int)]
    sizes = np.abs(rows.data[:, None] if sparse.issparse(rows) else rows).astype(float)
    is_unscaled = (
        model.expansion.kernel is not None
        and sizes.size
        and np.quantile(sizes, 0.9, axis=0).max() > _UNSCALED
    )
    return f" {_SCALING_ADVICE}" if is_unscaled else ""


def _weights_message(svm: Any, X: Matrix | None, model: Model) -> str:
    gaps = model.summaries["gap"]
    with np.errstate(divide="ignore", invalid="ignore"):
        worst = np.max(gaps / np.abs(gaps + model.summaries["dual"]), where=gaps != 0, initial=0)
    gap = f"a relative duality gap of {worst:.1g}" if np.isfinite(worst) else "no certificate"
    if model.ending == Ending.PRECISION_FLOOR:
        return (
            f"Stopped at the precision floor: float64 cannot certify tol={svm.tol} on this problem, and the "
            f"model has {gap}. Raise tol, or lower C.{_scaling_advice(X, model)}"
        )
    limit = "max_time" if model.ending == Ending.TIME_LIMIT else "max_iter"
    return (
        f"Solver terminated early ({limit}={getattr(svm, limit)}). The model is not optimal, and has {gap}. "
        f"Raise {limit} for a better one."
    )


def unconverged_message(svm: Any, X: Matrix | None, model: Model, outcomes: list[Outcome]) -> str:
    """`X` has some training rows, if any are at hand."""
    if (model.has_weights_alone or model.is_restricted) and not any(o.no_margins for o in outcomes):
        return _weights_message(svm, X, model)
    if model.ending == Ending.TIME_LIMIT:
        advice, seconds = "Raise max_time for a better one.", svm.last_fit_.unfinished.least_seconds
        if svm.warm_start:
            advice = "Fit again to go on."
        if svm.warm_start and seconds > svm.max_time:
            advice += f" max_time is too short for any progress, so the next fit may take {seconds:.3g} s."
        return (
            f"Solver terminated early (max_time={svm.max_time}). The model has seen {model.rows_seen:,} of "
            f"{model.shape[0]:,} rows, and is usable but not optimal. {advice}"
        )
    if model.ending == Ending.STEP_LIMIT and svm.max_iter >= 0:  # programs match scikit-learn's words
        return (
            f"Solver terminated early (max_iter={svm.max_iter}).  {_SCALING_ADVICE} "
            "If it is scaled, raise max_iter."
        )
    milder = "raise nu" if hasattr(svm, "nu") and not hasattr(svm, "C") else "lower C"
    milder += " or degree" * (svm.kernel == "poly" and hasattr(svm, "C"))
    own_limit = "Solver terminated early (its own step limit; max_iter sets another)"
    bound = max(outcome.violation_bound for outcome in outcomes)
    if model.ending == Ending.STEP_LIMIT and outcomes[0].by_margin and bound >= 1:
        return f"{own_limit}: nu leaves almost no margin, so the model is not certified. {_NU_ADVICE}"
    if model.ending == Ending.STEP_LIMIT:
        return f"{own_limit}. To make the problem easier, {milder}.{_scaling_advice(X, model)}"
    if count := sum(outcome.no_margins for outcome in outcomes):
        total = len(model.summaries)
        which = "The model is" if total == 1 else f"{count} of the {total} decision functions are"
        return (
            f"Stopped at the precision floor with no margin: nu is too small for classes that overlap. "
            f"{which} constant, in favour of the heavier class. {_NU_ADVICE}"
        )
    scale = 1.0 if model.class_decoder else max(np.max(outcome.spreads) for outcome in outcomes)
    advice = f"The margin is tiny. {_NU_ADVICE}" if outcomes[0].by_margin else f"For a finer one, {milder}."
    if 4 * bound < _TOLERABLE * scale:
        advice += f" To accept this model, set tol={4 * bound:.0g}."
    return (
        f"Stopped at the precision floor: float64 cannot certify tol={svm.tol} on this problem, only a "
        f"violation of about {bound:.1g}. {advice}{_scaling_advice(X, model)}"
    )
