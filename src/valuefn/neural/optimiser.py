"""What moves a network's weights, and which engine does so."""

from typing import Any, Protocol

from valuefn.core.bundle import Bundle
from valuefn.errors import require
from valuefn.neural.batches import Batch
from valuefn.neural.dense.descent import DenseOptimiser
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork


class Optimiser(Protocol):
    @property
    def weights(self) -> Params:
        """The present weights, which the next update may overwrite."""

    def begin(self, weights: Params) -> None:
        """Start afresh from these weights."""

    def descend(self, fixed: Any, batches: Batch, alpha: float) -> None:
        """One update for each batch along the first axis. `fixed` is a target network, or a trace's λ and ε."""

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
