"""Vector environments: several copies of an environment, stepped together. Arrays have one row a copy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Env, Space

from valuefn.core import seeds
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.envs.seeded import Buffers, SeededEnv
from valuefn.envs.world import StepResult
from valuefn.features.actions import Actions
from valuefn.features.spaces import leaves, pick


class Observations(NamedTuple):
    """One array for each leaf of the observation space, and the action masks."""

    leaves: list[Array]
    allowed: Bools

    @classmethod
    def blank(cls, space: Space[Any], count: int, actions: int) -> "Observations":
        """Zeros for so many copies, with every action allowed."""
        zeros = [np.zeros((count, *(leaf.shape or ())), leaf.dtype) for _, leaf in leaves(space)]
        return cls(zeros, np.ones((count, actions), bool))

    def copy(self) -> "Observations":
        return Observations([leaf.copy() for leaf in self.leaves], self.allowed.copy())


class Outcome(NamedTuple):
    """What one action in each copy led to."""

    reached: Observations
    """After truncation, the episode's last observation, not the next one's first. After termination, any."""
    result: StepResult
    lost_life: Bools | bool = False
    ratio: Floats | float = 1.0
    """Where the copies choose their own actions, the importance ratio of each."""
    interest: Floats | float = 1.0
    void: Bools | bool = False
    """Whether the step only began an episode, and is no transition. It counts as truncated."""
    practice: Bools | bool = False
    """Whether its episode began at an exploring start."""


def plain_steps(reward: Floats, terminated: Bools, truncated: Bools) -> StepResult:
    """Steps of one player that each take one unit of time."""
    return StepResult(reward, np.ones(len(reward)), np.ones(len(reward)), terminated, truncated)


def first_of(steps: StepResult) -> tuple[float, bool, bool]:
    """The first copy's reward, `terminated` and `truncated`, as a single environment gives them."""
    terminated = bool(steps.terminated[0])
    return float(steps.reward[0]), terminated, bool(steps.truncated[0]) and not terminated


class VectorEnv(Protocol):
    """A copy whose episode ends begins its next one in the same step."""

    @property
    def current(self) -> Observations:
        """What each copy must act on next. The arrays are new after each call."""

    def start(self, seed: int) -> None:
        """Begin every copy's first episode."""

    def step(self, actions: Ints) -> Outcome: ...

    def save(self) -> Bundle: ...

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        """Go back to where `save` was called, in at `most` so many steps of each copy.

        Returns the copies that could not, and have begun anew.
        """

    def close(self) -> None: ...


class GymVectorEnv:
    """A `VectorEnv` of Gymnasium environments, stepped in turn."""

    def __init__(
        self, envs: Sequence[Env[Any, Any]], actions: Actions, release: Callable[[Env[Any, Any]], None]
    ) -> None:
        space = envs[0].observation_space
        self._keys = [key for key, _ in leaves(space)]
        self.current = self._latest = Observations.blank(space, len(envs), len(actions))
        self._ratio, self._release, self._seed = np.ones(len(envs)), release, 0
        self._envs = [self._seeded(k, env, actions) for k, env in enumerate(envs)]

    def _seeded(self, k: int, env: Env[Any, Any], actions: Actions) -> SeededEnv:
        rows = [leaf[k, ...] for leaf in self._latest.leaves]

        def write(observation: Any) -> None:
            for key, row in zip(self._keys, rows, strict=True):
                row[...] = pick(observation, key)

        out = Buffers(write, rows, self._latest.allowed[k], self._ratio[k:])
        return SeededEnv(env, actions, lambda n: seeds.derive(self._seed, "episode", k, n) % 2**32, out)

    def start(self, seed: int) -> None:
        self._seed = seed
        for env in self._envs:
            env.reset(0)
        self.current = self._latest.copy()

    def step(self, actions: Ints) -> Outcome:
        result = plain_steps(np.zeros(len(actions)), *np.zeros((2, len(actions)), bool))
        reward, duration, _, terminated, truncated = result
        for k, (env, action) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            reward[k], terminated[k], truncated[k] = env.step(action)
            if env.named:
                duration[k] = env.duration
        reached = self.current = self._latest.copy()
        if (ended := result.ended).any():
            self._next_episodes(ended)
        return Outcome(reached, result, ratio=self._ratio.copy())

    def save(self) -> Bundle:
        histories = {f"actions{k}": np.array(env.history, np.int32) for k, env in enumerate(self._envs)}
        observation = {f"observation{i}": leaf for i, leaf in enumerate(self.current.leaves)}
        episodes = np.array([env.episode for env in self._envs])
        return Bundle({}, {"episodes": episodes} | histories | observation)

    def restore(self, saved: Bundle, seed: int, most: int) -> Bools:
        self._seed, arrays, lost = seed, saved.arrays, np.zeros(len(self._envs), bool)
        for k, env in enumerate(self._envs):
            observation = (arrays[f"observation{i}"][k] for i in range(len(self._keys)))
            env.episode, history = int(arrays["episodes"][k]), arrays[f"actions{k}"].tolist()
            lost[k] = len(history) > most or not env.replay(env.episode, history, *observation)
        self._next_episodes(lost)
        return lost

    def close(self) -> None:
        for env in self._envs:
            self._release(env.env)

    def _next_episodes(self, which: Bools) -> None:
        for k in np.flatnonzero(which).tolist():
            self._envs[k].reset(self._envs[k].episode + 1)
        self.current = self._latest.copy()
