"""A fitted model as an ONNX graph in float64.

ONNX's own SVM operators are float32, which ruins offset data and large C, and they know only LIBSVM's kernels
and one-vs-one. So the graph spells the model out in ordinary operators.
"""

from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
from onnx import ModelProto
from scipy import sparse

from gpusvm import kernels
from gpusvm.files.exchange.onnx_classes import add_class_outputs
from gpusvm.files.exchange.onnx_graph import Graph, Tensor
from gpusvm.files.exchange.scaling import split_pipeline, target_scaling
from gpusvm.matrices import center_of, dense_if_cheap
from gpusvm.prediction import Expansion, ValueDecoder

_TINY = np.finfo(np.float64).tiny


def to_onnx(whole: Any) -> ModelProto:
    """An estimator or a pipeline. Raises ValueError with the reason for one that ONNX cannot hold."""
    preprocessing, svm = split_pipeline(whole)
    model = svm.model_
    if model.callable_kernel:
        raise ValueError("ONNX cannot hold a kernel function; train with its matrix as a precomputed kernel.")
    graph = Graph()
    X = graph.input("X", model.shape[1])
    if preprocessing.fills is not None:
        X = graph.op("Where", X.cast(np.float32).op("IsNaN"), preprocessing.fills, X)
    if preprocessing.scales:
        X = (X - preprocessing.origins) / preprocessing.units
    values, outputs = _decision_values(X, model.expansion), len(model.summaries)
    if model.class_decoder:
        add_class_outputs(values, model.decoder, svm.break_ties, svm.decision_function_shape == "ovo")
    elif isinstance(model.decoder, ValueDecoder):
        origins, units = target_scaling(whole)
        values = values * units + origins
        prediction, row_shape = (values, [outputs]) if outputs > 1 else (values.take(0), [])
        graph.output("prediction", prediction, np.float64, row_shape)
    else:
        graph.output("prediction", (values.take(0) > 0.0).cast(np.int64) * 2 - 1, np.int64, [])
        graph.output("scores", values.take(0), np.float64, [])
    return graph.model()


def _decision_values(X: Tensor, expansion: Expansion) -> Tensor:
    """Rows x outputs."""
    if not expansion.coefficients.nnz:
        sums = X.take([0]) * 0.0
    elif expansion.kernel is None:
        sums = X.take(expansion.vectors) @ expansion.coefficients.T
    elif isinstance(expansion.kernel, kernels.Linear):
        sums = X @ expansion.weights.T
    else:
        sums = _kernel_matrix(X, expansion.kernel, expansion) @ expansion.coefficients.T
    return sums + expansion.intercepts


def _kernel_matrix(X: Tensor, kernel: kernels.Kernel, expansion: Expansion) -> Tensor:
    vectors = dense_if_cheap(expansion.vectors)
    if kernel.uses_distances_only and (center := center_of(vectors)) is not None:
        X, vectors = X - center, vectors - center
    dots, row_norms = X @ vectors.T, (X * X).row_sums()
    norms = sparse.csr_array(vectors).power(2).sum(axis=1)

    def squared_distances() -> Tensor:
        return (row_norms + norms - dots - dots).op("Max", 0.0)

    def values_of(factor: kernels.Elementary) -> Tensor:
        gamma, coef0 = float(factor.gamma * expansion.gamma), float(factor.coef0)
        match factor:
            case kernels.Linear():
                return dots
            case kernels.Polynomial():
                return (dots * gamma + coef0).op("Pow", float(factor.degree))
            case kernels.Sigmoid():
                return (dots * gamma + coef0).op("Tanh")
            case kernels.Cosine():
                return dots / (row_norms.op("Sqrt") * np.sqrt(norms)).op("Max", _TINY)
            case kernels.Tanimoto():  # two rows of zeros give 1
                return (dots + _TINY) / (row_norms + norms - dots + _TINY)
            case kernels.RBF():
                return (squared_distances() * -gamma).op("Exp")
            case kernels.Laplace():
                return (squared_distances().op("Sqrt") * -gamma).op("Exp")
        raise ValueError(f"ONNX export has no formula for the kernel {factor.name}.")

    products = kernel.products()
    return reduce(add, (reduce(mul, map(values_of, factors)) * float(weight) for weight, factors in products))
