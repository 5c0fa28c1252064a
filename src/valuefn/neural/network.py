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
from valuefn.neural.dense.perceptron import UNITS, Layout, Perceptron, action_values
from valuefn.neural.inputs import HIDDEN, VECTOR, NetworkInputs
from valuefn.neural.layers import Layers, Params, xla
from valuefn.neural.methods import GRU, MLP, Network, OwnNetwork
from valuefn.neural.returns import select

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
        outputs: int = 1,
        axes: tuple[int, ...] = (),
    ) -> None:
        self.axes, self._mix = axes, _sum_of_heads(axes, dueling) if axes else None
        self.spec, self.inputs, self.actions, self.dueling = spec, inputs, actions, dueling
        self.codes, self._outputs = None if action_in is None else _codes(action_in), outputs
        self.width, self.span = (spec.width or 0, spec.span or 1) if isinstance(spec, GRU) else (0, 1)
        self._source, self._level = _one_hot_columns(inputs)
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
        if self.small and type(spec) is MLP and self.codes is None and outputs == 1:
            settings = UNITS.index(spec.units), bool(spec.layer_norm), dueling and not axes, actions
            columns = constant(self._source, np.int64), constant(self._level, np.int64)
            self.layout = Layout(
                {name: w.shape for name, w in self.initial.items()}, self._mix, *columns, *settings
            )

    @cached_property
    def compiled_step(self) -> Callable[..., Any]:
        return xla().jit(self.step)

    @cached_property
    def _perceptron(self) -> Perceptron:
        assert self.layout
        return self.layout.perceptron()

    def forward(self, weights: Params, states: State, codes: Any = None) -> tuple[Array, Any]:
        """The outputs by state, action and output, and a recurrent network's memory after each state."""
        if codes is None and self.codes is not None:
            codes = self.codes[None]
        inputs = {name: self._prepare(name, value) for name, value in states.items()}
        flat, memory = self._layers(weights, inputs, codes)
        count = self._heads if codes is None else codes.shape[1]
        heads = flat.reshape(-1, count, self._outputs)
        if self._mix is not None:
            return (heads.swapaxes(1, 2) @ self._mix).swapaxes(1, 2), memory
        if self.dueling:
            value, advantages = heads[:, :1], heads[:, 1:]
            return value + advantages - advantages.mean(axis=1, keepdims=True), memory
        return heads, memory

    def step(self, weights: Params, states: State, codes: Any = None) -> tuple[Array, Any]:
        """The action values and the memory. As in a `Predictor`, output 0 is the value."""
        outputs, memory = self.forward(weights, states, codes)
        return outputs[..., 0], memory

    def __call__(self, weights: Params, states: State) -> Array:
        return self.step(weights, states)[0]

    def q_of(self, weights: Params, states: State, actions: Any) -> Array:
        """The value of one action in each state."""
        if self.codes is None:
            return select(self(weights, states), actions)
        return self.step(weights, states, actions.__array_namespace__().asarray(self.codes)[actions, None])[
            0
        ].ravel()

    def bound(self, weights: Params) -> Callable[[State], Any]:
        """`step` at these weights, on NumPy arrays, for a few states at a time."""
        if self.small:
            return partial(self.step, to_host(weights))
        return lambda states: [x if x is None else np.asarray(x) for x in self.compiled_step(weights, states)]

    def in_bulk(self, weights: Params, states: State) -> Any:
        """The action values of any number of states, in bounded memory and with few compiled shapes."""
        count = len(next(iter(states.values())))
        if self.layout:
            q, vectors = (
                np.empty((count, self.actions), np.float32),
                np.require(states[VECTOR], np.float32, ["C", "W"]),
            )
            action_values(self._perceptron, self.layout.flat(weights), vectors, q)
            return q
        most = _BULK if self.codes is None else max(16 * _BULK // self.actions, 1)
        size = min(most, 1 << (count - 1).bit_length())
        parts = np.arange(count + -count % size).reshape(-1, size)
        padded = ({name: x.take(rows, axis=0, mode="clip") for name, x in states.items()} for rows in parts)
        return np.concatenate([self.compiled_step(weights, part)[0] for part in padded])[:count]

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
        return to_host(weights) if self.small else xla().to_device(weights)

    def _prepare(self, name: str, value: Array) -> Array:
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
        return value.__array_namespace__().moveaxis(planes, 1, 3).reshape(len(value), height, width, depth)


def stored_network(data: Any, features: Any) -> Network:
    """A network's settings from their JSON form. `features` is the user's own, if it was built on one."""
    spec, make = Network.parse(data), features.make if isinstance(features, OwnNetwork) else features
    return spec.replace(make=make) if isinstance(spec, OwnNetwork) else spec


def to_host(weights: Params) -> Arrays:
    return {name: np.array(w) for name, w in weights.items()}


def _one_hot_columns(inputs: NetworkInputs) -> tuple[np.ndarray, np.ndarray]:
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
