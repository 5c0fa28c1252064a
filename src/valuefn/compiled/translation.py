"""Plain NumPy functions, with their helpers and constants, rewritten as Numba can compile them."""

import dis
import sys
from dataclasses import is_dataclass
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np

from valuefn.compiled import diagnosis, pipeline_internals
from valuefn.compiled.list_internals import FrozenList
from valuefn.compiled.marks import Site
from valuefn.compiled.named_internals import NAMED
from valuefn.compiled.rewriting_internals import PLACE, TRACED
from valuefn.compiled.rng import GENERATORS
from valuefn.compiled.stand_ins import STAND_INS
from valuefn.core.fingerprint import fingerprint, names_in
from valuefn.errors import NotCompiled

_KNOWN = {"numpy", "numba", "scipy", *sys.stdlib_module_names}
"""Numba has its own versions of what it supports in these packages."""


class _Unseeded:
    """Stands for a random function that follows no seed. It cannot be compiled."""


class Translation:
    """Copies of functions, which check every index. The originals are left as they are."""

    def __init__(self, traced: bool = False, named: tuple[str, ...] = ()) -> None:
        """Copies that are `traced` report each value that they assign, as `tracing` needs.

        A dictionary that is written out with just the keys in `named` becomes a tuple, in their order.
        """
        self._named = named
        self._traced = traced
        self._copies: dict[FunctionType, Any] = {}
        self._content: list[Any] = [traced, named]

    @property
    def codes(self) -> list[CodeType]:
        """Of the original functions, in the order by which a `Site` counts them."""
        return [function.__code__ for function in self._copies]

    def quoted(self, site: Site) -> str:
        code = self.codes[site.function]
        return diagnosis.quoted(code.co_filename, code.co_firstlineno + site.line)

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
        if any(value is each for each in STAND_INS):
            return STAND_INS[value]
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
        code, defaults = _positional(function)
        _refuse_handlers(code)
        space = {"__name__": __name__, PLACE: len(self._copies), TRACED: self._traced, NAMED: self._named}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, space, function.__name__, _frozen(defaults), cells)
        self._copies[function] = numba.njit(copy, **pipeline_internals.CHECKED)
        lines = [line and line - code.co_firstlineno for _, _, line in code.co_lines()]
        self._content += [code, code.co_varnames, lines, defaults]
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


def _positional(function: FunctionType) -> tuple[CodeType, tuple[Any, ...]]:
    """A function's code and defaults, with keyword-only parameters made ordinary, since Numba has none."""
    code, defaults = function.__code__, function.__defaults__ or ()
    count = code.co_argcount + code.co_kwonlyargcount
    given = function.__kwdefaults__ or {}
    more = tuple(given.get(name) for name in code.co_varnames[code.co_argcount : count])
    return code.replace(co_argcount=count, co_kwonlyargcount=0), defaults + more


def _refuse_handlers(code: CodeType) -> None:
    """Compiled code does not raise the errors that Python does, so a handler would catch others."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "PUSH_EXC_INFO":
            place = diagnosis.quoted(code.co_filename, code.co_firstlineno)
            raise NotCompiled(f"{place}\nThis function handles errors. Test for the case with if, not try.")


def _frozen(value: Any) -> Any:
    """A constant as Numba takes it: a list as a tuple, and numbers of mixed kinds as floats."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if type(value) not in (list, tuple, range):
        return value._make(map(_frozen, value)) if hasattr(type(value), "_make") else value
    items = tuple(map(_frozen, value))
    mixed = isinstance(value, list) and {*map(type, items)} == {int, float}
    items = tuple(map(float, items)) if mixed else items
    return items if isinstance(value, tuple) else FrozenList(items)
