"""What random play shows of an environment. It is the same for every seed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.compiled import copy_into, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.compiled_vector import TRUNCATED, results_of, write_result
from valuefn.envs.source import LONGEST_EPISODE
from valuefn.envs.world import StepResult, World
from valuefn.features.memory import Memory, agent_states
from valuefn.features.spaces import axes_of
from valuefn.online.experience import Experience
from valuefn.online.policies import any_action

STEPS = 5000
_LONGEST = 1000
"""Where an episode with no time limit is cut."""
LONG = 100
"""The horizon of the default discount. Longer episodes are, for the most part, like a task with no end."""
_Played = tuple[Floats, Ints, Bools, Floats]


@stepping_kernel
def _explore(
    world: World, rng: Rng, limit: int, observations: Floats, actions: Ints, first: Bools, results: Floats
) -> None:
    """Two episodes in three repeat each action, 4 or 16 times on average, which reaches further states."""
    episode = length = action = 0
    over = True
    for t in range(len(actions)):
        if not over:
            if length == 0 or not world.seen.mask[action] or rng.below(4 ** (episode % 3)) == 0:
                action = any_action(world.seen, rng)
            step = world.step(action)
            write_result(results, t, step)
            actions[t], length = action, length + 1
            over = step.terminated or step.truncated or length >= limit
        if over:
            world.reset(episode)
            episode, length, over, first[t] = episode + 1, 0, False, True
        copy_into(observations[t], world.seen.observation)


def _played(experience: Experience, count: int, limit: int) -> _Played:
    stage = experience.open(derive(0, "explore"), learning=False)
    seen = np.zeros((count, len(stage.world.seen.observation)))
    played = seen, np.zeros(count, np.int64), np.zeros(count, bool), np.zeros((TRUNCATED + 1, count))
    try:
        _explore(stage.world, make_rng(0, "explore"), limit, *played)
    finally:
        experience.release(stage)
    return played


@dataclass(frozen=True)
class Probe:
    """Observations, each with the step before it. One that is `first` begins an episode, after that step."""

    observations: Floats
    actions: Ints
    first: Bools
    steps: StepResult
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
        observations, actions, first, results = known
        return cls(
            observations[:count], actions[:count], first[:count], results_of(results[:, :count]), experience
        )

    def states(self, memory: Memory) -> Floats:
        """Those of an agent with this memory."""
        if memory == Memory():
            return self.observations
        recent = memory.build(axes_of(self.experience.source.observation_space), len(self.experience.actions))
        actions = np.where(self.first, -1, self.actions)
        return agent_states(recent, self.observations, actions, self.steps.reward.copy())

    @property
    def rewards(self) -> Floats:
        return self.steps.reward[1:]

    @property
    def duration(self) -> float:
        """Of a typical step."""
        return float(f"{self.steps.duration[1:].mean():.2g}") or 1.0

    @property
    def continuing(self) -> bool:
        """Whether rewards vary, and go on for long. Equal rewards may be the wait for a far goal."""
        lasting = self.length is None or (self.length >= LONG and np.mean(self.rewards != 0) > 0.5)
        return bool(lasting and (self.rewards != self.rewards[0]).any())

    @property
    def ends(self) -> bool:
        """Whether the environment ended any episode itself."""
        return bool(self.steps.ended.any())

    @cached_property
    def late_end(self) -> int:
        """The length of an episode that ends after these were cut, as a day of 1,440 minutes does, or 0."""
        experience, count = self.experience, self.experience.affordable(LONGEST_EPISODE)
        if self.ends or experience.source.limit or count <= _LONGEST:
            return 0
        return int(results_of(_played(experience, count, count)[-1]).ended.argmax())

    @property
    def length(self) -> float | None:
        """The steps from one termination to the next, if there is any."""
        return len(self.first) / endings if (endings := self.steps.terminated.sum()) else None
