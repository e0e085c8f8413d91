"""A fitted model in figures, for `train` and `inspect`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..files.data.scaler import MeasurementScaler
from ..files.data.schema import Schema
from ..files.data.tables.encoder import SCALERS, TableEncoder
from ..files.models.steps import feature_steps, svm_of, target_scalers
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
    classifies = is_classifier(svm)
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
        "problems": len(svm.intercept_),
        "support_vectors": len(svm.support_),
        "free_support_vectors": len(svm.free_support_),
        "bounded_support_vectors": len(svm.bounded_support_),
        "support_vectors_by_class": svm.n_support_ if classifies and len(svm.n_support_) > 1 else None,
        "narrowest_margin": svm.margin_.min(),
        "widest_margin": svm.margin_.max(),
        "primal_objective": svm.primal_objective_.sum(),
        "dual_objective": svm.dual_objective_.sum(),
        "kkt_violation": svm.kkt_violation_,
        "duality_gap": svm.duality_gap_,
        "converged": svm.fit_status_ == 0,
        "ending": svm.ending_,
        "steps": np.sum(svm.n_iter_),
        "rounds": max(len(svm.history_) - 1, 0),
        "device": svm.device_,
    }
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
    kernel = parameters["kernel"]
    shown = ["C", "nu", "epsilon", *(name for name, users in KERNELS_USING.items() if kernel in users)]
    settings = [f"{name} {parameters[name]:.6g}" for name in shown if name in parameters]
    classes = figures["classes"]
    if classes is not None and (figures["multilabel"] or len(classes) > 2):
        settings.append("multi-label" if figures["multilabel"] else parameters["multiclass"])
    model = ", ".join([figures["estimator"], f"{kernel} kernel", *settings])
    if figures["ending"] == "imported":
        return {
            "Model": model,
            "Classes": None if classes is None else some_of(classes),
            "Support vectors": f"{figures['support_vectors']:,}",
            "Certificate": "none: imported from a LIBSVM file, which does not record the fit",
        }
    ending = "converged" if figures["converged"] else f"NOT CONVERGED ({figures['ending']})"
    gap = "" if np.isnan(figures["duality_gap"]) else f", duality gap {figures['duality_gap']:.3g}"
    certificate = f"KKT violation {figures['kkt_violation']:.3g} (tol {parameters['tol']:g}){gap}"
    return {
        "Model": model,
        "Preprocessing": ", ".join(figures["preprocessing"]) or None,
        "Data": f"{counted(figures['rows'], 'row')}, {counted(figures['features'], 'feature')}",
        "Rows seen": f"{figures['rows_seen']:,}" if figures["ending"] == "time limit" else None,
        "Target": figures["target"],
        "Classes": None if classes is None else some_of(classes),
        "Support vectors": f"{figures['support_vectors']:,} ({figures['free_support_vectors']:,} free, "
        f"{figures['bounded_support_vectors']:,} bounded)",
        "Fit": f"{ending} after {counted(figures['steps'], 'step')} on {figures['device']}",
        "Certificate": "none: time ran out" if figures["ending"] == "time limit" else certificate,
    }


def some_of(values: Any) -> str:
    shown = ", ".join(map(str, values[:_MOST_LISTED]))
    return shown if len(values) <= _MOST_LISTED else f"{shown} and {len(values) - _MOST_LISTED:,} more"
