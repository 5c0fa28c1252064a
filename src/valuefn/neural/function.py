"""A network as a pure function of its weights and a batch of states."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from valuefn import seeds
from valuefn.arrays import Arrays
from valuefn.errors import InputError, NeedsFeatures
from valuefn.neural.inputs import VECTOR, Inputs
from valuefn.neural.layers import Layers, Shapes
from valuefn.neural.methods import MLP, Network, OwnNetwork

Weights = dict[str, Array]
_SMALL = 300_000


class Function:
    """`function(weights, states)` has a row of `outputs` values a state. `compiled` is the same, jitted."""

    def __init__(self, spec: Network, inputs: Inputs, outputs: int, dueling: bool, seed: int) -> None:
        self.spec, self.inputs, self.outputs, self.dueling = spec, inputs, outputs, dueling
        self._source, self._level = _one_hot_columns(inputs)
        shapes: dict[str, tuple[int, ...]] = {name: picture.grid for name, picture in inputs.pictures.items()}
        if inputs.axes:
            shapes[VECTOR] = (len(self._source),)
        if isinstance(spec, MLP):
            module: Any = Layers.new(spec, shapes, outputs + dueling, seeds.generator(seed, "weights"))
        else:
            module = _own(spec, shapes, outputs + dueling, seed)
        learned, self._fixed = eqx.partition(module, eqx.is_inexact_array)
        named, self._structure = jax.tree.flatten_with_path(learned)
        self.initial: Weights = {
            jax.tree_util.keystr(path, simple=True, separator="."): w for path, w in named
        }
        size = sum(w.size for w in self.initial.values())
        self._small = isinstance(spec, MLP) and not inputs.pictures and size <= _SMALL
        self.compiled = jax.jit(self.__call__)

    def __call__(self, weights: Mapping[str, Any], states: Mapping[str, Any]) -> Array:
        return self._apply(self._module(weights), states)

    def bound(self, weights: Weights) -> Callable[[Arrays], Any]:
        """The function at these weights, for a few states at a time.

        A small network then runs in NumPy, which is done before a call into JAX would have begun.
        """
        if self._small:
            return partial(self._apply, self._module(to_host(weights)))
        return lambda states: np.asarray(self.compiled(weights, states))

    def _module(self, weights: Mapping[str, Any]) -> Any:
        learned = jax.tree.unflatten(self._structure, [weights[name] for name in self.initial])
        return eqx.combine(learned, self._fixed)

    def _apply(self, module: Any, states: Mapping[str, Any]) -> Array:
        values: Array = module({name: self._prepare(name, value) for name, value in states.items()})
        if self.dueling:
            value, advantages = values[:, :1], values[:, 1:]
            return value + advantages - advantages.mean(axis=1, keepdims=True)
        return values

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
        picture, scales = self.inputs.pictures[name], self.inputs.scales
        height, width, depth = picture.grid
        scaled = (value.astype(jnp.float32) - scales[f"{name}/centre"]) * (1 / scales[f"{name}/unit"])
        planes = scaled.reshape(len(value), picture.planes, height, width, -1)
        return jnp.moveaxis(planes, 1, 3).reshape(len(value), height, width, depth)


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


class _Batched(eqx.Module):
    """A user's network, which takes one input, over a batch."""

    own: Callable[[Any], Array]

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        return jax.vmap(self.own)(_sole(inputs))


def _sole(values: Mapping[str, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values


def _own(spec: Network, shapes: Shapes, outputs: int, seed: int) -> _Batched:
    if not isinstance(spec, OwnNetwork) or spec.make is None:
        raise NeedsFeatures("This run uses your own network. Pass it again, as features=OwnNetwork(make).")
    module = _Batched(
        spec.make(jax.random.key(seeds.derive(seed, "weights") % 2**31), _sole(shapes), outputs)
    )
    example = {name: jax.ShapeDtypeStruct((1, *shape), jnp.float32) for name, shape in shapes.items()}
    if (shape := eqx.filter_eval_shape(module, example).shape[1:]) != (outputs,):
        raise InputError(f"Your network should give {outputs} numbers, but its output has the shape {shape}.")
    return module
