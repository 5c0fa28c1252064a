"""A convolutional network's forward and backward passes. `tests/neural/test_convnet.py` ties them to JAX's.

Every layer is a convolution: a fully connected one has a single patch. A layer keeps a row of outputs for
each patch that is not blank, and row 0 for all that are. So the results are exact, and the background costs
nothing. Weights lie as in a perceptron, with the bias as a further row, and any norm's as two more.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import borrowing_kernel, constant, inline, vectorised
from valuefn.compiled.products import PANEL, STRIP, Matrix, multiply, multiply_transposed
from valuefn.compiled.simd import full, load, padded, store
from valuefn.core.arrays import Array, Arrays, Bools, Ints, chunks
from valuefn.neural.dense.flat import FlatLayout, matrix_of, row_step
from valuefn.neural.dense.patches import BYTES, Images, Reach, copy_patch, mark, reach_of, scatter
from valuefn.neural.dense.units import UNITS, activate, differentiate
from valuefn.neural.inputs import SHIFT, NetworkInputs
from valuefn.neural.methods import CNN, CONVOLUTIONS

_BLOCK = 66
"""How many patches are copied out at a time. More would not stay in the processor's cache."""
_IMAGES = 64
"""In a pass that only goes forwards."""
_FIELDS = "rows columns channels high wide stride down_steps across_steps inputs width room norm weights down"
_LAYER = np.dtype([(name, np.int64) for name in (*_FIELDS.split(), "at", "places")])
"""Of a layer: the grid of its inputs; its kernel's size and stride; the grid of its outputs; the numbers in a
patch; its filters, and their padded number; and where its weights, its outputs and its places begin."""
_AFFINE = 2
"""As a layer's `norm`, one with a gain and an offset. 1 is one without."""
_ZERO = np.float32(0)


class ConvNet(NamedTuple):
    """A network's shape, and room for one pass. The fields from `active` to `real` are a perceptron's."""

    layers: Array
    units: int
    reach: Reach
    """Empty, unless the first layer goes pixel by pixel."""
    counts: Ints
    """Of each layer's rows."""
    row_of: Ints
    """For each place in each layer's grid of outputs, image by image."""
    place_of: Ints
    shown: Bools
    differs: Array
    active: Array
    normal: Array
    slope: Array
    real: Array
    patches: Array
    panel: Array


class _Units(NamedTuple):
    active: Array
    normal: Array
    slope: Array
    real: Array
    units: int
    layer_norm: bool


@borrowing_kernel
def forward(net: ConvNet, weights: Array, images: Images, outputs: Array) -> None:
    for depth in range(len(net.layers)):
        layer = net.layers[depth]
        count = net.counts[depth] = _number_rows(net, images, depth)
        if not depth and len(net.reach.starts):
            _spread_bias(net, weights, layer, count)
            scatter(images, net.reach, layer, _rows(net.active, layer, 1), matrix_of(weights, layer), True)
        else:
            for start in range(0, count, _BLOCK):
                rows = min(_BLOCK, count - start)
                x, y = _gather(net, images, depth, start, rows), _rows(net.active, layer, start)
                multiply(y, x, matrix_of(weights, layer), rows, layer["inputs"] + 1, layer["room"], True)
        units, at, width, room = _units(net, layer), layer["at"], layer["width"], layer["room"]
        if layer["norm"] == _AFFINE:
            activate(units, at, _step(layer), count, width, room, _affine(weights, layer))
        elif depth < len(net.layers) - 1:
            activate(units, at, _step(layer), count, width, room, None)
    head = net.layers[len(net.layers) - 1]
    for n in range(len(outputs)):
        at = head["at"] + net.row_of[head["places"] + n] * _step(head)
        for j in range(head["width"]):
            outputs[n, j] = net.active[np.uint64(at + j)]


