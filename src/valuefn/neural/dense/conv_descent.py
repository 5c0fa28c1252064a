"""Gradient descent on a convolutional network: its passes are compiled, and JAX differentiates the parts."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from operator import itemgetter

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Arrays
from valuefn.neural.batches import Batch
from valuefn.neural.dense.convnet import ConvLayout, ConvNet, backward
from valuefn.neural.dense.moments import FlatOptimiser, Moments, Rule, helper, move
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params

Objective = Callable[[Arrays, Batch], tuple[Array, Array, Array]]
"""From the last layer's outputs, named as in `Steps`, to the slopes of `q`, a report and the errors."""


@threaded_kernel
def _move(how: Rule, now: Moments, alpha: float) -> None:
    move(how, now, alpha)


class ConvOptimiser(FlatOptimiser):
    """An `Optimiser`. `descend` returns at once, and reading the weights waits for it.

    One thread makes the updates, while another runs the target network. No result depends on their timing.
    """

    def __init__(
        self,
        layout: ConvLayout,
        weights: Params,
        hp: Hyperparameters,
        objective: Objective,
        reads: Collection[str],
    ) -> None:
        """`reads` are the values that the backup looks at."""
        self._round: Future[None] | None = None
        super().__init__(layout, weights, hp)
        self._conv, self._objective, self._reads = layout, objective, reads
        self._nets: dict[int, tuple[ConvNet, ...]] = {}
        self._shifted = bool(hp.shift)

    def wait(self) -> None:
        if self._round:
            self._round.result()

    def descend(self, fixed: Params | None, batches: Batch, alpha: float) -> None:
        self.wait()
        if (size := batches.action.shape[1]) not in self._nets:
            self._nets[size] = tuple(self._conv.network(size, self._shifted) for _ in range(2))
        net, other = self._nets[size]
        self._round = helper("updates").submit(self._updates, net, other, fixed, batches, float(alpha))

    def _updates(
        self, net: ConvNet, other: ConvNet, fixed: Params | None, batches: Batch, alpha: float
    ) -> None:
        each = [batches.map(itemgetter(i)) for i in range(len(batches.action))]
        reads = {*self._reads} - {"q"} if batches.next_state else set()
        ahead = {name for name in reads if fixed and "target" in name}
        target = self._conv.flat_of(fixed) if fixed else self.flat
        valued = (helper("target").map if ahead else map)(lambda b: self._run(other, target, b, ahead), each)
        reports, errors = [], []
        for batch, outputs in zip(each, valued, strict=True):
            outputs, images = (
                outputs | self._run(net, self.flat, batch, reads - ahead),
                self._conv.images(batch.state),
            )
            outputs["q"] = self._conv.run(net, self.flat, images)
            slopes, report, error = map(
                np.asarray, self._objective(outputs, batch._replace(state={}, next_state={}))
            )
            backward(net, self.flat, images, slopes, self._now.gradient)
            _move(self._how, self._now, alpha)
            reports.append(report)
            errors.append(error)
        losses, largest = np.transpose(reports)
        self._latest, self._errors = (float(losses.mean()), float(largest.max())), np.array(errors)

    def _run(self, net: ConvNet, weights: Array, batch: Batch, names: set[str]) -> Arrays:
        states = {name: batch.next_state if name.startswith("next") else batch.state for name in names}
        return {
            name: self._conv.run(net, weights, self._conv.images(state)) for name, state in states.items()
        }
