"""A fitted model as scikit-learn's own estimator."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm

from ..prediction.pairs import first_class_sign
from ..sklearn_compat import set_libsvm_state
from .libsvm_limits import libsvm_kernel, require_libsvm_outputs


def _full_csr(dense: np.ndarray) -> sparse.csr_array:
    """CSR that stores its zeros too: LIBSVM reads the values as a dense matrix."""
    rows, columns = dense.shape
    indices = np.tile(np.arange(columns, dtype=np.int32), rows)
    return sparse.csr_array(
        (dense.ravel(), indices, np.arange(rows + 1, dtype=np.int32) * columns), dense.shape
    )


def _unfitted_twin(estimator: Any) -> Any:
    name = next(kind.__name__ for kind in type(estimator).__mro__ if kind.__name__ in svm.__all__)
    twin = getattr(svm, name)()
    return twin.set_params(
        **{key: getattr(estimator, key) for key in twin.get_params() if key != "probability"}
    )


def _with_attributes(twin: Any, estimator: Any, names: str) -> Any:
    for attribute in f"{names} classes_ n_iter_ n_features_in_ feature_names_in_".split():
        if hasattr(estimator, attribute):
            setattr(twin, attribute, deepcopy(getattr(estimator, attribute)))
    return twin


def liblinear_twin(estimator: Any) -> Any:
    decoder = estimator.model_.class_decoder
    if decoder and decoder.scheme == "multilabel":
        raise ValueError(
            "scikit-learn's LinearSVC cannot hold a multi-label model; train one for each label."
        )
    if decoder and decoder.sigmoids is not None:
        raise ValueError("scikit-learn's LinearSVC cannot hold probabilities; train with probability=False.")
    twin = _with_attributes(_unfitted_twin(estimator), estimator, "coef_ intercept_")
    if decoder and decoder.thresholds:
        twin.intercept_ = estimator.model_.without_thresholds().expansion.intercepts
    if decoder and decoder.absent.any():
        twin.intercept_ = np.where(decoder.absent, -np.inf, twin.intercept_)
    return twin


def libsvm_twin(estimator: Any) -> Any:
    estimator = copy(estimator)
    estimator.model_ = estimator.model_.without_thresholds()
    model, decoder = estimator.model_, estimator.model_.class_decoder
    require_libsvm_outputs(model)
    kernel, parameters, scale = libsvm_kernel(model)
    gamma = parameters.get("gamma", model.expansion.gamma)
    if isinstance(estimator.kernel, str):  # keep "scale", which a refit should compute again
        parameters.pop("gamma", None)
    twin = _unfitted_twin(estimator)
    twin.set_params(kernel=model.callable_kernel.function if model.callable_kernel else kernel, **parameters)

    vectors, dual_coef = estimator.support_vectors_.copy(), scale * estimator.dual_coef_
    if sparse.issparse(vectors):
        dual_coef = _full_csr(dual_coef.toarray())
        vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    else:
        vectors = np.ascontiguousarray(vectors)
    twin.support_, twin.support_vectors_ = model.support.copy(), vectors
    twin.dual_coef_, twin.intercept_ = dual_coef, estimator.intercept_.copy()
    set_libsvm_state(
        twin,
        gamma=gamma,
        is_sparse=sparse.issparse(vectors),
        sign=first_class_sign(len(decoder.classes)) if decoder else 1,
        support_counts=model.support_counts.copy() if decoder else model.support_counts.repeat(2),
        sigmoids=(getattr(estimator, "probA_", np.empty(0)), getattr(estimator, "probB_", np.empty(0))),
        training_input=model.callable_kernel and model.callable_kernel.training_input,
    )
    if decoder and decoder.sigmoids is not None:
        twin.probability = True
    return _with_attributes(twin, estimator, "class_weight_ offset_ fit_status_ shape_fit_")
