"""DQN (Mnih et al., 2015): replay and the target network, with n-step returns.

Its backup is made inside each update, by the optimiser.
"""

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.methods.parts.backups import Max
from valuefn.neural.batches import Batch, shifted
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
        self._hp, self._n, self._lag = hp, hp.n, round(hp.n.largest) - 1
        capacity = hp.replay or hp.every + (self._lag + 1) * hp.envs
        self._replay = ReplayBuffer(
            network.inputs, network.actions, hp.envs, capacity, weighted, hp.backup != Max(), hp.sampler
        )
        self.optimiser = optimiser_for(network, hp)
        self._target_network: Params = self._held(network.initial)
        self._rng, self._period = seeds.generator(seed, "replay"), 0

    @property
    def averaged(self) -> Params | None:
        """An averaged target network is free of the latest updates' noise, and so plays better."""
        return self._target_network if self._hp.tau < 1 else None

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
            numbers, weights = self._replay.draw(self._rng, (rounds * hp.updates, hp.batch))
        else:
            previous = (steps - hp.envs) // hp.every * hp.every
            fresh = steps + previous // -hp.envs * hp.envs
            numbers, weights = np.tile(self._replay.latest(fresh, self._lag).clip(0), (hp.updates, 1)), None
        self._drawn, batches = (
            numbers,
            self._replay.read(numbers, round(self._n.at(steps)), hp.greedy_returns),
        )
        if weights is not None:
            batches = batches._replace(weight=weights if batches.weight is None else weights * batches.weight)
        return shifted(batches, hp.shift, self._rng)

    def learn(self, batches: Batch, steps: int, actions: Ints) -> None:
        # The weights change only here, so the target network's moves since the last round can wait until now.
        hp, optimiser = self._hp, self.optimiser
        if hp.target and (moves := steps // hp.target - self._period):
            self._period += moves
            if hp.tau == 1:
                self.restart_target()
            else:
                self._target_network = optimiser.followed(self._target_network, 1 - (1 - hp.tau) ** moves)
        optimiser.descend(self._target_network, batches, hp.alpha.at(steps))
        if hp.sampler.prioritises:
            self._replay.prioritise(self._drawn, optimiser.errors())

    def restart_target(self) -> None:
        self._target_network = self._held(self.optimiser.weights)

    def _held(self, weights: Params) -> Params:
        return self.optimiser.hold(weights) if self._hp.target else {}

    def save(self) -> Bundle:
        own = Bundle({"rng": self._rng.bit_generator.state}, {"period": np.array(self._period)})
        target = Bundle({}, to_host(self._target_network))
        return own.joined(optimiser=self.optimiser.save(), target=target, replay=self._replay.save())

    def restore(self, saved: Bundle) -> None:
        self.optimiser.restore(saved.part("optimiser"))
        self._replay.restore(saved.part("replay"))
        self._target_network = self._held(saved.part("target").arrays)
        self._rng.bit_generator.state, self._period = saved.data["rng"], int(saved.arrays["period"])
