"""A fitted SVM as a part of a model file. Compiled code trusts a model, so restoring checks all of it."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from gpusvm.estimators import ESTIMATORS, OneClassSVM
from gpusvm.estimators.linear import LinearSVM
from gpusvm.estimators.targets import MOST_CLASSES
from gpusvm.estimators.warm_start import LastFit, Unfinished
from gpusvm.files.errors import library_errors, require, require_memory
from gpusvm.files.models.archive import Part, matrix_arrays
from gpusvm.files.models.decisions import stored_decisions, with_decisions
from gpusvm.files.models.parameters import (
    restored_kernel,
    restored_parameters,
    stored_kernel,
    stored_parameters,
)
from gpusvm.kernels import Linear
from gpusvm.prediction import ROUND, SUMMARY, ClassDecoder, Expansion, Model, OutlierDecoder, ValueDecoder
from gpusvm.sklearn_compat import check_parameters
from gpusvm.solver import Ending

# These names are the file's. They stay as they are when the solver's change.
_ENDINGS = {
    "converged": Ending.CONVERGED,
    "precision floor": Ending.PRECISION_FLOOR,
    "step limit": Ending.STEP_LIMIT,
    "time limit": Ending.TIME_LIMIT,
}
_SUMMARIES = ("steps", "rounds", "kernel_values", "violation", "gap", "dual", "squared_norm")
_HISTORY = ("objective", "violation")
_SCHEMES = ("ovo", "dag", "ovr", "ecoc", "multilabel")


def stored_svm(estimator: Any) -> Part:
    if getattr(estimator, "ending_", None) == Ending.IMPORTED.label:
        raise ValueError("A model from a LIBSVM file has no fit to record. Keep that file, or use pickle.")
    if type(estimator) not in ESTIMATORS.values():
        raise ValueError(
            f"A model file holds gpusvm's {', '.join(ESTIMATORS)}, or a Pipeline that ends in one, and not "
            f"{type(estimator).__module__}.{type(estimator).__name__}. Of a search, save best_estimator_."
        )
    model: Model = estimator.model_
    expansion = model.expansion
    endings, ending_places = np.unique(model.summaries["ending"], return_inverse=True)
    ending_names = {ending: name for name, ending in _ENDINGS.items()}
    fields = {
        "type": type(estimator).__name__,
        "parameters": stored_parameters(estimator.get_params(deep=False)),
        "kernel": None if expansion.kernel is None else stored_kernel(expansion.kernel),
        "gamma": float(expansion.gamma),
        "training_rows": int(model.shape[0]),
        "rows_seen": int(model.rows_seen),
        "device": model.device,
        "restricted": model.is_restricted,
        "endings": [ending_names[ending] for ending in endings],
    }
    arrays = {
        "support": model.support,
        "support_counts": model.support_counts,
        "bounded": model.bounded,
        **matrix_arrays("coefficients", expansion.coefficients),
        "intercepts": expansion.intercepts,
        "summary.ending": ending_places.astype(np.int8),
        **{f"summary.{name}": model.summaries[name] for name in _SUMMARIES},
        **{f"history.{name}": model.history[name] for name in _HISTORY},
    }
    if sparse.issparse(expansion.vectors):
        fields["vectors"] = "sparse matrix" if sparse.isspmatrix(expansion.vectors) else "sparse array"
        arrays |= matrix_arrays("vectors", expansion.vectors)
    elif model.has_weights_alone and 2 * np.count_nonzero(expansion.vectors) < expansion.vectors.size:
        fields["vectors"] = "mostly zero"
        arrays |= matrix_arrays("vectors", sparse.csr_array(expansion.vectors))
    elif expansion.kernel is not None:
        fields["vectors"], arrays["vectors"] = "dense", expansion.vectors
    if decoder := model.class_decoder:
        if decoder.sigmoids is not None:
            arrays["sigmoids"] = decoder.sigmoids
        fields["scheme"] = decoder.scheme
        arrays |= {"class_weights": decoder.class_weights.astype(np.float64), "absent": decoder.absent}
        if decoder.code.size:
            arrays["code"] = decoder.code
        if decoder.classes.dtype.kind in "OT":
            fields["classes"] = [str(label) for label in decoder.classes]
        elif decoder.classes.dtype.kind in "biufUS":
            arrays["classes"] = decoder.classes
        else:
            raise ValueError(f"A model file cannot hold labels of type {decoder.classes.dtype}. Use text.")
    last_fit = Part({}) if isinstance(estimator, LinearSVM) else _stored_last_fit(estimator.last_fit_)
    decisions = stored_decisions(model.decoder)
    return Part(fields | decisions.fields | last_fit.fields, arrays | decisions.arrays | last_fit.arrays)


def stored_start(coefficients: sparse.csr_array) -> dict[str, np.ndarray]:
    return matrix_arrays("start", coefficients)


def restored_start(part: Part, rows: int) -> sparse.csr_array:
    problems = len(part.array("start.offsets", "i8", None)) - 1
    require(problems > 0, "start.offsets")
    return part.matrix("start", problems, rows)


def _stored_last_fit(last: LastFit) -> Part:
    part = Part({"checksum": last.checksum, "fitted_C": None if math.isinf(last.C) else last.C})
    if last.unfinished:
        part.fields["least_seconds"] = float(last.unfinished.least_seconds)
        part.arrays["sample"] = last.unfinished.rows
        if last.unfinished.coefficients is not None:
            part.arrays.update(stored_start(last.unfinished.coefficients))
    return part


def _last_fit(part: Part, estimator: Any) -> LastFit:
    if "checksum" not in part.fields:  # format 1
        return LastFit(float(getattr(estimator, "C", 1)))
    C, unfinished = part.value("fitted_C", float, type(None)) or math.inf, None
    require(C > 0, "fitted_C")
    if "sample" in part.arrays:
        rows, outputs = estimator.shape_fit_[0], len(estimator.intercept_)
        start = restored_start(part, rows) if "start.offsets" in part.arrays else None
        require(start is None or start.shape[0] % outputs == 0, "start.offsets")
        unfinished = Unfinished(part.array("sample", "i4", None), start, part.value("least_seconds", float))
    return LastFit(C, part.value("checksum", int), unfinished)


def restored_svm(part: Part, features: int) -> Any:
    estimator = ESTIMATORS[part.choice("type", ESTIMATORS)]()
    parameters = restored_parameters(part)
    with library_errors():
        check_parameters(estimator.set_params(**parameters))

    rows, support = part.count("training_rows"), part.array("support", "i4", None)
    expansion = _expansion(part, support, features)
    # A linear model may keep its weights in place of any training rows.
    own_rows = support[:0] if expansion.kernel == Linear() and (support == -1).all() else support
    require(len(np.unique(own_rows[(own_rows >= 0) & (own_rows < rows)])) == len(own_rows), "support")
    outputs = len(expansion.intercepts)
    require(expansion.kernel is not None or rows == features, "training_rows")
    require(outputs == 1 or not isinstance(estimator, OneClassSVM), "shape of intercepts")

    decoder = _decoder(part, outputs) if is_classifier(estimator) else None
    groups = len(decoder.classes) if decoder and decoder.scheme != "multilabel" else 1
    counts = part.array("support_counts", "i4", groups)
    require(counts.min() >= 0 and counts.sum(dtype=np.int64) == len(own_rows), "support_counts")
    require(re.fullmatch(r"[ -~]*", part.value("device", str)), "device")
    is_restricted = bool(part.value("restricted", bool, type(None)))  # formats 1 and 2 have no such model
    require(expansion.kernel is not None or not is_restricted, "restricted")
    if is_linear := isinstance(estimator, LinearSVM):
        require(expansion.vectors_are_weights and not len(own_rows) and not is_restricted, "coefficients")
        require(not decoder or decoder.is_binary or decoder.scheme in ("ovr", "multilabel"), "scheme")
        expansion, decoder = expansion.over_weights, decoder and replace(decoder, zero_is_first=True)

    plain = decoder or (OutlierDecoder() if isinstance(estimator, OneClassSVM) else ValueDecoder())
    estimator.model_ = Model(
        expansion=expansion,
        support=support,
        support_counts=counts,
        bounded=part.array("bounded", "?", len(support)),
        shape=(rows, features),
        device=part.fields["device"],
        summaries=_summaries(part, outputs),
        history=_history(part),
        decoder=with_decisions(plain, part, outputs),
        rows_seen=part.count("rows_seen") if "rows_seen" in part.fields else rows,  # format 1 saw them all
        is_restricted=is_restricted,
    )
    if not is_linear:
        estimator.last_fit_ = _last_fit(part, estimator)
    return estimator


def _expansion(part: Part, support: np.ndarray, features: int) -> Expansion:
    intercepts, gamma = part.array("intercepts", "f8", None), part.value("gamma", float)
    require(len(intercepts), "shape of intercepts")
    require(0 <= gamma < math.inf, "gamma")
    coefficients = part.matrix("coefficients", len(intercepts), len(support))
    if part.fields.get("kernel") is None:
        require("vectors" not in part.fields, "kernel")
        return Expansion(None, gamma, support, coefficients, intercepts)

    vectors: Any
    layout = part.choice("vectors", ("dense", "mostly zero", "sparse array", "sparse matrix"))
    if layout == "dense":
        vectors = part.array("vectors", "f8", len(support), features)
    else:
        vectors = part.matrix("vectors", len(support), features)
        require(vectors.has_canonical_format, "order of vectors.columns")
        vectors = sparse.csr_matrix(vectors) if layout == "sparse matrix" else vectors
    if layout == "mostly zero":
        require_memory(8 * len(support) * features, "the weights")
        vectors = vectors.toarray(order="F")
    return Expansion(restored_kernel(part.value("kernel", dict)), gamma, vectors, coefficients, intercepts)


def _decoder(part: Part, outputs: int) -> ClassDecoder:
    scheme = part.choice("scheme", _SCHEMES)
    classes = part.arrays["classes"] if "classes" in part.arrays else np.array(part.names("classes"), object)
    require(classes.ndim == 1 and len(set(classes.tolist())) == len(classes), "classes")
    require(classes.dtype.kind != "f" or np.isfinite(classes).all(), "classes")
    count, pairs = len(classes), len(classes) * (len(classes) - 1) // 2
    require(count <= MOST_CLASSES or scheme == "multilabel", "number of classes")
    require(count > 2 or scheme in ("ovo", "multilabel"), "number of classes")
    require(outputs == {"ovo": pairs, "dag": pairs, "ecoc": outputs}.get(scheme, count), "number of classes")
    absent = part.array("absent", "?", count)
    require(np.count_nonzero(~absent) >= 2, "absent")
    code = np.empty((0, 0), np.int8)
    if scheme in ("ovr", "ecoc"):
        code = part.array("code", "i1", count, outputs)
        require(np.isin(code, (-1, 1)).all(), "code")
    sigmoids = part.array("sigmoids", "f8", outputs, 2) if "sigmoids" in part.arrays else None
    return ClassDecoder(scheme, classes, part.array("class_weights", "f8", count), absent, code, sigmoids)


def _summaries(part: Part, outputs: int) -> np.ndarray:
    names, places = part.names("endings"), part.array("summary.ending", "i1", outputs)
    require(set(names) <= set(_ENDINGS) and places.min() >= 0 and int(places.max()) < len(names), "endings")
    summaries = np.zeros(outputs, SUMMARY)
    summaries["ending"] = np.array([_ENDINGS[name] for name in names])[places]
    for name in _SUMMARIES:
        summaries[name] = part.array(f"summary.{name}", SUMMARY[name].name, outputs, finite=False)
    return summaries


def _history(part: Part) -> np.ndarray:
    history = np.zeros(len(part.array("history.objective", "f8", None, finite=False)), ROUND)
    for name in _HISTORY:
        history[name] = part.array(f"history.{name}", "f8", len(history), finite=False)
    return history
