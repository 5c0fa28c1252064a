"""The built-in networks. They map a batch of prepared inputs to a row of outputs each.

Without convolutions, they work on NumPy arrays too.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from valuefn.errors import InputError
from valuefn.neural.convolution import convolve
from valuefn.neural.inputs import VECTOR
from valuefn.neural.methods import CNN, CONVOLUTIONS, GRU, MLP

HIDDEN = "hidden"
"""In a state, what a recurrent network remembers from before it."""
FIRST = "first"
"""In a sequence of states, which of them begin an episode."""
MOST_WEIGHTS = 200_000_000
"""In one layer. With the target network and the optimiser's state, that is about 4 GB."""
_STATIC = {"static": True}
_BRANCH = 64
"""The width of the layer that a vector passes through before it joins the images."""
_UNITS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0) if isinstance(x, np.ndarray) else jax.nn.relu(x),
    "tanh": lambda x: x.__array_namespace__().tanh(x),
    "sigmoid": lambda x: 0.5 + 0.5 * x.__array_namespace__().tanh(0.5 * x),
}

Shapes = Mapping[str, tuple[int, ...]]


def _initial(random: np.random.Generator, fan_in: int, *shape: int) -> Array:
    """Uniform within ±1/√fan-in. NumPy draws them, since JAX would compile anew for each shape."""
    if math.prod(shape) > MOST_WEIGHTS:
        raise InputError(
            f"One layer would have {math.prod(shape):,} weights, and the limit is {MOST_WEIGHTS:,}. "
            "Use fewer hidden units, or a smaller observation."
        )
    unit = random.random(shape, dtype=np.float32) * 2 - 1
    return jax.device_put(unit / np.float32(math.sqrt(fan_in)))


# These are plain dataclasses, since calling an Equinox module costs more than a small layer's arithmetic.
@register_dataclass
@dataclass(frozen=True)
class Dense:
    weight: Array
    bias: Array
    normalise: bool = field(metadata=_STATIC)

    @classmethod
    def new(cls, random: np.random.Generator, inputs: int, outputs: int, normalise: bool = False) -> Self:
        return cls(_initial(random, inputs, inputs, outputs), _initial(random, inputs, outputs), normalise)

    def __call__(self, x: Array) -> Array:
        return self.finish(x @ self.weight + self.bias)

    def finish(self, x: Array) -> Array:
        if not self.normalise:
            return x
        x = x - x.sum(axis=1, keepdims=True) / len(self.bias)
        return x / x.__array_namespace__().sqrt((x * x).sum(axis=1, keepdims=True) / len(self.bias) + 1e-5)


@register_dataclass
@dataclass(frozen=True)
class Convolution:
    kernel: Array
    bias: Array
    stride: int = field(metadata=_STATIC)
    precision: str = field(metadata=_STATIC)

    def __call__(self, x: Array) -> Array:
        return convolve(x, self.kernel, self.stride, self.precision) + self.bias


