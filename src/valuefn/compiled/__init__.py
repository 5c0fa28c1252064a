"""How code is compiled, composed and cached.

A *part* (an environment, a feature map, an update rule) is a `NamedTuple` of arrays, numbers and other
parts, whose methods are compiled into whichever *kernel* calls them. Parts and `inline` functions
allocate nothing, which spares the inner loops all reference counting.
"""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, overload_method, register_jitable

from valuefn.compile_cache import enable_caching
from valuefn.compiled.numba_internals import PIECE, SHORT_LOOPS
from valuefn.core.arrays import Array, Arrays

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE = {**_OPTIONS, "_nrt": False, "forceinline": True, "pipeline_class": PIECE}
_foreign_parts: set[type] = set()
_methods: set[str] = set()


def inline(function: F) -> F:
    """Let kernels and parts call this function. From Python it stays an ordinary one."""
    return cast(F, register_jitable(**_INLINE)(function))


def vectorised(function: F) -> F:
    """Like `inline`, for a long loop, which is optimised on its own."""
    return cast(F, register_jitable(**_OPTIONS, _nrt=False)(function))


def part(cls: T) -> T:
    """Let compiled code call the methods of this `NamedTuple`, with positional arguments."""
    if not cls.__module__.startswith("valuefn."):
        _foreign_parts.add(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _declare_method(name, member)
    return cls


def _overload_name(name: str, method: Any) -> str:
    """Numba gives a method's name one signature, so each number of arguments has a name of its own."""
    return f"{name}/{method.__code__.co_argcount}"


def _declare_method(name: str, method: Any) -> None:
    if (overload := _overload_name(name, method)) not in _methods:
        _methods.add(overload)

        @overload_method(numba.types.BaseTuple, overload, jit_options=_INLINE, strict=False)
        @functools.wraps(method)
        def choose(self: Any, *args: Any) -> Any:
            return getattr(self.instance_class, name)


@infer_getattr
class _Methods(AttributeTemplate):
    """Finds a part's method among the overloads."""

    key = numba.types.BaseTuple

    def generic_resolve(self, part: Any, name: str) -> Any:
        method = getattr(getattr(part, "instance_class", None), name, None)
        if inspect.isfunction(method):
            return self.context.resolve_getattr(part, _overload_name(name, method))
        return None


def kernel(function: F, **options: Any) -> F:
    """Compile a function that Python calls, once for each mix of argument types, and keep it on disk."""

    @functools.cache
    def dispatcher(cached: bool) -> Any:
        compiled = numba.njit(**_OPTIONS, **options)(function)
        if cached:
            enable_caching(compiled)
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
        stored = "chance" if name == "rng" else name  # as format 1 has it
        found |= arrays_of(getattr(value, name), f"{path}/{stored}", writeable=writeable)
    return found
