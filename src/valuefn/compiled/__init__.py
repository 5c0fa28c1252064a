"""How code is compiled, composed and cached.

A *part* (an environment, a feature map, an update rule) is a `NamedTuple` of arrays, numbers and other
parts, whose methods are compiled into whichever *kernel* calls them. Parts and `inline` functions
allocate nothing, which spares the inner loops all reference counting.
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
from numba.extending import register_jitable

from valuefn.compiled import numba_internals
from valuefn.core.arrays import Array, Arrays
from valuefn.errors import InputError

if numba.config.DISABLE_JIT:
    raise InputError(
        "valuefn's own code runs only when compiled, and NUMBA_DISABLE_JIT is set. Unset it. "
        "To debug a simulator in Python, train with --set twin=false."
    )

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)

_foreign_parts: set[type] = set()


def inline(function: F) -> F:
    """Let kernels and parts call this function. From Python it stays an ordinary one."""
    return cast(F, register_jitable(**numba_internals.INLINE)(function))


def vectorised(function: F) -> F:
    """Like `inline`, for a long loop, which is optimised on its own."""
    return cast(F, register_jitable(**numba_internals.NO_ALLOCATION)(function))


def stepping(function: F) -> F:
    """Like `vectorised`, for a function whose inner loops are all short."""
    return cast(F, register_jitable(**numba_internals.SHORT_LOOPS)(function))


@inline
def copy_into(target: Array, source: Array) -> None:
    """`target[: len(source)] = source`, which Numba would compile with an allocation."""
    for i in range(len(source)):
        target[i] = source[i]


def part(cls: T) -> T:
    """Let compiled code call the methods of this `NamedTuple`, with positional arguments."""
    if not cls.__module__.startswith("valuefn."):
        _foreign_parts.add(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            numba_internals.declare_method(name, member)
    return cls


def kernel(function: F, **options: Any) -> F:
    """Compile a function that Python calls, once for each mix of argument types, and keep it on disk."""

    @functools.cache
    def dispatcher(cached: bool) -> Any:
        compiled = numba.njit(**numba_internals.OPTIONS | options)(function)
        if cached and (folder := cache_folder()):
            numba_internals.cache_in(folder, compiled)
        return compiled

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        # A part from outside the package can change without our knowing, so it is never cached.
        return dispatcher(not (_foreign_parts and _is_foreign(args)))(*args)

    return cast(F, call)


def threaded_kernel(function: F) -> F:
    """A kernel that lets other threads run meanwhile."""
    return kernel(function, nogil=True)


def borrowing_kernel(function: F) -> F:
    """A threaded kernel that allocates nothing, so `inline` functions may hand it arrays uncounted."""
    return kernel(function, nogil=True, **numba_internals.NO_ALLOCATION)


def stepping_kernel(function: F) -> F:
    """A kernel that allocates nothing, and whose inner loops are all short."""
    return kernel(function, **numba_internals.SHORT_LOOPS)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, which has an `address`, and keep it on disk under its qualified name."""
    return numba_internals.c_function(function, signature, cache_folder())


@functools.cache
def cache_folder() -> Path | None:
    """Where this exact source keeps its machine code, or None if nothing can be written.

    Numba notices changes only in the file that defines a kernel, so the name is a hash of all the source.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("valuefn")
    folder = Path(root, digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _is_foreign(value: Any) -> bool:
    return isinstance(value, tuple) and (type(value) in _foreign_parts or any(map(_is_foreign, value)))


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


def arrays_of(value: Any, path: str = "") -> Arrays:
    """The state of a part and the parts inside it, by path. Writing to these arrays changes the part."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        names = value.dtype.names
        return {f"{path}/{name}": value[name] for name in names} if names else {path: value}
    found: Arrays = {}
    for name in getattr(value, "_fields", ()):
        found |= arrays_of(getattr(value, name), f"{path}/{name}")
    return found
