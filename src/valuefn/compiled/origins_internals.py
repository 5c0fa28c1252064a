"""Whether a number in Numba's intermediate form is Python's own or NumPy's, which its type does not say."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from valuefn.compiled.draws import GENERATOR
from valuefn.compiled.stand_ins import to_float

_GIVE_PYTHONS = (int, bool, len, range, to_float)
_PASS_ON = (abs, pow, min, max)
_NUMPYS_DRAWS = ("integers", "choice")
_ELEMENTS = ("getitem", "static_getitem", "getiter", "iternext", "pair_first", "exhaust_iter")


class Origins:
    """Follows each variable back to where it came from. None means that this cannot be told."""

    def __init__(self, code: Any, known_types: Mapping[str, Any]) -> None:
        self._code, self._types = code, known_types
        self._kept: dict[str, bool | None] = {}

    def keep(self, variable: Any) -> None:
        """Remember a variable's origin, before its definition is rewritten."""
        self._kept[variable.name] = self.is_weak(variable)

    def constant(self, variable: Any) -> Any:
        """The global or the attribute of a module that a variable holds, if it holds one."""
        value = guard(get_definition, self._code, variable)
        if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
            return value.value
        owner = self.constant(value.value) if getattr(value, "op", "") == "getattr" else None
        return getattr(owner, value.attr, None) if inspect.ismodule(owner) else None

    def is_weak(self, variable: Any, within: frozenset[str] = frozenset()) -> bool | None:
        """Whether a number, or each number in a container, is Python's own."""
        if isinstance(self._types.get(variable.name), types.Array):
            return False
        if variable.name in self._kept or variable.name in within:
            return self._kept.get(variable.name)
        if (constant := self.constant(variable)) is not None:
            return _of_constant(constant)
        definitions = self._code._definitions[variable.name]
        return _agreed(self._of(each, within | {variable.name}) for each in definitions)

    def _of(self, value: Any, within: frozenset[str]) -> bool | None:
        def each(variables: Iterable[Any]) -> list[bool | None]:
            return [self.is_weak(one, within) if isinstance(one, ir.Var) else None for one in variables]

        if isinstance(value, ir.Var):
            return self.is_weak(value, within)
        match getattr(value, "op", None):
            case "unary" if value.fn.__name__ == "not_":
                return True
            case "binop" | "inplace_binop" | "unary":
                origins = each(value.list_vars())
                return False if False in origins else _agreed(origins)
            case "phi":
                return _agreed(each(value.incoming_values))
            case "build_tuple":
                return _agreed(each(value.items))
            case "call":
                return self._of_call(value, each(value.args))
            case operation if operation in _ELEMENTS:
                return self.is_weak(value.value, within)
        return None

    def _of_call(self, call: Any, arguments: list[bool | None]) -> bool | None:
        function, method = self.constant(call.func), guard(get_definition, self._code, call.func)
        if function in _GIVE_PYTHONS or getattr(function, "__module__", "") == "math":
            return True
        if function in _PASS_ON:
            return _agreed(arguments)
        if getattr(method, "op", "") != "getattr":
            return None
        owner = self._types.get(method.value.name)
        if owner is GENERATOR:
            return method.attr not in _NUMPYS_DRAWS
        numpys = (
            isinstance(owner, types.Array) or getattr(self.constant(method.value), "__name__", "") == "numpy"
        )
        return False if numpys and method.attr != "item" else None


def _of_constant(value: Any) -> bool | None:
    if isinstance(value, tuple):
        return _agreed(map(_of_constant, value))
    return not isinstance(value, np.generic | np.ndarray)


def _agreed(origins: Iterable[bool | None]) -> bool | None:
    distinct = set(origins)
    return distinct.pop() if len(distinct) == 1 else None
