"""Functions that stand in compiled code for those of which Numba takes only some forms."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from valuefn.compiled import inline


@inline
def to_float(x: Any) -> float:
    """`float`, which in Numba takes no truth value."""
    return np.float64(x)


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """`np.clip`, which Numba has only for arrays."""


@overload(_clip, strict=False)
def _(a: Any, a_min: Any, a_max: Any) -> Any:
    if all(isinstance(each, types.Number) for each in (a, a_min, a_max)):
        return lambda a, a_min, a_max: min(a_min if a < a_min else a, a_max) if a == a else a
    if isinstance(a_min, types.NoneType):
        return lambda a, a_min, a_max: np.minimum(a, a_max)
    if isinstance(a_max, types.NoneType):
        return lambda a, a_min, a_max: np.maximum(a, a_min)
    return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)


def _array(object: Any, dtype: Any = None) -> Any:
    """`np.array`, which in Numba cannot copy an array."""


@overload(_array, strict=False)
def _(object: Any, dtype: Any = None) -> Any:
    if isinstance(object, types.Array):
        return lambda object, dtype=None: np.asarray(object, dtype).copy()
    return lambda object, dtype=None: np.array(object, dtype)


def _joining(join: Any) -> Any:
    """`np.concatenate` or `np.hstack`, of pieces that may be lists or numbers."""

    def joined(arrays: Any, axis: Any = 0) -> Any: ...

    @overload(joined, strict=False)
    def _(arrays: Any, axis: Any = 0) -> Any:
        if all(isinstance(each, types.Array) for each in arrays):
            if join is np.hstack:
                return lambda arrays, axis=0: np.hstack(arrays)
            return lambda arrays, axis=0: np.concatenate(arrays, axis)
        if len(arrays) == 2:
            return lambda arrays, axis=0: np.append(arrays[0], arrays[1])
        return lambda arrays, axis=0: np.append(arrays[0], joined(arrays[1:]))

    return joined


STAND_INS = {np.clip: _clip, np.array: _array} | {
    join: _joining(join) for join in (np.concatenate, np.hstack)
}
