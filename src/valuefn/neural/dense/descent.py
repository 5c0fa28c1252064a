"""Gradient descent on a perceptron: `xla/losses.py` and `xla/optimiser.py` in compiled code.

`tests/neural/test_dense.py` holds the two to the same weights. Each opens the other's checkpoints.
"""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, threaded_kernel, vectorised
from valuefn.compiled.products import STRIP
from valuefn.compiled.simd import fma, full, if_above, load, sqrt, store, total
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.batches import Batch
from valuefn.neural.dense.perceptron import ROWS, Layout, Perceptron, action_values, backward, forward
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.inputs import VECTOR
from valuefn.neural.layers import Params

_LOSSES, _OPTIMISERS = ("squared", "huber", "absolute"), ("adam", "rmsprop", "sgd")
_WORTH_A_THREAD = 30_000_000
"""Multiplications in a pass over the states that a second thread values at once: a third of a millisecond."""
_NEGLIGIBLE = 1e-30
"""Moments below this are dropped, before they reach the sizes on which processors are slow."""


class _Settings(NamedTuple):
    loss: int
    double: bool
    optimiser: int
    epsilon: float
    momentum: float
    clip: float
    decay: float


class _State(NamedTuple):
    weights: Array
    gradient: Array
    first: Array
    second: Array
    velocity: Array
    updates: Ints


class _Steps(NamedTuple):
    """A round's batches, end to end. With no `next_state`, the reward is the whole target."""

    state: Array
    action: Ints
    reward: Array
    weight: Array
    discount: Array
    allowed: Bools
    next_state: Array


