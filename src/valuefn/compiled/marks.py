"""What users' compiled functions leave for Python to read: the branches taken, and the last doubt.

A *doubt* is an operation whose result in Python the compiled code cannot be sure of, such as an integer that
overflows. It abandons the step, which Python then takes.
"""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from valuefn.compiled import inline

_SYMBOL = "valuefn_marks"
_NOVEL, _DOUBTED, _BRANCHES = range(3)
_BRANCH_COUNT = 2**13
_marks = np.zeros(_BRANCHES + _BRANCH_COUNT, np.int64)
llvm.add_symbol(_SYMBOL, _marks.ctypes.data)


class Doubt(IntEnum):
    OVERFLOW = 1
    NEGATIVE_POWER = 2
    TRUTH_VALUES = 3
    NOT_FINITE = 4
    TIE = 5
    SHAPE = 6
    NARROWING = 7


ADVICE = {
    Doubt.OVERFLOW: "A whole number outgrows its type here. Use floats, or wider integers.",
    Doubt.NEGATIVE_POWER: "An integer has a negative power here. Make it a float, as in 2.0 ** -n.",
    Doubt.TRUTH_VALUES: "Python and NumPy differ on truth values here. Write int(a) + int(b), or not a.",
    Doubt.NOT_FINITE: "A number is infinite or NaN here. Keep it finite.",
    Doubt.TIE: "A tie is broken here. Give argsort kind='stable', and round with np.round.",
    Doubt.SHAPE: "The shapes do not fit here.",
    Doubt.NARROWING: "A list of whole numbers is given a fraction here. Begin it with floats.",
}


class Site(NamedTuple):
    """A line of a translated function. It stays the same when that function moves in its file."""

    function: int
    """Its place among the translation's functions."""
    line: int
    """Counted from the function's first."""

    def packed(self) -> int:
        """One number, whose lowest byte is left for a `Doubt`."""
        return self.function << 32 | self.line << 8

    @classmethod
    def unpacked(cls, number: int) -> Self:
        return cls(number >> 32, number >> 8 & 0xFFFFFF)


def forget_branches() -> None:
    _marks[_BRANCHES:] = 0


def last_doubt() -> tuple[Site, Doubt] | None:
    """The latest doubt, if there has been one since the last call."""
    number = int(_marks[_DOUBTED])
    _marks[_DOUBTED] = 0
    return (Site.unpacked(number), Doubt(number & 0xFF)) if number else None


def branch_place(key: int) -> int:
    """Where a branch with this hash is marked. Its other side has the next place."""
    return _BRANCHES + 2 * key % _BRANCH_COUNT


def _mark(builder: Any, place: Any) -> Any:
    """A pointer to one of the marks."""
    table = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(builder.module, ir.IntType(64), _SYMBOL)
    return builder.gep(table, [ir.IntType(64)(place) if isinstance(place, int) else place])


@intrinsic
def took(_: Any, place: Any, side: Any) -> Any:
    """Note that one side of a branch was taken."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.IntType(64)
        mark = _mark(builder, builder.add(arguments[0], builder.zext(arguments[1], whole)))
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", builder.load(mark), whole(0))):
            builder.store(whole(1), mark)
            builder.store(whole(1), _mark(builder, _NOVEL))
        return context.get_dummy_value()

    return types.none(types.int64, types.boolean), build


@intrinsic
def took_new_branch(_: Any) -> Any:
    """Whether any branch has been taken for the first time since the last call."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero, mark = ir.IntType(64)(0), _mark(builder, _NOVEL)
        novel = builder.icmp_signed("!=", builder.load(mark), zero)
        with cgutils.if_unlikely(builder, novel):
            builder.store(zero, mark)
        return novel

    return types.boolean(), build


@intrinsic
def _note_doubt(_: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[0], _mark(builder, _DOUBTED))
        return context.get_dummy_value()

    return types.none(types.int64), build


@inline
def doubt_if(condition: bool, site: int, doubt: Doubt) -> None:
    if condition:
        _note_doubt(site + doubt.value)
        raise ArithmeticError
