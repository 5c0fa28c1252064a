"""Library functions that give in compiled code what they give in Python, or else raise a doubt."""

import math
import operator
from typing import Any

import numpy as np
from numba import types

from valuefn.compiled import inline
from valuefn.compiled.arithmetic import Function, Operand, binary, fitted
from valuefn.compiled.marks import Doubt, doubt_if

_TO_WHOLE = (int, round, math.floor, math.ceil, math.trunc)
_ALWAYS_DEFINED = (math.isnan, math.isinf, math.isfinite, math.fabs, math.copysign, math.gcd, math.frexp)


def call(function: Any, *operands: Operand) -> Function | None:
    """What stands for a call with these positional arguments. It takes the site first."""
    numbers = all(each.numeric and not each.array for each in operands)
    fractions = any(each.numeric and each.dtype.kind == "f" for each in operands)
    if len(operands) == 2 and (function is pow or isinstance(function, np.ufunc)):
        return binary(operator.pow if function is pow else function, *operands)
    if numbers and function in _TO_WHOLE:
        return None if not fractions else _to_whole(function) if len(operands) == 1 else _round_to_digits
    if numbers and getattr(function, "__module__", "") == "math" and function not in _ALWAYS_DEFINED:
        return _finite(function)
    if function in (min, max, sorted, np.median):
        return _ordering(function, operands) if fractions or not numbers else None
    if function is sum and len(operands) == 1 and operands[0].array and operands[0].dtype.kind in "iu":
        kind = operands[0].dtype.type  # Python's sum keeps the array's type, which may be small
        return lambda site, items: fitted(site, sum(items), kind)
    return _argsort if function is np.argsort and len(operands) == 1 else None


def _to_whole(function: Any) -> Function:
    def convert(site: int, x: float) -> int:
        doubt_if(not abs(x) < 2.0**63, site, Doubt.OVERFLOW)
        return int(function(x))

    return convert


def _round_to_digits(site: int, x: float, digits: int) -> float:
    """Python rounds the exact number, and NumPy its product with a power of ten."""
    scaled = x * 10.0**digits
    doubt_if(not abs(abs(scaled % 1) - 0.5) > 1e-15 * abs(scaled), site, Doubt.TIE)
    return round(x, digits)


def _finite(function: Any) -> Function:
    """Python raises an error where C gives NaN or infinity."""

    def checked(site: int, *arguments: float) -> float:
        result: float = function(*arguments)
        doubt_if(not math.isfinite(result), site, Doubt.NOT_FINITE)
        return result

    return checked


def _ordering(function: Any, operands: tuple[Operand, ...]) -> Function | None:
    """What Python's `min`, `max` and `sorted` do with a NaN depends on its place. Numba's median skips it."""

    def of_two(site: int, a: float, b: float) -> float:
        return b if beats(b, a) else a

    def of_several(site: int, *numbers: float) -> float:
        doubt_if(math.isnan(sum(numbers)), site, Doubt.NOT_FINITE)
        return float(function(*numbers))

    def of_items(site: int, items: Any) -> Any:
        _refuse_nan(site, items)
        return function(items)

    beats = operator.gt if function is max else operator.lt
    if len(operands) == 1:
        return of_items if isinstance(getattr(operands[0].type, "dtype", None), types.Float) else None
    if all(each.numeric and not each.array for each in operands):
        return of_two if len(operands) == 2 else of_several
    return None


@inline
def _refuse_nan(site: int, items: Any) -> None:
    for item in items:
        doubt_if(math.isnan(item), site, Doubt.NOT_FINITE)


def _argsort(site: int, items: Any) -> Any:
    """The order of equal items depends on the algorithm, and NumPy's on the processor."""
    order = np.argsort(items)
    for k in range(1, len(order)):
        doubt_if(not items[order[k - 1]] < items[order[k]], site, Doubt.TIE)
    return order
