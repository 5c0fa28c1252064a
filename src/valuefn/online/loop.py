"""The loops that drive an agent through a world."""

from typing import NamedTuple

from valuefn.compiled import copy_into, part, stepping_kernel
from valuefn.envs.world import Observation, Twin, World
from valuefn.online.agent import Agent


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
