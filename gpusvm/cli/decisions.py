"""A model's threshold, false-alarm rate or intervals, in figures and in words."""

from typing import Any

import numpy as np

from ..files.exchange.scaling import target_scaling
from ..files.models.steps import svm_of
from ..prediction import Thresholds
from .messages import say
from .results import counted


def thresholds_of(model: Any) -> Thresholds | None:
    return getattr(svm_of(model).model_.decoder, "thresholds", None)


def interval_radius(model: Any, coverage: float | None) -> np.ndarray:
    """For each output, half an interval's width in the targets' units."""
    decoder = svm_of(model).model_.decoder
    if getattr(decoder, "radii", None) is None:
        raise ValueError("the model has no intervals; train a regression with --intervals")
    return decoder.radius(coverage or 0.9) * np.abs(target_scaling(model)[1])


def _usual_coverage(model: Any) -> float | None:
    return getattr(svm_of(model).model_.decoder, "usual_coverage", None)


def decision_figures(model: Any) -> dict[str, Any]:
    """The keys are those of `--json`, and only those that apply."""
    svm = svm_of(model)
    if thresholds := thresholds_of(model):
        decoder, rates = svm.model_.decoder, thresholds.rates
        if rates is not None and decoder.is_binary:
            rates = rates[0]
        threshold = {
            "value": svm.threshold_,
            "unit": "score" if decoder.sigmoids is None else "probability",
            "positive_class": svm.pos_label_ if decoder.is_binary else None,
            "negative_class": svm.classes_[1 - thresholds.positive] if decoder.is_binary else None,
            "decision_value": thresholds.values[0] if decoder.is_binary else thresholds.values,
            "held_out_precision": None if rates is None else rates.T[0],
            "held_out_recall": None if rates is None else rates.T[1],
        }
        return {"threshold": threshold}
    if coverage := _usual_coverage(model):
        return {"intervals": {"coverage": coverage, "radius": interval_radius(model, coverage)}}
    return {}


def decision_fields(figures: dict[str, Any]) -> dict[str, str | None]:
    """Lines for people, from what `describe` gave."""
    if rate := figures["parameters"].get("false_alarm_rate"):
        return {"False alarms": f"set to {100 * rate:g}% of new rows like these, by held-out folds"}
    if intervals := figures.get("intervals"):
        radii = ", ".join(f"±{radius:.4g}" for radius in intervals["radius"])
        return {"Intervals": f"{radii} for {intervals['coverage']:.0%} coverage, by held-out folds"}
    if not (threshold := figures.get("threshold")):
        return {}
    goal, held_out = figures["parameters"]["threshold"], None
    if threshold["held_out_recall"] is not None:
        precision, recall = (_span(threshold[f"held_out_{name}"]) for name in ("precision", "recall"))
        held_out = f"precision {precision}, recall {recall}"
    line = _threshold_line(threshold) + f", for {goal}" * isinstance(goal, str)
    return {"Threshold": line, "Held out": held_out, "Differs": _difference(threshold)}


def _span(values: Any) -> str:
    """Of the labels' figures. A precision is undefined where nothing is predicted."""
    known = np.atleast_1d(values)[~np.isnan(np.atleast_1d(values))]
    ends = dict.fromkeys(f"{end:.4g}" for end in np.sort(known)[[0, -1] if len(known) else []])
    return " to ".join(ends) or "undefined"


def _threshold_line(threshold: dict[str, Any]) -> str:
    positive, unit = threshold["positive_class"], threshold["unit"]
    if positive is None:
        return f"a {unit} of {_span(threshold['value'])}, by label"
    if unit == "score" and threshold["value"] != threshold["decision_value"]:  # scores favour the other class
        return f"{positive} up to a score of {threshold['decision_value']:.4g}"
    return f"{positive} from a {unit} of {threshold['value']:.4g}"


def _difference(threshold: dict[str, Any]) -> str | None:
    """Where the prediction is not the class that the model favours."""
    is_chance, value = threshold["unit"] == "probability", threshold["value"]
    even, favoured = (0.5, "is likelier") if is_chance else (0, "has the better score")
    if np.all(value == even):
        return None
    if threshold["positive_class"] is None:
        return f"a label's prediction may not be the answer that {favoured}"
    sides = threshold["positive_class"], threshold["negative_class"]
    predicted, other = sides if value < even else sides[::-1]
    low, high = sorted([even, value if is_chance else threshold["decision_value"]])
    return f"from {low:.4g} to {high:.4g} it predicts {predicted}, although {other} {favoured}"


def note_overruled(model: Any, count: int, rows: int) -> None:
    has_chances = svm_of(model).model_.decoder.sigmoids is not None
    usual = "the likelier class" if has_chances else "the class with the better score"
    say(
        "Note",
        f"by the model's threshold, the prediction is not {usual} in {count:,} of {counted(rows, 'row')}",
    )


def measured_decisions(
    model: Any, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None, coverage: float | None
) -> dict[str, Any]:
    """What labelled rows show of what the model was asked to hold. The keys are those of `--json`."""
    weights = np.ones(len(y)) if weights is None else weights
    if coverage := coverage or _usual_coverage(model):
        (radius,) = interval_radius(model, coverage)
        measured = np.average(np.abs(y - predicted) <= radius, weights=weights)
        return {"coverage": measured, "asked_coverage": coverage, "interval_radius": radius}
    if (rate := getattr(svm_of(model), "false_alarm_rate", None)) and (normal := weights * (y == 1)).any():
        return {"false_alarm_rate": np.average(predicted < 0, weights=normal), "asked_false_alarm_rate": rate}
    return decision_figures(model)


def measured_fields(result: dict[str, Any]) -> dict[str, str]:
    """Lines for people, from what `measured_decisions` gave."""
    if "coverage" in result:
        asked = f"asked: {100 * result['asked_coverage']:.4g}%, ±{result['interval_radius']:.4g}"
        return {"Coverage": f"{result['coverage']:.2%} ({asked})"}
    if "false_alarm_rate" in result:
        asked = f"asked: {100 * result['asked_false_alarm_rate']:g}%"
        return {"False alarms": f"{result['false_alarm_rate']:.2%} of the normal rows ({asked})"}
    return {"Threshold": _threshold_line(result["threshold"])} if "threshold" in result else {}
