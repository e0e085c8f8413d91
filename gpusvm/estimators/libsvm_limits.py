"""Which models LIBSVM can evaluate, whether from its own files or inside scikit-learn's estimators."""

from typing import Any

from ..prediction import Model

_KERNELS = ("linear", "poly", "rbf", "sigmoid")


def _refusal(what: str, cure: str) -> ValueError:
    return ValueError(f"LIBSVM, and so scikit-learn, cannot hold {what}; {cure}.")


def require_libsvm_outputs(model: Model) -> None:
    decoder = model.class_decoder
    if model.has_weights_alone:
        raise _refusal("weights with no support vectors", "export to ONNX")
    if not decoder and len(model.summaries) > 1:
        raise _refusal("multi-output regression", "train one model for each target")
    if decoder and decoder.scheme == "multilabel":
        raise _refusal("a multi-label model", "train one model for each label")
    if decoder and decoder.scheme != "ovo":
        raise _refusal(f"the multi-class scheme {decoder.scheme}", "train with ovo, or export to ONNX")
    if decoder and model.is_restricted and not decoder.is_binary:
        raise _refusal("pairs of classes that share a restricted basis", "export to ONNX")


def libsvm_kernel(model: Model) -> tuple[str, dict[str, Any], float]:
    """The fitted kernel's name and parameters, and the scale that the coefficients must take over."""
    kernel = model.expansion.kernel
    if kernel is None:
        return "precomputed", {}, 1.0
    (scale, (factor, *other_factors)), *other_terms = kernel.products()
    if other_factors or other_terms or factor.name not in _KERNELS:
        name = factor.name if kernel == factor else kernel
        raise _refusal(f"the kernel {name}", f"use one of {', '.join(_KERNELS)}, or export to ONNX")
    parameters = {name: getattr(factor, name) for name in factor.parameter_names()}
    if "gamma" in parameters:
        parameters["gamma"] *= model.expansion.gamma
    return factor.name, parameters, scale
