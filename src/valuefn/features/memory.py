"""An agent's state that holds more than the last observation."""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PlainValidator

from valuefn.compiled import constant, copy_into, kernel, part
from valuefn.core.arrays import Floats, Ints
from valuefn.core.settings import Settings, Several, parse_pairs
from valuefn.features.inputs import Axes, Axis

Depth = Annotated[int, Field(ge=0, le=1000)]


@part
class Recent(NamedTuple):
    """`state` holds observations, actions and rewards, each newest first, and then the moving averages.

    An average covers the observation, and the action and reward too if any of those are kept.
    """

    state: Floats
    observations: int
    actions: int
    rewards: int
    decays: Floats
    no_action: int

    def restart(self, observation: Floats) -> None:
        self.push(observation, self.no_action, 0.0, True)

    def remember(self, observation: Floats, action: int, reward: float) -> None:
        self.push(observation, action, reward, False)

    def push(self, observation: Floats, action: int, reward: float, fresh: bool) -> None:
        size = len(observation)
        if len(self.state) == size:
            copy_into(self.state, observation)
            return
        acts = size * self.observations
        pays = acts + self.actions
        for j in range(size):
            self.shift(j, size, self.observations, observation[j], fresh)
        self.shift(acts, 1, self.actions, float(action), fresh)
        self.shift(pays, 1, self.rewards, reward, fresh)
        at = pays + self.rewards
        for i in range(len(self.decays)):
            decay = 0.0 if fresh else self.decays[i]
            for j in range(size + (self.actions > 0) + (self.rewards > 0)):
                newest = self.state[j if j < size else acts if j == size else pays]
                self.state[at] = decay * self.state[at] + (1 - decay) * newest
                at += 1

    def shift(self, first: int, gap: int, depth: int, value: float, fresh: bool) -> None:
        """Move a queue along. At the start of an episode, the first value fills it."""
        for k in range(depth - 1, -1, -1):
            self.state[first + k * gap] = value if fresh or k == 0 else self.state[first + (k - 1) * gap]


@kernel
def agent_states(memory: Recent, observations: Floats, actions: Ints, rewards: Floats) -> Floats:
    """The agent's state after each observation. A negative action begins an episode."""
    states = np.empty((len(observations), len(memory.state)))
    for t in range(len(observations)):
        if actions[t] < 0:
            memory.restart(observations[t])
        else:
            memory.remember(observations[t], actions[t], rewards[t])
        copy_into(states[t], memory.state)
    return states


class Memory(Settings):
    """The last `stack` observations, so many `actions` and `rewards`, and `averages` with these decays."""

    stack: Annotated[Depth, Field(ge=1)] = 1
    actions: Depth = 0
    rewards: Depth = 0
    averages: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Several] = ()

    def axes(self, observed: Axes, action_count: int) -> Axes:
        """The axes of the agent's state. Before an episode's first action, the action is `action_count`."""
        action, reward = Axis.discrete("action", action_count + 1), Axis("reward", -np.inf, np.inf)
        lagged = [(axis, k) for k in range(self.stack) for axis in observed]
        lagged += [(action, k + 1) for k in range(self.actions)]
        lagged += [(reward, k + 1) for k in range(self.rewards)]
        axes = [replace(axis, name=f"{axis.name}, {k} back") if k else axis for axis, k in lagged]
        averaged = observed + (action,) * bool(self.actions) + (reward,) * bool(self.rewards)
        axes += [Axis(f"{a.name}, average {d:g}", a.low, a.high) for d in self.averages for a in averaged]
        return tuple(axes)

    def build(self, observed: Axes, action_count: int) -> Recent:
        state, decays = np.zeros(len(self.axes(observed, action_count))), constant(self.averages, float)
        return Recent(state, self.stack, self.actions, self.rewards, decays, action_count)


def as_memory(given: Any) -> Memory:
    """Read `stack=4,actions=1`, or the JSON form."""
    if isinstance(given, str):
        given = parse_pairs(given.split(","))
    if not isinstance(given, Memory | dict):
        raise ValueError("it should look like stack=4,actions=1")
    return given if isinstance(given, Memory) else Memory(**given)


AnyMemory = Annotated[Memory, PlainValidator(as_memory)]
