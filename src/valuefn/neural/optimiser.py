"""What moves a network's weights, and which engine does so."""

from functools import partial
from typing import Any, Protocol

import numpy as np

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.errors import require
from valuefn.neural.batches import Batch
from valuefn.neural.dense.conv_descent import ConvOptimiser
from valuefn.neural.dense.descent import DenseOptimiser
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params, xla
from valuefn.neural.network import QNetwork, to_host


class Optimiser(Protocol):
    @property
    def weights(self) -> Params:
        """The present weights, which the next update may overwrite."""

    def begin(self, weights: Params) -> None:
        """Start afresh from these weights."""

    def descend(self, fixed: Any, batches: Batch, alpha: float) -> None:
        """One update for each batch along the first axis. `fixed` is a target network, or λ and ε."""

    def latest(self) -> tuple[float, float]:
        """The mean loss and the largest value in the latest call."""

    def errors(self) -> Floats:
        """The size of each step's error in the latest call, by update and row."""

    def hold(self, weights: Params) -> Params:
        """A copy of some weights, to serve as a target network."""

    def followed(self, target: Params, share: float) -> Params:
        """A target network, moved this share of the way to the present weights, perhaps in place."""

    def save(self) -> Bundle: ...

    def restore(self, saved: Bundle) -> None: ...


def optimiser_for(q: QNetwork, hp: Hyperparameters) -> Optimiser:
    """In the forward view, compiled code for a small perceptron or a CPU's convolutions. Otherwise JAX."""
    forward = not (hp.trace or hp.residual)
    if q.layout and forward and hp.is_plain:
        return DenseOptimiser(q.layout, q.initial, hp)
    losses = require("valuefn.neural.xla.losses", "neural")
    if q.convnet and forward and xla().on_cpu():
        objective = xla().jit(partial(losses.objective, q, hp))
        return ConvOptimiser(q.convnet, q.initial, hp, objective, losses.values_read(q, hp))
    optimiser: Optimiser = losses.optimiser_for(q, hp)
    return optimiser


def imitation(q: QNetwork, states: Arrays, values: Floats) -> Params:
    """Weights that give these states about these values, which have a column for each action."""
    optimiser, rng, centre = optimiser_for(q, Hyperparameters()), generator(0, "imitation"), values.mean()
    if "head.bias" in q.initial:  # which the state's value begins with, if it has a head of its own
        start, bias = to_host(q.initial), np.arange(len(q.initial["head.bias"]))
        start["head.bias"] += np.float32(
            centre * (bias < q.head.size) if q.dueling else centre / (len(q.axes) or 1)
        )
        optimiser.begin(start)
    for alpha in np.geomspace(5e-3, 1e-5, 40):
        rows, actions = (rng.integers(count, size=(200, 128)) for count in values.shape)
        batches = Batch({name: x[rows] for name, x in states.items()}, actions, values[rows, actions])
        optimiser.descend(None, batches, float(alpha))
    return to_host(optimiser.weights)
