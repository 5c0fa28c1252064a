"""Gradient descent on a perceptron: `xla/losses.py` in compiled code, for the plain parts.

`tests/neural/test_dense.py` holds the two to the same weights.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.methods.parts.losses import Absolute
from valuefn.neural.batches import Batch
from valuefn.neural.dense.moments import FlatOptimiser, Moments, Rule, helper, move
from valuefn.neural.dense.perceptron import ROWS, Layout, Perceptron, action_values, backward, forward
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import Params

_WORTH_A_THREAD = 30_000_000
"""Multiplications in a pass over the states that a second thread values at once: a third of a millisecond."""


class _Settings(NamedTuple):
    threshold: float
    """Of the Huber loss. ∞ stands for the squared loss, and 0 for the absolute one."""
    double: bool
    rule: Rule


class _Steps(NamedTuple):
    """A round's batches, end to end. With no `next_state`, the reward is the whole target."""

    state: Array
    action: Ints
    reward: Array
    weight: Array
    discount: Array
    allowed: Bools
    next_state: Array
    errors: Floats
    """Their sizes are written here."""


@threaded_kernel
def _descend(
    net: Perceptron, how: _Settings, now: Moments, steps: _Steps, fixed: Array, size: int, alpha: float
) -> tuple[float, float]:
    """One update for each `size` steps. It returns the sum of the losses, and the largest value.

    `fixed` has any target network's values of the next states.
    """
    targets, slopes, loss, largest = steps.reward.copy(), np.empty(ROWS, np.float32), 0.0, 0.0
    for first in range(0, len(targets), size):
        for start in range(first, first + size, ROWS):
            stop = min(start + ROWS, first + size)
            if len(steps.next_state):
                online = how.double or not len(fixed)
                if online:
                    forward(net, now.weights, steps.next_state[start:stop])
                for t in range(start, stop):
                    own = net.active[net.outputs(t - start) :][: net.actions]
                    best = greedy(own if online else fixed[t], steps.allowed[t])
                    targets[t] += steps.discount[t] * (fixed[t, best] if len(fixed) else own[best])
            forward(net, now.weights, steps.state[start:stop])
            for t in range(start, stop):
                value = net.active[net.outputs(t - start) + steps.action[t]]
                penalty, slope = _penalty(how.threshold, value - targets[t])
                steps.errors[t] = abs(value - targets[t])
                weight = steps.weight[t] if len(steps.weight) else 1.0
                slopes[t - start] = weight * slope / size
                loss, largest = loss + weight * penalty, max(largest, abs(value))
            backward(net, now.weights, now.gradient, steps.action[start:stop], slopes, start == first)
        move(how.rule, now, alpha)
    return loss, largest


@inline
def greedy(q: Array, allowed: Bools) -> int:
    """The first of the best allowed actions."""
    found, best = -1, q[0]
    for a in range(len(q)):
        better = allowed[a] & ((q[a] > best) | (found < 0))
        found, best = a if better else found, q[a] if better else best
    return max(found, 0)


@inline
def _penalty(threshold: float, error: float) -> tuple[float, float]:
    """The loss of an error, and its derivative."""
    if not threshold:
        return abs(error), np.sign(error)
    slope = min(max(error, -threshold), threshold)
    return slope * (error - 0.5 * slope), slope


class DenseOptimiser(FlatOptimiser):
    """An `Optimiser` of a perceptron. What is held fixed is any target network."""

    def __init__(self, layout: Layout, weights: Params, hp: Hyperparameters) -> None:
        super().__init__(layout, weights, hp)
        self._net, self._target_net = layout.network(), layout.network()
        threshold = 0.0 if hp.loss == Absolute() else getattr(hp.loss, "threshold", np.inf)
        self._settings = _Settings(threshold, hp.double, self._how)
        no_steps = Batch({VECTOR: np.zeros((0, 1, 1))}, np.zeros((0, 1)), None)
        self.descend(None, no_steps, 0)  # which compiles, before any clock runs

    def descend(self, fixed: Params | None, batches: Batch, alpha: float) -> None:
        self._fixed = self._layout.flat_of(fixed) if fixed else self.flat[:0]
        self._errors = np.empty(batches.action.shape)
        inputs, actions = batches.state[VECTOR].shape[2:], (self._net.actions,)
        steps = _Steps(
            _joined(batches.state[VECTOR], np.float32, inputs),
            _joined(batches.action, np.int64),
            *(_joined(column, np.float32) for column in (batches.reward, batches.weight, batches.discount)),
            _joined(batches.allowed, bool, actions),  # type: ignore[call-arg]
            _joined(batches.next_state.get(VECTOR), np.float32, inputs),
            self._errors.reshape(-1),
        )
        size, count = batches.action.shape[1], len(steps.action)
        each = size * -(-_WORTH_A_THREAD // (size * self._layout.size))
        parts = [
            _Steps._make(column[start : start + each] for column in steps)
            for start in range(0, count or 1, each)
        ]
        valued = (helper("target").map if fixed and len(parts) > 1 else map)(self._target_values, parts)
        reports = [
            _descend(self._net, self._settings, self._now, part, values, size, float(alpha))
            for part, values in zip(parts, valued, strict=True)
        ]
        self._latest = sum(loss for loss, _ in reports) / (count or 1), max(largest for _, largest in reports)

    def _target_values(self, steps: _Steps) -> Array:
        """They do not depend on the updates, so another thread can find them meanwhile."""
        states = steps.next_state[: len(steps.next_state) * bool(len(self._fixed))]
        q = np.empty((len(states), self._net.actions), np.float32)
        action_values(self._target_net, self._fixed, states, q)
        return q


def _joined(column: Floats | None, dtype: Any, shape: tuple[int, ...] = ()) -> Array:
    """The batches of a column end to end, or no rows if there is no such column."""
    return np.ascontiguousarray(() if column is None else column, dtype).reshape(-1, *shape)
