"""Several copies of an environment, stepped together. Each copy is a *lane*."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Env

from valuefn.core import seeds
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.envs.protocol import as_reward, mask_in
from valuefn.envs.scoring import Scoring
from valuefn.envs.world import RATIO
from valuefn.errors import InputError
from valuefn.features.actions import Actions
from valuefn.features.spaces import leaves, pick

IDLE = -1
"""The action of a lane whose results are no longer wanted."""


class Seen(NamedTuple):
    """One observation a lane."""

    parts: list[Array]
    """One array for each leaf of the observation space, with a row a lane."""
    allowed: Bools


class Step(NamedTuple):
    """What one action a lane led to."""

    reached: Seen
    """Where an episode was cut, its last observation and not the next one's first. After termination, any."""
    reward: Floats
    terminated: Bools
    ended: Bools
    """Terminated or cut short."""
    lost_life: Bools
    ratio: Floats | float = 1.0
    """Where the lanes choose their own actions, the importance ratio of each."""
    interest: Floats | float = 1.0


class Lanes(Protocol):
    """A lane whose episode ends begins its next one at once."""

    seen: Seen
    """What each lane must act on next. The arrays are new after each call."""

    def start(self, seed: int) -> None:
        """Begin every lane's first episode."""

    def step(self, actions: Ints) -> Step: ...

    def save(self) -> Arrays:
        """Where the lanes stand."""

    def restore(self, saved: Arrays, seed: int) -> Bools:
        """Go back to where `save` was called. Returns the lanes that could not, and have begun anew."""

    def close(self) -> None: ...


class GymLanes:
    """Gymnasium environments. Each episode has its own seed, so replaying its actions restores it."""

    def __init__(
        self, envs: Sequence[Env[Any, Any]], actions: Actions, release: Callable[[Env[Any, Any]], None]
    ) -> None:
        self._envs, self._actions, self._release = envs, actions, release
        self._leaves = list(leaves(envs[0].observation_space))
        self._episodes = np.zeros(len(envs), dtype=np.int64)
        self._taken: list[list[int]] = [[] for _ in envs]
        self.seen = Seen(
            [np.zeros((len(envs), *(leaf.shape or ())), leaf.dtype) for _, leaf in self._leaves],
            np.ones((len(envs), len(actions)), dtype=bool),
        )

    def start(self, seed: int) -> None:
        self._seed, self.seen = seed, _copy(self.seen)
        self._episodes[:] = 0
        for lane in range(len(self._envs)):
            self._reset(lane)

    def step(self, actions: Ints) -> Step:
        reached = self.seen = _copy(self.seen)
        reward, ratio = np.zeros((2, len(actions)))
        terminated, ended, lost_life = np.zeros((3, len(actions)), dtype=bool)
        for lane, action in enumerate(actions.tolist()):
            if action != IDLE:
                reward[lane], terminated[lane], ended[lane], ratio[lane] = self._step(lane, action)
        if ended.any():
            self.seen = _copy(reached)
            self._episodes += ended
            for lane in np.flatnonzero(ended).tolist():
                self._reset(lane)
        return Step(reached, reward, terminated, ended, lost_life, ratio)

    def save(self) -> Arrays:
        return {
            "episodes": self._episodes.copy(),
            **{f"taken{lane}": np.array(taken, dtype=np.int32) for lane, taken in enumerate(self._taken)},
            **{f"seen{i}": part for i, part in enumerate(self.seen.parts)},
        }

    def restore(self, saved: Arrays, seed: int) -> Bools:
        self._seed, self.seen = seed, _copy(self.seen)
        self._episodes[:] = saved["episodes"]
        lost = np.zeros(len(self._envs), dtype=bool)
        for lane in range(len(self._envs)):
            self._reset(lane)
            ended = any(self._step(lane, action)[2] for action in saved[f"taken{lane}"].tolist())
            same = (
                np.array_equal(now[lane], saved[f"seen{i}"][lane]) for i, now in enumerate(self.seen.parts)
            )
            if ended or not all(same):
                lost[lane] = True
                self._episodes[lane] += 1
                self._reset(lane)
        return lost

    def close(self) -> None:
        for env in self._envs:
            self._release(env)

    def _reset(self, lane: int) -> None:
        seed = (
            seeds.derive(self._seed, "episode", lane, int(self._episodes[lane])) % 2**32
        )  # some take no more
        self._taken[lane] = []
        self._see(lane, *self._envs[lane].reset(seed=seed))

    def _step(self, lane: int, action: int) -> tuple[float, bool, bool, float]:
        observation, reward, terminated, truncated, info = self._envs[lane].step(self._actions.fresh(action))
        self._taken[lane].append(action)
        if not terminated:  # nothing reads the observation that terminates an episode
            self._see(lane, observation, info)
        return as_reward(reward), terminated, terminated or truncated, info.get(RATIO, 1.0)

    def _see(self, lane: int, observation: Any, info: dict[str, Any]) -> None:
        try:
            for (key, _), part in zip(self._leaves, self.seen.parts, strict=True):
                part[lane] = pick(observation, key)
        except (TypeError, ValueError, LookupError) as error:
            space = self._envs[lane].observation_space
            raise InputError(
                f"The environment gave an observation outside its space, {space}: {error}."
            ) from error
        mask = mask_in(info)
        self.seen.allowed[lane] = True if mask is None else self._actions.allowed(mask)


def _copy(seen: Seen) -> Seen:
    return Seen([part.copy() for part in seen.parts], seen.allowed.copy())


def play(
    lanes: Lanes, policy: Callable[[Seen, bool], Ints], seed: int, episodes: int, scoring: Scoring
) -> float:
    """A policy's score over at least this many episodes, an equal number in each lane.

    The policy is told when episodes begin.
    """
    width = len(lanes.seen.allowed)
    returns = np.zeros((-(-episodes // width), width))
    for number, total in enumerate(returns):
        lanes.start(seeds.derive(seed, number))
        playing = np.ones(width, dtype=bool)
        for time in range(scoring.limit):
            step = lanes.step(np.where(playing, policy(lanes.seen, time == 0), IDLE))
            total += scoring.gamma**time * playing * step.reward
            playing &= ~step.ended
            if not playing.any():
                break
    return float(returns.mean())
