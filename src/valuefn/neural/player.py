"""A network acting in a vector environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from valuefn.core.arrays import Arrays, Bools, Ints
from valuefn.core.schedules import Schedule
from valuefn.envs.vector import Observations, Outcome, VectorEnv
from valuefn.features.masks import SeenMasks
from valuefn.neural.batches import Batch
from valuefn.neural.explorer import Explorer
from valuefn.neural.inputs import HIDDEN
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import Optimiser


@dataclass
class Player:
    """Plays a step at a time from Python, with any network. For prediction, it has no `epsilon`."""

    network: QNetwork
    optimiser: Optimiser
    envs: VectorEnv
    explorer: Explorer
    epsilon: Schedule | None
    masks: SeenMasks

    def __post_init__(self) -> None:
        self.count = len(self.envs.current.allowed)
        self.memory = self.network.initial_memory(self.count)
        self._bound: Callable[[Arrays], Any] | None = None

    def start(self, seed: int) -> None:
        self.envs.start(seed)
        self.begin(np.ones(self.count, bool))

    def begin(self, copies: Bools) -> None:
        """These copies have begun new episodes."""
        self.memory = {name: each * ~copies[:, None] for name, each in self.memory.items()}
        self._state = self._state_of(self.envs.current)
        self.explorer.release(copies)

    def forget_weights(self) -> None:
        """The optimiser has changed them."""
        self._bound = None

    def choose(self, time: int) -> Ints:
        """The actions that the copies take next."""
        now, values = self.envs.current, lambda: self._forward()[0]
        if self.network.width:
            found, hidden = self._forward()
            values, self.memory = lambda: found, {HIDDEN: hidden}
        if not self.epsilon:
            return np.zeros(self.count, np.int64)
        if len(self.masks.allowed):
            self.masks.note_each(self.network.inputs.vector(now.leaves), now.allowed)
        return self.explorer.choose(values, now.allowed, self.epsilon.at(time), time)

    def play(self, actions: Ints, time: int, steps: int, episodes: int) -> tuple[Batch, Outcome]:
        """Take these actions, and perhaps go on choosing, for at most `steps` steps of each copy.

        It stops once `episodes` have ended. The copies take turns in the batch, which has no rewards yet.
        """
        allowed = self.envs.current.allowed
        outcome = self.envs.step(actions)
        state, self._state = self._state, self._state_of(outcome.reached)
        moves = Batch(
            state, actions, None, explored=self.explorer.explored, allowed_now=allowed, next_state=self._state
        )
        if (ended := outcome.result.ended).any():
            self.begin(ended)
        return moves, outcome

    def _forward(self) -> Any:
        self._bound = self._bound or self.network.bound(self.optimiser.weights)
        return self._bound(self._state)

    def _state_of(self, observations: Observations) -> Arrays:
        return self.network.inputs.state(observations.leaves) | self.memory
