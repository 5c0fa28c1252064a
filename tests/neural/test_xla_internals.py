"""Each of these fails when a library stops doing what `neural/xla_internals.py` relies on."""

import platform

import pytest

from valuefn.neural.xla.xla_internals import keep_scratch_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_glibc_agrees_to_keep_freed_memory():
    assert keep_scratch_memory()
