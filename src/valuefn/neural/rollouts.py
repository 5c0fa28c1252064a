"""Learning from the latest steps, with no replay buffer and no target network: PQN, Sarsa, TD and MC."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from valuefn.core import seeds
from valuefn.core.arrays import Bools, Ints
from valuefn.core.bundle import Bundle
from valuefn.neural.batches import Batch, by_time, minibatches, shifted
from valuefn.neural.hyperparameters import Hyperparameters
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import optimiser_for
from valuefn.neural.returns import bootstrap
from valuefn.neural.rollout_buffer import RolloutBuffer


class RolloutLearner:
    """A `NeuralLearner`. A rollout is `every` steps, indexed by time and then by copy of the environment."""

    averaged = None

    def __init__(self, hp: Hyperparameters, network: QNetwork, gamma: float, seed: int) -> None:
        self._hp, self._network = hp, network
        self.optimiser, self._rng = optimiser_for(network, hp), seeds.generator(seed, "batches")
        self._buffer = RolloutBuffer(hp, gamma, network.span)
        self._steps, self._count = list[Batch](), 0
        self._first, self._discount = np.ones(hp.envs, dtype=bool), np.full(hp.envs, gamma)
        """Whether each copy's next step begins an episode, and the last discount of the previous rollout."""

    def observe(self, steps: Batch) -> None:
        first, self._first = np.split(np.append(self._first, steps.ended), [len(steps.ended)])
        linked = ~first & ~steps.explored if self._hp.greedy_returns else ~first
        self._steps.append(
            steps._replace(explored=None, allowed_now=None, first=first, carry=linked * steps.carry)
        )
        self._count += len(first)

    def wait(self, steps: int) -> int:
        return -((self._count - self._hp.every) // self._hp.envs)

    def cut(self, copies: Bools) -> None:
        self._first = self._first | copies

    def prepare(self, steps: int) -> Batch | None:
        if self._count < self._hp.every:
            return None
        rollout, self._steps, self._count = by_time(self._steps, self._hp.envs), [], 0
        return rollout

    def learn(self, rollout: Batch, steps: int, actions: Ints) -> None:
        hp, time = self._hp, steps - self._hp.every
        alpha, epsilon = hp.alpha.at(time), hp.epsilon.at(time)
        ended = np.vstack([rollout.first[1:], self._first])
        rollout = rollout._replace(next_action=np.where(ended, -1, np.vstack([rollout.action[1:], actions])))
        if hp.trace:
            carry = rollout.carry * np.vstack([self._discount, rollout.discount[:-1]])
            rollout, self._discount = rollout._replace(carry=carry), rollout.discount[-1]
            self.optimiser.descend((hp.lam.at(time), epsilon), rollout, alpha)
            return
        flat = rollout.map(lambda column: column.reshape(hp.every, *column.shape[2:]))
        for due in [flat] if hp.residual else self._due(flat, time, epsilon):
            batches = minibatches(due, self._network.span, hp.batch, hp.epochs, self._rng)
            self.optimiser.descend(None, shifted(batches, hp.shift, self._rng), alpha)

    def restart_target(self) -> None: ...

    def save(self) -> Bundle:
        arrays = {"first": self._first, "discount": self._discount}
        own = Bundle({"rng": self._rng.bit_generator.state}, arrays)
        rollout = Bundle({}, by_time(self._steps, self._hp.envs).arrays() if self._steps else {})
        return own.joined(optimiser=self.optimiser.save(), rollout=rollout, buffer=self._buffer.save())

    def restore(self, saved: Bundle) -> None:
        self.optimiser.restore(saved.part("optimiser"))
        self._buffer.restore(saved.part("buffer"))
        self._rng.bit_generator.state, rollout = saved.data["rng"], saved.part("rollout").arrays
        self._steps = [Batch.open(rollout).map(itemgetter(t)) for t in range(len(rollout.get("action", ())))]
        self._count = len(self._steps) * self._hp.envs
        self._first, self._discount = saved.arrays["first"], saved.arrays["discount"]

    def _due(self, steps: Batch, time: int, epsilon: float) -> Iterator[Batch]:
        """Value the states that these steps reached, and give the rounds of steps whose returns are known."""
        values = self._network.in_bulk(self.optimiser.weights, steps.next_state)
        next_value = bootstrap(self._hp.bootstrap, values, steps, epsilon)
        self._buffer.add(steps._replace(next_state={}, next_value=next_value))
        return self._buffer.take(self._hp.every, time)
