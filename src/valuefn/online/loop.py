"""The loops that drive an agent through a world."""

from typing import NamedTuple

from valuefn.compiled import copy_into, part, stepping_kernel
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Floats
from valuefn.envs.world import Observation, Twin, World
from valuefn.features.memory import Recent
from valuefn.online.agent import Agent
from valuefn.online.policies import any_action

NEVER = 2**62


@stepping_kernel
def play(world: World, agent: Agent, limit: int, steps: int, episodes: int) -> None:
    """Go on until the agent's clock reaches either total. Episodes are cut after `limit` steps."""
    now = agent.clock[0]
    while now["steps"] < steps and now["episodes"] < episodes and not now["diverged"]:
        if not now["playing"]:
            world.reset(now["episodes"])
            agent.begin()
        reward, terminated, truncated = world.step(now["action"])
        agent.advance(reward, terminated, truncated or now["length"] + 1 >= limit, -1)


@stepping_kernel
def cut(agent: Agent) -> None:
    """End the episode under way. It still bootstraps from its last state."""
    agent.end()


@stepping_kernel
def explore(world: World, memory: Recent, rng: Rng, limit: int, states: Floats) -> tuple[int, int]:
    """Fill `states` from random play, and count the episodes begun and those that terminated.

    Two episodes in three repeat each action, 4 or 16 times on average, which reaches further states.
    """
    episode = length = action = endings = 0
    over = True
    for t in range(len(states)):
        if not over:
            if length == 0 or not world.seen.mask[action] or rng.below(4 ** (episode % 3)) == 0:
                action = any_action(world.seen, rng)
            reward, terminated, truncated = world.step(action)
            length, endings = length + 1, endings + terminated
            over = terminated or truncated or length >= limit
            memory.remember(world.seen.observation, action, reward)
        if over:
            world.reset(episode)
            memory.restart(world.seen.observation)
            episode, length, over = episode + 1, 0, False
        copy_into(states[t], memory.state)
    return episode, endings


@part
class Rewinding(NamedTuple):
    """A twin that, before each step, puts a spare twin into the same state."""

    seen: Observation
    world: Twin
    spare: Twin

    def reset(self, episode: int) -> None:
        self.world.reset(episode)

    def step(self, action: int) -> tuple[float, bool, bool]:
        copy_into(self.spare.state, self.world.state)
        copy_into(self.spare.seen.observation, self.seen.observation)
        copy_into(self.spare.seen.mask, self.seen.mask)
        return self.world.step(action)
