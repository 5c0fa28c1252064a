"""A Python environment that can be brought back to the middle of an episode, by replaying its actions."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.core.arrays import Array, Bools, Floats
from valuefn.envs.protocol import as_reward, begin, mask_in
from valuefn.envs.world import DURATION, NUMBERS, RATIO
from valuefn.errors import InputError
from valuefn.features.actions import Actions


class Buffers(NamedTuple):
    """Where an environment's results go. `write` fills the arrays of `observation`."""

    write: Callable[[Any], None]
    observation: Sequence[Array]
    mask: Bools
    ratio: Floats


class SeededEnv:
    """Seeds each episode by its number, and keeps the actions taken since."""

    def __init__(self, env: gym.Env[Any, Any], actions: Actions, seed_of: Callable[[int], int], out: Buffers):
        self.env, self._actions, self._seed_of, self._out = env, actions, seed_of, out
        self.episode, self.history = 0, array("i")
        self._choices = actions.choices if isinstance(actions.space, gym.spaces.Discrete) else None
        self._masked = False
        self.named: dict[str, float] = {}
        """The numbers that a simulator's latest step returned by name."""
        self.shown: tuple[Any, Any] = None, None
        """The latest observation and mask, as the environment gave them."""

    @property
    def duration(self) -> float:
        """Of the latest step."""
        return self.named.get(DURATION, 1.0)

    def reset(self, episode: int) -> None:
        self.episode, self.history = episode, array("i")
        self._observe(*begin(self.env, self._seed_of(episode)))

    def step(self, position: int) -> tuple[float, bool, bool]:
        """The reward of the action at this position, and whether the episode terminated or was truncated."""
        self.history.append(position)
        return self.take(self._choices[position] if self._choices else self._actions.fresh(position))

    def take(self, action: Any) -> tuple[float, bool, bool]:
        """`step`, with an action as the environment takes it. It is not kept."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not terminated:  # nothing reads the observation that terminates an episode
            self._observe(observation, info)
        if RATIO in info:
            self._out.ratio[0] = info[RATIO]
        if NUMBERS in info:
            self.named = info[NUMBERS]
        return reward if type(reward) is float else as_reward(reward), terminated, truncated

    def replay(self, episode: int, history: Sequence[int], *observation: Array) -> bool:
        """Play an episode's actions again. False if that does not lead to this observation."""
        self.reset(episode)
        ended = any(any(self.step(position)[1:]) for position in history)
        return not ended and all(map(np.array_equal, self._out.observation, observation))

    def _observe(self, observation: Any, info: dict[str, Any]) -> None:
        try:
            self._out.write(observation)
        except (TypeError, ValueError, LookupError) as error:
            fault = f"{observation!r}, which is not in its space, {self.env.observation_space}"
            raise InputError(f"The environment gave {fault}.") from error
        mask = mask_in(info) if info else None
        self.shown = observation, mask
        if mask is not None or self._masked:
            self._out.mask[:], self._masked = self._actions.allowed(mask), mask is not None
