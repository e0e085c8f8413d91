"""A fitted model as scikit-learn's own estimator, which LIBSVM then evaluates."""

from copy import copy
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm

from ..sklearn_compat import set_libsvm_state

_KERNELS = ("rbf", "linear", "poly", "sigmoid")


def _kernel_parameters(estimator: Any) -> tuple[dict[str, Any], float, float]:
    """The parameters of the kernel that was fitted, its γ, and the scale that the coefficients must take."""
    model = estimator.model_
    kernel, gamma = model.expansion.kernel, model.expansion.gamma
    if kernel is None:
        return (
            {"kernel": model.callable_kernel.function if model.callable_kernel else "precomputed"},
            gamma,
            1.0,
        )
    (scale, (factor, *other_factors)), *other_terms = kernel.products()
    if other_factors or other_terms or factor.name not in _KERNELS:
        named = estimator.kernel if isinstance(estimator.kernel, str) else kernel
        raise ValueError(
            f"scikit-learn cannot hold the kernel {named!r}; it has {', '.join(_KERNELS)} and precomputed."
        )
    parameters = {"kernel": factor.name, **asdict(factor)}
    if isinstance(estimator.kernel, str):  # keep "scale", which a refit should compute again
        parameters.pop("gamma", None)
    return parameters, gamma * factor.gamma, scale


def _refusal(estimator: Any) -> str | None:
    decoder = estimator.model_.class_decoder
    if decoder and decoder.scheme == "multilabel":
        return "a multi-label model; fit one model for each label"
    if decoder and decoder.scheme != "ovo":
        return f"multiclass={decoder.scheme!r}; fit with multiclass='ovo'"
    if not decoder and len(estimator.intercept_) > 1:
        return "multi-output regression; fit one model for each target"
    return None


def _full_csr(dense: np.ndarray) -> sparse.csr_array:
    """CSR that stores its zeros too: LIBSVM reads the values as a dense matrix."""
    rows, columns = dense.shape
    indices = np.tile(np.arange(columns, dtype=np.int32), rows)
    return sparse.csr_array(
        (dense.ravel(), indices, np.arange(rows + 1, dtype=np.int32) * columns), dense.shape
    )


def to_sklearn(estimator: Any) -> Any:
    if reason := _refusal(estimator):
        raise ValueError(f"scikit-learn cannot hold {reason}.")
    model, decoder = estimator.model_, estimator.model_.class_decoder
    name = next(kind.__name__ for kind in type(estimator).__mro__ if kind.__name__ in svm.__all__)
    twin = getattr(svm, name)()
    twin.set_params(**{key: getattr(estimator, key) for key in twin.get_params() if key != "probability"})
    parameters, gamma, scale = _kernel_parameters(estimator)
    twin.set_params(**parameters)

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
        sign=-1 if decoder and decoder.is_binary else 1,  # LIBSVM's first class is the positive one
        support_counts=model.support_counts.copy() if decoder else model.support_counts.repeat(2),
        sigmoids=(getattr(estimator, "probA_", np.empty(0)), getattr(estimator, "probB_", np.empty(0))),
        training_input=model.callable_kernel and model.callable_kernel.training_input,
    )
    if decoder and decoder.sigmoids is not None:
        twin.probability = True
    shared = "classes_ class_weight_ offset_ fit_status_ n_iter_ shape_fit_ n_features_in_ feature_names_in_"
    for attribute in shared.split():
        if hasattr(estimator, attribute):
            setattr(twin, attribute, copy(getattr(estimator, attribute)))
    return twin
