"""A network as a pure function of its weights and a batch of states."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from valuefn.compiled import constant
from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.methods.parts.backups import select
from valuefn.methods.parts.heads import Head, Mean
from valuefn.neural.dense.convnet import ConvLayout
from valuefn.neural.dense.flat import FlatWeights
from valuefn.neural.dense.perceptron import Layout, action_values
from valuefn.neural.dense.units import UNITS
from valuefn.neural.inputs import HIDDEN, SHIFT, VECTOR, NetworkInputs
from valuefn.neural.layers import Layers, Params, xla
from valuefn.neural.methods import CNN, GRU, MLP, Network, OwnNetwork

State = Mapping[str, Any]
_SMALL = 300_000
"""With up to about this many weights, NumPy is done before a call into JAX would have begun."""
_BULK = 1024
"""Many states are valued this many at a time."""
_MOST_ONE_HOT = 64
"""An axis of the action with more categories than this enters as sines and cosines."""


class QNetwork:
    """`network(weights, states)` has one row a state and one column an action. Prediction has one action.

    Given `action_in`, the layers take an action too, and run once for each. Given how many choices the
    action has on its `axes`, there is a head for each, and an action's value is the sum of its choices'.
    """

    def __init__(
        self,
        spec: Network,
        inputs: NetworkInputs,
        actions: int,
        dueling: bool,
        seed: int,
        action_in: Actions | None = None,
        head: Head = Mean(),
        axes: tuple[int, ...] = (),
    ) -> None:
        self.axes, self.mix = axes, _sum_of_heads(axes, dueling) if axes else None
        self.spec, self.inputs, self.actions, self.dueling = spec, inputs, actions, dueling
        self.codes, self.head, outputs = None if action_in is None else _codes(action_in), head, head.size
        self.mean_only = head == Mean()
        """Whether each action has one output, which is its value."""
        self.width, self.span = (spec.width or 0, spec.span or 1) if isinstance(spec, GRU) else (0, 1)
        self._source, self._level = one_hot_columns(inputs)
        shapes: dict[str, tuple[int, ...]] = {name: image.grid for name, image in inputs.images.items()}
        if inputs.axes:
            shapes[VECTOR] = (len(self._source),)
        self._heads = (sum(axes) or actions) + dueling
        heads, code = (self._heads, 0) if self.codes is None else (1, self.codes.shape[1])
        self._layers = (
            Layers(spec, shapes, heads * outputs, seeds.generator(seed, "weights"), code)
            if isinstance(spec, MLP)
            else xla().OwnLayers(spec, shapes, heads * outputs, seed)
        )
        self.initial = self._layers.initial
        self.size = sum(w.size for w in self.initial.values())
        self.small = isinstance(spec, MLP) and not inputs.images and self.size <= _SMALL
        """Whether it runs faster in NumPy than through a call into JAX."""
        self.layout: Layout | None = None
        """Of a small perceptron, which compiled code can run."""
        self.convnet: ConvLayout | None = None
        """The same for a convolutional network."""
        if isinstance(spec, CNN) and self.codes is None and ConvLayout.takes(spec, inputs):
            self.convnet = ConvLayout(spec, inputs, heads * outputs)
        if self.small and type(spec) is MLP and self.codes is None and self.mean_only:
            settings = UNITS.index(spec.units), bool(spec.layer_norm), dueling and not axes, actions
            columns = constant(self._source, np.int64), constant(self._level, np.int64)
            self.layout = Layout(
                {name: w.shape for name, w in self.initial.items()}, self.mix, *columns, *settings
            )

    @cached_property
    def compiled_step(self) -> Callable[..., Any]:
        return xla().jit(self.step)

    @cached_property
    def _compiled_returns(self) -> Callable[..., Any]:
        return xla().jit(self.returns)

    def forward(self, weights: Params, states: State, codes: Any = None) -> tuple[Array, Any]:
        """The outputs by output, state and action, and a recurrent network's memory after each state."""
        if codes is None and self.codes is not None:
            codes = self.codes[None]
        inputs = {
            name: self._prepare(name, x, states.get(SHIFT)) for name, x in states.items() if name != SHIFT
        }
        last, memory = self._layers(weights, inputs, codes)
        return self.outputs_of(last, None if codes is None else codes.shape[1]), memory

    def outputs_of(self, last: Array, actions: int | None = None) -> Array:
        """The outputs that the last layer's numbers stand for."""
        heads = last.reshape(-1, actions or self._heads, self.head.size).transpose(2, 0, 1)
        if self.mix is not None:
            return heads @ self.mix
        if self.dueling:
            value, advantages = heads[..., :1], heads[..., 1:]
            return value + advantages - advantages.mean(axis=-1, keepdims=True)
        return heads

    def returns(self, weights: Params, states: State) -> Array:
        """Equally likely returns, by return, state and action."""
        return self.head.returns(self.forward(weights, states)[0])

    def step(self, weights: Params, states: State) -> tuple[Array, Any]:
        """What actions are ranked by, which is their value unless the head avoids risk, and the memory."""
        outputs, memory = self.forward(weights, states)
        return outputs[0] if self.mean_only else self.head.preference(self.head.returns(outputs)), memory

    def __call__(self, weights: Params, states: State) -> Array:
        return self.step(weights, states)[0]

    def outputs_for(self, weights: Params, states: State, actions: Any) -> Array:
        """The outputs for one action in each state."""
        if self.codes is None:
            return select(self.forward(weights, states)[0], actions)
        return self.forward(
            weights, states, actions.__array_namespace__().asarray(self.codes)[actions, None]
        )[0][..., 0]

    def bound(self, weights: Params) -> Callable[[State], Any]:
        """`step` at these weights, on NumPy arrays, for a few states at a time."""
        if self.small:
            return partial(self.step, to_host(weights))
        if isinstance(weights, FlatWeights):
            return lambda states: (self.in_bulk(weights, states), None)
        return lambda states: [x if x is None else np.asarray(x) for x in self.compiled_step(weights, states)]

    def in_bulk(self, weights: Params, states: State) -> Any:
        """`step` for any number of states, in a network with no memory."""
        if self.layout:
            vectors = np.require(states[VECTOR], np.float32, ["C", "W"])
            q = np.empty((len(vectors), self.actions), np.float32)
            action_values(self.layout.scratch, self.layout.flat_of(weights), vectors, q)
            return q
        return np.asarray(self.head.preference(self.returns_in_bulk(weights, states)))

    def returns_in_bulk(self, weights: Params, states: State) -> Any:
        """`returns` for any number of states, in bounded memory and with few compiled shapes."""
        if self.convnet and isinstance(weights, FlatWeights):
            return np.asarray(self.head.returns(self.outputs_of(self.convnet.in_bulk(weights, states))))
        if self.small and not self.mean_only:
            return np.asarray(self.returns(to_host(weights), states))
        count = len(next(iter(states.values())))
        most = _BULK if self.codes is None else max(16 * _BULK // self.actions, 1)
        size = min(most, 1 << (count - 1).bit_length())
        parts = np.arange(count + -count % size).reshape(-1, size)
        padded = ({name: x.take(rows, axis=0, mode="clip") for name, x in states.items()} for rows in parts)
        return np.concatenate([self._compiled_returns(weights, part) for part in padded], axis=1)[:, :count]

    def initial_memory(self, count: int) -> Arrays:
        """What so many states hold at the start of an episode, besides their inputs."""
        return {HIDDEN: np.zeros((count, self.width), np.float32)} if self.width else {}

    def adopt(self, stored: Arrays) -> Params:
        """Stored weights, checked and held."""
        if {name: w.shape for name, w in stored.items()} != {
            name: w.shape for name, w in self.initial.items()
        }:
            raise InputError("The stored weights do not fit this network. Give the network that was trained.")
        return self.hold(stored)

    def hold(self, weights: Params) -> Params:
        """A copy of some weights, where this network runs."""
        if compiled := self.layout or self.convnet:
            return compiled.hold(weights)
        return to_host(weights) if self.small else xla().to_device(weights)

    def _prepare(self, name: str, value: Array, shifts: Any) -> Array:
        """An input as the layers take it: categories one-hot, and images scaled with their channels last."""
        if name == VECTOR and self.inputs.labelled:
            columns = value[:, self._source]
            return value.__array_namespace__().where(self._level < 0, columns, columns == self._level)
        if name not in self.inputs.images:
            return value
        image, scales = self.inputs.images[name], self.inputs.scales
        height, width, depth = image.grid
        scaled = (value.astype(np.float32) - scales[f"{name}/centre"]) * (1 / scales[f"{name}/unit"])
        planes = scaled.reshape(len(value), image.planes, height, width, -1)
        images = value.__array_namespace__().moveaxis(planes, 1, 3).reshape(len(value), height, width, depth)
        if shifts is None:
            return images
        rows, columns = (
            (np.arange(n) + shifts[:, [k]]).clip(0, n - 1) for k, n in enumerate((height, width))
        )
        return images[np.arange(len(value))[:, None, None], rows[:, :, None], columns[:, None]]


def stored_network(data: Any, features: Any) -> Network:
    """A network's settings from their JSON form. `features` is the user's own, if it was built on one."""
    spec, make = Network.parse(data), features.make if isinstance(features, OwnNetwork) else features
    return spec.replace(make=make) if isinstance(spec, OwnNetwork) else spec


def to_host(weights: Params) -> Arrays:
    return {name: np.array(w) for name, w in weights.items()}


def one_hot_columns(inputs: NetworkInputs) -> tuple[np.ndarray, np.ndarray]:
    """For each input of the network, its axis, and its category or -1 for a plain number."""
    if any(axis.category and not 0 < axis.levels <= 1_000_000 for axis in inputs.axes):
        raise InputError("A network takes at most 1,000,000 categories on one axis. Use numbers instead.")
    levels = [np.arange(axis.levels) if axis.category else np.array([-1]) for axis in inputs.axes]
    source = np.repeat(np.arange(len(levels)), [len(each) for each in levels])
    return source, np.concatenate(levels or [np.zeros(0)])


def _sum_of_heads(axes: tuple[int, ...], dueling: bool) -> np.ndarray:
    """What each head adds to each action's value (Seyde et al., 2023). With dueling, V comes first."""
    choices = np.unravel_index(np.arange(math.prod(axes)), axes)
    rows = [
        (chosen == np.arange(count)[:, None]) - dueling / count
        for chosen, count in zip(choices, axes, strict=True)
    ]
    return np.vstack([np.ones((int(dueling), len(choices[0]))), *rows]).astype(np.float32)


def _codes(actions: Actions) -> np.ndarray:
    """Each action as a vector: its place along each axis and, for a category, numbers that tell it apart."""
    columns = []
    for axis, values in zip(actions.axes, actions.coordinates.T, strict=True):
        place = (values - axis.low) / (axis.high - axis.low or 1)
        columns.append(4 * place - 2)
        if axis.category and axis.levels <= _MOST_ONE_HOT:
            columns += [values == axis.low + level for level in range(axis.levels)]
        elif axis.category:
            angles = [np.pi * 2**k * place for k in range(axis.levels.bit_length())]
            columns += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.column_stack(columns).astype(np.float32)
