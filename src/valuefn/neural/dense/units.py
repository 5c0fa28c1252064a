"""Layer norm and units, forwards and backwards, on the rows of a layer.

`net` has a `Perceptron`'s `active`, `normal`, `slope`, `real`, `units` and `layer_norm`. A norm may have an
`affine` matrix, whose two rows are its gain less 1 and its offset.
"""

from typing import Any

import numpy as np

from valuefn.compiled import inline
from valuefn.compiled.products import STRIP, Matrix
from valuefn.compiled.simd import fma, full, if_above, load, store, total

UNITS = ("relu", "tanh", "sigmoid")
_ZERO, _ONE = np.float32(0), np.float32(1)


@inline
def activate(net: Any, first: int, stride: int, rows: int, width: int, room: int, affine: Any) -> None:
    """Apply any layer norm, and then the units."""
    share, strips = _ONE / np.float32(width), room // STRIP
    for i in range(rows):
        at, mean, scale = first + i * stride, _ZERO, _ONE
        if net.layer_norm:
            sums = squares = full(STRIP, _ZERO)
            for k in range(strips):
                sums += load(net.active, at + k * STRIP, STRIP)
            mean = total(sums) * share
            for k in range(strips):
                x = (load(net.active, at + k * STRIP, STRIP) - mean) * load(
                    net.real, first + k * STRIP, STRIP
                )
                squares = fma(x, x, squares)
            net.normal[np.uint64(at + room)] = scale = _ONE / np.sqrt(
                total(squares) * share + np.float32(1e-5)
            )
        for k in range(strips):
            x, real = load(net.active, at + k * STRIP, STRIP), load(net.real, first + k * STRIP, STRIP)
            if net.layer_norm:
                x = (x - mean) * scale * real
                store(net.normal, at + k * STRIP, x)
            if affine is not None:
                x = fma(x, 1.0 + _strip(affine, 0, k), _strip(affine, 1, k))
            if net.units == 0:
                x = if_above(0.0, x, 0.0, x)
            else:
                x = _tanh(x) if net.units == 1 else (0.5 + 0.5 * _tanh(0.5 * x)) * real
            store(net.active, at + k * STRIP, x)


@inline
def differentiate(
    net: Any, first: int, stride: int, rows: int, width: int, room: int, affine: Any, gradient: Any
) -> None:
    """Take the slopes back through the units and any layer norm. It adds to `affine`'s `gradient`."""
    share, strips = _ONE / np.float32(width), room // STRIP
    for i in range(rows):
        at = first + i * stride
        sums = products = full(STRIP, _ZERO)
        for k in range(strips):
            y, slope = load(net.active, at + k * STRIP, STRIP), load(net.slope, at + k * STRIP, STRIP)
            if net.units == 0:
                slope = if_above(y, 0.0, slope, 0.0)
            else:
                slope *= 1.0 - y * y if net.units == 1 else y * (1.0 - y)
            if affine is not None:
                to, normal = gradient.at + k * STRIP, load(net.normal, at + k * STRIP, STRIP)
                store(gradient.data, to, fma(slope, normal, _strip(gradient, 0, k)))
                store(gradient.data, to + gradient.down, slope + _strip(gradient, 1, k))
                slope *= 1.0 + _strip(affine, 0, k)
            store(net.slope, at + k * STRIP, slope)
            if net.layer_norm:
                sums, products = sums + slope, fma(slope, load(net.normal, at + k * STRIP, STRIP), products)
        if net.layer_norm:
            mean, along, scale = (
                total(sums) * share,
                total(products) * share,
                net.normal[np.uint64(at + room)],
            )
            for k in range(strips):
                slope = load(net.slope, at + k * STRIP, STRIP) - mean
                slope -= along * load(net.normal, at + k * STRIP, STRIP)
                store(net.slope, at + k * STRIP, slope * scale * load(net.real, first + k * STRIP, STRIP))


@inline
def _strip(matrix: Matrix, row: int, k: int) -> Any:
    return load(matrix.data, matrix.at + row * matrix.down + k * STRIP, STRIP)


@inline
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction at a quarter of x, and then the formula for twice the argument, twice."""
    x = 0.25 * if_above(x, 9.0, 9.0, if_above(-9.0, x, -9.0, x))
    s = x * x
    t = (
        x
        * (135135.0 + s * (17325.0 + s * (378.0 + s)))
        / (135135.0 + s * (62370.0 + s * (3150.0 + 28.0 * s)))
    )
    t = 2.0 * t / (1.0 + t * t)
    return 2.0 * t / (1.0 + t * t)
