"""A SIMD axpy: adding a multiple of one short vector to another, in a few vector instructions.

Numba vectorises long loops well. On short ones, its checks for overlap and remainders cost more than the
work.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from valuefn.core.arrays import Floats

WIDTH = 32


@intrinsic
def axpy(_: Any, target: Any, at: Any, times: Any, source: Any, start: Any) -> Any:
    """`target.flat[at : at + WIDTH] += times * source.flat[start : start + WIDTH]`, for C-ordered doubles."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), WIDTH)

        def place(argument: int) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            return builder.bitcast(builder.gep(array.data, [arguments[argument + 1]]), vector.as_pointer())

        one = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), WIDTH)(None))
        product = builder.fmul(broadcast, builder.load(place(3), align=8), flags=["contract"])
        total = builder.fadd(builder.load(place(0), align=8), product, flags=["contract"])
        builder.store(total, place(0), align=8)

    return types.void(target, types.intp, types.float64, source, types.intp), build


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that begin on a cache line."""
    spare = np.zeros(int(np.prod(shape)) + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: len(spare) - 8].reshape(shape)
