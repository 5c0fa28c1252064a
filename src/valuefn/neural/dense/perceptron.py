"""A multilayer perceptron's forward and backward passes. `tests/neural/test_dense.py` ties them to JAX's.

All the weights lie in one flat array. A layer's bias is the last row of its matrix, and meets a constant 1
after the layer's inputs. Widths are padded, and the padding stays zero.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import constant, inline, part, threaded_kernel, vectorised
from valuefn.compiled.products import PANEL, STRIP, Matrix, entry, multiply, multiply_transposed
from valuefn.compiled.simd import full, if_above, load, padded, store
from valuefn.core.arrays import Array, Arrays, Ints
from valuefn.neural.dense.flat import FlatLayout, matrix_of, row_step
from valuefn.neural.dense.units import activate, differentiate

ROWS = 132
"""The most states in one pass. More would not stay in the processor's cache."""
_WIDE = 128
_LAYER = np.dtype(
    [(name, np.int64) for name in ("inputs", "width", "room", "weights", "down", "at", "stride")]
)
"""Of a layer: its padded inputs; its outputs, and their padded number; and where its two matrices lie.

The weights begin at `weights`, with rows `down` apart. The inputs begin at `at`, with rows `stride` apart.
"""
_ZERO = np.float32(0)


@part
class Perceptron(NamedTuple):
    """A network's shape, and room for one pass. One more entry of `layers` places the head's outputs."""

    layers: Array
    source: Ints
    level: Ints
    """For each input, its axis of the state, and its category or −1 for a plain number."""
    units: int
    layer_norm: bool
    dueling: bool
    actions: int
    active: Array
    """Each layer's inputs."""
    normal: Array
    """In the same places, those inputs before their units. The column of ones has the layer norm's 1/σ."""
    slope: Array
    """In the same places, the loss's derivatives."""
    real: Array
    """In each layer's first row, 1 for a unit and 0 for padding."""
    panel: Array
    packed: Array
    alive: Ints
    mix: Array
    """With a head for each axis, what each adds to each action's value. Those values come last."""
    mixed: int
    """How many such heads there are."""
    values: int
    stride: int
    """Where the first state's action values begin, and how far apart states are."""

    def outputs(self, row: int) -> int:
        """Where a state's action values begin."""
        return self.values + row * self.stride

    def heads(self, row: int) -> int:
        last = self.layers[len(self.layers) - 1]
        return last["at"] + row * last["stride"]


@vectorised
def forward(net: Perceptron, weights: Array, states: Array) -> None:
    """Find the action values of up to `ROWS` states."""
    rows, stride = len(states), net.layers[0]["stride"]
    for i in range(rows):
        for j in range(len(net.source)):
            value, level = states[i, np.uint64(net.source[j])], net.level[j]
            net.active[np.uint64(i * stride + j)] = value if level < 0 else np.float32(value == level)
    for depth in range(len(net.layers) - 1):
        layer, after = net.layers[depth], net.layers[depth + 1]
        x, w = Matrix(net.active, layer["at"], layer["stride"], 1), matrix_of(weights, layer)
        y = Matrix(net.active, after["at"], after["stride"], 1)
        multiply(y, x, w, rows, layer["inputs"] + 1, layer["room"], True)
        if depth < len(net.layers) - 2:
            activate(net, after["at"], after["stride"], rows, layer["width"], layer["room"], None)
    if net.mixed:
        x = Matrix(net.active, net.heads(0), net.heads(1) - net.heads(0), 1)
        y, mix = Matrix(net.active, net.values, net.stride, 1), Matrix(net.mix, 0, net.stride, 1)
        multiply(y, x, mix, rows, net.mixed, net.stride, True)
    for i in range(rows if net.dueling else 0):
        at = net.outputs(i)
        q = net.active[at : at + net.actions]
        shift = net.active[at - 1] - _sum(q) / np.float32(net.actions)
        for a in range(net.actions):
            q[a] += shift


