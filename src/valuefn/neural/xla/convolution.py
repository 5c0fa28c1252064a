"""Convolution as matrix products, which on a CPU is faster than XLA's own, and can be in bfloat16.

Images are (batch, height, width, channels), kernels are (height, width, in, out), and sums are kept in
float32. `benchmarks/convolution.py` measures the gain.
"""

import itertools
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from valuefn.neural.xla.xla_internals import unfused


def convolve(images: Array, kernel: Array, stride: int, precision: str) -> Array:
    """An unpadded convolution with a square kernel."""
    if jax.default_backend() == "cpu" and len(kernel) % stride == 0:
        _, height, width, depth = images.shape
        size = len(kernel) // stride
        kernel = kernel.reshape(size, stride, size, stride * depth, -1).swapaxes(1, 2)
        whole = images[:, : height - height % stride, : width - width % stride]
        return _by_squares(whole, kernel.reshape(size, size, stride**2 * depth, -1), stride, precision)
    return xla_convolve(images, kernel, stride, precision)


def xla_convolve(images: Array, kernel: Array, stride: int, precision: str) -> Array:
    images, kernel, layout = images.astype(precision), kernel.astype(precision), ("NHWC", "HWIO", "NHWC")
    outputs = lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", dimension_numbers=layout)
    return outputs.astype(jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _by_squares(images: Array, kernel: Array, stride: int, precision: str) -> Array:
    """A convolution at stride 1, in which each square of stride × stride pixels counts as one deep pixel."""
    return _forward(images, kernel, stride, precision)[0]


def _forward(images: Array, kernel: Array, stride: int, precision: str) -> tuple[Array, tuple[Array, Array]]:
    """Shift the inputs and then multiply, or multiply and then shift the results: whichever moves less."""
    batch, height, width, _ = images.shape
    size, _, depth, filters = kernel.shape
    rows, columns = height // stride, width // stride
    squares = unfused(images.astype(precision)).reshape(batch, rows, stride, columns, -1).swapaxes(2, 3)
    squares, kernel = unfused(squares).reshape(batch, rows, columns, depth), kernel.astype(precision)

    def window(of: Array, i: int, j: int) -> Array:
        return of[:, i : rows - size + 1 + i, j : columns - size + 1 + j]

    if depth <= filters:
        patches = unfused(jnp.concatenate([window(squares, i, j) for i, j, _ in _taps(size, depth)], 3))
        return _product(patches, kernel.reshape(-1, filters)), (patches, kernel)
    products = _product(squares, kernel.transpose(2, 0, 1, 3).reshape(depth, -1))
    shifted = [window(products[..., tap], i, j) for i, j, tap in _taps(size, filters)]
    return sum(shifted[1:], shifted[0]), (squares, kernel)


def _backward(stride: int, precision: str, saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    # The barriers keep XLA from folding a transpose into a product, which makes that several times slower.
    inputs, kernel = saved
    size, _, depth, filters = kernel.shape
    slope, inputs = slope.astype(precision), inputs.reshape(-1, inputs.shape[3])
    products = _product(slope, lax.optimization_barrier(kernel.transpose(3, 0, 1, 2).reshape(filters, -1)))
    margins = [(((i, size - 1 - i), (j, size - 1 - j)), tap) for i, j, tap in _taps(size, depth)]
    shares = [jnp.pad(products[..., tap], ((0, 0), *margin, (0, 0))) for margin, tap in margins]
    batch, rows, columns, _ = shares[0].shape
    of_squares = sum(shares[1:], shares[0]).reshape(batch, rows, columns, stride, -1)

    by_filter = unfused(jnp.moveaxis(slope, 3, 0))
    if depth <= filters:
        of_kernel = lax.optimization_barrier(_product(by_filter.reshape(filters, -1), inputs))
        of_kernel = jnp.moveaxis(of_kernel.reshape(filters, size, size, depth), 0, 3)
    else:
        shifted = [jnp.pad(by_filter, ((0, 0), (0, 0), *margin)) for margin, _ in margins]
        by_tap = unfused(jnp.concatenate(shifted)).reshape(size * size * filters, -1)
        of_kernel = lax.optimization_barrier(_product(by_tap, inputs))
        of_kernel = of_kernel.reshape(size, size, filters, depth).swapaxes(2, 3)
    return of_squares.swapaxes(2, 3).reshape(batch, rows * stride, columns * stride, -1), of_kernel


_by_squares.defvjp(_forward, _backward)


def _taps(size: int, depth: int) -> Iterator[tuple[int, int, slice]]:
    """Each position in the kernel, with its columns in a product that holds all positions side by side."""
    for tap, (i, j) in enumerate(itertools.product(range(size), repeat=2)):
        yield i, j, slice(tap * depth, (tap + 1) * depth)


def _product(left: Array, right: Array) -> Array:
    flat = jnp.matmul(left.reshape(-1, len(right)), right, preferred_element_type=jnp.float32)
    return flat.reshape(*left.shape[:-1], -1)
