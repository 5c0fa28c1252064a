"""Operators that give in compiled code what they give in Python, or else raise a doubt.

Numba has one kind of integer, which wraps, and widens every small type. Python's integers never wrap, and
NumPy's keep their types. Each rule here takes its operands' types, and returns the function that is to stand
for the operation, or None where Numba is right.
"""

import hashlib
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype

from valuefn.compiled import inline
from valuefn.compiled.marks import Doubt, doubt_if

Function = Callable[..., Any]
UFUNCS = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}
_WIDE = (np.dtype(np.int64), np.dtype(np.float64))
_SHIFTS = (np.left_shift, np.right_shift)
_LOGICAL_UFUNCS = (np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
"""Those that give truth values from truth values, and do not compare."""


class Operand(NamedTuple):
    type: Any
    weak: bool | None = None
    """Whether it is one of Python's own numbers, which adapt to NumPy's types (NEP 50). None if unknown."""

    @property
    def array(self) -> bool:
        return isinstance(self.type, types.Array)

    @property
    def numeric(self) -> bool:
        element = self.type.dtype if self.array else self.type
        return isinstance(element, types.Integer | types.Float | types.Boolean)

    @property
    def dtype(self) -> np.dtype[Any]:
        found: np.dtype[Any] = as_dtype(self.type.dtype if self.array else types.unliteral(self.type))
        return found

    @property
    def promoted_as(self) -> Any:
        """An integer of unknown origin counts as weak, which at worst raises a needless doubt."""
        if self.array or self.dtype not in _WIDE:
            return self.dtype
        if self.dtype.kind == "i":
            return self.dtype if self.weak is False else int
        return float if self.weak else self.dtype


def binary(op: Any, a: Operand, b: Operand) -> Function | None:
    """For an operator, or a ufunc of two arguments."""
    if not (a.numeric and b.numeric and (op in UFUNCS or isinstance(op, np.ufunc))):
        return None
    ufunc, scalars = UFUNCS.get(op, op), op in UFUNCS and not (a.array or b.array)
    if scalars and a.dtype == b.dtype == bool:
        return _of_truth_values(op, a.weak and b.weak, a.weak is False or b.weak is False)
    try:
        first, second, result = ufunc.resolve_dtypes((a.promoted_as, b.promoted_as, None))
    except TypeError:  # NumPy raises this too, which the first replay of the line shows
        return None
    if first.kind != "f" and result.kind == "b" and ufunc not in _LOGICAL_UFUNCS:
        return None  # whole numbers compare exactly
    if scalars:
        return _of_floats(op, first.type) if first.kind == "f" else _of_integers(op, result.type)
    if first in _WIDE and second in _WIDE and not (ufunc in (np.power, *_SHIFTS) and first.kind == "i"):
        return None
    return _of_arrays(ufunc, first.type, second.type)


def unary(op: Any, a: Operand) -> Function | None:
    if not a.numeric or a.array or a.dtype.kind == "f":
        return None
    kind = a.dtype.type
    if kind is not np.bool_:
        return None if kind is np.int64 else lambda site, a: kind(op(a))
    if op is not operator.invert or a.weak:
        return lambda site, a: op(np.int64(a))

    def invert(site: int, a: bool) -> bool:
        doubt_if(True, site, Doubt.TRUTH_VALUES)
        return not a

    return None if a.weak is False else invert


def in_place(op: Any, plain: Any, a: Operand, b: Operand) -> Function | None:
    """For `a += b` and its like, where `plain` is `+`."""
    if not a.array:
        return binary(plain, a, b)
    if checked := binary(plain, a, b):
        compute = jitable(checked, plain, a, b)

        def assign(site: int, a: Any, b: Any) -> Any:
            a[...] = compute(site, a, b)
            return a

        return assign

    def update(site: int, a: Any, b: Any) -> Any:
        for axis in range(1, b.ndim + 1):  # Numba would read past the end of a shorter one
            doubt_if(b.shape[-axis] != 1 and b.shape[-axis] != a.shape[-axis], site, Doubt.SHAPE)
        return op(a, b.copy()) if may_overlap(a, b) else op(a, b)

    return update if b.array else None


def jitable(function: Function, *about: Any) -> Function:
    """A copy that compiled code can call. The symbols of cached code go by its name, which gets `about`."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    words = " ".join(str(getattr(each, "__name__", each)) for each in about)
    copy.__qualname__ = f"{function.__name__.strip('<>')}_{hashlib.sha256(words.encode()).hexdigest()[:16]}"
    register_jitable(forceinline=True, boundscheck=True)(copy)
    return copy


@inline
def may_overlap(a: Any, b: Any) -> bool:
    """Whether the spans of two arrays' memory meet."""
    a_low, a_high = _span(a)
    b_low, b_high = _span(b)
    return a_low < b_high and b_low < a_high


@inline
def _span(a: Any) -> tuple[int, int]:
    low = high = np.int64(a.ctypes.data)
    for axis in range(a.ndim):
        reach = (a.shape[axis] - 1) * a.strides[axis]
        low += min(reach, 0)
        high += max(reach, 0)
    return int(low), int(high + a.itemsize)


def _of_truth_values(op: Any, pythons: bool | None, numpys: bool) -> Function | None:
    """True + True is 2 in Python, and True in NumPy."""
    if pythons:
        return None
    if op is operator.mul:
        return lambda site, a, b: a & b

    def add(site: int, a: bool, b: bool) -> bool:
        doubt_if(a and b and not numpys, site, Doubt.TRUTH_VALUES)
        return a | b

    return add if op is operator.add else None


def _of_floats(op: Any, kind: Any) -> Function | None:
    def power(site: int, a: Any, b: Any) -> Any:
        result = kind(kind(a) ** b)
        doubt_if(not np.isfinite(result), site, Doubt.NOT_FINITE)
        return result

    if op is operator.pow:
        return power
    return None if kind is np.float64 else lambda site, a, b: op(kind(a), kind(b))


def _of_integers(op: Any, kind: Any) -> Function | None:
    if kind is np.uint64:  # it wraps, as NumPy's does
        return lambda site, a, b: op(fitted(site, a, kind), fitted(site, b, kind))
    if kind is np.int64:
        return _CHECKED.get(op)
    wide = jitable(_CHECKED.get(op, lambda site, a, b: op(a, b)), op)

    def narrow(site: int, a: Any, b: Any) -> Any:
        return fitted(
            site, wide(site, np.int64(fitted(site, a, kind)), np.int64(fitted(site, b, kind))), kind
        )

    return narrow


def _of_arrays(ufunc: Any, first: Any, second: Any) -> Function:
    """One call of the ufunc, in NumPy's types. Numba would fuse it with its neighbours, in wider ones."""
    whole_power = ufunc is np.power and np.dtype(second).kind == "i"
    shift, bits = ufunc in _SHIFTS, 8 * np.dtype(first).itemsize

    def apply(site: int, a: Any, b: Any) -> Any:
        if whole_power:
            doubt_if(bool(np.any(np.asarray(b) < 0)), site, Doubt.NEGATIVE_POWER)
        if shift:
            doubt_if(bool(np.any((np.asarray(b) < 0) | (np.asarray(b) >= bits))), site, Doubt.OVERFLOW)
        return ufunc(fitted(site, a, first), fitted(site, b, second))

    return apply


def fitted(site: int, x: Any, kind: Any) -> Any:
    """A number or an array as another type. A whole number that the type cannot hold is a doubt."""


@overload(fitted, strict=False, jit_options={"forceinline": True})
def _(site: Any, x: Any, kind: Any) -> Any:
    if isinstance(x, types.Array):
        return (
            (lambda site, x, kind: x)
            if x.dtype == kind.instance_type
            else lambda site, x, kind: x.astype(kind)
        )

    def whole(site: int, x: Any, kind: Any) -> Any:
        doubt_if(kind(x) != x or (kind(x) < 0) != (x < 0), site, Doubt.OVERFLOW)
        return kind(x)

    return whole if isinstance(kind.instance_type, types.Integer) else lambda site, x, kind: kind(x)


def _overflowing(instruction: str) -> Function:
    """An operation on 64-bit integers, by one of LLVM's instructions that tell of an overflow."""

    @intrinsic
    def compute(_: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            both = getattr(builder, instruction)(*arguments)
            parts = [builder.extract_value(both, k) for k in range(2)]
            return context.make_tuple(builder, signature.return_type, parts)

        return types.Tuple([types.int64, types.boolean])(types.int64, types.int64), build

    def checked(site: int, a: int, b: int) -> int:
        result, overflowed = compute(a, b)
        doubt_if(overflowed, site, Doubt.OVERFLOW)
        return int(result)

    return jitable(checked, instruction)


_multiply = _overflowing("smul_with_overflow")


def _power(site: int, base: int, exponent: int) -> int:
    doubt_if(exponent < 0, site, Doubt.NEGATIVE_POWER)
    result, square, bits = 1, np.int64(base), np.int64(exponent)
    while bits:
        if bits & 1:
            result = _multiply(site, result, square)
        bits >>= 1
        if bits:
            square = _multiply(site, square, square)
    return result


def _shift_left(site: int, a: int, count: int) -> int:
    doubt_if(not 0 <= count < 63, site, Doubt.OVERFLOW)
    return int(_multiply(site, a, 1 << np.int64(count)))


def _shift_right(site: int, a: int, count: int) -> int:
    doubt_if(count < 0, site, Doubt.OVERFLOW)
    return int(np.int64(a) >> min(int(count), 63))


_CHECKED = {
    operator.add: _overflowing("sadd_with_overflow"),
    operator.sub: _overflowing("ssub_with_overflow"),
    operator.mul: _multiply,
    operator.pow: _power,
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
}
