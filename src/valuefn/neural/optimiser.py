"""What moves a network's weights, and which engine does so."""

from typing import Any, Protocol

import numpy as np

from valuefn.core.arrays import Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.core.seeds import generator
from valuefn.errors import require
from valuefn.neural.batches import Batch
from valuefn.neural.dense.descent import DenseOptimiser
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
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

    def save(self) -> Bundle: ...

    def restore(self, saved: Bundle) -> None: ...


def optimiser_for(q: QNetwork, hp: Hyperparameters, decay: float = 0.0) -> Optimiser:
    """Compiled code for a small perceptron in the forward view, and otherwise JAX. `decay` is AdamW's."""
    if q.layout and not (hp.trace or hp.residual):
        return DenseOptimiser(q.layout, q.initial, hp, decay)
    optimiser: Optimiser = require("valuefn.neural.xla.losses", "neural").optimiser_for(q, hp, decay)
    return optimiser


def imitation(q: QNetwork, states: Arrays, values: Floats) -> Params:
    """Weights that give these states about these values, which have a column for each action."""
    optimiser, rng, centre = optimiser_for(q, Hyperparameters()), generator(0, "imitation"), values.mean()
    if "head.bias" in q.initial:  # which the state's value begins with, if it has a head of its own
        start, bias = to_host(q.initial), np.arange(len(q.initial["head.bias"]))
        start["head.bias"] += np.float32(centre * (bias == 0) if q.dueling else centre / (len(q.axes) or 1))
        optimiser.begin(start)
    for alpha in np.geomspace(5e-3, 5e-5, 40):
        rows, actions = (rng.integers(count, size=(200, 128)) for count in values.shape)
        batches = Batch({name: x[rows] for name, x in states.items()}, actions, values[rows, actions])
        optimiser.descend(None, batches, float(alpha))
    return to_host(optimiser.weights)
