"""What random play shows of an environment. It is the same for every seed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from valuefn.compiled import copy_into, stepping_kernel
from valuefn.compiled.rng import Rng, make_rng
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.seeds import derive
from valuefn.envs.world import World
from valuefn.features.memory import Memory, Recent
from valuefn.features.spaces import axes_of
from valuefn.online.experience import Experience
from valuefn.online.policies import any_action

_LONGEST = 1000
"""Where an episode with no time limit is cut."""
_STEP = np.dtype([("action", np.int64), ("reward", float), ("terminated", bool), ("first", bool)], align=True)


@stepping_kernel
def _explore(world: World, memory: Recent, rng: Rng, limit: int, states: Floats, steps: Array) -> None:
    """Two episodes in three repeat each action, 4 or 16 times on average, which reaches further states."""
    episode = length = action = 0
    over = True
    for t in range(len(states)):
        if not over:
            if length == 0 or not world.seen.mask[action] or rng.below(4 ** (episode % 3)) == 0:
                action = any_action(world.seen, rng)
            reward, terminated, truncated = world.step(action)
            steps[t]["action"], steps[t]["reward"], steps[t]["terminated"] = action, reward, terminated
            length += 1
            over = terminated or truncated or length >= limit
            memory.remember(world.seen.observation, action, reward)
        if over:
            world.reset(episode)
            memory.restart(world.seen.observation)
            episode, length, over, steps[t]["first"] = episode + 1, 0, False, True
        copy_into(states[t], memory.state)


@dataclass(frozen=True)
class Probe:
    """The agent's states, each with the step that came before it. One that is `first` begins an episode."""

    states: Floats
    action: Ints
    reward: Floats
    terminated: Bools
    first: Bools

    @classmethod
    def of(cls, experience: Experience, count: int, memory: Memory | None = None) -> Self:
        source, stage = experience.source, experience.open(derive(0, "explore"))
        recent = (memory or Memory()).build(axes_of(source.observation_space), len(experience.actions))
        states, steps = np.zeros((count, len(recent.state))), np.zeros(count, _STEP)
        try:
            _explore(stage.world, recent, make_rng(0, "explore"), source.limit or _LONGEST, states, steps)
        finally:
            experience.release(stage)
        return cls(states, *(steps[name] for name in _STEP.names or ()))

    @property
    def continuing(self) -> bool:
        """Whether nothing terminates and the rewards vary. Equal rewards may be the wait for a far goal."""
        return not self.terminated.any() and np.ptp(self.reward[1:], axis=0) > 0

    @property
    def length(self) -> float | None:
        """The steps from one termination to the next, if there is any."""
        return len(self.first) / self.terminated.sum() if self.terminated.any() else None
