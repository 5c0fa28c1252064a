"""Vectors of a fixed number of lanes, for compiled code.

Numba vectorises long loops well. On short ones, its checks for overlap and remainders cost more than the
work, and it cannot keep a tile of sums in registers. Vectors take `+`, `-`, `*` and `/`, with each other or
with a number. Positions count along a C-ordered array's memory, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from valuefn.compiled import inline
from valuefn.core.arrays import Array

LANES = 8
"""How many features are moved at once. Arrays from `padded` have room for the overshoot."""
WIDE_REGISTERS = "+avx512f" in (numba.config.CPU_FEATURES or llvm.get_host_cpu_features().flatten())
_INDEX = ir.IntType(32)


def padded(shape: int | tuple[int, ...], dtype: Any = float) -> Array:
    """Zeros that begin on a cache line, and are followed by a spare one."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 128, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@inline
def blocks(count: int) -> int:
    """How many vectors of `LANES` hold so many numbers."""
    return (count + LANES - 1) >> 3


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


class _Emitter:
    """Writes the instructions of one call, whose arguments it has by position."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, signature.args, values

    def vector(self, j: int, kind: _Vector) -> Any:
        """An argument as a vector of this kind. A number fills every lane."""
        if isinstance(self.kinds[j], _Vector):
            return self.values[j]
        whole = self.context.get_value_type(kind)
        number = self.context.cast(self.builder, self.values[j], self.kinds[j], kind.dtype)
        one = self.builder.insert_element(whole(ir.Undefined), number, _INDEX(0))
        return self.shuffle(one, one, [0] * kind.lanes)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(lanes))

    def place(self, kind: _Vector) -> Any:
        """A pointer to the position, the second argument, in the array, the first."""
        array = self.context.make_array(self.kinds[0])(self.context, self.builder, self.values[0])
        at = self.builder.gep(array.data, [self.values[1]])
        return self.builder.bitcast(at, self.context.get_value_type(kind).as_pointer())

    def call(self, name: str, kind: _Vector, *values: Any, suffix: str = "") -> Any:
        """One of LLVM's functions, which gives this kind of vector."""
        shape = ir.FunctionType(self.context.get_value_type(kind), [value.type for value in values])
        name = f"llvm.{name}.v{kind.lanes}f{kind.dtype.bitwidth}{suffix}"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, shape, name), values)


def _emitting(emit: Callable[[_Emitter], Any]) -> Callable[..., Any]:
    return lambda *given: emit(_Emitter(*given))


