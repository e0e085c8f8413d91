"""An ONNX graph written as arithmetic: `graph.op("Exp", -2.0 * x)` adds the nodes and constants it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper
from scipy import sparse

OPSET = 17
_LARGEST_FILE = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes


def _operator(kind: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.graph.op(kind, *((other, self) if reflected else (self, other)))


@dataclass(frozen=True)
class Tensor:
    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that an array times a tensor comes to `__rmul__`
    __add__, __sub__, __mul__ = _operator("Add"), _operator("Sub"), _operator("Mul")
    __rsub__, __rmul__ = _operator("Sub", reflected=True), _operator("Mul", reflected=True)
    __truediv__, __matmul__ = _operator("Div"), _operator("MatMul")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *others, **attributes)

    def take(self, indices: Any, axis: int = 1) -> "Tensor":
        return self.op("Gather", np.asarray(indices, np.int64), axis=axis)

    def cast(self, dtype: type = np.float64) -> "Tensor":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def row_sums(self) -> "Tensor":
        """As a column."""
        return self.op("ReduceSum", np.array([1], np.int64))


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._bytes = 0

    def input(self, name: str, width: int) -> Tensor:
        self._inputs.append(_declaration(name, np.float64, [width]))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, row_shape: list[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_declaration(name, dtype, row_shape))

    def constant(self, value: Any) -> Tensor:
        """A number, an array or a sparse matrix, which is stored dense."""
        self._bytes += 8 * int(np.prod(np.shape(value)))
        if self._bytes > _LARGEST_FILE:
            raise ValueError("ONNX cannot hold a model of over 2 GB as dense arrays; use --format libsvm.")
        array = value.toarray() if sparse.issparse(value) else np.asarray(value)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return Tensor(self, self._constants[-1].name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        names = [(value if isinstance(value, Tensor) else self.constant(value)).name for value in inputs]
        result = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], **attributes))
        return Tensor(self, result)

    def model(self) -> ModelProto:
        graph = helper.make_graph(self._nodes, "svm", self._inputs, self._outputs, self._constants)
        # The oldest file version for the operator set, which most runtimes read.
        return helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="gpusvm"
        )


def _declaration(name: str, dtype: Any, row_shape: list[int]) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *row_shape])
