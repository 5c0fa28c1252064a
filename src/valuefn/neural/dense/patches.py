"""The first layer's view of some images: which patches hold anything, and what.

Most of a game's screen is background. A patch that shows nothing else is *blank*, and is left out.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, vectorised
from valuefn.compiled.products import STRIP, Matrix
from valuefn.compiled.simd import LANES, blocks, convert, fma, full, load, store
from valuefn.core.arrays import Array, Bools, Ints

BYTES = 32
"""How many flags are added at once."""


class Images(NamedTuple):
    """One image a row, as (plane, height, width, channel). An input is (pixel − centre)·scale."""

    pixels: Array
    centre: Array
    scale: Any
    blank: Any
    """The background's pixel − centre."""
    shifts: Ints
    """For each image, the pixel at which its view begins. Beyond an edge, the edge is repeated."""
    planes: int


@inline
def _clamp(place: int, size: int) -> int:
    return min(max(place, 0), size - 1)


@vectorised
def mark(images: Images, layer: Any, differs: Array, shown: Bools) -> None:
    """Flag the patches that are not blank, in order. `differs` has room for a plane and a line."""
    line, channels = layer["columns"] * layer["channels"], layer["channels"]
    area, place = layer["rows"] * line, 0
    for n in range(len(images.pixels)):
        differs[:area] = 0
        for plane in range(images.planes):
            pixels, centre = images.pixels[n, plane * area :], images.centre[plane * area :]
            for k in range(area):
                differs[k] |= np.float32(pixels[k]) - centre[k] != images.blank
        for i in range(layer["down_steps"]):
            top = i * layer["stride"] + images.shifts[n, 0]
            for k in range(0, line, BYTES):
                some = full(BYTES, np.uint8(0))
                for y in range(top, top + layer["high"]):
                    some += load(differs, _clamp(y, layer["rows"]) * line + k, BYTES)
                store(differs, area + k, some)
            for j in range(layer["across_steps"]):
                left, found = j * layer["stride"] + images.shifts[n, 1], np.uint8(0)
                first, last = (
                    _clamp(left, layer["columns"]),
                    _clamp(left + layer["wide"] - 1, layer["columns"]),
                )
                for k in range(first * channels, (last + 1) * channels):
                    found |= differs[np.uint64(area + k)]
                shown[place], place = found != 0, place + 1


@inline
def copy_patch(images: Images, layer: Any, n: int, i: int, j: int, patches: Array, to: int) -> None:
    """Write the inputs of one patch, with up to `LANES` numbers of overshoot."""
    rows, columns, channels, size = layer["rows"], layer["columns"], layer["channels"], images.pixels.shape[1]
    top, left = i * layer["stride"] + images.shifts[n, 0], j * layer["stride"] + images.shifts[n, 1]
    high, wide, line = layer["high"], layer["wide"], columns * channels
    run, last = (
        wide * channels,
        ((images.planes - 1) * rows + _clamp(top + high - 1, rows)) * line + left * channels,
    )
    if 0 <= left <= columns - wide and last + LANES * blocks(run) <= size:
        for plane in range(images.planes):
            for block in range(blocks(run)):  # the last first, so that the next line covers its overshoot
                k = LANES * (blocks(run) - 1 - block)
                first, place = plane * rows * line + left * channels + k, to + plane * high * run + k
                for y in range(high):
                    at = first + _clamp(top + y, rows) * line
                    pixels = convert(load(images.pixels, n * size + at, LANES), np.float32)
                    store(patches, place + y * run, (pixels - load(images.centre, at, LANES)) * images.scale)
        return
    for plane in range(images.planes):
        for y in range(top, top + high):
            first = (plane * rows + _clamp(y, rows)) * line
            for x in range(left, left + wide):
                for c in range(channels):
                    at = first + _clamp(x, columns) * channels + c
                    patches[to] = (np.float32(images.pixels[n, at]) - images.centre[at]) * images.scale
                    to += 1


class Reach(NamedTuple):
    """Pixel k meets the kernel's row `taps[e]` at `places[e]`, for `starts[k]` ≤ e < `starts[k + 1]`."""

    starts: Ints
    places: Ints
    taps: Ints


def reach_of(shape: tuple[int, int, int, int], size: int, stride: int) -> Reach:
    """For images of this (plane, height, width, channel)."""
    pixels = np.arange(np.prod(shape)).reshape(shape)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (size, size), (1, 2))[:, ::stride, ::stride]
    patches = windows.transpose(1, 2, 0, 4, 5, 3).reshape(-1, shape[0] * size * size * shape[3])
    order = np.argsort(patches, axis=None, kind="stable")
    return Reach(
        patches.ravel()[order].searchsorted(np.arange(pixels.size + 1)), *np.divmod(order, patches.shape[1])
    )


@vectorised
def scatter(
    images: Images, reach: Reach, layer: Any, outputs: Matrix, kernel: Matrix, forwards: bool
) -> None:
    """A convolution that visits only the inputs that are not zero, which on a boolean screen are few.

    Going `forwards`, it adds to the outputs. Otherwise they are slopes, and `kernel` is its gradient.
    """
    for n in range(len(images.pixels)):
        first, pixels = (
            outputs.at + n * layer["down_steps"] * layer["across_steps"] * outputs.down,
            images.pixels[n],
        )
        for k in range(len(pixels)):
            value = np.float32(pixels[k]) - images.centre[k]
            if value != 0:
                for e in range(reach.starts[k], reach.starts[k + 1]):
                    place, tap = (
                        first + reach.places[e] * outputs.down,
                        kernel.at + reach.taps[e] * kernel.down,
                    )
                    source, at = (kernel.data, tap) if forwards else (outputs.data, place)
                    target, to = (outputs.data, place) if forwards else (kernel.data, tap)
                    for f in range(0, layer["room"], STRIP):
                        added = load(source, at + f, STRIP)
                        store(target, to + f, fma(value * images.scale, added, load(target, to + f, STRIP)))
