"""A hash of the content of files and Python objects, which is the same in every process.

Pickles will not do: they hold a function by its name or with its file's path, and a set in no fixed order.
"""

import dataclasses
import functools
import hashlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_SCALARS = {type(None), bool, int, float, complex, str}
_CLASS_NOTES = ("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__")


def fingerprint(value: Any, files: Iterable[Path] = ()) -> str:
    """A hash of a value and files. The user's code counts with all it refers to, and a library's by name."""
    digest = hashlib.sha256()
    waiting, seen = [value], dict[int, Any]()
    while waiting:
        item = waiting.pop()
        if type(item) in _SCALARS:
            digest.update(f"{item!a},".encode())
        elif isinstance(item, bytes | bytearray | memoryview | pickle.PickleBuffer):
            digest.update(hashlib.sha256(item).digest())
        elif id(item) in seen:
            digest.update(f"#{seen[id(item)][0]},".encode())
        else:
            if not isinstance(item, tuple | frozenset):  # equal constants may or may not be one object
                seen[id(item)] = len(seen), item
            parts = _parts(item)
            digest.update(f"{type(item).__qualname__}({len(parts)}".encode())
            waiting += parts
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def is_users(code: Any) -> bool:
    """Whether a module, a class or a function is neither Python's, an installed library's nor valuefn's."""
    name = code.__name__ if isinstance(code, ModuleType) else str(code.__module__)
    if name.partition(".")[0] in ("valuefn", *sys.stdlib_module_names):
        return False
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    return name == "__main__" or not {"site-packages", "dist-packages"} & {*file.parts}


def _parts(item: Any) -> list[Any]:
    """What an object consists of."""
    if type(item) in (list, tuple):
        return [ascii(item)] if _SCALARS.issuperset(map(type, item)) else [*item]
    if type(item) is dict:
        return [*item, *item.values()]
    if isinstance(item, set | frozenset):
        return [*sorted(map(fingerprint, item))]
    if type(item) is np.ndarray:
        cells = item.ravel().tolist() if item.dtype.hasobject else item.tobytes()
        return [str(item.dtype), item.shape, cells]
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names]
    if isinstance(item, ModuleType):
        return [item.__name__]
    if isinstance(item, FunctionType):
        return _function_parts(item)
    if isinstance(item, type):
        return _class_parts(item)
    if isinstance(item, property | functools.cached_property | staticmethod | classmethod):
        return [getattr(item, name, None) for name in ("fget", "func", "__func__")]
    if callable(item) and hasattr(item, "__wrapped__"):  # compiled or cached
        return [item.__wrapped__]
    if dataclasses.is_dataclass(item):
        return [type(item), *(getattr(item, field.name, None) for field in dataclasses.fields(item))]
    try:
        reduced = item.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):  # a lock or a handle has no content
        return [type(item)]
    if isinstance(reduced, str):
        return [reduced]
    return [[*part] if isinstance(part, Iterator) else part for part in reduced]


def _function_parts(function: FunctionType) -> list[Any]:
    if not is_users(function):
        made = "<locals>" in function.__qualname__  # by a library, around what the user gave it
        return [function.__module__, function.__qualname__, *(_enclosed(function) if made else ())]
    names = sorted(set(names_in(function.__code__)))
    reached = [function.__globals__[name] for name in names if name in function.__globals__]
    reached += _enclosed(function)
    for module in (each for each in reached if isinstance(each, ModuleType) and is_users(each)):
        inner = (vars(module)[name] for name in names if name in vars(module))
        reached += [each for each in inner if not any(each is other for other in reached)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *reached]


def _class_parts(kind: type) -> list[Any]:
    if not is_users(kind):
        return [kind.__module__.partition(".")[0], kind.__qualname__]
    members = {name: each for name, each in vars(kind).items() if name not in _CLASS_NOTES}
    if (
        "__pydantic_fields__" in members
    ):  # its validators are built on first use, and its defaults are members
        members = {name: each for name, each in members.items() if name == "__call__" or name[:2] != "__"}
    return [kind.__bases__, members]


def _enclosed(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            contents.append(cell.cell_contents)
    return contents


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code mentions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)
