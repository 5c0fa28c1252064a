"""NumPy's own samplers, for compiled code, and a SplitMix64 bit generator that can feed them.

Both go through the C interface in NumPy's guide "Extending". A bit generator is the address of a `bitgen_t`.
"""

import ctypes
import functools
import threading
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types

from valuefn.compiled import callback, constant
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Array

_LIBRARY = ctypes.CDLL(np.random._generator.__file__)
_KINDS = {"f": types.float64, "i": types.int64, "b": types.boolean}
BINOMIAL_NOTES = 40
"""How many bytes after a SplitMix64 `bitgen_t` there is room for a `binomial_t`."""
SCRIPT = 28
"""The word after that room. It holds the address of a script (see `scripts.py`), or 0."""


def sampler(name: str, takes: str, gives: str) -> Any:
    """`random_NAME(bit_generator, ...)`. Each letter stands for a float, an integer or a boolean."""
    symbol, function = f"valuefn_{name}", getattr(_LIBRARY, f"random_{name}")
    llvm.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(symbol, _KINDS[gives](types.intp, *map(_KINDS.get, takes)))


def address_of(generator: np.random.Generator) -> int:
    """Its bit generator, which is valid for as long as the generator lives."""
    return int(generator.bit_generator.ctypes.bit_generator.value)


def _bits(state: Any) -> np.uint64:
    return Rng(numba.carray(state, 1, np.uint64)).bits()


def _half(state: Any) -> np.uint64:
    return Rng(numba.carray(state, 1, np.uint64)).bits() >> np.uint64(32)


def _uniform(state: Any) -> float:
    return Rng(numba.carray(state, 1, np.uint64)).uniform()


@functools.cache
def _callbacks() -> list[Any]:
    results = {_bits: types.uint64, _half: types.uint32, _uniform: types.float64}
    return [callback(function, result(types.voidptr)) for function, result in results.items()]


def split_mix(rng: Rng, script: Array | None = None) -> Array:
    """Memory that holds a bit generator. It draws from `rng`, but for the draws that follow a `script`."""
    bits, half, uniform = (each.address for each in _callbacks())
    words = [rng.state.ctypes.data, bits, half, uniform, bits]
    words += [0] * (SCRIPT - len(words))
    return constant([*words, 0 if script is None else script.ctypes.data], np.uint64)


def as_generator(memory: Array) -> np.random.Generator:
    """A generator that draws in Python what compiled code would draw from this bit generator."""
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = kind(("PyCapsule_New", ctypes.pythonapi))(memory.ctypes.data, b"BitGenerator", None)
    bit_generator: Any = SimpleNamespace(capsule=capsule, lock=threading.RLock(), memory=memory)
    return np.random.Generator(bit_generator)
