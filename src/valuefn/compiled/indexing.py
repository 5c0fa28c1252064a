"""Indices and assignments that mean in compiled code what they mean in Python, or else raise a doubt.

As in `arithmetic`, each rule returns a function of the site and the operands, or None where Numba is right.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from valuefn.compiled.arithmetic import Function, Operand, may_overlap
from valuefn.compiled.list_internals import FrozenListType, as_frozen_list
from valuefn.compiled.marks import Doubt, doubt_if


def index(holder: Operand, given: Operand) -> Function | None:
    """What stands for the index of an array: a list as an array, and a mask once it is seen to fit."""
    parts = given.type if _spans_axes(given.type) else [given.type]
    if holder.array and any(
        isinstance(part, FrozenListType | types.List) or _is_mask(part) for part in parts
    ):
        return lambda site, holder, given: _checked_index(site, holder.shape, given)
    return None


def assigned(holder: Operand, value: Operand) -> Function | None:
    """What stands for a value that is assigned to an item."""

    def apart(site: int, holder: Any, value: Any) -> Any:
        return value.copy() if may_overlap(holder, value) else value

    def truncated(site: int, holder: Any, value: Any) -> Any:
        doubt_if(not least - 1.0 < value < most + 1.0, site, Doubt.OVERFLOW)
        return np.int64(value)

    def exact(site: int, holder: Any, value: Any) -> Any:
        doubt_if(kind(value) != value, site, Doubt.NARROWING)
        return kind(value)

    if holder.array and value.array:
        return apart
    if not value.numeric or value.array:
        return None
    if holder.array and holder.dtype.kind in "iu" and not np.can_cast(value.dtype, holder.dtype):
        least, most = np.iinfo(holder.dtype).min, min(np.iinfo(holder.dtype).max, 2**62)
        return truncated if value.dtype.kind == "f" or holder.dtype.itemsize < 8 else None
    held = Operand(getattr(holder.type, "value_type", getattr(holder.type, "dtype", None)))
    if not holder.array and held.numeric and not held.array and not np.can_cast(value.dtype, held.dtype):
        kind = held.dtype.type  # a list or a dictionary in Numba holds one type, and converts to it
        return exact
    return None


def derived_list(*operands: Operand) -> Function | None:
    """What keeps a slice or a sum of constant lists a list."""
    *sources, result = (each.type for each in operands)
    lost = isinstance(result, types.UniTuple) and not isinstance(result, FrozenListType)
    if lost and any(isinstance(each, FrozenListType) and each.dtype == result.dtype for each in sources):
        return lambda site, items: as_frozen_list(items)
    return None


def _spans_axes(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple) and not isinstance(kind, FrozenListType)


def _is_mask(kind: Any) -> bool:
    return isinstance(kind, types.Array) and isinstance(kind.dtype, types.Boolean)


def _checked_index(site: int, shape: Any, given: Any) -> Any:
    """An index into the axes that have this shape."""


@overload(_checked_index, strict=False, jit_options={"forceinline": True})
def _(site: Any, shape: Any, given: Any) -> Any:
    def mask(site: int, shape: Any, given: Any) -> Any:
        for axis in range(given.ndim):
            doubt_if(given.shape[axis] != shape[axis], site, Doubt.SHAPE)
        return given

    if isinstance(given, FrozenListType | types.List):
        return lambda site, shape, given: _checked_index(site, shape, np.array(given))
    if not _spans_axes(given) or len(given) == 0:
        return mask if _is_mask(given) else lambda site, shape, given: given
    if isinstance(given[0], types.NoneType):
        return lambda site, shape, given: (None, *_checked_index(site, shape, given[1:]))
    if isinstance(given[0], types.EllipsisType):
        after = 1 - len(given)
        return lambda site, shape, given: (..., *_checked_index(site, shape[after:], given[1:]))
    return lambda site, shape, given: (
        (_checked_index(site, shape, given[0]),) + _checked_index(site, shape[1:], given[1:])  # noqa: RUF005
    )