@borrowing_kernel
def backward(net: ConvNet, weights: Array, images: Images, slopes: Array, gradient: Array) -> None:
    """After `forward`, the gradient of Σ slope · output."""
    head = net.layers[len(net.layers) - 1]
    _clear(net.slope, head["at"], net.counts[len(net.layers) - 1] * _step(head))
    for n in range(len(slopes)):
        at = head["at"] + net.row_of[head["places"] + n] * _step(head)
        for j in range(head["width"]):
            net.slope[np.uint64(at + j)] += slopes[n, j]
    for depth in range(len(net.layers) - 1, -1, -1):
        layer, count = net.layers[depth], net.counts[depth]
        units, at, width, room = _units(net, layer), layer["at"], layer["width"], layer["room"]
        if layer["norm"] == _AFFINE:
            own = _affine(gradient, layer)
            _clear(gradient, own.at, 2 * own.down)
            differentiate(units, at, _step(layer), count, width, room, _affine(weights, layer), own)
        elif depth < len(net.layers) - 1:
            differentiate(units, at, _step(layer), count, width, room, None, None)
        if depth:
            _clear(
                net.slope, net.layers[depth - 1]["at"], net.counts[depth - 1] * _step(net.layers[depth - 1])
            )
        elif len(net.reach.starts):
            _sum_for_bias(net, gradient, layer, count)
            scatter(images, net.reach, layer, _rows(net.slope, layer, 1), matrix_of(gradient, layer), False)
            break
        for start in range(0, count, _BLOCK):
            rows = min(_BLOCK, count - start)
            x, dy = _gather(net, images, depth, start, rows), _rows(net.slope, layer, start)
            across = Matrix(x.data, 0, 1, x.down)
            multiply(
                matrix_of(gradient, layer), across, dy, layer["inputs"] + 1, rows, layer["room"], not start
            )
            if depth:
                multiply_transposed(
                    x, dy, matrix_of(weights, layer), rows, layer["width"], layer["inputs"], net.panel
                )
                _link(net, depth, start, rows, False)


@vectorised
def _number_rows(net: ConvNet, images: Images, depth: int) -> int:
    """Give a row to each patch that is not blank, and count the rows."""
    layer, count = net.layers[depth], 1
    places = len(images.pixels) * layer["down_steps"] * layer["across_steps"]
    if depth:
        below = net.row_of[net.layers[depth - 1]["places"] :]
        for place in range(places):
            corner, found = _corner(layer, place), 0
            for y in range(layer["high"]):
                for x in range(layer["wide"]):
                    found |= below[np.uint64(corner + y * layer["columns"] + x)]
            net.shown[place] = found != 0
    elif len(net.reach.starts):
        net.shown[:places] = True
    else:
        mark(images, layer, net.differs, net.shown)
    for place in range(places):
        net.row_of[np.uint64(layer["places"] + place)] = count * net.shown[place]
        net.place_of[np.uint64(layer["places"] + count)] = place
        count += net.shown[place]
    return count


@vectorised
def _gather(net: ConvNet, images: Images, depth: int, start: int, rows: int) -> Matrix:
    """The patches of so many rows, each followed by a 1."""
    layer = net.layers[depth]
    if depth:
        _link(net, depth, start, rows, True)
    for row in range(rows):
        to = row * _patch_step(layer)
        if not depth and start + row:
            n, i, j = _split(layer, net.place_of[start + row])
            copy_patch(images, layer, n, i, j, net.patches, to)
        elif not depth:
            net.patches[: layer["inputs"]] = images.blank * images.scale
        net.patches[np.uint64(to + layer["inputs"])] = 1
    return Matrix(net.patches, 0, _patch_step(layer), 1)


@vectorised
def _link(net: ConvNet, depth: int, start: int, rows: int, forwards: bool) -> None:
    """Copy the outputs of the layer below into these rows' patches, or add the patches to their slopes."""
    layer, below = net.layers[depth], net.layers[depth - 1]
    first, step, room, row_of = below["at"], _step(below), below["room"], net.row_of[below["places"] :]
    for row in range(rows):
        to, real = row * _patch_step(layer), start + row > 0
        corner = _corner(layer, net.place_of[layer["places"] + start + row]) if real else 0
        for y in range(layer["high"]):
            for x in range(layer["wide"]):
                at = first + real * row_of[np.uint64(corner + y * layer["columns"] + x)] * step
                for f in range(0, room, STRIP):
                    if forwards:
                        store(net.patches, to + f, load(net.active, at + f, STRIP))
                    else:
                        store(
                            net.slope,
                            at + f,
                            load(net.slope, at + f, STRIP) + load(net.patches, to + f, STRIP),
                        )
                to += room


