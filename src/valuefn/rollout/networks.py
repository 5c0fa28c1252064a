"""A network whose inputs and outputs can be rescaled as it learns, without changing its function.

A good policy keeps to a small part of what random play reaches, and its choices become ever closer. So no
scale that is measured at the start suits the end (van Hasselt and others, 2016).
"""

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.compiled.simd import padded
from valuefn.core.arrays import Array, Arrays, Floats
from valuefn.core.bundle import Bundle
from valuefn.neural.dense.moments import FlatOptimiser, Moments, Rule, move
from valuefn.neural.dense.player import Scales
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR
from valuefn.neural.network import QNetwork, one_hot_columns, to_host
from valuefn.rollout.regression import Fit

_CLIP = 2.0
"""A gradient is cut to this many times the usual norm, since leads have heavy tails."""
_NORM_MEMORY = 20
_FIRST_OUTPUTS = 0.1
_MARK = 2.0
"""The first activity of a unit that marks a bound."""


class Rescalable(FlatOptimiser):
    """It has a gradient for each block, and adds them in order."""

    def __init__(self, network: QNetwork, blocks: int) -> None:
        assert network.layout
        super().__init__(
            network.layout, network.initial, Hyperparameters(weight_decay=0.0, clip_gradient=0.0)
        )
        self.network, self._perceptron = network, network.layout.network
        self._gradients = padded((blocks, network.layout.size), np.float32)
        self._usual_norm = np.zeros(1)
        self.weights["head.bias"][:] = 0
        self.divide_outputs(1 / _FIRST_OUTPUTS)

    def fit(self) -> Fit:
        """For one thread."""
        return Fit(self._perceptron(), self.flat, self._gradients)

    def descend(self, alpha: float) -> None:
        _descend(self._how, self._now, self._gradients, alpha, self._usual_norm)

    def divide_outputs(self, factor: float) -> None:
        for name in ("head.weight", "head.bias"):
            self.weights[name][:] /= factor

    def mark_bounds(self, seen: Floats) -> None:
        """Give a first unit to each bound that a count is `seen` to reach. It is active there alone.

        An empty queue or shelf is a case apart, which smooth random units learn slowly and never sharply.
        """
        inputs = self.network.inputs
        weights, biases = self.weights["hidden.0.weight"], self.weights["hidden.0.bias"]
        centre, unit = (inputs.scales[f"{VECTOR}/{name}"] for name in ("centre", "unit"))
        is_count = (seen == seen.round()).all(axis=0)
        bounds = [
            (row, j, bound, side)
            for row, j in enumerate(one_hot_columns(inputs)[0])
            if is_count[j] and not (axis := inputs.axes[j]).category
            for bound, side in ((axis.low, -1), (axis.high, 1))
            if bound in seen[:, j]
        ]
        for k, (row, j, bound, side) in enumerate(bounds[: len(biases) // 4]):
            weights[:, k] = 0
            weights[row, k] = _MARK * side * unit[j]
            biases[k] = _MARK * (1 + side * (centre[j] - bound))

    def follow_inputs(self, shift: Floats, factor: Floats) -> None:
        """Each input x is now (x − shift) / factor."""
        self._follow(self.weights, shift, factor)

    def exported(self, scales: Scales, unit: float) -> Arrays:
        """The weights for the network's own scales of the inputs, and with outputs in the reward's unit."""
        weights, own = to_host(self.weights), self.network.inputs.scales
        shift = (own[f"{VECTOR}/centre"] - scales.centre) / scales.unit
        self._follow(weights, shift, own[f"{VECTOR}/unit"] / scales.unit)
        for name in ("head.weight", "head.bias"):
            weights[name] *= np.float32(unit)
        return weights

    def save(self) -> Bundle:
        saved = super().save()
        return Bundle(saved.data, saved.arrays | {"usual_norm": self._usual_norm.copy()})

    def restore(self, saved: Bundle) -> None:
        super().restore(saved)
        self._usual_norm[:] = saved.arrays["usual_norm"]

    def _follow(self, weights: Arrays, shift: Floats, factor: Floats) -> None:
        source = one_hot_columns(self.network.inputs)[0]
        weights["hidden.0.bias"][:] += (shift[source, None] * weights["hidden.0.weight"]).sum(axis=0)
        weights["hidden.0.weight"][:] *= factor[source, None]


@threaded_kernel
def _descend(rule: Rule, now: Moments, gradients: Array, alpha: float, usual: Floats) -> None:
    now.gradient[:] = 0
    for gradient in gradients:
        for j in range(len(gradient)):
            now.gradient[j] += gradient[j]
    norm = np.sqrt(np.sum(now.gradient**2))
    if usual[0] and norm > _CLIP * usual[0]:
        now.gradient[:] *= np.float32(_CLIP * usual[0] / norm)
        norm = _CLIP * usual[0]
    usual[0] += (norm - usual[0]) / (_NORM_MEMORY if usual[0] else 1)
    move(rule, now, alpha)
