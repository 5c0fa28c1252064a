"""A change to the whole process, for the sake of XLA on a CPU.

Only speed depends on it. `tests/neural/test_xla_internals.py` fails when it stops working.
"""

import ctypes
import platform

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
"""From glibc's malloc.h."""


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