@inline
def _spread_bias(net: ConvNet, weights: Array, layer: Any, count: int) -> None:
    for f in range(0, layer["room"], STRIP):
        bias = load(weights, layer["weights"] + layer["inputs"] * layer["down"] + f, STRIP)
        for row in range(count):
            store(net.active, layer["at"] + row * _step(layer) + f, bias)


@inline
def _sum_for_bias(net: ConvNet, gradient: Array, layer: Any, count: int) -> None:
    """Begin a layer's gradient with that of its bias."""
    _clear(gradient, layer["weights"], layer["inputs"] * layer["down"])
    for f in range(0, layer["room"], STRIP):
        sums = full(STRIP, _ZERO)
        for row in range(count):
            sums += load(net.slope, layer["at"] + row * _step(layer) + f, STRIP)
        store(gradient, layer["weights"] + layer["inputs"] * layer["down"] + f, sums)


@inline
def _split(layer: Any, place: int) -> tuple[int, int, int]:
    """A place's image, row and column."""
    line, j = divmod(np.uint32(place), np.uint32(layer["across_steps"]))
    n, i = divmod(line, np.uint32(layer["down_steps"]))
    return np.int64(n), np.int64(i), np.int64(j)  # type: ignore[return-value]


@inline
def _corner(layer: Any, place: int) -> int:
    """The first place of its patch in the layer below."""
    n, i, j = _split(layer, place)
    return (n * layer["rows"] + i * layer["stride"]) * layer["columns"] + j * layer["stride"]


@inline
def _clear(array: Array, at: int, count: int) -> None:
    for k in range(at, at + count, STRIP):
        store(array, k, full(STRIP, _ZERO))


@inline
def _step(layer: Any) -> int:
    """From one row of outputs to the next. Layer norm keeps its 1/σ in between."""
    return layer["room"] + STRIP * (layer["norm"] > 0 or layer["room"] > PANEL)


@inline
def _patch_step(layer: Any) -> int:
    return (layer["inputs"] + STRIP - 1) // STRIP * STRIP + STRIP


@inline
def _rows(array: Array, layer: Any, start: int) -> Matrix:
    return Matrix(array, layer["at"] + start * _step(layer), _step(layer), 1)


@inline
def _affine(weights: Array, layer: Any) -> Matrix:
    return Matrix(weights, layer["weights"] + (layer["inputs"] + 1) * layer["down"], layer["down"], 1)


@inline
def _units(net: ConvNet, layer: Any) -> _Units:
    return _Units(net.active, net.normal, net.slope, net.real, net.units, layer["norm"] != 0)