@register_dataclass
@dataclass(frozen=True)
class Gated:
    """A gated recurrent unit (Cho et al., 2014)."""

    inward: Dense
    around: Array

    @classmethod
    def new(cls, random: np.random.Generator, inputs: int, width: int, span: int) -> Self:
        """Its numbers start out fading at different rates, so that some last the whole span."""
        bias = np.zeros((3, width), np.float32)
        bias[0] = np.linspace(-1, math.log(span), width)
        weight = _initial(random, max(inputs // 3, 1), inputs, 3 * width)
        return cls(
            Dense(weight, jax.device_put(bias.ravel()), False), _initial(random, width, width, 3 * width)
        )

    def __call__(self, x: Array, hidden: Array, first: Any) -> Array:
        """The state after each input. Each row of `hidden` starts a sequence, and all are equally long."""
        driven = self.inward(x)
        if len(x) == len(hidden):
            return self._step(hidden, driven)

        def step(hidden: Array, moment: tuple[Array, ...]) -> tuple[Array, Array]:
            hidden = self._step(hidden * ~moment[1], moment[0])
            return hidden, hidden

        span = len(x) // len(hidden)
        moments = tuple(each.reshape(len(hidden), span, -1).swapaxes(0, 1) for each in (driven, first))
        return jax.lax.scan(step, hidden, moments)[1].swapaxes(0, 1).reshape(len(x), -1)

    def _step(self, hidden: Array, driven: Array) -> Array:
        echo, width = hidden @ self.around, hidden.shape[1]
        gates = _UNITS["sigmoid"](driven[:, : 2 * width] + echo[:, : 2 * width])
        keep, heed = gates[:, :width], gates[:, width:]
        fresh = _UNITS["tanh"](driven[:, 2 * width :] + heed * echo[:, 2 * width :])
        return fresh + keep * (hidden - fresh)


@register_dataclass
@dataclass(frozen=True)
class Layers:
    """A branch of layers for each input, joined into the hidden layers and a linear head."""

    branches: dict[str, list[Dense | Convolution]]
    memory: Gated | None
    action: Array | None
    """In action-in form, the weights from an action's code to the first hidden layer."""
    hidden: list[Dense]
    head: Dense
    units: str = field(metadata=_STATIC)

    @classmethod
    def new(cls, spec: MLP, shapes: Shapes, outputs: int, random: np.random.Generator, code: int = 0) -> Self:
        branches, memory, hidden, width = {}, None, [], 0
        for name, shape in shapes.items():
            branches[name], shape = _branch(spec, name, shape, random)
            width += math.prod(shape)
        if isinstance(spec, GRU):
            assert spec.width and spec.span
            memory, width = Gated.new(random, width, spec.width, spec.span), width + spec.width
        for size in spec.hidden or ():
            hidden.append(Dense.new(random, width, size, bool(spec.layer_norm)))
            width = size
        action = _initial(random, code + 4, code, len(hidden[0].bias)) if code else None
        return cls(branches, memory, action, hidden, Dense.new(random, width, outputs), spec.units)

    def __call__(self, inputs: Mapping[str, Array], codes: Any = None) -> tuple[Array, Any]:
        """The outputs, and what is remembered after each row.

        In action-in form there is an output for each of `codes[row]`, or of `codes[0]` in every row.
        """
        ends = [self._through(branch, inputs[name]) for name, branch in sorted(self.branches.items())]
        flat, kept = [end.reshape(len(end), -1) for end in ends], None
        x = jax.numpy.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]
        if self.memory:
            kept = self.memory(x, inputs[HIDDEN], inputs.get(FIRST))
            x = kept.__array_namespace__().concatenate([x, kept], axis=1)
        if self.action is None:
            return self.head(self._through(list(self.hidden), x)), kept
        first, *others = self.hidden
        pairs = (x @ first.weight + first.bias)[:, None] + codes @ self.action
        pairs = _UNITS[self.units](first.finish(pairs.reshape(-1, len(first.bias))))
        return self.head(self._through(list(others), pairs)).reshape(len(x), -1), kept

    def _through(self, layers: list[Dense | Convolution], x: Array) -> Array:
        for layer in layers:
            x = _UNITS[self.units](layer(x))
        return x


def _branch(
    spec: MLP, name: str, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[list[Dense | Convolution], tuple[int, ...]]:
    """The layers for one input, and the shape of what they give."""
    if not isinstance(spec, CNN):
        return [], shape
    if name == VECTOR:
        return [Dense.new(random, shape[0], _BRANCH)], (_BRANCH,)
    layers: list[Dense | Convolution] = []
    height, width, depth = shape
    for filters, size, stride in CONVOLUTIONS[str(spec.size)]:
        if min(height, width) < size:
            raise InputError(
                f"A {shape[0]}×{shape[1]} image is too small for size={spec.size}. Use cnn:size=small."
            )
        fan_in = size * size * depth
        kernel, bias = _initial(random, fan_in, size, size, depth, filters), _initial(random, fan_in, filters)
        layers.append(Convolution(kernel, bias, stride, str(spec.precision)))
        height, width, depth = (height - size) // stride + 1, (width - size) // stride + 1, filters
    return layers, (height, width, depth)
