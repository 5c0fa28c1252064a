"""Each of these fails when a library stops doing what `neural/xla_internals.py` relies on."""

import platform

import jax
import numpy as np
import pytest

from valuefn.neural.xla.xla_internals import has_bfloat16, keep_scratch_memory, unfused


def test_xla_keeps_the_conditional_that_stops_fusion():
    jax.config.update("jax_disable_most_optimizations", False)
    x, shuffle = np.array([[np.nan, 1], [2, 3]], np.float32), jax.jit(lambda x: unfused(2 * x).T)
    assert " conditional(" in shuffle.lower(x).compile().as_text()
    np.testing.assert_array_equal([shuffle(x), shuffle(x[::-1])], [2 * x.T, 2 * x[::-1].T])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_glibc_agrees_to_keep_freed_memory():
    assert keep_scratch_memory()


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="the feature is x86's")
def test_llvm_still_lists_bfloat16_by_that_name():
    assert has_bfloat16() is not None