class ConvLayout(FlatLayout):
    """Of a `CNN` over one image."""

    def __init__(self, spec: CNN, inputs: NetworkInputs, outputs: int) -> None:
        super().__init__()
        ((self._name, image),), self._inputs, self._units = (
            inputs.images.items(),
            inputs,
            UNITS.index(spec.units),
        )
        (rows, columns, depth), self._planes = image.grid, image.planes
        convolutions, widths = CONVOLUTIONS[str(spec.size)], (*(spec.hidden or ()), outputs)
        self._names = [f"branches.{self._name}.{i}" for i in range(len(convolutions))]
        self._names += [*(f"hidden.{i}" for i in range(len(widths) - 1)), "head"]
        shape = self._planes, rows, columns, depth // self._planes
        self._reach = reach_of(shape, *convolutions[0][1:]) if image.dtype == bool else None
        layers, self.size, channels = [], 0, shape[3]
        for width, size, stride in (*convolutions, *((width, 0, 1) for width in widths)):
            kernel, room = (size or rows, size or columns), width + -width % STRIP
            steps = (rows - kernel[0]) // stride + 1, (columns - kernel[1]) // stride + 1
            count, norm = (
                kernel[0] * kernel[1] * depth,
                _AFFINE * bool(spec.conv_norm) if size else int(bool(spec.layer_norm)),
            )
            down = row_step(room)
            geometry = rows, columns, channels, *kernel, stride, *steps
            layers.append((*geometry, count, width, room, norm, self.size, down, 0, 0))
            (rows, columns), channels, depth, self.size = (
                steps,
                room,
                room,
                self.size + (count + 1 + 2 * (norm == _AFFINE)) * down,
            )
        self._layers = np.array(layers, _LAYER)

    @staticmethod
    def takes(spec: Any, inputs: NetworkInputs) -> bool:
        """Whether this is such a network. Stacked frames must be grey."""
        if (
            not isinstance(spec, CNN)
            or spec.precision == "bfloat16"
            or len(inputs.images) != 1
            or inputs.axes
        ):
            return False
        (image,) = inputs.images.values()
        return image.planes in (1, image.grid[2])

    def network(self, images: int = _IMAGES, shifted: bool = False) -> ConvNet:
        layers = self._layers.copy()
        rows = 2 + images * layers["down_steps"] * layers["across_steps"]
        sizes = rows * [_step(layer) for layer in layers]
        layers["at"], layers["places"] = sizes.cumsum() - sizes, rows.cumsum() - rows
        active, normal, slope, real = (padded(sizes.sum(), np.float32) for _ in range(4))
        for layer in layers:
            real[layer["at"] :][: layer["width"]] = 1
        line = layers[0]["columns"] * layers[0]["channels"]
        return ConvNet(
            constant(layers),
            self._units,
            self._reach if self._reach and not shifted else Reach(*np.zeros((3, 0), np.int64)),
            *(np.zeros(size, np.int64) for size in (len(layers), rows.sum(), rows.sum())),
            np.zeros(rows.max(), bool),  # type: ignore[call-arg]
            padded((layers[0]["rows"] + 1) * line + BYTES, np.uint8),
            *(active, normal, slope, real),
            padded(
                max(min(n, _BLOCK) * _patch_step(x) for n, x in zip(rows, layers, strict=True)), np.float32
            ),
            padded(PANEL * layers["room"].max(), np.float32),
        )

    def views(self, flat: Array) -> Arrays:
        named: Arrays = {}
        for depth, (name, layer) in enumerate(zip(self._names, self._layers, strict=True)):
            inputs, affine = layer["inputs"], ("gain", "offset") if layer["norm"] == _AFFINE else ()
            matrix = flat[layer["weights"] :][: (inputs + 1 + len(affine)) * layer["down"]]
            matrix = matrix.reshape(-1, layer["down"])[:, : layer["width"]]
            weights = matrix[:inputs]
            named |= {
                f"{name}.{key}": row for key, row in zip(("bias", *affine), matrix[inputs:], strict=True)
            }
            if not name.startswith("branches."):
                below = self._layers[depth - 1]
                named[f"{name}.weight"] = weights[: len(weights) - below["room"] + below["width"]]
            elif not depth and self._planes > 1:
                named[f"{name}.kernel"] = np.moveaxis(
                    weights.reshape(-1, layer["high"], layer["wide"], layer["width"]), 0, 2
                )
            else:
                named[f"{name}.kernel"] = weights.reshape(layer["high"], layer["wide"], -1, layer["width"])
        return named

    def images(self, states: Mapping[str, Array]) -> Images:
        given, scales = states[self._name], self._inputs.scales
        pixels = np.ascontiguousarray(given).reshape(len(given), -1)
        centre = np.broadcast_to(scales[f"{self._name}/centre"], given.shape[1:])
        centre = constant(centre, np.float32).reshape(-1)
        some = np.sort(pixels[0, :: len(centre) // 61 + 1] - centre[:: len(centre) // 61 + 1])
        shifts = states[SHIFT] if SHIFT in states else np.zeros((len(given), 2), np.int64)
        pixels = constant(pixels.view(np.uint8) if pixels.dtype == bool else pixels)
        scale = np.float32(1 / scales[f"{self._name}/unit"])
        return Images(pixels, centre, scale, some[len(some) // 2], shifts, self._planes)

    def run(self, net: ConvNet, weights: Array, images: Images) -> Array:
        """The last layer's outputs, one row an image."""
        outputs = np.empty((len(images.pixels), self._layers[-1]["width"]), np.float32)
        forward(net, weights, images, outputs)
        return outputs

    def in_bulk(self, weights: Mapping[str, Array], states: Mapping[str, Array]) -> Array:
        """`run`, for any number of states."""
        flat, pixels = self.flat_of(weights), states[self._name]
        parts = (self.images({self._name: pixels[part]}) for part in chunks(len(pixels), _IMAGES))
        return np.concatenate([self.run(self.scratch, flat, images) for images in parts])
