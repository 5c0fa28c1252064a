"""The built-in networks, as functions of a dictionary of weights whose keys are their stored names.

They are written out, not taken from Equinox, so that without convolutions they run on NumPy arrays too.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from valuefn.errors import InputError, require
from valuefn.neural.inputs import FIRST, HIDDEN, VECTOR
from valuefn.neural.methods import CNN, CONVOLUTIONS, GRU, MLP

Array = Any
"""NumPy's or JAX's."""
Params = Mapping[str, Any]
Shapes = Mapping[str, tuple[int, ...]]

MOST_WEIGHTS = 200_000_000
"""In one layer. With the target network and the optimiser's state, that is about 4 GB."""
_BRANCH = 64
"""The width of the layer that a vector passes through before it joins the images."""
_UNITS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: (
        np.maximum(x, 0) if isinstance(x, np.ndarray) else x.__array_namespace__().where(x <= 0, 0, x)
    ),
    "tanh": lambda x: x.__array_namespace__().tanh(x),
    "sigmoid": lambda x: 0.5 + 0.5 * x.__array_namespace__().tanh(0.5 * x),
}


def xla() -> Any:
    """What networks need of JAX, which is imported only by those that do."""
    return require("valuefn.neural.xla.device", "neural")


class Layers:
    """A branch of layers for each input, joined into any GRU, then the hidden layers and a linear head.

    In action-in form, an action enters the first hidden layer as `code` numbers.
    """

    def __init__(self, spec: MLP, shapes: Shapes, outputs: int, rng: np.random.Generator, code: int) -> None:
        self._spec, self._names, self._rng, self._units = spec, sorted(shapes), rng, _UNITS[spec.units]
        self._convolutions = CONVOLUTIONS[str(spec.size)] if isinstance(spec, CNN) else ()
        self.initial: dict[str, Array] = {}
        width = sum(self._add_branch(name, shape) for name, shape in shapes.items())
        if isinstance(spec, GRU):
            assert spec.width and spec.span
            # Its numbers start out fading at different rates, so that some last the whole span.
            bias = np.zeros((3, spec.width), np.float32)
            bias[0] = np.linspace(-1, math.log(spec.span), spec.width)
            self.initial["memory.inward.bias"] = bias.ravel()
            self._add("memory.inward.weight", max(width // 3, 1), width, bias.size)
            self._add("memory.around", spec.width, spec.width, bias.size)
            width += spec.width
        for i, size in enumerate(hidden := spec.hidden or ()):
            width = self._add_dense(f"hidden.{i}", width, size)
        if code:
            self._add("action", code + 4, code, hidden[0])
        self._add_dense("head", width, outputs)

    def __call__(self, w: Params, inputs: Mapping[str, Array], codes: Any) -> tuple[Array, Any]:
        """A row of outputs for each row of inputs, and a GRU's state after each.

        In action-in form there is a row for each of `codes[row]` in turn, or of `codes[0]` for every row.
        """
        ends, memory = [self._branch(w, name, inputs[name]) for name in self._names], None
        x = ends[0].__array_namespace__().concatenate(ends, axis=1) if len(ends) > 1 else ends[0]
        if isinstance(self._spec, GRU):
            memory = _gru(w, x, inputs[HIDDEN], inputs.get(FIRST))
            x = memory.__array_namespace__().concatenate([x, memory], axis=1)
        for i, size in enumerate(self._spec.hidden or ()):
            x = _dense(w, f"hidden.{i}", x)
            if i == 0 and codes is not None:
                x = (x[:, None] + codes @ w["action"]).reshape(-1, size)
            x = self._units(_layer_norm(x) if self._spec.layer_norm else x)
        return _dense(w, "head", x), memory

    def _branch(self, w: Params, name: str, x: Array) -> Array:
        if isinstance(self._spec, CNN):
            if name == VECTOR:
                return self._units(_dense(w, f"branches.{name}.0", x))
            for i, (_, _, stride) in enumerate(self._convolutions):
                own = f"branches.{name}.{i}"
                x = (
                    xla().convolve(x, w[f"{own}.kernel"], stride, str(self._spec.precision))
                    + w[f"{own}.bias"]
                )
                if self._spec.conv_norm:
                    x = _layer_norm(x) * (1 + w[f"{own}.gain"]) + w[f"{own}.offset"]
                x = self._units(x)
        return x.reshape(len(x), -1)

    def _add_branch(self, name: str, shape: tuple[int, ...]) -> int:
        """Add the layers for one input, and return how many numbers they give."""
        if not isinstance(spec := self._spec, CNN):
            return math.prod(shape)
        if name == VECTOR:
            return self._add_dense(f"branches.{name}.0", shape[0], _BRANCH)
        height, width, depth = shape
        for i, (filters, size, stride) in enumerate(self._convolutions):
            if min(height, width) < size:
                raise InputError(
                    f"A {shape[0]}×{shape[1]} image is too small for size={spec.size}. Use cnn:size=small."
                )
            self._add(f"branches.{name}.{i}.kernel", size * size * depth, size, size, depth, filters)
            self._add(f"branches.{name}.{i}.bias", size * size * depth, filters)
            for key in ("gain", "offset") if spec.conv_norm else ():
                self.initial[f"branches.{name}.{i}.{key}"] = np.zeros(filters, np.float32)
            height, width, depth = (height - size) // stride + 1, (width - size) // stride + 1, filters
        return height * width * depth

    def _add_dense(self, name: str, inputs: int, outputs: int) -> int:
        self._add(f"{name}.weight", inputs, inputs, outputs)
        self._add(f"{name}.bias", inputs, outputs)
        return outputs

    def _add(self, name: str, fan_in: int, *shape: int) -> None:
        """Add weights, uniform within ±1/√fan-in."""
        if math.prod(shape) > MOST_WEIGHTS:
            raise InputError(
                f"One layer would have {math.prod(shape):,} weights, and the limit is {MOST_WEIGHTS:,}. "
                "Use fewer hidden units, or a smaller observation."
            )
        unit = self._rng.random(shape, dtype=np.float32) * 2 - 1
        self.initial[name] = unit / np.float32(math.sqrt(fan_in))


def _dense(w: Params, name: str, x: Array) -> Array:
    return x @ w[name + ".weight"] + w[name + ".bias"]


def _layer_norm(x: Array) -> Array:
    x = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
    return x / x.__array_namespace__().sqrt((x * x).sum(axis=-1, keepdims=True) / x.shape[-1] + 1e-5)


def _gru(w: Params, x: Array, hidden: Array, first: Any) -> Array:
    """The state of a gated recurrent unit (Cho et al., 2014) after each row of `x`.

    Each row of `hidden` starts a sequence, and all are equally long.
    """
    (count, width), inward = hidden.shape, _dense(w, "memory.inward", x)

    def step(hidden: Array, inward: Array) -> Array:
        recurrent = hidden @ w["memory.around"]
        gates = _UNITS["sigmoid"](inward[:, : 2 * width] + recurrent[:, : 2 * width])
        update, reset = gates[:, :width], gates[:, width:]
        candidate = _UNITS["tanh"](inward[:, 2 * width :] + reset * recurrent[:, 2 * width :])
        return candidate + update * (hidden - candidate)

    if len(inward) == count:
        return step(hidden, inward)
    by_time = tuple(each.reshape(count, len(inward) // count, -1).swapaxes(0, 1) for each in (inward, first))
    _, states = xla().scan(lambda h, now: (step(h * ~now[1], now[0]),) * 2, hidden, by_time)
    return states.swapaxes(0, 1).reshape(len(inward), -1)
