"""Every use of Numba's internals, which is why its minor version is pinned. See `tests/test_internals.py`.

Left alone, Numba optimises each function and makes machine code for it, and then does so again inside each of
its callers. It also unrolls and vectorises loops that run a handful of times. The two libraries here undo
both, which makes compiling and running each about twice as fast.
"""

import functools
import inspect
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, InTreeCacheLocator
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, overload_method


class _Piece(JITCodeLibrary):
    """Code that will only ever be linked into its callers."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _ShortLoops(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _compiler(library: type) -> type:
    class Pipeline(Compiler):
        def define_pipelines(self) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
            return super().define_pipelines()

    return Pipeline


OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
NO_ALLOCATION = OPTIONS | {"_nrt": False}
"""Without Numba's runtime, there is no reference counting."""
INLINE = NO_ALLOCATION | {"forceinline": True, "pipeline_class": _compiler(_Piece)}
SHORT_LOOPS = NO_ALLOCATION | {"pipeline_class": _compiler(_ShortLoops)}
_overloads: set[str] = set()


def c_function(function: Any, signature: Any, folder: Path | None) -> Any:
    compiled = CFunc(function, (signature.args, signature.return_type), {}, {})
    if folder:
        compiled.py_func = function
        cache_in(folder, compiled)
    compiled.compile()
    return compiled


def _overload_name(name: str, method: Any) -> str:
    """Numba gives a method's name one signature, so each number of arguments has a name of its own."""
    return f"{name}/{method.__code__.co_argcount}"


def declare_method(name: str, method: Any) -> None:
    """Let compiled code call a method of this name on any named tuple in the process that has one."""
    if (overload := _overload_name(name, method)) not in _overloads:
        _overloads.add(overload)

        @overload_method(numba.types.BaseTuple, overload, jit_options=INLINE, strict=False)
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


def cache_in(folder: Path, dispatcher: Any) -> None:
    """Keep a compiled function in this folder. Numba's own setting is shared by all threads, and not used."""
    dispatcher._cache = _cache_class(folder)(dispatcher.py_func)
    dispatcher._cache._cache_file.__class__ = _CheckedFile


@functools.cache
def _cache_class(folder: Path) -> Any:
    class Locator(InTreeCacheLocator):
        def get_cache_path(self) -> str:
            return str(folder / self.get_suitable_cache_subpath(self._py_file))

    class Implementation(CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(FunctionCache):
        _impl_class = Implementation

    return Cache


class _CheckedFile(IndexDataCacheFile):
    """An entry that is damaged, or is another key's, is a miss: it is compiled again and replaced."""

    def save(self, key: Any, data: Any) -> None:
        entry = self._dump((key, data))
        with suppress(OSError):  # a full disk only costs the next process its compile time
            super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, entry = super().load(key)
            if checksum == zlib.crc32(entry):
                # Two processes that save at once may give one file to different keys.
                stored_key, data = pickle.loads(entry)
                return data if stored_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}
