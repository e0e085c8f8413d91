"""A fitted estimator as a LIBSVM model, and its scaling as a range file for svm-scale."""

from typing import Any

import numpy as np
from scipy import sparse

from gpusvm import kernels
from gpusvm.estimators import ESTIMATORS
from gpusvm.files.exchange.libsvm_import import ImportedModel, pairs_in
from gpusvm.files.exchange.libsvm_model import KERNEL_PARAMETERS, LARGEST_INTEGER, SVM_TYPES, LibsvmModel
from gpusvm.files.exchange.scaling import Preprocessing, target_scaling
from gpusvm.files.models.steps import svm_of
from gpusvm.prediction import ClassDecoder

_KERNEL_TYPES: dict[type, str] = {
    kernels.Linear: "linear",
    kernels.Polynomial: "polynomial",
    kernels.RBF: "rbf",
    kernels.Sigmoid: "sigmoid",
}


def _refusal(what: str, cure: str) -> ValueError:
    return ValueError(f"LIBSVM's format cannot hold {what}; {cure}.")


def libsvm_labels(classes: np.ndarray) -> np.ndarray:
    """The classes if all are 32-bit integers, as the format needs, and otherwise their numbers from 0."""
    fit = (
        classes.dtype.kind in "iufb"
        and -LARGEST_INTEGER - 1 <= classes.min() <= classes.max() <= LARGEST_INTEGER
    )
    return classes.astype(np.int64) if fit else np.arange(len(classes))


def export_model(whole: Any, index_base: int = 1, order: np.ndarray | None = None) -> LibsvmModel:
    """The SVM, with any scaling of its target. A refusal is a ValueError.

    `order` lists positions in `classes_` as the file is to have them.
    """
    estimator = svm_of(whole)
    model = estimator.model_
    if isinstance(model, ImportedModel):
        return model.file
    expansion, decoder = model.expansion, model.class_decoder
    _require_pairs_or_one_output(estimator)
    svm_type = next(name for name, ours in SVM_TYPES.items() if isinstance(estimator, ESTIMATORS[ours]))
    kernel_type, parameters, weight = _kernel(estimator)
    vectors = sparse.csr_array(
        expansion.vectors[:, None] + 1.0 if expansion.kernel is None else expansion.vectors
    )
    if expansion.kernel is not None:
        vectors = sparse.hstack([sparse.csr_array((vectors.shape[0], index_base)), vectors], format="csr")
    if decoder is None:
        origin, unit = target_scaling(whole)
        coefficients, rho = (
            unit * weight * expansion.coefficients.toarray().T,
            -(origin + unit * expansion.intercepts),
        )
        return LibsvmModel(svm_type, kernel_type, parameters, rho, coefficients, vectors)

    classes = len(decoder.classes)
    order = np.arange(classes) if order is None else order
    order = order[~decoder.absent[order]]  # a class with no weight is never predicted
    pairs, signs = pairs_in(order, classes)
    signs = -signs if decoder.is_binary else signs  # a lone pair's value is for its second class
    by_class = np.split(np.arange(vectors.shape[0]), model.support_counts.cumsum()[:-1])
    rows, counts = np.concatenate([by_class[label] for label in order]), model.support_counts[order]
    by_pair = sparse.diags_array(weight * signs) @ expansion.coefficients[pairs][:, rows]
    return LibsvmModel(
        svm_type,
        kernel_type,
        parameters,
        rho=-signs * expansion.intercepts[pairs],
        coefficients=_packed(by_pair.tocoo(), counts),
        vectors=vectors[rows],
        label=libsvm_labels(decoder.classes)[order],
        nr_sv=counts,
        probability=_platt_fields(decoder, pairs, signs),
    )


def _require_pairs_or_one_output(estimator: Any) -> None:
    decoder = estimator.model_.class_decoder
    if decoder is None:
        if len(estimator.intercept_) > 1:
            raise _refusal("multi-output regression", "train one model for each target")
    elif decoder.scheme == "multilabel":
        raise _refusal("a multi-label model", "train one model for each label")
    elif decoder.scheme != "ovo":
        raise _refusal(f"the multi-class scheme {decoder.scheme}", "train with ovo, or export to ONNX")
    elif estimator.break_ties and not decoder.is_binary:
        raise _refusal("break_ties", "turn it off, or export to ONNX")


def _kernel(estimator: Any) -> tuple[str, dict[str, Any], float]:
    """LIBSVM's name and parameters for the kernel, and the factor that the coefficients must take over."""
    expansion = estimator.model_.expansion
    if estimator.model_.callable_kernel:
        raise _refusal("a kernel function", "train on its matrix with the precomputed kernel")
    if expansion.kernel is None:
        return "precomputed", {}, 1.0
    (weight, (factor, *more_factors)), *more_terms = expansion.kernel.products()
    if more_terms or more_factors or type(factor) not in _KERNEL_TYPES:
        raise _refusal(
            f"the kernel {estimator.kernel}", "use linear, poly, rbf or sigmoid, or export to ONNX"
        )
    kernel_type = _KERNEL_TYPES[type(factor)]
    values = {"degree": factor.degree, "gamma": factor.gamma * expansion.gamma, "coef0": factor.coef0}
    return kernel_type, {name: values[name] for name in KERNEL_PARAMETERS.get(kernel_type, ())}, weight


def _packed(by_pair: sparse.coo_array, counts: np.ndarray) -> np.ndarray:
    """Pairs x vectors as the file's vectors x (classes − 1)."""
    first, second = (side[by_pair.row] for side in np.triu_indices(len(counts), 1))
    own = np.arange(len(counts)).repeat(counts)[by_pair.col]
    packed = np.zeros((by_pair.shape[1], len(counts) - 1))
    packed[by_pair.col, np.where(own == first, second - 1, first)] = by_pair.data
    return packed


def _platt_fields(decoder: ClassDecoder, pairs: np.ndarray, signs: np.ndarray) -> dict[str, np.ndarray]:
    if decoder.sigmoids is None:
        return {}
    return {"probA": -decoder.sigmoids[pairs, 0], "probB": -signs * decoder.sigmoids[pairs, 1]}


def range_file(preprocessing: Preprocessing, index_base: int = 1) -> str:
    """What `svm-scale -r` needs: for each feature, the values that become 0 and 1. It extrapolates beyond."""
    origins, units = preprocessing.origins, preprocessing.units
    if index_base == 0 and origins[0] != 0:
        raise _refusal(
            "a shift of index 0, which svm-scale skips", "number the training file's indices from 1"
        )
    ranges = enumerate(zip(origins.tolist(), (origins + units).tolist(), strict=True), index_base)
    return "x\n0 1\n" + "".join(f"{index} {low:.17g} {high:.17g}\n" for index, (low, high) in ranges)