@vectorised
def backward(
    net: Perceptron, weights: Array, gradient: Array, actions: Ints, slopes: Array, fresh: bool
) -> None:
    """After `forward`, the gradient of Σ slope · q(state, action). Unless `fresh`, it is added on."""
    rows, head = len(actions), net.layers[len(net.layers) - 2]
    for i in range(rows):
        at = net.heads(i)
        for strip in range(head["room"] // STRIP):
            store(net.slope, at + strip * STRIP, full(STRIP, _ZERO))
        for j in range(net.mixed):
            net.slope[at + j] = slopes[i] * net.mix[j * net.stride + actions[i]]
        if net.dueling:
            net.slope[at] = slopes[i]
            for a in range(net.actions):
                net.slope[np.uint64(at + 1 + a)] = -slopes[i] / np.float32(net.actions)
        if not net.mixed:
            net.slope[at + net.dueling + actions[i]] += slopes[i]
    for depth in range(len(net.layers) - 2, -1, -1):
        layer, after = net.layers[depth], net.layers[depth + 1]
        dy = Matrix(net.slope, after["at"], after["stride"], 1)
        alive = _find_alive(net, dy, rows, layer["room"]) if depth and fresh else 0
        if alive:
            _backward_of_few(net, weights, gradient, layer, dy, rows, alive)
        else:
            x = Matrix(net.active, layer["at"], 1, layer["stride"])
            multiply(matrix_of(gradient, layer), x, dy, layer["inputs"] + 1, rows, layer["room"], fresh)
            if depth:
                dx, w = Matrix(net.slope, layer["at"], layer["stride"], 1), matrix_of(weights, layer)
                multiply_transposed(dx, dy, w, rows, layer["width"], layer["inputs"], net.panel)
        if depth:
            width = net.layers[depth - 1]["width"]
            differentiate(net, layer["at"], layer["stride"], rows, width, layer["inputs"], None, None)


@inline
def _find_alive(net: Perceptron, slopes: Matrix, rows: int, room: int) -> int:
    """List a wide layer's units that have any slope, and count them. 0 if they are too many to be worth it.

    Without layer norm, most rectifiers soon stay at zero for a whole batch.
    """
    count = 0
    for strip in range(room // STRIP if room >= _WIDE and not net.layer_norm else 0):
        some = full(STRIP, _ZERO)
        for i in range(rows):
            slope = load(slopes.data, slopes.at + i * slopes.down + strip * STRIP, STRIP)
            some = if_above(slope, 0.0, 1.0, if_above(0.0, slope, 1.0, some))
        store(net.panel, 0, some)
        for lane in range(STRIP):
            net.alive[count] = strip * STRIP + lane
            count += net.panel[lane] > 0
    return count if 2 * count <= room else 0


@inline
def _backward_of_few(
    net: Perceptron, weights: Array, gradient: Array, layer: Any, slopes: Matrix, rows: int, count: int
) -> None:
    """A layer's two products, with the columns of the units that are alive packed together."""
    inputs, first, down, room = layer["inputs"], layer["weights"], layer["down"], count + -count % STRIP
    packed, own = Matrix(net.packed, 0, room, 1), Matrix(net.packed, rows * room, room, 1)
    for i in range(rows):
        store(net.packed, (i + 1) * room - STRIP, full(STRIP, _ZERO))
        for j in range(count):
            net.packed[np.uint64(i * room + j)] = entry(
                slopes.data, slopes.at + i * slopes.down + net.alive[j]
            )
    multiply(own, Matrix(net.active, layer["at"], 1, layer["stride"]), packed, inputs + 1, rows, room, True)
    for k in range(inputs + 1):
        for strip in range(layer["room"] // STRIP):
            store(gradient, first + k * down + strip * STRIP, full(STRIP, _ZERO))
        for j in range(count):
            gradient[np.uint64(first + k * down + net.alive[j])] = entry(net.packed, own.at + k * room + j)
    transposed = Matrix(net.packed, own.at, inputs + STRIP, 1)
    for k in range(inputs):
        for j in range(count):
            at = transposed.at + j * transposed.down + k
            net.packed[np.uint64(at)] = entry(weights, first + k * down + net.alive[j])
    multiply(
        Matrix(net.slope, layer["at"], layer["stride"], 1), packed, transposed, rows, count, inputs, True
    )


@inline
def _sum(values: Array) -> Any:
    found = _ZERO
    for value in values:
        found += value
    return found


@threaded_kernel
def action_values(net: Perceptron, weights: Array, states: Array, q: Array) -> None:
    for start in range(0, len(states), ROWS):
        forward(net, weights, states[start : start + ROWS])
        for i in range(min(ROWS, len(states) - start)):
            at = net.outputs(i)
            for a in range(net.actions):
                q[np.uint64(start + i), a] = net.active[np.uint64(at + a)]


class Layout(FlatLayout):
    """Of a perceptron."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], mix: Array | None, *settings: Any) -> None:
        """`settings` are the fields of a `Perceptron` from `source` to `actions`."""
        super().__init__()
        self._names = [name.removesuffix(".weight") for name in shapes if name.endswith(".weight")]
        self._shapes, self._settings = [shapes[f"{name}.weight"] for name in self._names], settings
        layers, inputs, self.size, at = [], self._shapes[0][0], 0, 0
        for _, width in (*self._shapes, (0, 0)):
            room, stride = width + -width % STRIP, inputs + -inputs % STRIP + STRIP
            down = row_step(room)
            layers.append((inputs, width, room, self.size, down, at, stride))
            inputs, self.size, at = room, self.size + (inputs + 1) * down * bool(width), at + ROWS * stride
        self._layers, self._room = constant(np.array(layers, _LAYER)), at
        self._outputs = np.zeros(0, np.float32), 0, layers[-1][-2] + settings[-2], layers[-1][-1]
        if mix is not None:
            mix = np.pad(mix, [(0, 0), (0, -mix.shape[1] % STRIP)])
            self._outputs = mix.ravel(), len(mix), at, mix.shape[1]

    def network(self) -> Perceptron:
        normal, slope, real = (padded(self._room, np.float32) for _ in range(3))
        active = padded(self._room + ROWS * self._outputs[-1], np.float32)
        for before, layer in zip([None, *self._layers[:-1]], self._layers, strict=True):
            active[layer["at"] + layer["inputs"] :: layer["stride"]][:ROWS] = 1
            real[layer["at"] :][: before["width"] if before is not None else 0] = 1
        panel = padded(PANEL * self._layers["room"].max(), np.float32)
        widest = self._layers["room"].max()
        packed = padded(
            ROWS * widest
            + max(((each["inputs"] + STRIP) * each["room"] for each in self._layers[1:]), default=0),
            np.float32,
        )
        alive = np.zeros(widest, np.int64)
        return Perceptron(
            self._layers, *self._settings, active, normal, slope, real, panel, packed, alive, *self._outputs
        )  # type: ignore[call-arg]

    def views(self, flat: Array) -> Arrays:
        named: Arrays = {}
        for name, (inputs, width), layer in zip(self._names, self._shapes, self._layers, strict=False):
            matrix = flat[layer["weights"] :][: (layer["inputs"] + 1) * layer["down"]].reshape(
                -1, layer["down"]
            )
            named |= {f"{name}.weight": matrix[:inputs, :width], f"{name}.bias": matrix[-1, :width]}
        return named
