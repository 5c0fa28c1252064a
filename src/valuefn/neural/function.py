"""A network as a pure function of its weights and a batch of states."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from valuefn.core import seeds
from valuefn.core.arrays import Arrays
from valuefn.errors import InputError, NeedsFeatures
from valuefn.features.actions import Actions
from valuefn.neural.inputs import VECTOR, Inputs
from valuefn.neural.layers import FIRST, HIDDEN, Layers, Shapes
from valuefn.neural.methods import MLP, Network, OwnNetwork
from valuefn.neural.returns import of

Weights = dict[str, Array]
_SMALL = 300_000
_BULK = 1024
"""Many states are valued this many at a time."""
_MOST_ONE_HOT = 64


class Function:
    """`function(weights, states)` has a row of `outputs` values a state. `compiled` is the same, jitted,
    as `stepping` is for `step`.

    Given `actions`, it is in action-in form: the network has one output, and runs once for each of them.
    """

    def __init__(
        self,
        spec: Network,
        inputs: Inputs,
        outputs: int,
        dueling: bool,
        seed: int,
        actions: Actions | None = None,
    ) -> None:
        self.spec, self.inputs, self.outputs, self.dueling = spec, inputs, outputs, dueling
        self.codes = None if actions is None else _codes(actions)
        self.width: int = getattr(spec, "width", 0)
        """How many numbers it remembers from one state to the next."""
        self.span: int = getattr(spec, "span", 1)
        self._source, self._level = _one_hot_columns(inputs)
        shapes: dict[str, tuple[int, ...]] = {name: picture.grid for name, picture in inputs.pictures.items()}
        if inputs.axes:
            shapes[VECTOR] = (len(self._source),)
        if isinstance(spec, MLP):
            heads, code = (outputs + dueling, 0) if self.codes is None else (1, self.codes.shape[1])
            module: Any = Layers.new(spec, shapes, heads, seeds.generator(seed, "weights"), code)
        else:
            module = _own(spec, shapes, outputs + dueling, seed)
        learned, self._fixed = eqx.partition(module, eqx.is_inexact_array)
        named, self._structure = jax.tree.flatten_with_path(learned)
        self.initial: Weights = {
            jax.tree_util.keystr(path, simple=True, separator="."): w for path, w in named
        }
        size = sum(w.size for w in self.initial.values())
        self.small = isinstance(spec, MLP) and not inputs.pictures and size <= _SMALL
        """Whether it runs faster in NumPy than through a call into JAX."""
        self.compiled, self.stepping = jax.jit(self.__call__), jax.jit(self.step)

    def __call__(self, weights: Mapping[str, Any], states: Mapping[str, Any]) -> Array:
        return self.step(weights, states)[0]

    def step(self, weights: Mapping[str, Any], states: Mapping[str, Any]) -> tuple[Array, Any]:
        """The values, and what a recurrent network remembers afterwards."""
        return self._apply(self._module(weights), states)

    def taken(self, weights: Mapping[str, Any], states: Mapping[str, Any], actions: Any) -> Array:
        """The value of one action in each state."""
        if self.codes is None:
            return of(self(weights, states), actions)
        return self._apply(self._module(weights), states, jnp.asarray(self.codes)[actions, None])[0][:, 0]

    def bound(self, weights: Weights) -> Callable[[Arrays], Any]:
        """`step` at these weights, for a few states at a time.

        A small network then runs in NumPy, which is done before a call into JAX would have begun.
        """
        if self.small:
            return partial(self._apply, self._module(to_host(weights)))
        return lambda states: jax.tree.map(np.asarray, self.stepping(weights, states))

    def in_bulk(self, weights: Weights, states: Arrays) -> Any:
        """The values of any number of states, in bounded memory and with few compiled shapes."""
        count = len(next(iter(states.values())))
        most = _BULK if self.codes is None else max(16 * _BULK // self.outputs, 1)
        size = min(most, 1 << (count - 1).bit_length())
        values = [
            self.compiled(
                weights, {name: each.take(rows, axis=0, mode="clip") for name, each in states.items()}
            )
            for rows in np.arange(count + -count % size).reshape(-1, size)
        ]
        return np.concatenate(values)[:count]

    def blank(self, count: int) -> Arrays:
        """What so many states hold at the start of an episode, besides their inputs."""
        return {HIDDEN: np.zeros((count, self.width), np.float32)} if self.width else {}

    def _module(self, weights: Mapping[str, Any]) -> Any:
        learned = jax.tree.unflatten(self._structure, [weights[name] for name in self.initial])
        return eqx.combine(learned, self._fixed)

    def _apply(self, module: Any, states: Mapping[str, Any], codes: Any = None) -> tuple[Array, Any]:
        if codes is None and self.codes is not None:
            codes = self.codes[None]
        values, kept = module({name: self._prepare(name, value) for name, value in states.items()}, codes)
        if self.dueling:
            value, advantages = values[:, :1], values[:, 1:]
            return value + advantages - advantages.mean(axis=1, keepdims=True), kept
        return values, kept

    def adopt(self, stored: Arrays) -> Weights:
        """Stored weights, checked and on the device."""
        if {name: w.shape for name, w in stored.items()} != {
            name: w.shape for name, w in self.initial.items()
        }:
            raise InputError("The stored weights do not fit this network. Give the network that was trained.")
        return {name: jax.device_put(np.array(w)) for name, w in stored.items()}

    def _prepare(self, name: str, value: Array) -> Array:
        if name == VECTOR:
            if not self.inputs.labelled:
                return value
            columns = value[:, self._source]
            return value.__array_namespace__().where(self._level < 0, columns, columns == self._level)
        if name not in self.inputs.pictures:
            return value
        picture, scales = self.inputs.pictures[name], self.inputs.scales
        height, width, depth = picture.grid
        scaled = (value.astype(jnp.float32) - scales[f"{name}/centre"]) * (1 / scales[f"{name}/unit"])
        planes = scaled.reshape(len(value), picture.planes, height, width, -1)
        return jnp.moveaxis(planes, 1, 3).reshape(len(value), height, width, depth)


def stored_network(data: Any, features: Any) -> Network:
    """A network's settings from their JSON form. `features` is the user's own, if it was built on one."""
    spec = Network.parse(data)
    return spec.replace(make=getattr(features, "make", features)) if isinstance(spec, OwnNetwork) else spec


def to_host(weights: Mapping[str, Any]) -> Arrays:
    return {name: np.array(w) for name, w in weights.items()}


def _one_hot_columns(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """For each input of the network, its axis, and its category or -1 for a plain number."""
    if any(axis.category and not 0 < axis.levels <= 1_000_000 for axis in inputs.axes):
        raise InputError(
            "A network takes at most 1,000,000 categories on one axis. Describe the state by numbers."
        )
    levels = [np.arange(axis.levels) if axis.category else np.array([-1]) for axis in inputs.axes]
    return np.repeat(np.arange(len(levels)), [len(each) for each in levels]), np.concatenate(
        levels or [np.zeros(0)]
    )


def _codes(actions: Actions) -> np.ndarray:
    """Each action as a vector: its place along each axis and, for a category, numbers that tell it apart."""
    columns = []
    for axis, values in zip(actions.axes, actions.coordinates.T, strict=True):
        place = (values - axis.low) / (axis.high - axis.low or 1)
        columns.append(4 * place - 2)
        if axis.category and axis.levels <= _MOST_ONE_HOT:
            columns += [values == axis.low + level for level in range(axis.levels)]
        elif axis.category:
            columns += [
                f(np.pi * 2**k * place) for k in range(axis.levels.bit_length()) for f in (np.sin, np.cos)
            ]
    return np.column_stack(columns).astype(np.float32)


class _Batched(eqx.Module):
    """A user's network, which takes one input, over a batch."""

    own: Callable[[Any], Array]

    def __call__(self, inputs: Mapping[str, Array], codes: None = None) -> tuple[Array, None]:
        return jax.vmap(self.own)(_sole({name: x for name, x in inputs.items() if name != FIRST})), None


def _sole(values: Mapping[str, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values


def _own(spec: Network, shapes: Shapes, outputs: int, seed: int) -> _Batched:
    if not isinstance(spec, OwnNetwork) or spec.make is None:
        raise NeedsFeatures("This run uses your own network. Pass it again, as features=OwnNetwork(make).")
    module = _Batched(
        spec.make(jax.random.key(seeds.derive(seed, "weights") % 2**31), _sole(shapes), outputs)
    )
    example = {name: jax.ShapeDtypeStruct((1, *shape), jnp.float32) for name, shape in shapes.items()}
    if (shape := eqx.filter_eval_shape(module, example)[0].shape[1:]) != (outputs,):
        raise InputError(f"Your network should give {outputs} numbers, but its output has the shape {shape}.")
    return module
