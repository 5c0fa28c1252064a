"""Stream Q(λ) (Elsayed, Vasan and Mahmood, 2024): a network that learns from each step as it comes.

z = γλz + ∇q, and w += αδz / max(1, ακ·max(1, |δ|)·‖z‖₁), which keeps a step from overshooting its target.
"""

import math
from typing import NamedTuple

import numpy as np

from valuefn.compiled import arrays_of, part, scalars
from valuefn.compiled.products import STRIP
from valuefn.compiled.simd import fma, full, if_above, load, store, total
from valuefn.core import seeds
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.schedules import Ramp
from valuefn.errors import InputError
from valuefn.neural.batches import Batch
from valuefn.neural.dense.descent import greedy
from valuefn.neural.dense.perceptron import Perceptron, backward, forward
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork

_SPARSITY = 0.9


@part
class Stream(NamedTuple):
    """`inner` are the weights, which see running standard scores. `flat` has those scales folded in."""

    net: Perceptron
    alpha: Ramp
    lam: Ramp
    kappa: float
    gamma: float
    flat: Array
    inner: Array
    z: Array
    slope: Array
    mean: Floats
    square: Floats
    """Of each axis of the state and, last, of the rewards' discounted sum: the mean and squares."""
    states: Array
    action: Ints
    one: Array
    now: Array

    def learn(
        self, state: Array, action: int, reward: float, discount: float, reached: Array, allowed: Bools
    ) -> None:
        now, net, last = self.now[0], self.net, len(state)
        now["count"] += 1
        now["sum"] = now["discount"] * now["sum"] + reward
        for j in range(last + 1):
            value = state[j] if j < last else now["sum"]
            gap = value - self.mean[j]
            self.mean[j] += gap / now["count"]
            self.square[j] += gap * (value - self.mean[j])
        for column in range(len(net.source)):
            j, plain = net.source[column], net.level[column] < 0
            centre, unit = self.mean[j] if plain else 0.0, self.spread(j) if plain else 1.0
            self.states[0, j], self.states[1, j] = (state[j] - centre) / unit, (reached[j] - centre) / unit
        forward(net, self.inner, self.states)
        q, after = net.active[net.outputs(0) :][: net.actions], net.active[net.outputs(1) :][: net.actions]
        delta = reward / self.spread(last) + discount * after[greedy(after, allowed)] - q[action]
        now["loss"], now["largest"] = delta * delta / 2, abs(q[action]) * self.spread(last)
        self.action[0] = action
        backward(net, self.inner, self.slope, self.action, self.one, True)
        fading, sizes = now["discount"] * self.lam.at(now["count"]), full(STRIP, np.float32(0))
        for k in range(len(self.z) // STRIP):
            z = fma(fading, load(self.z, k * STRIP, STRIP), load(self.slope, k * STRIP, STRIP))
            size = if_above(z, 0.0, z, 0.0 - z)
            sizes += size
            store(self.z, k * STRIP, if_above(size, 1e-20, z, 0.0))
        alpha = self.alpha.at(now["count"])
        step = alpha * delta / max(1.0, alpha * self.kappa * max(1.0, abs(delta)) * total(sizes))
        for k in range(len(self.z) // STRIP):
            w = fma(step, load(self.z, k * STRIP, STRIP), load(self.inner, k * STRIP, STRIP))
            store(self.inner, k * STRIP, w)
            store(self.flat, k * STRIP, w)
        now["discount"] = discount
        self.fold()

    def cut(self, episode: bool) -> None:
        """Clear the trace, as before an action that is not greedy. At an `episode`'s end, the sum too."""
        for k in range(len(self.z) // STRIP):
            store(self.z, k * STRIP, full(STRIP, np.float32(0)))
        self.now[0]["sum"] *= not episode

    def spread(self, j: int) -> float:
        count = self.now[0]["count"]
        return math.sqrt(self.square[j] / (count - 1)) if self.square[j] > 1e-12 * count else 1.0

    def fold(self) -> None:
        """Make a copy of the weights take states and give values as they are."""
        net, first, head = self.net, self.net.layers[0], self.net.layers[len(self.net.layers) - 2]
        bias = first["weights"] + first["inputs"] * first["down"]
        for column in range(first["inputs"]):
            j, row = net.source[column], first["weights"] + column * first["down"]
            for k in range(first["room"] // STRIP if net.level[column] < 0 else 0):
                w = load(self.flat, row + k * STRIP, STRIP) * (1 / self.spread(j))
                store(self.flat, row + k * STRIP, w)
                store(
                    self.flat, bias + k * STRIP, load(self.flat, bias + k * STRIP, STRIP) - self.mean[j] * w
                )
        for at in range(head["weights"], len(self.flat), STRIP):
            store(self.flat, at, load(self.flat, at, STRIP) * self.spread(len(self.mean) - 1))


class StreamLearner:
    """A `NeuralLearner` and its own `Optimiser`. It learns inside the player's loop."""

    averaged = None

    def __init__(self, hp: Hyperparameters, network: QNetwork, gamma: float, seed: int) -> None:
        assert network.layout
        self.optimiser, self._layout, inputs = self, network.layout, len(network.inputs.axes)
        arrays = *(self._layout.flat() for _ in range(4)), np.zeros(inputs + 1), np.zeros(inputs + 1)
        scratch = np.zeros((2, inputs), np.float32), np.zeros(1, np.int64), np.ones(1, np.float32)
        now = scalars(count=np.int64, sum=float, discount=float, loss=float, largest=float)
        settings = self._layout.network(), hp.alpha.ramp(), hp.lam.ramp(), float(hp.kappa), float(gamma)
        self.stream = Stream(*settings, *arrays, *scratch, now)  # type: ignore[call-arg]
        self.flat, self.weights = self.stream.flat, self._layout.views(self.stream.flat)
        rng = seeds.generator(seed, "sparsity")
        self.begin({name: _sparse(w, rng) for name, w in network.initial.items()})

    def begin(self, weights: Params) -> None:
        self.flat[:] = self.stream.inner[:] = self._layout.flat(weights)

    def latest(self) -> tuple[float, float]:
        return float(self.stream.now[0]["loss"]), float(self.stream.now[0]["largest"])

    def observe(self, steps: Batch) -> None: ...

    def wait(self, steps: int) -> int:
        return 1024

    def prepare(self, steps: int) -> None:
        return None

    def cut(self, copies: Bools) -> None:
        if copies.any():
            self.stream.z[:] = self.stream.now["sum"] = 0

    def restart_target(self) -> None:
        raise InputError("stream-q's scales start afresh, so it takes no --init. Use dqn or pqn.")

    def save(self) -> Bundle:
        weights = Bundle({}, {name: w.copy() for name, w in self.weights.items()})
        own = Bundle({}, {name: array.copy() for name, array in self._state().items()})
        return own.joined(optimiser=Bundle().joined(weights=weights))

    def restore(self, saved: Bundle) -> None:
        self.flat[:] = self._layout.flat(saved.part("optimiser/weights").arrays)
        for name, array in self._state().items():
            array[...] = saved.arrays[name]

    def _state(self) -> dict[str, Array]:
        stream = self.stream
        named = {
            f"{name}/{key}": x
            for name in ("inner", "z")
            for key, x in self._layout.views(getattr(stream, name)).items()
        }
        return named | {"mean": stream.mean, "square": stream.square} | arrays_of(stream.now, "now")


def _sparse(weights: Array, rng: np.random.Generator) -> Array:
    """A layer's first weights, with most of each unit's at zero but never all, and with no bias."""
    if weights.ndim == 1:
        return np.zeros_like(weights)
    kept = max(round((1 - _SPARSITY) * len(weights)), 1)
    return weights * (rng.random(weights.shape).argsort(axis=0) < kept)
