"""Writing an ONNX graph as arithmetic on tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS, IR_VERSION = {"": 20, "ai.onnx.ml": 4}, 9
"""The first versions that have regular expressions, and lookups of doubles."""
PREFIX = "~"
"""Starts the names of inner tensors."""
_ML = ("LabelEncoder", "TreeEnsembleRegressor")
_RESULT_TYPES: dict[str, Any] = {
    **dict.fromkeys(["Equal", "Greater", "Less", "IsNaN", "IsInf", "RegexFullMatch"], bool),
    **dict.fromkeys(["Shape", "NonZero", "ArgMax", "ArgMin"], np.int64),
    "MatMulInteger": np.int32,
    "TreeEnsembleRegressor": np.float32,
}


def _binary(kind: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        operands = self, self.like(other)
        return self.graph.op(kind, *(operands[::-1] if reflected else operands))

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers and arrays beside it in arithmetic take its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype
    __array_ufunc__ = None

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __floordiv__ = _binary("Div")  # of whole numbers that are not negative
    __mod__, __matmul__, __xor__ = _binary("Mod"), _binary("MatMul"), _binary("BitwiseXor")
    __gt__, __lt__, equals = _binary("Greater"), _binary("Less"), _binary("Equal")
    __and__, __or__, masked = _binary("And"), _binary("Or"), _binary("BitwiseAnd")
    at_least, at_most = _binary("Max"), _binary("Min")
    followed_by, preceded_by = _binary("StringConcat"), _binary("StringConcat", True)

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def __rshift__(self, places: int) -> "Tensor":
        """Of an int64's bits, with zeros coming in."""
        return self.cast(np.uint64).op("BitShift", np.uint64(places), direction="RIGHT").cast(np.int64)

    def __getitem__(self, index: "slice | tuple[slice, ...]") -> "Tensor":
        """A slice of the last axis that the index names."""
        *others, part = index if isinstance(index, tuple) else (index,)
        return self.op("Slice", [part.start or 0], [2**62 if part.stop is None else part.stop], [len(others)])

    def like(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(np.asarray(value, self.dtype))

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, dtype: Any) -> "Tensor":
        return self if dtype == self.dtype else self.op("Cast", dtype=dtype, to=onnx_type(dtype))

    def reshape(self, *shape: int) -> "Tensor":
        """A 0 keeps the size of that axis."""
        return self.op("Reshape", list(shape))

    def expand(self, axis: int = 1) -> "Tensor":
        return self.op("Unsqueeze", [axis])

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        return self.op("Gather", indices, axis=axis)

    def of(self, table: Any) -> "Tensor":
        """`table[self]`."""
        return self.graph.op("Gather", table, self)

    def choose(self, yes: Any, no: Any, dtype: Any = np.int64) -> "Tensor":
        """`np.where(self, yes, no)`. The type is that of a tensor among them, or else `dtype`."""
        dtype = next((each.dtype for each in (yes, no) if isinstance(each, Tensor)), dtype)
        choices = (each if isinstance(each, Tensor) else np.asarray(each, dtype) for each in (yes, no))
        return self.op("Where", *choices, dtype=dtype)

    def clip(self, low: Any, high: Any) -> "Tensor":
        """NaN stays NaN, which ONNX's own operator does not promise."""
        return self.op("IsNaN").choose(self, self.at_least(low).at_most(high))

    def reduce(self, kind: str, axis: int = 1, keep: bool = False) -> "Tensor":
        return self.op(f"Reduce{kind}", [axis], keepdims=int(keep))

    def cumsum(self, axis: int = 0, **attributes: int) -> "Tensor":
        return self.op("CumSum", axis, **attributes)

    def matches(self, pattern: str) -> "Tensor":
        return self.op("RegexFullMatch", pattern=pattern)

    def look_up(self, table: Mapping[Any, Any], default: Any) -> "Tensor":
        """`table.get(self, default)`, for values that are ints or floats."""
        dtype, table = type(default), table or {self.dtype.type(0) if self.dtype != object else "": default}
        keys, values = np.array([*table], self.dtype), np.array([*table.values()], dtype)
        arrays = {"keys_tensor": keys, "values_tensor": values, "default_tensor": np.array([default], dtype)}
        return self.op("LabelEncoder", dtype=dtype, **arrays)

    def row_numbers(self) -> "Tensor":
        return self.graph.op("Range", 0, self.op("Shape").take(0), 1)

    def filled(self, value: Any, *widths: Any) -> "Tensor":
        """An array of this NumPy scalar, with as many rows as this tensor."""
        shape = self.op("Shape", end=1)
        shape = self.graph.concat([shape, *widths], axis=0) if widths else shape
        return shape.op("ConstantOfShape", dtype=value.dtype, value=np.array([value]))


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass
class _Scope:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    known: dict[Any, Tensor] = field(default_factory=dict)


