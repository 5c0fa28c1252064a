"""DQN (Mnih et al., 2015): replay and the target network, with double Q-learning and n-step returns."""

from functools import partial

import jax
import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.losses import forward_view
from valuefn.neural.network import QNetwork, to_device, to_host
from valuefn.neural.optimiser import Optimiser, Report, gradient_of
from valuefn.neural.replay import ReplayBuffer
from valuefn.neural.returns import bootstrap


def with_targets(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Batch:
    """The batch with r + γ' q⁻(s', argmax q(s')) as its reward. q⁻ is the `target` network, if any."""
    if not batch.next_state:
        return batch
    choosing = q(weights, batch.next_state) if hp.double and target else None
    value = bootstrap("greedy", q(target or weights, batch.next_state), batch, choosing=choosing)
    return Batch(batch.state, batch.action, jax.lax.stop_gradient(batch.reward + batch.discount * value))


def loss(q: QNetwork, hp: Hyperparameters, weights: Params, target: Params, batch: Batch) -> Report:
    return forward_view(q, hp, weights, None, with_targets(q, hp, weights, target, batch))


def targets_ahead(q: QNetwork, hp: Hyperparameters, target: Params, batches: Batch) -> Batch:
    """A round's batches with all their targets found at once, where those do not depend on the updates."""
    targets = partial(with_targets, q, hp, target, target)
    found = jax.lax.map(lambda batch: targets(batch).reward, batches, batch_size=16)
    return Batch(batches.state, batches.action, found)


class DQNLearner:
    """A `NeuralLearner` with a replay buffer and a target network."""

    def __init__(self, hp: Hyperparameters, network: QNetwork, seed: int) -> None:
        assert hp.n
        self._hp, self._n, self._lag = hp, hp.n, round(hp.n.largest) - 1
        capacity, fused = hp.replay or hp.every + (self._lag + 1) * hp.envs, not network.inputs.images
        self._replay = ReplayBuffer(network.inputs, network.actions, hp.envs, capacity)
        self.optimiser = Optimiser(gradient_of(partial(loss, network, hp)), network.initial, hp, fused)
        self._target_network: Params = to_device(network.initial) if hp.target else {}
        self._rng, self._period = seeds.generator(seed, "replay"), 0
        ahead = hp.target and not hp.double and hp.updates > 1 and fused
        self._ahead = jax.jit(partial(targets_ahead, network, hp)) if ahead else lambda _, batches: batches

    def observe(self, step: Batch) -> None:
        self._replay.add(step)

    def cut(self, copies: Bools) -> None:
        self._replay.cut(copies)

    def prepare(self, steps: int) -> Batch | None:
        hp = self._hp
        rounds = steps // hp.every - (steps - hp.envs) // hp.every
        if not rounds or steps <= hp.warmup:
            return None
        if hp.replay:
            numbers = self._replay.draw(self._rng, (rounds * hp.updates, hp.batch))
        else:
            previous = (steps - hp.envs) // hp.every * hp.every
            fresh = steps + previous // -hp.envs * hp.envs
            numbers = np.tile(self._replay.latest(fresh, self._lag).clip(0), (hp.updates, 1))
        return self._replay.read(numbers, round(self._n.at(steps)), hp.greedy_returns)

    def learn(self, batches: Batch, steps: int, actions: Ints) -> None:
        # The weights change only here, so a copy that fell due since the last round can wait until now.
        if self._hp.target and steps // self._hp.target > self._period:
            self._target_network, self._period = to_device(self.optimiser.weights), steps // self._hp.target
        batches = self._ahead(self._target_network, batches)
        self.optimiser.descend(self._target_network, batches, self._hp.alpha.at(steps))

    def save(self) -> Bundle:
        own = Bundle({"rng": self._rng.bit_generator.state}, {"period": np.array(self._period)})
        target = Bundle({}, to_host(self._target_network))
        return own.joined(optimiser=self.optimiser.save(), target=target, replay=self._replay.save())

    def restore(self, saved: Bundle) -> None:
        self.optimiser.restore(saved.part("optimiser"))
        self._replay.restore(saved.part("replay"))
        self._target_network = to_device(saved.part("target").arrays)
        self._rng.bit_generator.state, self._period = saved.data["rng"], int(saved.arrays["period"])
