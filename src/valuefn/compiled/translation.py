"""Plain NumPy functions, with their helpers and constants, rewritten as Numba can compile them."""

import sys
from dataclasses import is_dataclass
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from valuefn.compiled import idiom_internals
from valuefn.compiled.rng import GENERATORS
from valuefn.core.fingerprint import fingerprint, names_in

_KNOWN = {"numpy", "numba", "scipy", *sys.stdlib_module_names}
"""Numba has its own versions of what it supports in these packages."""


class _Unseeded:
    """Stands for a random function that follows no seed. It cannot be compiled."""


class Translation:
    """Copies of functions, which check every index. The originals are left as they are."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        """Where the functions were written."""
        self._copies: dict[FunctionType, Any] = {}
        self._content: list[Any] = []

    def __call__(self, value: Any, names: frozenset[str] = frozenset(), within: tuple[Any, ...] = ()) -> Any:
        """What stands for a value. Of a module, only the attributes with these `names` are kept."""
        value = getattr(value, "py_func", value)
        if isinstance(value, FunctionType) and str(value.__module__).partition(".")[0] not in _KNOWN:
            return self._function(value)
        if isinstance(value, ModuleType | SimpleNamespace) or (is_dataclass(value) and not callable(value)):
            return self._namespace(value, getattr(value, "__dict__", {}), names, within)
        if type(value) is dict:
            return self._namespace(value, value, frozenset(key for key in value if type(key) is str), within)
        if isinstance(getattr(value, "__self__", value), GENERATORS):
            return _Unseeded()
        self._content.append(value)
        if any(value is each for each in _STAND_INS):
            return _STAND_INS[value]
        return _frozen(value)

    def seal(self, *more: Any) -> str:
        """A hash of all that was translated. It joins each function's name, since symbols go by that."""
        digest = fingerprint([np.__version__, self._content, more])
        for copy in self._copies.values():
            copy.py_func.__qualname__ += f"_{digest}"
        return digest

    def _function(self, function: FunctionType) -> Any:
        if function in self._copies:
            self._content.append([*self._copies].index(function))
            return self._copies[function]
        code, space = function.__code__, {"__name__": __name__}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, space, function.__name__, function.__defaults__, cells)
        self._copies[function] = numba.njit(copy, **idiom_internals.CHECKED)
        self.files.add(code.co_filename)
        self._content += [code, code.co_varnames, function.__defaults__]
        names = frozenset(names_in(code))
        for name in sorted(names & function.__globals__.keys()):
            space[name] = self(function.__globals__[name], names)
        for cell, enclosed in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self(enclosed.cell_contents, names)
        return self._copies[function]

    def _namespace(self, holder: Any, members: Any, names: frozenset[str], within: tuple[Any, ...]) -> Any:
        """A module, whose attributes Numba takes for constants."""
        copy = ModuleType(getattr(holder, "__name__", "constants"))
        self._content.append(copy.__name__)
        if not any(holder is outer for outer in within):
            for name in sorted(names & members.keys()):
                self._content.append(name)
                setattr(copy, name, self(members[name], names, (*within, holder)))
        return copy


def _frozen(value: Any) -> Any:
    """A constant as Numba takes it: a list as a tuple, and numbers of mixed kinds as floats."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if type(value) not in (list, tuple, range):
        return value._make(map(_frozen, value)) if hasattr(type(value), "_make") else value
    items = tuple(map(_frozen, value))
    mixed = isinstance(value, list) and {*map(type, items)} == {int, float}
    return tuple(map(float, items)) if mixed else items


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


_STAND_INS = {np.clip: _clip, np.array: _array} | {
    join: _joining(join) for join in (np.concatenate, np.hstack)
}