class Graph:
    """Collects the operators, in the main graph or in the branch or loop that is being written."""

    def __init__(self) -> None:
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self._scopes, self._numbers = [_Scope()], count()

    def _tensor(self, dtype: Any) -> Tensor:
        while (name := f"{PREFIX}{next(self._numbers)}") in self.inputs:
            pass
        return Tensor(self, name, np.dtype(dtype))

    def input(self, name: str, dtype: Any, width: int | str, meaning: str) -> Tensor:
        self.inputs[name] = helper.make_tensor_value_info(name, onnx_type(dtype), ["N", width], meaning)
        return Tensor(self, name, np.dtype(dtype))

    def constant(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        array, scope = np.asarray(value), self._scopes[-1]
        array = array.astype(object) if array.dtype.kind == "U" else array
        key = (array.dtype, array.shape, array.tobytes()) if array.dtype != object else object()
        if key not in scope.known:
            tensor = scope.known[key] = self._tensor(array.dtype)
            scope.constants.append(numpy_helper.from_array(array, tensor.name))
        return scope.known[key]

    def ops(self, kind: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Tensor]:
        """An operator with an output of each of these types."""
        names, outputs = [self.constant(each).name for each in inputs], [*map(self._tensor, dtypes)]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        domain = "ai.onnx.ml" if kind in _ML else None
        results = [each.name for each in outputs]
        node = helper.make_node(kind, names, results, results[0], domain=domain, **attributes)
        self._scopes[-1].nodes.append(node)
        return outputs

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        tensors = [*map(self.constant, inputs)]
        dtype = _RESULT_TYPES.get(kind, tensors[0].dtype) if dtype is None else dtype
        return self.ops(kind, tensors, [dtype], **attributes)[0]

    def concat(self, parts: Sequence[Any], axis: int = 1) -> Tensor:
        return self.constant(parts[0]) if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def _subgraph(self, write: Callable[..., Sequence[Tensor]], dtypes: Sequence[Any]) -> onnx.GraphProto:
        self._scopes.append(_Scope())
        inputs = [*map(self._tensor, dtypes)]
        outputs = [each.op("Identity") for each in write(*inputs)]
        starts, ends = (
            [helper.make_tensor_value_info(each.name, onnx_type(each.dtype), None) for each in tensors]
            for tensors in (inputs, outputs)
        )
        scope = self._scopes.pop()
        return helper.make_graph(scope.nodes, outputs[0].name, starts, ends, scope.constants)

    def when(self, condition: Tensor, write: Callable[[], list[Tensor]], *otherwise: Tensor) -> list[Tensor]:
        """What `write` gives if the scalar condition holds, and only then is it computed."""
        branches = self._subgraph(write, ()), self._subgraph(lambda: otherwise, ())
        dtypes = [each.dtype for each in otherwise]
        return self.ops("If", [condition], dtypes, then_branch=branches[0], else_branch=branches[1])

    def scan(self, step: Callable[..., list[Tensor]], state: list[Tensor], *lists: Any) -> list[Tensor]:
        """The last state, where `step(*state, *items)` gives the next one for each item of the lists."""
        inputs = [*state, *map(self.constant, lists)]
        body = self._subgraph(step, [each.dtype for each in inputs])
        return self.ops("Scan", inputs, [each.dtype for each in state], body=body, num_scan_inputs=len(lists))

    def finish(self, outputs: dict[str, tuple[Tensor, list[Any]]], **about: Any) -> onnx.ModelProto:
        """The model with these outputs, which have these shapes. It lacks what they do not depend on."""
        scope, ends = self._scopes[0], []
        for name, (tensor, shape) in outputs.items():
            scope.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            ends.append(helper.make_tensor_value_info(name, onnx_type(tensor.dtype), shape))
        graph = helper.make_graph(scope.nodes, "bitstore", [*self.inputs.values()], ends, scope.constants)
        _prune(graph)
        opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **about)


def _prune(graph: onnx.GraphProto) -> set[str]:
    """Delete the operators and constants that no output needs, and return the names that are read."""
    needed = {each.name for each in graph.output}
    for place in reversed(range(len(graph.node))):
        node = graph.node[place]
        if needed.isdisjoint(node.output):
            del graph.node[place]
        else:
            needed.update(node.input, *(_prune(each.g) for each in node.attribute if each.HasField("g")))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]
    return needed
