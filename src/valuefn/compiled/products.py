"""Products of small single-precision matrices.

At these sizes BLAS spends much of its time on packing and on threads, and its sums depend on their number.
Here a tile of the result stays in registers, and each sum runs in order.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, vectorised
from valuefn.compiled.simd import LANES, WIDE_REGISTERS, fma, full, load, store, transpose_block
from valuefn.core.arrays import Array

STRIP = 16
"""The widths of matrices are padded to a multiple of this."""
PANEL = 64
_WIDE = PANEL if WIDE_REGISTERS else STRIP
"""Six rows of this width take three quarters of the registers."""


class Matrix(NamedTuple):
    """Entry (i, j) is `data[at + i * down + j * across]`. Only a left factor's `across` may differ from 1."""

    data: Array
    at: int
    down: int
    across: int


def _columns(lanes: int) -> Any:
    @inline
    def add(c: Matrix, a: Matrix, b: Matrix, j: int, rows: int, depth: int, fresh: bool) -> None:
        """`multiply`, for the `lanes` columns of C that begin at `j`."""
        zero, step = full(lanes, np.float32(0)), c.down
        tiles = (rows + 4) // 6 if fresh and rows > 6 else rows // 6  # the last may overlap the one before
        for tile in range(tiles):
            top = min(6 * tile, rows - 6)
            to, row = c.at + top * step + j, a.at + top * a.down
            c0 = c1 = c2 = c3 = c4 = c5 = zero
            for k in range(depth):
                right, left = load(b.data, b.at + k * b.down + j, lanes), row + k * a.across
                c0 = fma(entry(a.data, left), right, c0)
                c1 = fma(entry(a.data, left + a.down), right, c1)
                c2 = fma(entry(a.data, left + 2 * a.down), right, c2)
                c3 = fma(entry(a.data, left + 3 * a.down), right, c3)
                c4 = fma(entry(a.data, left + 4 * a.down), right, c4)
                c5 = fma(entry(a.data, left + 5 * a.down), right, c5)
            for i, sums in enumerate((c0, c1, c2, c3, c4, c5)):
                store(c.data, to + i * step, sums if fresh else sums + load(c.data, to + i * step, lanes))
        for i in range(6 * tiles, rows):
            to, sums = c.at + i * step + j, zero
            for k in range(depth):
                right = load(b.data, b.at + k * b.down + j, lanes)
                sums = fma(entry(a.data, a.at + i * a.down + k * a.across), right, sums)
            store(c.data, to, sums if fresh else sums + load(c.data, to, lanes))

    add.__qualname__ += str(lanes)
    return add


@inline
def entry(data: Array, at: int) -> float:
    return data[np.uint64(at)]


_wide, _middling, _narrow = _columns(_WIDE), _columns(2 * STRIP), _columns(STRIP)


@vectorised
def multiply(c: Matrix, a: Matrix, b: Matrix, rows: int, depth: int, width: int, fresh: bool) -> None:
    """C = AB if `fresh`, and otherwise C += AB. A is `rows` by `depth`, and B is `depth` by `width`."""
    for j in range(width // _WIDE):
        _wide(c, a, b, j * _WIDE, rows, depth, fresh)
    if WIDE_REGISTERS and width & 2 * STRIP:
        _middling(c, a, b, width - width % _WIDE, rows, depth, fresh)
    if WIDE_REGISTERS and width & STRIP:
        _narrow(c, a, b, width - STRIP, rows, depth, fresh)


@vectorised
def multiply_transposed(
    c: Matrix, a: Matrix, b: Matrix, rows: int, depth: int, width: int, panel: Array
) -> None:
    """C = ABᵀ. `panel` has room for `PANEL` rows of B, whose columns are padded too."""
    for j in range(0, width, PANEL):
        some = min(PANEL, width - j)
        for i in range(some // LANES):
            for k in range((depth + LANES - 1) // LANES):
                source = b.at + (j + i * LANES) * b.down + k * LANES
                transpose_block(panel, (k * PANEL + i) * LANES, PANEL, b.data, source, b.down)
        multiply(Matrix(c.data, c.at + j, c.down, 1), a, Matrix(panel, 0, PANEL, 1), rows, depth, some, True)