@threaded_kernel
def _descend(
    net: Perceptron, how: _Settings, now: _State, steps: _Steps, fixed: Array, size: int, alpha: float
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
                penalty, slope = _penalty(how.loss, value - targets[t])
                weight = steps.weight[t] if len(steps.weight) else 1.0
                slopes[t - start] = weight * slope / size
                loss, largest = loss + weight * penalty, max(largest, abs(value))
            backward(net, now.weights, now.gradient, steps.action[start:stop], slopes, start == first)
        _move(how, now, alpha)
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
def _penalty(loss: int, error: float) -> tuple[float, float]:
    """The loss of an error, and its derivative."""
    if loss == 2:
        return abs(error), np.sign(error)
    slope = min(max(error, -1.0), 1.0) if loss == 1 else error
    return slope * (error - 0.5 * slope), slope


@vectorised
def _move(how: _Settings, now: _State, alpha: float) -> None:
    """Clip the gradient, scale it by the optimiser's moments, and step."""
    strips, scale = len(now.weights) // STRIP, 1.0
    if how.clip:
        squares = full(STRIP, np.float32(0))
        for k in range(strips):
            g = load(now.gradient, k * STRIP, STRIP)
            squares = fma(g, g, squares)
        scale = min(1.0, how.clip / np.sqrt(total(squares)))
    now.updates[0] += 1
    unbias_first, unbias_second = (
        1 / (1 - 0.9 ** float(now.updates[0])),
        1 / (1 - 0.999 ** float(now.updates[0])),
    )
    keep_first, keep_second = (0.9, 0.999) if how.optimiser == 0 else (0.95, 0.95)
    for k in range(strips):
        at = k * STRIP
        step = g = scale * load(now.gradient, at, STRIP)
        if how.optimiser < 2:
            first = _average(now.first, at, keep_first, g)
            second = _average(now.second, at, keep_second, g * g)
            if how.optimiser == 0:
                step = unbias_first * first / (sqrt(unbias_second * second) + how.epsilon)
            else:
                step = g / sqrt(second - first * first + how.epsilon)
        if how.momentum:
            step = _unless_negligible(step + how.momentum * load(now.velocity, at, STRIP))
            store(now.velocity, at, step)
        w = load(now.weights, at, STRIP)
        store(now.weights, at, w - alpha * (step + how.decay * w))


@inline
def _average(moments: Array, at: int, keep: float, newest: Any) -> Any:
    average = _unless_negligible(fma(keep, load(moments, at, STRIP), (1 - keep) * newest))
    store(moments, at, average)
    return average


@inline
def _unless_negligible(x: Any) -> Any:
    return if_above(_NEGLIGIBLE, if_above(x, 0.0, x, 0.0 - x), 0.0, x)


class DenseOptimiser:
    """An `Optimiser` of a perceptron. What is held fixed is any target network."""

    def __init__(self, layout: Layout, weights: Params, hp: Hyperparameters, decay: float) -> None:
        self._layout, self._net, self._target_net = layout, layout.perceptron(), layout.perceptron()
        rule = _OPTIMISERS.index(hp.optimiser), float(hp.optimiser_epsilon), float(hp.momentum)
        self._how = _Settings(_LOSSES.index(hp.loss), hp.double, *rule, float(hp.clip_gradient), float(decay))
        self._now = _State(*(layout.flat() for _ in range(5)), np.zeros(1, np.int64))  # type: ignore[call-arg]
        self.flat, self.weights = self._now.weights, layout.views(self._now.weights)
        self._fixed: tuple[Params | None, Array] = None, self.flat[:0]
        no_steps = Batch({VECTOR: np.zeros((0, 1, 1))}, np.zeros((0, 1)), None)
        self.descend(None, no_steps, 0)  # which compiles, before any clock runs
        self.begin(weights)

    def begin(self, weights: Params) -> None:
        fresh = self._layout.flat(weights)
        for array in self._now:
            array[:] = 0
        self.flat[:], self._latest = fresh, (0.0, 0.0)

    def descend(self, fixed: Params | None, batches: Batch, alpha: float) -> None:
        if fixed is not self._fixed[0]:
            self._fixed = fixed, self._layout.flat(fixed) if fixed else self.flat[:0]
        inputs, actions = batches.state[VECTOR].shape[2:], (self._net.actions,)
        steps = _Steps(
            _joined(batches.state[VECTOR], np.float32, inputs),
            _joined(batches.action, np.int64),
            *(_joined(column, np.float32) for column in (batches.reward, batches.weight, batches.discount)),
            _joined(batches.allowed, bool, actions),  # type: ignore[call-arg]
            _joined(batches.next_state.get(VECTOR), np.float32, inputs),
        )
        size, count = batches.action.shape[1], len(steps.action)
        each = size * -(-_WORTH_A_THREAD // (size * self._layout.size))
        parts = [
            _Steps._make(column[start : start + each] for column in steps)
            for start in range(0, count or 1, each)
        ]
        valued = (_helper(os.getpid()).map if fixed and len(parts) > 1 else map)(self._target_values, parts)
        reports = [
            _descend(self._net, self._how, self._now, part, values, size, float(alpha))
            for part, values in zip(parts, valued, strict=True)
        ]
        self._latest = sum(loss for loss, _ in reports) / (count or 1), max(largest for _, largest in reports)

    def _target_values(self, steps: _Steps) -> Array:
        """They do not depend on the updates, so another thread can find them meanwhile."""
        states = steps.next_state[: len(steps.next_state) * bool(self._fixed[0])]
        q = np.empty((len(states), self._net.actions), np.float32)
        action_values(self._target_net, self._fixed[1], states, q)
        return q

    def latest(self) -> tuple[float, float]:
        return self._latest

    def save(self) -> Bundle:
        weights, moments = (
            {k: x.copy() for k, x in each.items()} for each in (self.weights, self._moments())
        )
        own = Bundle({}, {"latest": np.array(self._latest)})
        return own.joined(weights=Bundle({}, weights), moments=Bundle({}, moments))

    def restore(self, saved: Bundle) -> None:
        self.begin(saved.part("weights").arrays)
        for name, moment in self._moments().items():
            moment[...] = saved.part("moments").arrays[name]
        self._latest = tuple(saved.arrays["latest"].tolist())

    def _moments(self) -> Arrays:
        """The optimiser's state, numbered in Optax's order."""
        now, how = self._now, self._how
        kept = [now.first, now.second] * (how.optimiser < 2) + [now.velocity] * bool(how.momentum)
        moments = [view for flat in kept for _, view in sorted(self._layout.views(flat).items())]
        return {
            str(i): each for i, each in enumerate([now.updates.reshape(())] * (how.optimiser == 0) + moments)
        }


@functools.cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One thread for each process, since a fork leaves threads behind."""
    return ThreadPoolExecutor(1, "valuefn")


def _joined(column: Floats | None, dtype: Any, shape: tuple[int, ...] = ()) -> Array:
    """The batches of a column end to end, or no rows if there is no such column."""
    return np.ascontiguousarray(() if column is None else column, dtype).reshape(-1, *shape)
