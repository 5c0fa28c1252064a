"""What a network needs of JAX."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import scan as scan

from valuefn.core import seeds
from valuefn.errors import InputError, NeedsFeatures
from valuefn.neural.inputs import FIRST
from valuefn.neural.methods import Network, OwnNetwork


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, with true float32 products. A GPU would otherwise round their factors to three digits."""

    def precise(*arguments: Any) -> Any:
        with nullcontext() if on_cpu() else jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(precise, **options)


def convolve(images: Array, kernel: Array, stride: int, precision: str) -> Array:
    """An unpadded convolution of (batch, height, width, channels) with (height, width, in, out)."""
    images, kernel, layout = images.astype(precision), kernel.astype(precision), ("NHWC", "HWIO", "NHWC")
    outputs = jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=layout
    )
    return outputs.astype(jnp.float32)


def to_device(arrays: Any) -> Any:
    """Arrays on the device that share no memory with these, since an update overwrites its inputs."""
    return jax.tree.map(lambda array: jax.device_put(np.array(array)), arrays)


class OwnLayers:
    """A user's Equinox module in place of `Layers`. Its weights are named by their paths in it."""

    def __init__(self, spec: Network, shapes: Mapping[str, tuple[int, ...]], outputs: int, seed: int) -> None:
        if not isinstance(spec, OwnNetwork) or spec.make is None:
            raise NeedsFeatures("This run uses your own network. Pass it again as features=OwnNetwork(make).")
        module = spec.make(jax.random.key(seeds.derive(seed, "weights") % 2**31), _sole(shapes), outputs)
        learned, self._fixed = eqx.partition({"own": module}, eqx.is_inexact_array)
        named, self._structure = jax.tree.flatten_with_path(learned)
        self.initial = {jax.tree_util.keystr(path, simple=True, separator="."): w for path, w in named}
        example = {name: jax.ShapeDtypeStruct((1, *shape), jnp.float32) for name, shape in shapes.items()}
        if (shape := jax.eval_shape(self, self.initial, example, None)[0].shape[1:]) != (outputs,):
            raise InputError(f"Your network should give {outputs} numbers, but gives the shape {shape}.")

    def __call__(
        self, weights: Mapping[str, Any], inputs: Mapping[str, Any], codes: None
    ) -> tuple[Array, None]:
        learned = jax.tree.unflatten(self._structure, [weights[name] for name in self.initial])
        module = eqx.combine(learned, self._fixed)["own"]
        return jax.vmap(module)(_sole({name: x for name, x in inputs.items() if name != FIRST})), None


def _sole(values: Mapping[str, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values
