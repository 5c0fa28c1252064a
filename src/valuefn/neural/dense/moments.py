"""Adam, RMSProp and SGD on flat weights: `xla/optimiser.py` in compiled code, with the same checkpoints."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import inline, vectorised
from valuefn.compiled.products import STRIP
from valuefn.compiled.simd import fma, full, if_above, load, sqrt, store, total
from valuefn.core.arrays import Array, Arrays, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.dense.flat import FlatLayout, FlatWeights, move_towards
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params

_OPTIMISERS = ("adam", "rmsprop", "sgd")
_NEGLIGIBLE = 1e-30
"""Moments below this are dropped, before they reach the sizes on which processors are slow."""


class Rule(NamedTuple):
    optimiser: int
    epsilon: float
    momentum: float
    clip: float
    decay: float


class Moments(NamedTuple):
    weights: Array
    gradient: Array
    first: Array
    second: Array
    velocity: Array
    updates: Ints


@vectorised
def move(how: Rule, now: Moments, alpha: float) -> None:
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


class FlatOptimiser:
    """All of an `Optimiser` but `descend`, which must `move` the weights and note its report."""

    def __init__(self, layout: FlatLayout, weights: Params, hp: Hyperparameters) -> None:
        self._layout, self._weights = layout, layout.hold()
        numbers = hp.optimiser_epsilon, hp.momentum, hp.clip_gradient, hp.weight_decay
        self._how, self.flat = Rule(_OPTIMISERS.index(hp.optimiser), *map(float, numbers)), self._weights.flat
        self._now = Moments(self.flat, *(layout.flat() for _ in range(4)), np.zeros(1, np.int64))  # type: ignore[call-arg]
        self._errors = np.zeros(0)
        self.begin(weights)

    def wait(self) -> None:
        """Return once any round under way is over."""

    @property
    def weights(self) -> FlatWeights:
        self.wait()
        return self._weights

    def begin(self, weights: Params) -> None:
        self.wait()
        fresh = self._layout.flat(weights)
        for array in self._now:
            array[:] = 0
        self.flat[:], self._latest = fresh, (0.0, 0.0)

    def hold(self, weights: Params) -> FlatWeights:
        return self._layout.hold(weights)

    def followed(self, target: Params, share: float) -> Params:
        move_towards(self._layout.flat_of(target), self.weights.flat, np.float32(share))
        return target

    def errors(self) -> Array:
        self.wait()
        return self._errors

    def latest(self) -> tuple[float, float]:
        self.wait()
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


def helper(name: str) -> ThreadPoolExecutor:
    """The thread of this name."""
    return _helper(name, os.getpid())


@functools.cache
def _helper(name: str, process: int) -> ThreadPoolExecutor:
    """Each process has its own, since a fork leaves threads behind."""
    return ThreadPoolExecutor(1, f"valuefn-{name}")
