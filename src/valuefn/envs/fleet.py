"""Lanes of a compiled twin, all stepped in one call."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from valuefn.compiled import arrays_of, part, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Arrays, Bools, Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.vector import Seen, Step
from valuefn.envs.world import Percept


@part
class _Sights(NamedTuple):
    observations: Floats
    masks: Bools

    def keep_sight(self, lane: int, seen: Percept) -> None:
        for j in range(len(seen.observation)):
            self.observations[lane, j] = seen.observation[j]
        for a in range(len(seen.mask)):
            self.masks[lane, a] = seen.mask[a]

    def show_sight(self, lane: int, seen: Percept) -> None:
        for j in range(len(seen.observation)):
            seen.observation[j] = self.observations[lane, j]
        for a in range(len(seen.mask)):
            seen.mask[a] = self.masks[lane, a]


@part
class _Fleet(NamedTuple):
    """A row of state for each lane. One twin serves them all, in turn."""

    states: Array
    chances: Array
    sights: _Sights
    episodes: Ints
    lengths: Ints
    choosing: Rng

    def enter_lane(self, lane: int, world: Any) -> None:
        for j in range(len(world.state)):
            world.state[j] = self.states[lane, j]
        world.rng.state[0] = self.chances[lane]
        self.sights.show_sight(lane, world.seen)

    def leave_lane(self, lane: int, world: Any) -> None:
        for j in range(len(world.state)):
            self.states[lane, j] = world.state[j]
        self.chances[lane] = world.rng.state[0]
        self.sights.keep_sight(lane, world.seen)


@stepping_kernel
def _advance(
    world: Any, policy: Any, fleet: _Fleet, limit: int, actions: Ints, reached: _Sights, results: Floats
) -> None:
    """Step each lane whose action is not negative, and then begin an episode in each that has none."""
    for lane in range(len(actions)):
        fleet.enter_lane(lane, world)
        if actions[lane] >= 0:
            action = actions[lane]
            if policy is not None:
                action = policy.choose(world.seen, world.seen.ratio, 0, fleet.choosing)
                verdict = policy.judge(world.seen, world.seen.ratio, 0, action)
                results[3, lane], results[4, lane] = verdict.ratio, verdict.interest
            reward, terminated, truncated = world.step(action)
            fleet.lengths[lane] += 1
            ended = terminated or truncated or fleet.lengths[lane] >= limit
            results[0, lane], results[1, lane], results[2, lane] = reward, terminated, ended
            if ended:
                fleet.lengths[lane] = -1
        reached.keep_sight(lane, world.seen)
        if fleet.lengths[lane] < 0:
            world.reset(fleet.episodes[lane] * len(actions) + lane)
            fleet.episodes[lane] += 1
            fleet.lengths[lane] = 0
        fleet.leave_lane(lane, world)


class TwinLanes:
    """Implements `Lanes`. A single lane plays the episodes that a linear learner with the same seed does.

    With a compiled `policy`, the lanes follow it, and the agent has one action: carry on.
    """

    def __init__(self, twin: Any, space: Space[Any], count: int, limit: int | None, policy: Any) -> None:
        self._twin, self._space, self._limit, self._policy = twin, space, limit or 2**62, policy
        self._fleet = _Fleet(
            np.zeros((count, len(twin.state)), twin.state.dtype),
            np.zeros(count, np.uint64),
            self._blank(count),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            make_rng(0),
        )
        self.seen = self._as_seen(self._fleet.sights)

    def start(self, seed: int) -> None:
        self._twin = self._twin._replace(seed=derive(seed, "episodes"))
        fleet = self._fleet
        fleet.episodes[:], fleet.lengths[:], fleet.choosing.state[:] = 0, -1, make_rng(seed, "actions").state
        self.step(fleet.lengths.copy())

    def step(self, actions: Ints) -> Step:
        reached, results = self._blank(len(actions)), np.zeros((5, len(actions)))
        results[3:] = 1
        _advance(self._twin, self._policy, self._fleet, self._limit, actions, reached, results)
        self.seen = self._as_seen(self._fleet.sights)
        (reward, _, _, ratio, interest), (terminated, ended) = results, results[1:3] > 0
        return Step(self._as_seen(reached), reward, terminated, ended, np.zeros_like(ended), ratio, interest)

    def save(self) -> Arrays:
        return {name: array.copy() for name, array in arrays_of(self._fleet, "fleet").items()}

    def restore(self, saved: Arrays, seed: int) -> Bools:
        self.start(seed)
        for name, array in arrays_of(self._fleet, "fleet").items():
            array[...] = saved[name]
        self.seen = self._as_seen(self._fleet.sights)
        return np.zeros(len(self.seen.allowed), dtype=bool)

    def close(self) -> None:
        """A twin holds nothing to release."""

    def _blank(self, count: int) -> _Sights:
        seen = self._twin.seen
        return _Sights(np.zeros((count, len(seen.observation))), np.ones((count, len(seen.mask)), bool))

    def _as_seen(self, sights: _Sights) -> Seen:
        count = len(sights.masks)
        observations = sights.observations.astype(self._space.dtype).reshape(count, *self._space.shape or ())
        return Seen(
            [observations], sights.masks.copy() if self._policy is None else np.ones((count, 1), bool)
        )
