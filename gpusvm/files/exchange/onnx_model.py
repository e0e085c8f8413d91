"""A fitted model as an ONNX graph in float64.

ONNX's own SVM operators are float32, which ruins offset data and large C, and they know only LIBSVM's kernels
and one-vs-one. So the graph spells the model out in ordinary operators.
"""

import json
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
from onnx import ModelProto
from scipy import sparse

from gpusvm import kernels
from gpusvm.files.data.schema import Schema
from gpusvm.files.exchange.onnx_classes import add_class_outputs
from gpusvm.files.exchange.onnx_graph import OPSET, TEXT_OPSET, Graph, Tensor
from gpusvm.files.exchange.onnx_table import input_names, table_features
from gpusvm.files.exchange.scaling import split_pipeline, target_scaling
from gpusvm.files.models.input_schema import encoder_of
from gpusvm.matrices import center_of, dense_if_cheap
from gpusvm.prediction import Expansion, ValueDecoder
from gpusvm.prediction.decoders import COVERAGE_ROUNDING

_TINY = np.finfo(np.float64).tiny


def to_onnx(whole: Any, schema: Schema, by_column: bool) -> ModelProto:
    """An estimator or a pipeline. Raises ValueError with the reason for one that ONNX cannot hold.

    The input is the matrix of features or, `by_column`, each raw column of the table that `schema` describes.
    """
    preprocessing, svm = split_pipeline(whole)
    model = svm.model_
    if model.callable_kernel:
        raise ValueError("ONNX cannot hold a kernel function; train with its matrix as a precomputed kernel.")
    if by_column:
        graph = Graph(TEXT_OPSET if schema.has_categories else OPSET, input_names(schema))
        encoder = encoder_of(whole)
        X = table_features(graph, schema, is_from_file=bool(encoder and encoder.schema))
    else:
        graph = Graph()
        X = graph.input("X", np.float64, [model.shape[1]])
    fills = preprocessing.fills
    if fills is None and schema.missing != "error" and schema.fill_values:  # training met no gap
        fills = np.array(schema.fill_values)
    if fills is not None:
        X = graph.op("Where", X.cast(np.float32).op("IsNaN"), fills, X)
    if by_column:
        X = X.finite("A value is infinite, or is missing and the model was not trained with --missing fill")
    if preprocessing.scales:
        X = (X - preprocessing.origins) / preprocessing.units
    values, outputs = _decision_values(X, model.expansion), len(model.summaries)
    if model.class_decoder:
        break_ties = getattr(svm, "break_ties", False)
        by_pair = getattr(svm, "decision_function_shape", None) == "ovo"
        add_class_outputs(values, model.decoder, break_ties, by_pair)
    elif isinstance(model.decoder, ValueDecoder):
        origins, units = target_scaling(whole)
        values = values * units + origins
        prediction, row_shape = (values, [outputs]) if outputs > 1 else (values.take(0), [])
        graph.output("prediction", prediction, np.float64, row_shape)
        if model.decoder.radii is not None:
            _add_intervals(prediction, model.decoder, np.abs(units), row_shape)
    else:
        graph.output("prediction", (values.take(0) > 0.0).cast(np.int64) * 2 - 1, np.int64, [])
        graph.output("scores", values.take(0), np.float64, [])
    facts = description(svm, schema, by_column)
    return graph.model({name: json.dumps(fact) for name, fact in facts.items() if fact is not None})


def _add_intervals(prediction: Tensor, decoder: ValueDecoder, units: Any, row_shape: list[int]) -> None:
    """`ValueDecoder.intervals`. A coverage that is out of reach picks a NaN, which fails the run."""
    assert decoder.radii is not None and decoder.usual_coverage
    graph, radii = prediction.graph, decoder.radii * np.reshape(units, (-1, 1))
    coverage = graph.setting("coverage", decoder.usual_coverage) * COVERAGE_ROUNDING
    steps = (coverage > decoder.coverages).cast(np.int64).row_sums()
    radius = graph.op(
        "GatherElements", np.pad(radii, [(0, 0), (0, 1)], constant_values=np.nan), steps, axis=1
    )
    ends = radius.finite("The coverage is more than the held-out rows support") * np.array([-1.0, 1.0])
    centers = prediction.op("Unsqueeze", np.array([-1]))
    graph.output("prediction_interval", centers + ends, np.float64, [*row_shape, 2])


def description(svm: Any, schema: Schema, by_column: bool) -> dict[str, Any]:
    """What a program needs to feed the graph and to name its results. The file has it as metadata."""
    classes = None
    if decoder := svm.model_.class_decoder:
        labels = decoder.classes.astype(str) if decoder.classes.dtype.kind in "OS" else decoder.classes
        classes = list(schema.label_names) or labels.tolist()
    columns = [
        {"input": name, "column": column.name, "categories": column.categories}
        for name, column in zip(input_names(schema), schema.columns, strict=True)
    ]
    return {
        "classes": classes,
        "target": schema.target,
        "columns": columns if by_column else None,
        "features": schema.feature_names or None,
    }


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