def _kind_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array.flat[at : at + lanes]`. The number of lanes must be a constant."""
    kind = _Vector(array.dtype, lanes.literal_value)
    return kind(array, types.intp, lanes), _emitting(lambda e: e.builder.load(e.place(kind), align=1))


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, at: Any, lanes: Any, count: Any) -> Any:
    """`load`, of floats, which reads no more than `count` and has zeros in the other lanes."""
    kind, positions = _Vector(array.dtype, lanes.literal_value), _Vector(types.int64, lanes.literal_value)

    def emit(e: _Emitter) -> Any:
        counted = e.context.get_value_type(positions)([*range(kind.lanes)])
        wanted, zeros = (
            e.builder.icmp_signed("<", counted, e.vector(3, positions)),
            e.context.get_value_type(kind),
        )
        return e.call("masked.load", kind, e.place(kind), _INDEX(1), wanted, zeros(None), suffix=".p0")

    return kind(array, types.intp, lanes, types.intp), _emitting(emit)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """`array.flat[at : at + lanes] = vector`, of the same kind of number."""
    assert array.dtype == vector.dtype

    def emit(e: _Emitter) -> None:
        e.builder.store(e.values[2], e.place(vector), align=1)

    return types.void(array, types.intp, vector), _emitting(emit)


@intrinsic
def exchange(_: Any, array: Any, new: Any) -> Any:
    """Put a number or a vector at the start of an array, and give what was there."""

    def emit(e: _Emitter) -> Any:
        data = e.context.make_array(array)(e.context, e.builder, e.values[0]).data
        place = e.builder.bitcast(data, e.values[1].type.as_pointer())
        old = e.builder.load(place, align=1)
        e.builder.store(e.values[1], place, align=1)
        return old

    return new(array, new), _emitting(emit)


@intrinsic(prefer_literal=True)
def full(_: Any, lanes: Any, number: Any) -> Any:
    """A number in every lane."""
    kind = _Vector(types.unliteral(number), lanes.literal_value)
    return kind(lanes, number), _emitting(lambda e: e.vector(1, kind))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, with one rounding where the processor can."""
    kind = _kind_among(a, b, c)
    return kind(a, b, c), _emitting(lambda e: e.call("fmuladd", kind, *(e.vector(j, kind) for j in range(3))))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), _emitting(lambda e: e.call("sqrt", vector, e.values[0]))


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a > b, then, otherwise)`."""
    kind = _kind_among(a, b, then, otherwise)

    def emit(e: _Emitter) -> Any:
        a, b, then, otherwise = (e.vector(j, kind) for j in range(4))
        return e.builder.select(e.builder.fcmp_ordered(">", a, b), then, otherwise)

    return kind(a, b, then, otherwise), _emitting(emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, whose number is a power of two."""

    def emit(e: _Emitter) -> Any:
        left, half = e.values[0], vector.lanes
        while half := half // 2:
            left = e.builder.fadd(*(e.shuffle(left, left, [*range(k, k + half)]) for k in (0, half)))
        return e.builder.extract_element(left, _INDEX(0))

    return vector.dtype(vector), _emitting(emit)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Floats from integers; or integers, from wider ones or by truncating floats between 0 and 2³¹."""
    kind = _Vector(dtype.instance_type, vector.lanes)

    def emit(e: _Emitter) -> Any:
        whole = e.context.get_value_type(kind)
        if vector == kind:
            return e.values[0]
        if kind.dtype in types.real_domain:
            return (e.builder.sitofp if vector.dtype.signed else e.builder.uitofp)(e.values[0], whole)
        if vector.dtype in types.integer_domain:
            return e.builder.trunc(e.values[0], whole)
        return e.builder.zext(e.builder.fptosi(e.values[0], ir.VectorType(_INDEX, kind.lanes)), whole)

    return kind(vector, dtype), _emitting(emit)


@intrinsic
def transpose_block(_: Any, target: Any, at: Any, step: Any, source: Any, start: Any, stride: Any) -> Any:
    """Write the transpose of the square of `LANES` rows that begins at `start`, with rows `step` apart."""
    kind, half = _Vector(source.dtype, LANES), LANES // 2

    def emit(e: _Emitter) -> None:
        def places(j: int) -> list[Any]:
            array, first, gap = e.values[j : j + 3]
            offsets = (e.builder.add(first, e.builder.mul(gap, gap.type(k))) for k in range(LANES))
            inner = (_Emitter(e.context, e.builder, kind(e.kinds[j]), (array, offset)) for offset in offsets)
            return [each.place(kind) for each in inner]

        rows = [e.builder.load(place, align=1) for place in places(3)]
        zipped = [[k + side + LANES * which for k in range(half) for which in (0, 1)] for side in (0, half)]
        for _ in range(half.bit_length()):  # interleaving the two halves, log₂ times, transposes
            rows = [e.shuffle(rows[k], rows[k + half], lanes) for k in range(half) for lanes in zipped]
        for row, place in zip(rows, places(0), strict=True):
            e.builder.store(row, place, align=1)

    return types.void(target, types.intp, types.intp, source, types.intp, types.intp), _emitting(emit)


def _declare(function: Any, instruction: str) -> None:
    def emit(e: _Emitter) -> Any:
        kind = _kind_among(*e.kinds)
        name = instruction if kind.dtype in types.integer_domain else f"f{instruction}"
        return getattr(e.builder, name)(e.vector(0, kind), e.vector(1, kind))

    type_callable(function)(lambda _: lambda a, b: _kind_among(a, b))
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(_emitting(emit))


for _name, _instruction in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}.items():
    _declare(getattr(operator, _name), _instruction)
    _declare(getattr(operator, f"i{_name}"), _instruction)
