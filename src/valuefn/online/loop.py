"""The loops that drive an agent through a world."""

from typing import Any, NamedTuple

from valuefn.compiled import copy_into, inline, part, stepping_kernel
from valuefn.envs.snapshots import PRACTICE_STEPS, Snapshots
from valuefn.envs.world import Observation, StepResult, TimeLimit, Twin, World
from valuefn.online.agent import Agent


class Practice(NamedTuple):
    """Exploring starts, and the share of the steps that are played from them."""

    starts: Snapshots
    share: float


@stepping_kernel
def play(
    world: World, agent: Agent, limit: TimeLimit, practice: Practice | None, steps: int, episodes: int
) -> None:
    """Go on until the agent's clock reaches either total."""
    now = agent.clock[0]
    while now["steps"] < steps and now["episodes"] < episodes and not now["diverged"]:
        if not now["playing"]:
            world.reset(now["episodes"] + now["starts"])
            length = _explore(practice, world, agent)
            agent.begin()
            now["length"] = length
        step = limit.applied(world.step(now["action"]), now["length"] + 1)
        if now["practising"] and (now["practised"] + 1) % PRACTICE_STEPS == 0:
            step = StepResult(step.reward, step.duration, step.sign, step.terminated, True)
        agent.advance(step, agent.gamma, -1)


@inline
def _explore(practice: Practice | None, twin: Any, agent: Agent) -> int:
    """Move to an exploring start, if one is due. Returns how long its episode has been."""
    if practice is None:
        return 0
    now = agent.clock[0]
    now["practising"] = now["practised"] < practice.share * now["steps"]
    return practice.starts.place_any(twin) if now["practising"] else 0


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

    def step(self, action: int) -> StepResult:
        copy_into(self.spare.state, self.world.state)
        copy_into(self.spare.seen.observation, self.seen.observation)
        copy_into(self.spare.seen.mask, self.seen.mask)
        return self.world.step(action)
