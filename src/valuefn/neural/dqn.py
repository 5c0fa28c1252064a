"""DQN (Mnih et al., 2015): replay and the target network, with n-step returns.

Its target, r + γ' q⁻(s', argmax q(s')), is found inside each update, by the optimiser.
"""

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.batches import Batch
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork, to_host
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.replay import ReplayBuffer


class DQNLearner:
    """A `NeuralLearner` with a replay buffer and a target network."""

    def __init__(self, hp: Hyperparameters, network: QNetwork, seed: int, weighted: bool = False) -> None:
        """Unless `weighted`, every step's weight is 1."""
        assert hp.n
        self._hp, self._n, self._lag, self._hold = hp, hp.n, round(hp.n.largest) - 1, network.hold
        capacity = hp.replay or hp.every + (self._lag + 1) * hp.envs
        self._replay = ReplayBuffer(network.inputs, network.actions, hp.envs, capacity, weighted)
        self.optimiser = optimiser_for(network, hp)
        self._target_network: Params = self._hold(network.initial) if hp.target else {}
        self._rng, self._period = seeds.generator(seed, "replay"), 0

    def observe(self, steps: Batch) -> None:
        self._replay.add(steps)

    def wait(self, steps: int) -> int:
        hp = self._hp
        due = (max(steps, hp.warmup - hp.envs) // hp.every + 1) * hp.every
        return -((steps - due) // hp.envs)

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
            self._target_network, self._period = self._hold(self.optimiser.weights), steps // self._hp.target
        self.optimiser.descend(self._target_network, batches, self._hp.alpha.at(steps))

    def restart_target(self) -> None:
        self._target_network = self._hold(self.optimiser.weights) if self._hp.target else {}

    def save(self) -> Bundle:
        own = Bundle({"rng": self._rng.bit_generator.state}, {"period": np.array(self._period)})
        target = Bundle({}, to_host(self._target_network))
        return own.joined(optimiser=self.optimiser.save(), target=target, replay=self._replay.save())

    def restore(self, saved: Bundle) -> None:
        self.optimiser.restore(saved.part("optimiser"))
        self._replay.restore(saved.part("replay"))
        self._target_network = self._hold(saved.part("target").arrays)
        self._rng.bit_generator.state, self._period = saved.data["rng"], int(saved.arrays["period"])
