"""Pieces of the C functions that wrap users' own: each is a template, copied with its names bound."""

import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from valuefn.compiled import callback

_entries: dict[str, Any] = {}


def c_function(
    entry: Callable[..., Any], run: Callable[..., Any], names: dict[str, Any], signature: Any, key: str
) -> Any:
    """Compile `entry`, which calls `run`, with these global names bound. `key` covers all that they hold.

    It comes from the disk if it is there.
    """
    if key not in _entries:
        space = entry.__globals__ | names
        space["run"] = numba.njit(_bound(run, space, key), forceinline=True)
        with warnings.catch_warnings(action="ignore"):
            _entries[key] = callback(_bound(entry, space, key), signature)
    return _entries[key]


def _bound(template: Callable[..., Any], space: dict[str, Any], key: str) -> FunctionType:
    function = FunctionType(template.__code__, space)
    function.__qualname__ += f"_{key}"
    return function


def store_all(target: Any, values: Any) -> None:
    """Copy a number, a tuple, a list or an array into a flat array that holds just as many, and no NaN."""


@overload(store_all, strict=False, jit_options={"forceinline": True})
def _(target: Any, values: Any) -> Any:
    if isinstance(values, types.Number | types.Boolean):
        return lambda target, values: store_all(target, (values,))
    if isinstance(values, types.Array) and values.ndim != 1:
        return lambda target, values: store_all(target, values.ravel())
    if not isinstance(values, types.Array | types.UniTuple | types.List):
        return lambda target, values: store_all(target, np.asarray(values))

    def store(target: Any, values: Any) -> None:
        if len(values) != len(target):
            raise ValueError
        exact = True
        for j in range(len(target)):
            target[j] = values[j]
            exact &= target[j] == values[j]
        if not exact:
            raise ValueError

    return store


def shaped(flat: Any, shape: Any) -> Any:
    """A flat array as a number, or as an array of this shape."""


@overload(shaped, strict=False, jit_options={"forceinline": True})
def _(flat: Any, shape: Any) -> Any:
    plain = {0: lambda flat, shape: flat[0], 1: lambda flat, shape: flat}
    return plain.get(len(shape), lambda flat, shape: flat.reshape(shape))
