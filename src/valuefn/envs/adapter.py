"""An ordinary Python environment, driven by compiled code and able to find its way back after a restart."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.compiled import call_host, constant, host, part
from valuefn.core.arrays import Bools, Floats
from valuefn.core.seeds import derive
from valuefn.envs.protocol import as_reward, mask_in
from valuefn.envs.source import begin
from valuefn.envs.world import RATIO, Percept, percept
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions

_COMPLAIN = -1
"""A call to an `Adapter` carries this, an action's position, or an episode's number counted down from −2."""


@part
class Hosted(NamedTuple):
    """The compiled side of an `Adapter`. `low` and `high` bound the discrete inputs."""

    seen: Percept
    handle: int
    ending: Bools
    low: Floats
    high: Floats

    def reset(self, episode: int) -> None:
        self.ask(-2 - episode)

    def step(self, action: int) -> tuple[float, bool, bool]:
        reward = self.ask(action)
        return reward, self.ending[0], self.ending[1]

    def ask(self, request: int) -> float:
        reward = call_host(self.handle, request)
        sound = math.isfinite(reward)
        if not self.ending[0]:  # nothing reads the observation that terminates an episode
            for j in range(len(self.low)):
                sound &= self.low[j] <= self.seen.observation[j] <= self.high[j]
        if not sound:
            call_host(self.handle, _COMPLAIN)
        return reward


class Adapter:
    """Seeds each episode by its number and keeps the actions since, so that `replay` can rebuild it."""

    def __init__(self, env: gym.Env[Any, Any], actions: Actions, seed: int) -> None:
        self.env, self.actions, self.seed = env, actions, seed
        self.episode = 0
        self.history = array("i")
        axes = spaces.axes_of(env.observation_space)
        largest = np.finfo(float).max
        low = constant([axis.low if axis.category else -largest for axis in axes])
        high = constant([axis.high if axis.category else largest for axis in axes])
        self.world = Hosted(percept(len(axes), len(actions)), host(self), np.zeros(2, bool), low, high)
        self._write = spaces.writer(env.observation_space, self.world.seen.observation)
        self._ended = self._masked = False
        self._choices = actions.choices if isinstance(actions.space, gym.spaces.Discrete) else None

    def __call__(self, request: int) -> Any:
        if request >= 0:
            self.history.append(request)
            action = self._choices[request] if self._choices else self.actions.fresh(request)
            observation, reward, terminated, truncated, info = self.env.step(action)
        elif request == _COMPLAIN:
            raise InputError(
                f"At step {len(self.history)} of an episode, the environment gave a reward or an observation "
                f"that is not finite or not in its space. The observation: {self.world.seen.observation}."
            )
        else:
            self.episode, self.history = -2 - request, array("i")
            observation, info = begin(self.env, derive(self.seed, self.episode))
            reward, terminated, truncated = 0.0, False, False
        if terminated or truncated or self._ended:
            self._ended = bool(terminated or truncated)
            self.world.ending[:] = bool(terminated), bool(truncated)
        try:
            self._write(observation)
        except (TypeError, ValueError, LookupError) as error:
            space = self.env.observation_space
            raise InputError(f"The environment gave {observation!r}, which is not in {space}.") from error
        if (info or self._masked) and not terminated:
            self._read_mask(info)
        if RATIO in info:
            self.world.seen.ratio[0] = info[RATIO]
        return reward if type(reward) is float else as_reward(reward)

    def _read_mask(self, info: dict[str, Any]) -> None:
        mask = mask_in(info)
        if mask is not None or self._masked:
            self.world.seen.mask[:] = self.actions.allowed(mask)
            self._masked = mask is not None

    def replay(self, episode: int, history: Sequence[int], observation: Floats) -> bool:
        """Play an episode's actions again. False if that does not lead to the same observation."""
        self(-2 - episode)
        for action in history:
            self(action)
            if self._ended:
                return False
        return np.array_equal(self.world.seen.observation, observation)
