"""How code is compiled, composed and cached.

A *part* (an environment, a feature map, an update rule) is a `NamedTuple` of arrays, numbers and other
parts, whose methods are compiled into whichever *kernel* calls them. Parts and `inline` functions
allocate nothing, which spares the inner loops all reference counting.

Numba's own disk cache notices changes only in the file that defines a kernel. Ours is kept in a folder
named after every file that imports this module, so compiled code may read constants from those files alone.
"""

import functools
import hashlib
import inspect
import itertools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.extending import overload_method, register_jitable

from valuefn.arrays import Array, Arrays
from valuefn.pipeline import PIECE, SHORT_LOOPS

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE = {**_OPTIONS, "_nrt": False, "forceinline": True, "pipeline_class": PIECE}
_foreign_parts: set[type] = set()
_methods: dict[str, Any] = {}


def inline(function: F) -> F:
    """Let kernels and parts call this function. From Python it stays an ordinary one."""
    return cast(F, register_jitable(**_INLINE)(function))


def vectorised(function: F) -> F:
    """Like `inline`, for a long loop, which is optimised on its own."""
    return cast(F, register_jitable(**_OPTIONS, _nrt=False)(function))


def part(cls: T) -> T:
    """Let compiled code call the methods of this `NamedTuple`, with positional arguments.

    A method's name means one thing: every part that has it gives it the same number of arguments.
    """
    if not cls.__module__.startswith("valuefn."):
        _foreign_parts.add(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _declare_method(name, member)
    return cls


def _declare_method(name: str, method: Any) -> None:
    first = _methods.setdefault(name, method)
    if first.__code__.co_argcount != method.__code__.co_argcount:
        raise TypeError(f"{method.__qualname__} must take as many arguments as {first.__qualname__}")
    if first is method:
        # Declared on all tuples, so that a named tuple's own field of this name comes first.
        @overload_method(numba.types.BaseTuple, name, jit_options=_INLINE, strict=False)
        @functools.wraps(method)
        def choose(self: Any, *args: Any) -> Any:
            return getattr(getattr(self, "instance_class", None), name, None)


def kernel(function: F, **options: Any) -> F:
    """Compile a function that Python calls, once for each mix of argument types, and keep it on disk."""

    @functools.cache
    def dispatcher(cached: bool) -> Any:
        compiled = numba.njit(**_OPTIONS, **options)(function)
        if cached and (folder := _cache_folder()):
            theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                compiled.enable_caching()
            finally:
                numba.config.CACHE_DIR = theirs
        return compiled

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        # A part from outside the package can change without our knowing, so it is never cached.
        return dispatcher(not (_foreign_parts and _is_foreign(args)))(*args)

    return cast(F, call)


def threaded_kernel(function: F) -> F:
    """A kernel that lets other threads run meanwhile."""
    return kernel(function, nogil=True)


def stepping_kernel(function: F) -> F:
    """A kernel that allocates nothing, and whose inner loops are all short."""
    return kernel(function, _nrt=False, pipeline_class=SHORT_LOOPS)


def _is_foreign(value: Any) -> bool:
    return isinstance(value, tuple) and (type(value) in _foreign_parts or any(map(_is_foreign, value)))


@functools.cache
def _cache_folder() -> Path | None:
    """Where this exact compiled source keeps its machine code, or None if nothing can be written."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    digest = hashlib.sha256(b"".join(text for text in sources if b"valuefn.compiled" in text))
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("valuefn")
    folder = Path(root, digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


_hosts: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_handles = itertools.count()


def host(owner: Callable[[int], float]) -> int:
    """A handle through which compiled code can `call_host` this object, for as long as it lives."""
    handle = next(_handles)
    _hosts[handle] = owner
    return handle


def _call_host(handle: int, argument: int) -> float:
    return float(_hosts[handle](argument))


@register_jitable
def call_host(handle: int, argument: int) -> float:
    """Call back into Python. Larger things pass through arrays that both sides hold."""
    with numba.objmode(result="float64"):
        result = _call_host(handle, argument)
    return result


def constant(values: Any, dtype: Any = None) -> Array:
    """A read-only array, for what a part never changes and so need not store."""
    array = np.asarray(values, dtype, order="C").view()
    array.flags.writeable = False
    return array


def scalars(**kinds: type) -> Array:
    """Named numbers that a part changes, reached as `array[0]["name"]`. All start at zero."""
    return np.zeros(1, np.dtype(list(kinds.items()), align=True))


def arrays_of(value: Any, path: str = "", *, writeable: bool = True) -> Arrays:
    """The state of a part and the parts inside it, by path. Writing to these arrays changes the part.

    With `writeable=False`, its constants instead.
    """
    if isinstance(value, np.ndarray):
        if value.flags.writeable != writeable:
            return {}
        names = value.dtype.names
        return {f"{path}/{name}": value[name] for name in names} if names else {path: value}
    found: Arrays = {}
    for name in getattr(value, "_fields", ()):
        found |= arrays_of(getattr(value, name), f"{path}/{name}", writeable=writeable)
    return found
