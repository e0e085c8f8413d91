"""An ONNX graph written as arithmetic: `graph.op("Exp", -2.0 * x)` adds the nodes and constants it needs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from scipy import sparse

OPSET = 17
#: The first that can trim text.
TEXT_OPSET = 20
_AXES_AS_INPUT = 18  # from this set on, in ReduceMin and ReduceMax
_ML_DOMAIN, _ML_OPSET, _ML_OPERATORS = "ai.onnx.ml", 2, ("LabelEncoder",)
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

    def row_extremes(self, kind: str) -> "Tensor":
        """ "ReduceMin" or "ReduceMax", as a column."""
        is_input = self.graph.opset >= _AXES_AS_INPUT
        return self.op(kind, np.array([1], np.int64)) if is_input else self.op(kind, axes=[1])

    def as_column(self) -> "Tensor":
        return self.op("Unsqueeze", np.array([1], np.int64))

    def finite(self, complaint: str) -> "Tensor":
        """The same matrix, or else the run fails. ONNX has no assertion, but errors quote a node's name."""
        is_bad = (self * 0.0).row_sums().cast(np.float32).op("IsNaN").cast(np.int64)
        return self + self.graph.op("Gather", np.zeros(1), is_bad, name=complaint)


class Graph:
    def __init__(self, opset: int = OPSET, inputs: Iterable[str] = ()) -> None:
        """`inputs` are names that the graph's own values must keep clear of."""
        self.opset, self._taken = opset, set(inputs)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._bytes = 0

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: Any, row_shape: list[int]) -> Tensor:
        self._inputs.append(_declaration(name, dtype, row_shape))
        return Tensor(self, name)

    def setting(self, name: str, default: float) -> Tensor:
        """An input of one number, which a run may leave out."""
        name = self._unused(name)
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE, []))
        self._constants.append(numpy_helper.from_array(np.array(default), name))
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
        self._constants.append(
            numpy_helper.from_array(array, self._unused(f"constant_{len(self._constants)}"))
        )
        return Tensor(self, self._constants[-1].name)

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Tensor:
        """The operator's first output."""
        names = [(value if isinstance(value, Tensor) else self.constant(value)).name for value in inputs]
        results = [self._unused(f"{kind}_{len(self._nodes)}") for _ in range(outputs)]
        domain = _ML_DOMAIN if kind in _ML_OPERATORS else None
        self._nodes.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return Tensor(self, results[0])

    def model(self, metadata: Mapping[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "svm", self._inputs, self._outputs, self._constants)
        sets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == _ML_DOMAIN for node in self._nodes):
            sets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        # The oldest file version for the operator set, which most runtimes read.
        model = helper.make_model_gen_version(graph, opset_imports=sets, producer_name="gpusvm")
        helper.set_model_props(model, dict(metadata))
        return model


def _declaration(name: str, dtype: Any, row_shape: list[int]) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *row_shape])
