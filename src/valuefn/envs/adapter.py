"""A Python environment as a `World`, which compiled code steps through a callback."""

import math
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from valuefn.compiled import call_host, constant, host, part
from valuefn.core.arrays import Bools, Floats
from valuefn.core.seeds import derive
from valuefn.envs.seeded import Buffers, SeededEnv
from valuefn.envs.world import Observation, StepResult, blank_observation
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions

_COMPLAIN = -1
"""A call to an `Adapter` carries this, an action's position, or an episode's number counted down from −2."""


@part
class Hosted(NamedTuple):
    """The compiled side of an `Adapter`. `low` and `high` bound the discrete inputs."""

    seen: Observation
    handle: int
    ending: Bools
    duration: Floats
    low: Floats
    high: Floats

    def reset(self, episode: int) -> None:
        self.ask(-2 - episode)

    def step(self, action: int) -> StepResult:
        reward = self.ask(action)
        return StepResult(reward, self.duration[0], 1.0, self.ending[0], self.ending[1])

    def ask(self, request: int) -> float:
        reward = call_host(self.handle, request)
        sound = math.isfinite(reward)
        if not self.ending[0]:  # nothing reads the observation that terminates an episode
            for j in range(len(self.low)):
                sound &= self.low[j] <= self.seen.observation[j] <= self.high[j]
        if not sound:
            call_host(self.handle, _COMPLAIN)
        return reward


class Adapter(SeededEnv):
    """Serves the requests of its compiled `world`."""

    def __init__(self, env: gym.Env[Any, Any], actions: Actions, seed: int) -> None:
        low, high, _ = map(constant, spaces.sound_range(env.observation_space))
        seen = vector, mask, ratio = blank_observation(len(low), len(actions))
        self.world = Hosted(seen, host(self), np.zeros(2, bool), np.ones(1), low, high)
        out = Buffers(spaces.writer(env.observation_space, vector), [vector], mask, ratio)
        super().__init__(env, actions, partial(derive, seed), out)

    def __call__(self, request: int) -> float:
        if request >= 0:
            reward, terminated, truncated = self.step(request)
            if terminated or truncated:
                self.world.ending[:] = bool(terminated), bool(truncated)
            if self.named:
                self.world.duration[0] = self.duration
            return reward
        if request == _COMPLAIN:
            raise InputError(
                f"At step {len(self.history)} of an episode, the environment gave a reward or an observation "
                f"that is not finite or not in its space. The observation: {self.world.seen.observation}."
            )
        self.reset(-2 - request)
        return 0.0

    def reset(self, episode: int) -> None:
        self.world.ending[:] = False
        super().reset(episode)
