"""A network acting in a vector environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.core.schedules import Schedule
from valuefn.envs.vector import IDLE, Observations, VectorEnv
from valuefn.features.masks import SeenMasks
from valuefn.neural.explorer import Explorer
from valuefn.neural.inputs import HIDDEN
from valuefn.neural.layers import Params
from valuefn.neural.network import QNetwork
from valuefn.neural.optimiser import Optimiser


class Played(NamedTuple):
    """Steps, in which the copies take turns. All but the first four are as in an `Outcome`."""

    state: Arrays
    action: Ints
    explored: Bools
    next_state: Arrays
    allowed: Bools
    reward: Floats
    terminated: Bools
    ended: Bools
    lost_life: Bools
    ratio: Floats
    interest: Floats
    void: Bools
    allowed_now: Bools | None = None
    """The masks in `state`, which only a backup other than the plain one needs."""


@dataclass
class Player:
    """Plays a step at a time from Python, with any network. For prediction, it has no `epsilon`."""

    network: QNetwork
    optimiser: Optimiser
    envs: VectorEnv
    explorer: Explorer
    epsilon: Schedule | None
    masks: SeenMasks
    once: bool = False
    """Whether a copy stays idle after its first episode."""
    fixed: Params | None = None
    """Weights to play with in place of the optimiser's."""

    def __post_init__(self) -> None:
        self.count = len(self.envs.current.allowed)
        self.memory = self.network.initial_memory(self.count)
        self.playing = np.ones(self.count, bool)
        self._bound: Callable[[Arrays], Any] | None = None

    def start(self, seed: int) -> None:
        self.envs.start(seed)
        self.playing[:] = True
        self.begin(self.playing)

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

    def play(self, actions: Ints, time: int, steps: int, episodes: int) -> Played:
        """Take these actions, and perhaps go on choosing, for at most so many `steps` of each copy.

        It stops once so many `episodes` have ended.
        """
        allowed = self.envs.current.allowed
        outcome, explored = self.envs.step(np.where(self.playing, actions, IDLE)), self.explorer.explored
        state, self._state = self._state, self._state_of(outcome.reached)
        columns = (np.broadcast_to(column, self.count) for column in outcome[2:])
        reward: Array = outcome.reward * self.playing
        played = Played(state, actions, explored, self._state, outcome.reached.allowed, reward, *columns)
        played = played._replace(allowed_now=allowed)
        if outcome.ended.any():
            self.playing &= ~(outcome.ended & self.once)
            self.begin(outcome.ended)
        return played

    def _forward(self) -> Any:
        self._bound = self._bound or self.network.bound(self.fixed or self.optimiser.weights)
        return self._bound(self._state)

    def _state_of(self, observations: Observations) -> Arrays:
        return self.network.inputs.state(observations.leaves) | self.memory
