"""Fitted Q with a network: regression on r + γ' max q', whose targets stay fixed for a while."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import Layers
from valuefn.neural.methods import MLP

_BATCH, _UPDATES, _STEP = 128, 30_000, 2e-3
_DECAY = 0.5
"""Of the weights. It keeps the network from reading differences between actions into noise."""
_SWEEPS = 5
"""Regressions in a round."""


@dataclass(frozen=True)
class Fitted:
    """A network's action values, for states that are already scaled."""

    spec: MLP
    layers: Layers
    unit: float

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.layers))

    def __call__(self, states: Floats) -> Floats:
        inputs: Any = {VECTOR: states.astype(np.float32)}
        return self.unit * np.asarray(self.layers(inputs)[0], np.float64)

    def bundle(self) -> Bundle:
        leaves = jax.tree.leaves(self.layers)
        data = {"spec": self.spec.to_json(), "unit": self.unit, "shape": [len(leaves[0]), len(leaves[-1])]}
        return Bundle(data, {str(place): leaf for place, leaf in enumerate(leaves)})

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        spec, (inputs, outputs) = MLP.parse(bundle.data["spec"]), bundle.data["shape"]
        structure = jax.tree.structure(Layers.new(spec, {VECTOR: (inputs,)}, outputs, generator(0)))
        leaves = [bundle.arrays[str(place)] for place in range(len(bundle.arrays))]
        return cls(spec, jax.tree.unflatten(structure, leaves), bundle.data["unit"])


class Regression:
    """Each call is a round of regressions. Over all `rounds`, the step size falls to nearly nothing."""

    def __init__(
        self,
        spec: MLP,
        states: Floats,
        steps: Any,
        alpha: float | None,
        updates: int | None,
        rounds: int,
        gamma: float,
        seed: int,
    ) -> None:
        """`steps` are transitions between `states`, as `batch.control.steps.Steps` holds them."""
        self._spec, self._states, self._steps, self._gamma = spec.fill(hidden=(64, 64)), states, steps, gamma
        self._rng, self._each = generator(seed, "batches"), -(-(updates or _UPDATES) // (rounds * _SWEEPS))
        self._unit = float(
            steps.totals(steps.rewards * gamma**steps.times).std() or np.abs(steps.rewards).max() or 1
        )
        self._layers = Layers.new(
            self._spec, {VECTOR: states.shape[1:]}, steps.choices, generator(seed, "weights")
        )
        optimiser = optax.adamw(
            optax.cosine_decay_schedule(alpha or _STEP, self._each * rounds * _SWEEPS, 0.01),
            weight_decay=_DECAY,
        )
        self._moments, self._q = optimiser.init(self._layers), np.zeros((len(states), steps.choices))

        def loss(layers: Layers, x: Any, actions: Any, targets: Any) -> Any:
            q = jnp.take_along_axis(layers({VECTOR: x})[0], actions[:, None], axis=1)[:, 0]
            return jnp.mean((q - targets) ** 2)

        def update(carried: Any, batch: Any) -> Any:
            changes, moments = optimiser.update(jax.grad(loss)(carried[0], *batch), *carried[::-1])
            return (optax.apply_updates(carried[0], changes), moments), None

        self._regress = jax.jit(lambda carried, batches: jax.lax.scan(update, carried, batches)[0])

    def __call__(self, costs: Floats) -> tuple[Fitted, Floats]:
        """The network and its action values. `costs` are taken off those before their maximum."""
        steps = self._steps
        for _ in range(_SWEEPS):
            targets = steps.targets((self._q - costs).max(axis=1), self._gamma) / self._unit
            drawn = self._rng.integers(len(targets), size=(self._each, _BATCH))
            batches = self._states[steps.here[drawn]], steps.actions[drawn], targets[drawn]
            self._layers, self._moments = self._regress((self._layers, self._moments), batches)
            fitted = Fitted(self._spec, jax.tree.map(np.asarray, self._layers), self._unit)
            self._q = fitted(self._states)
        return fitted, self._q
