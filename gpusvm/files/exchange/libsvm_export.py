"""A fitted estimator as a LIBSVM model, and its scaling as a range file for svm-scale."""

from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.estimators import ESTIMATORS
from gpusvm.estimators.libsvm_limits import libsvm_kernel, require_libsvm_outputs
from gpusvm.files.exchange.libsvm_import import ImportedModel
from gpusvm.files.exchange.libsvm_model import KERNEL_TYPES, LARGEST_INTEGER, SVM_TYPES, LibsvmModel
from gpusvm.files.exchange.scaling import Preprocessing, target_scaling
from gpusvm.files.models.steps import svm_of
from gpusvm.prediction import Model
from gpusvm.prediction.pairs import first_class_sign, in_class_order, packed


def _refusal(what: str, cure: str) -> ValueError:
    return ValueError(f"LIBSVM's format cannot hold {what}; {cure}.")


def libsvm_labels(classes: np.ndarray) -> np.ndarray:
    """The classes if all are 32-bit integers, as the format needs, and otherwise their numbers from 0."""
    if classes.dtype.kind in "iufb":
        labels = classes.astype(float).clip(-LARGEST_INTEGER - 1, LARGEST_INTEGER).astype(np.int64)
        if (labels == classes).all():
            return labels
    return np.arange(len(classes))


def export_model(whole: Any, index_base: int = 1, order: np.ndarray | None = None) -> LibsvmModel:
    """The SVM, with any scaling of its target. A refusal is a ValueError.

    `order` lists positions in `classes_` as the file is to have them.
    """
    estimator = svm_of(whole)
    model: Model = estimator.model_.without_thresholds()
    if isinstance(model, ImportedModel):
        return model.file
    require_libsvm_outputs(model)
    if model.callable_kernel:
        raise _refusal("a kernel function", "train on its matrix with the precomputed kernel")
    svm_type = next(name for name, ours in SVM_TYPES.items() if isinstance(estimator, ESTIMATORS[ours]))
    kernel, parameters, scale = libsvm_kernel(model)
    header = svm_type, next(name for name, ours in KERNEL_TYPES.items() if ours == kernel), parameters
    if not (decoder := model.class_decoder):
        origin, unit = target_scaling(whole)
        rho = -(origin + unit * model.expansion.intercepts)
        coefficients = unit * scale * model.expansion.coefficients.toarray().T
        return LibsvmModel(*header, rho, coefficients, _vectors(model, index_base))

    if estimator.break_ties and not decoder.is_binary:
        raise _refusal("break_ties", "turn it off, or export to ONNX")
    order = np.arange(len(decoder.classes)) if order is None else order
    order = order[~decoder.absent[order]]  # a class with no weight is never predicted
    model, sign = in_class_order(model, order), first_class_sign(len(order))
    sigmoids = getattr(model.decoder, "sigmoids", None)
    return LibsvmModel(
        *header,
        rho=-sign * model.expansion.intercepts,
        coefficients=sign * scale * packed(model).T + 0.0,  # so that no 0 is written as -0
        vectors=_vectors(model, index_base),
        label=libsvm_labels(decoder.classes)[order],
        nr_sv=model.support_counts,
        probability={} if sigmoids is None else {"probA": -sigmoids[:, 0], "probB": -sign * sigmoids[:, 1]},
    )


def _vectors(model: Model, index_base: int) -> sparse.csr_array:
    vectors = model.expansion.vectors
    if model.expansion.kernel is None:
        return sparse.csr_array(vectors[:, None] + 1.0)
    return sparse.hstack([sparse.csr_array((vectors.shape[0], index_base)), sparse.csr_array(vectors)], "csr")


def range_file(preprocessing: Preprocessing, index_base: int = 1) -> str:
    """What `svm-scale -r` needs: for each feature, the values that become 0 and 1. It extrapolates beyond."""
    origins, units = preprocessing.origins, preprocessing.units
    if index_base == 0 and origins[0] != 0:
        raise _refusal(
            "a shift of index 0, which svm-scale skips", "number the training file's indices from 1"
        )
    ranges = enumerate(zip(origins.tolist(), (origins + units).tolist(), strict=True), index_base)
    return "x\n0 1\n" + "".join(f"{index} {low:.17g} {high:.17g}\n" for index, (low, high) in ranges)
