"""A fitted model in figures, for `train` and `inspect`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..files.data.scaler import MeasurementScaler
from ..files.data.schema import Schema
from ..files.data.tables.encoder import SCALERS, TableEncoder
from ..files.models.steps import feature_steps, svm_of, target_scalers
from .decisions import decision_fields, decision_figures
from .results import counted

_MOST_LISTED = 12
_NOT_OF_THE_MODEL = ("cache_size", "device", "memory_limit", "verbose", "warm_start")
_NOT_IN_LIBSVM_FILES = (
    "rows", "rows_seen", "free_support_vectors", "bounded_support_vectors", "converged", "steps", "rounds",
    "device",
)  # fmt: skip

#: The parameters that only some kernels have.
KERNELS_USING = {
    "gamma": ("rbf", "poly", "sigmoid", "laplace"),
    "degree": ("poly",),
    "coef0": ("poly", "sigmoid"),
}


def describe(model: Any, schema: Schema) -> dict[str, Any]:
    """The keys are those of `--json`."""
    svm = svm_of(model)
    parameters = {name: value for name, value in svm.get_params().items() if name not in _NOT_OF_THE_MODEL}
    classifies, fitted = is_classifier(svm), svm.model_
    figures = {
        "estimator": type(svm).__name__,
        "parameters": parameters,
        "gamma": svm.gamma_ if svm.kernel in KERNELS_USING["gamma"] else None,
        "preprocessing": preprocessing_names(model),
        "rows": svm.shape_fit_[0],
        "rows_seen": svm.n_samples_seen_,
        "features": svm.n_features_in_,
        "target": schema.target,
        "classes": (schema.label_names or svm.classes_) if classifies else None,
        "multilabel": classifies and bool(schema.label_names),
        "problems": len(fitted.summaries),
        "support_vectors": len(fitted.support),
        "free_support_vectors": np.count_nonzero(~fitted.bounded),
        "bounded_support_vectors": np.count_nonzero(fitted.bounded),
        "support_vectors_by_class": fitted.support_counts
        if len(fitted.support_counts) > 1 and classifies
        else None,
        "restricted": fitted.is_restricted,
        "nonzero_weights": (fitted.expansion.vectors != 0).sum() if fitted.has_weights_alone else None,
        "narrowest_margin": svm.margin_.min(),
        "widest_margin": svm.margin_.max(),
        "primal_objective": svm.primal_objective_.sum(),
        "dual_objective": svm.dual_objective_.sum(),
        "kkt_violation": fitted.summaries["violation"].max(),
        "duality_gap": svm.duality_gap_,
        "converged": svm.fit_status_ == 0,
        "ending": svm.ending_,
        "steps": fitted.summaries["steps"].sum(),
        "rounds": max(len(svm.history_) - 1, 0),
        "device": svm.device_,
        **decision_figures(model),
    }
    if fitted.has_weights_alone:
        figures |= dict.fromkeys(name for name in figures if "support_vectors" in name)
    if svm.ending_ == "imported":
        figures |= dict.fromkeys(_NOT_IN_LIBSVM_FILES)
        known = ["kernel", "multiclass", "probability", *svm.model_.file.parameters]
        figures["parameters"] = {name: value for name, value in parameters.items() if name in known}
    return figures


def preprocessing_names(model: Any) -> list[str]:
    """An encoder is named by its scaling, since every table has one."""
    names = []
    for step in feature_steps(model):
        if not isinstance(step, TableEncoder):
            names.append("StandardScaler" if type(step) is MeasurementScaler else type(step).__name__)
        elif step.scale:
            names.append(SCALERS[step.scale].__name__)
    return names + [f"{type(scaler).__name__} of the target" for scaler in target_scalers(model)]


def summary_fields(figures: dict[str, Any]) -> dict[str, str | None]:
    """The main lines for people, from what `describe` gave."""
    parameters = figures["parameters"] | {"gamma": figures["gamma"]}
    kernel = parameters.get("kernel")
    shown = ["C", "nu", "epsilon", *(name for name, users in KERNELS_USING.items() if kernel in users)]
    settings = [f"{name} {parameters[name]:.6g}" for name in shown if name in parameters]
    classes = figures["classes"]
    if classes is not None and (figures["multilabel"] or len(classes) > 2):
        settings.append("multi-label" if figures["multilabel"] else parameters.get("multiclass", "ovr"))
    if weighting := parameters.get("class_weight"):
        settings.append("balanced class weights" if weighting == "balanced" else "class weights")
    kind = [f"{kernel} kernel"] if kernel else _linear_settings(parameters)
    model = ", ".join([figures["estimator"], *kind, *settings])
    if figures["ending"] == "imported":
        return {
            "Model": model,
            "Classes": None if classes is None else some_of(classes),
            "Support vectors": _vectors_line(figures),
            "Certificate": "none: imported from a LIBSVM file, which does not record the fit",
        }
    weights = figures["nonzero_weights"]
    ending = "converged" if figures["converged"] else f"NOT CONVERGED ({figures['ending']})"
    return {
        "Model": model,
        "Preprocessing": ", ".join(figures["preprocessing"]) or None,
        "Data": f"{counted(figures['rows'], 'row')}, {counted(figures['features'], 'feature')}",
        "Rows seen": f"{figures['rows_seen']:,}" if figures["ending"] == "time limit" and kernel else None,
        "Target": figures["target"],
        "Classes": None if classes is None else some_of(classes),
        "Basis vectors" if figures["restricted"] else "Support vectors": _vectors_line(figures),
        "Weights": None
        if weights is None
        else f"{weights:,} nonzero of {figures['problems'] * figures['features']:,}",
        **decision_fields(figures),
        "Fit": f"{ending} after {counted(figures['steps'], 'step')} on {figures['device']}",
        "Certificate": _certificate_line(figures),
    }


def _linear_settings(parameters: dict[str, Any]) -> list[str]:
    penalty = [f"{parameters['penalty']} penalty"] if "penalty" in parameters else []
    intercept = [] if parameters["fit_intercept"] else ["no intercept"]
    return [f"{parameters['loss'].replace('_', '-')} loss", *penalty, *intercept]


def _vectors_line(figures: dict[str, Any]) -> str | None:
    if (count := figures["support_vectors"]) is None:
        return None
    if figures["restricted"]:
        return f"{count:,}, restricted by --max-vectors"
    free, bounded = figures["free_support_vectors"], figures["bounded_support_vectors"]
    return f"{count:,}" if free is None else f"{count:,} ({free:,} free, {bounded:,} bounded)"


def _certificate_line(figures: dict[str, Any]) -> str:
    violation, gap, tol = figures["kkt_violation"], figures["duality_gap"], figures["parameters"]["tol"]
    if np.isnan(violation) and not np.isnan(gap):
        primal = figures["primal_objective"]
        share = abs((primal - figures["dual_objective"]) / primal) if primal else 0
        # A restricted model's tol is in the scores' units, and does not bound this share.
        bound = f"{share:.2g}" if figures["restricted"] else f"tol {tol:g}"
        line = f"duality gap {gap:.3g} ({bound} of the objective)"
    elif figures["ending"] == "time limit":
        return "none: time ran out"
    else:
        line = f"KKT violation {violation:.3g} (tol {tol:g})" + f", duality gap {gap:.3g}" * (
            not np.isnan(gap)
        )
    return line + ", for the restricted problem" * figures["restricted"]


def some_of(values: Any) -> str:
    shown = ", ".join(map(str, values[:_MOST_LISTED]))
    return shown if len(values) <= _MOST_LISTED else f"{shown} and {len(values) - _MOST_LISTED:,} more"
