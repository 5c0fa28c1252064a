"""All that leans on XLA's undocumented behaviour on a CPU, or changes the whole process for its sake.

Only speed depends on these. `tests/neural/test_xla_internals.py` fails when one stops working.
"""

import ctypes
import platform

import jax
import jax.numpy as jnp
from jax import Array, lax
from llvmlite import binding

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
"""From glibc's malloc.h."""


def unfused(x: Array) -> Array:
    """The same array, computed in full before it is used.

    XLA would fuse its arithmetic with the shuffle that follows, into a loop too tangled to vectorise. It
    fuses nothing across a conditional, so this one writes back a NaN where there is one already.
    """
    corner = (0,) * x.ndim
    return lax.cond(jnp.isnan(x[corner]), lambda x: x.at[corner].set(jnp.nan), lambda x: x, x)


def keep_scratch_memory() -> bool:
    """Ask glibc to keep 64 MB of freed memory for the whole process, and return whether it agreed.

    XLA allocates its scratch space anew for each call. Faulting it in takes a third of a Nature update.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    agreed = mallopt(_M_TOP_PAD, 64 << 20) and mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    mallopt(_M_MMAP_THRESHOLD, 60 << 20)  # older versions refuse this
    return bool(agreed)


def has_bfloat16() -> bool | None:
    """Whether XLA multiplies bfloat16 faster than float32, by LLVM's list of features. None if not on x86."""
    return jax.default_backend() == "cpu" and binding.get_host_cpu_features().get("avx512bf16")
