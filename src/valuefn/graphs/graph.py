"""Writing an ONNX graph as arithmetic on tensors. Numbers are doubles unless they are cast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from valuefn.core.arrays import Array, Floats
from valuefn.errors import InputError

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_PATTERNS_OPSET = 20
_MOST_BYTES = 2**31 - 2**24
"""What one protobuf message can hold."""
ROWS = "rows"


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[Any, onnx.TensorProto] = {}

    def input(self, name: str, dtype: Any, *shape: int) -> "Tensor":
        """An input whose rows have this shape.

        Some operators fail on no rows, so an empty input is given a blank row, which `model` takes off again.
        """
        self._inputs.append(_declared(name, np.dtype(dtype), shape))
        given = Tensor(self, name, np.dtype(dtype))
        blank = self.constant(np.full((1, *shape), "" if given.dtype == object else 0, dtype))
        lacking = (self.constant([1]) - self._rows()).at_least(0)
        return self.op("Concat", dtype, given, blank.apply("Slice", self.constant([0]), lacking), axis=0)

    def _rows(self) -> "Tensor":
        """How many rows the inputs were given."""
        return self.op("Shape", np.int64, Tensor(self, self._inputs[0].name, np.dtype(float)), end=1)

    def constant(self, values: Any, dtype: Any = None) -> "Tensor":
        array = np.array(values, dtype)
        key = array.dtype, array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"/constant{len(self._constants)}")
        return Tensor(self, self._constants[key].name, array.dtype)

    def op(self, kind: str, dtype: Any, *inputs: "Tensor", domain: str = "", **attributes: Any) -> "Tensor":
        name = f"/{kind}{len(self._nodes)}"
        self._nodes.append(
            helper.make_node(kind, [x.name for x in inputs], [name], domain=domain, **attributes)
        )
        return Tensor(self, name, np.dtype(dtype))

    def model(self, outputs: Mapping[str, tuple["Tensor", Sequence[int]]], about: Mapping[str, str]) -> bytes:
        """The file's contents. Each output comes with the shape of one of its rows."""
        if sum(each.ByteSize() for each in self._constants.values()) > _MOST_BYTES:
            raise InputError("This model is too large for an ONNX file, which holds 2 GB.")
        span = self.constant([0]).name, self._rows().name
        named = [helper.make_node("Slice", [x.name, *span], [name]) for name, (x, _) in outputs.items()]
        declared = [_declared(name, x.dtype, shape) for name, (x, shape) in outputs.items()]
        nodes, used = list[onnx.NodeProto](), set(outputs)
        for node in reversed(self._nodes + named):  # only what the outputs need
            if node.output[0] in used:
                nodes.append(node)
                used.update(node.input)
        constants = [each for each in self._constants.values() if each.name in used]
        graph = helper.make_graph(nodes[::-1], "valuefn", self._inputs, declared, constants)
        newer = {"": _PATTERNS_OPSET} if any(node.op_type == "RegexFullMatch" for node in nodes) else {}
        opsets = [helper.make_opsetid(*each) for each in (_OPSETS | newer).items()]
        version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="valuefn")
        helper.set_model_props(model, dict(about))
        return bytes(model.SerializeToString())


def _declared(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [ROWS, *shape])


def _binary(kind: str, dtype: Any = None, swapped: bool = False) -> Any:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        both = self, self.like(other)
        return self.graph.op(kind, dtype or self.dtype, *both[:: -1 if swapped else 1])

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. An array or a number that it meets takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __mod__, __matmul__, __rpow__ = _binary("Mod"), _binary("MatMul"), _binary("Pow", swapped=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("BitwiseXor")
    __lt__, __le__ = _binary("Less", bool), _binary("LessOrEqual", bool)
    __gt__, __ge__ = _binary("Greater", bool), _binary("GreaterOrEqual", bool)
    equals, at_least, at_most = _binary("Equal", bool), _binary("Max"), _binary("Min")

    def like(self, other: Any) -> "Tensor":
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    def apply(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        """The operator of this name, which keeps the type."""
        return self.graph.op(kind, self.dtype, self, *map(self.like, others), **attributes)

    def astype(self, dtype: Any) -> "Tensor":
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else self.graph.op("Cast", dtype, self, to=to)

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def matches(self, pattern: str) -> "Tensor":
        """Whether each text matches a regular expression, in RE2's syntax."""
        return self.graph.op("RegexFullMatch", bool, self, pattern=pattern)

    def is_nan(self) -> "Tensor":
        return ~self.equals(self)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.at_least(low).at_most(high)

    def where(self, condition: "Tensor", otherwise: Any) -> "Tensor":
        """Itself where the condition holds."""
        return self.graph.op("Where", self.dtype, condition, self, self.like(otherwise))

    def rows(self, *shape: int) -> "Tensor":
        """With each row in this shape."""
        return self.apply("Reshape", self._whole([0, *shape]))

    def columns(self, places: Any) -> "Tensor":
        """`self[:, places]`"""
        return self.apply("Gather", self._whole(places), axis=1)

    def look_up(self, table: Array) -> "Tensor":
        """`table[self]`"""
        return self.graph.constant(table).apply("Gather", self)

    def pick(self, places: "Tensor") -> "Tensor":
        """One column of each row, as a column."""
        return self.apply("GatherElements", places, axis=1)

    def reduce(self, how: str, axis: int = 1, keep: bool = True) -> "Tensor":
        """The Sum, Mean, Prod, Max or Min along an axis."""
        return self.apply(f"Reduce{how}", self._whole([axis]), keepdims=int(keep))

    def argmax(self) -> "Tensor":
        """The place of each row's first largest number, as a column."""
        return self.graph.op("ArgMax", np.int64, self, axis=1)

    def arcsinh(self) -> "Tensor":
        """Written out, as runtimes have it only in single precision."""
        return self.apply("Sign") * (abs(self) + (self * self + 1).apply("Sqrt")).apply("Log")

    def zeros(self, width: int) -> "Tensor":
        """So many doubles for each row of a matrix."""
        return (self.columns([0]) > np.inf).astype(float) + np.zeros(width)

    def _whole(self, numbers: Any) -> "Tensor":
        return self.graph.constant(numbers, np.int64)


def beside(parts: Sequence[Tensor]) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=1)


def last_below(points: Floats, x: Tensor) -> Tensor:
    """The place of the last sorted point that is at most x, or else 0. It is a binary search."""
    place, span = x.zeros(1).astype(np.int64), len(points)
    while span > 1:
        place += ((place + span // 2).look_up(points) <= x).astype(np.int64) * (span // 2)
        span -= span // 2
    return place


def place_among(points: Floats, x: Tensor) -> Tensor:
    """The place of the sorted point that equals x, or else their count."""
    place = last_below(points, x)
    return place.where(place.look_up(points).equals(x), len(points))
