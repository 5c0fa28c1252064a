"""What random play shows of an environment. It is the same for every seed."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.compiled import copy_into, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Floats
from valuefn.core.seeds import derive
from valuefn.envs.source import LONGEST_EPISODE
from valuefn.envs.world import World
from valuefn.features.memory import Memory, agent_states
from valuefn.features.spaces import axes_of
from valuefn.online.experience import Experience
from valuefn.online.policies import any_action

STEPS = 5000
_LONGEST = 1000
"""Where an episode with no time limit is cut."""
_LONG = 100
"""The horizon of the default discount. Longer episodes are, for the most part, like a task with no end."""
_FLAGS = [(name, bool) for name in ("terminated", "truncated", "first")]
_STEP = np.dtype([("action", np.int64), ("reward", float), *_FLAGS], align=True)


@stepping_kernel
def _explore(world: World, rng: Rng, limit: int, observations: Floats, steps: Array) -> None:
    """Two episodes in three repeat each action, 4 or 16 times on average, which reaches further states."""
    episode = length = action = 0
    over = True
    for t in range(len(steps)):
        step = steps[t]
        if not over:
            if length == 0 or not world.seen.mask[action] or rng.below(4 ** (episode % 3)) == 0:
                action = any_action(world.seen, rng)
            step["reward"], step["terminated"], step["truncated"] = world.step(action)
            step["action"], length = action, length + 1
            over = step["terminated"] or step["truncated"] or length >= limit
        if over:
            world.reset(episode)
            episode, length, over, step["first"] = episode + 1, 0, False, True
        copy_into(observations[t], world.seen.observation)


def _played(experience: Experience, count: int, limit: int) -> tuple[Floats, Array, float]:
    stage = experience.open(derive(0, "explore"))
    seen, steps = np.zeros((count, len(stage.world.seen.observation))), np.zeros(count, _STEP)
    try:
        # A first step may compile, so one is taken untimed and thrown away.
        _explore(stage.world, make_rng(0), limit, seen[:2].copy(), steps[:2].copy())
        began = time.perf_counter()
        _explore(stage.world, make_rng(0, "explore"), limit, seen, steps)
        return seen, steps, (time.perf_counter() - began) / count
    finally:
        experience.release(stage)


@dataclass(frozen=True)
class Probe:
    """Observations, each with the step before it. One that is `first` begins an episode, after that step."""

    observations: Floats
    steps: Array
    seconds: float
    """The mean time of a step."""
    experience: Experience

    @classmethod
    def of(cls, experience: Experience, count: int = STEPS) -> Self:
        """Random play of `count` steps, or of as many as the run can afford.

        The source keeps the longest so far, and a shorter one is cut from it. A longer one is played from the
        start, so a probe does not depend on those before it.
        """
        source, count = experience.source, experience.affordable(count)
        key = experience.twin, experience.actions.candidates
        known = None if experience.in_python else source.probes.get(key)
        if not known or len(known[1]) < count:
            known = _played(experience, count, source.limit or _LONGEST)
            source.probes |= {} if experience.in_python else {key: known}
        return cls(known[0][:count], known[1][:count], known[2], experience)

    def states(self, memory: Memory) -> Floats:
        """Those of an agent with this memory."""
        if memory == Memory():
            return self.observations
        recent = memory.build(axes_of(self.experience.source.observation_space), len(self.experience.actions))
        actions = np.where(self.steps["first"], -1, self.steps["action"])
        return agent_states(recent, self.observations, actions, self.steps["reward"].copy())

    @property
    def rewards(self) -> Floats:
        return self.steps["reward"][1:]

    @property
    def continuing(self) -> bool:
        """Whether rewards vary, and go on for long. Equal rewards may be the wait for a far goal."""
        lasting = self.length is None or (self.length >= _LONG and np.mean(self.rewards != 0) > 0.5)
        return bool(lasting and (self.rewards != self.rewards[0]).any())

    @property
    def ends(self) -> bool:
        """Whether the environment ended any episode itself."""
        return bool((self.steps["terminated"] | self.steps["truncated"]).any())

    @cached_property
    def late_end(self) -> int:
        """The length of an episode that ends after these were cut, as a day of 1,440 minutes does, or 0."""
        experience, count = self.experience, self.experience.affordable(LONGEST_EPISODE)
        if self.ends or experience.source.limit or count <= _LONGEST:
            return 0
        steps = _played(experience, count, count)[1]
        return int(np.argmax(steps["terminated"] | steps["truncated"]))

    @property
    def length(self) -> float | None:
        """The steps from one termination to the next, if there is any."""
        return len(self.steps) / endings if (endings := self.steps["terminated"].sum()) else None
