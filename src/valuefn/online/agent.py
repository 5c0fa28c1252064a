"""The agent: memory, a function, a policy and a rule, joined step by step."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import part, scalars
from valuefn.core.arrays import Array, Floats
from valuefn.envs.world import StepResult, discount_of
from valuefn.features.masks import SeenMasks
from valuefn.features.memory import Recent
from valuefn.features.sparse import Sparse
from valuefn.online.policies import any_action
from valuefn.online.rule import AgentContext, Rule, Step
from valuefn.online.weights import Weights

_DIVERGED = 1e4
"""A value this many times larger than any true value could be means that the weights have diverged."""


def clock(largest: float = 0.0) -> Array:
    """An agent's counters and sums, under the names by which checkpoints store them.

    `largest` starts as the size of the starting values, and grows to what the rewards could add up to.
    `time` is the sum of the durations. `departure` is the previous step's discount, less γ. `starts` and
    `practised` count the episodes from exploring starts and their steps, which are in no other sum.
    """
    counts = ("steps", "episodes", "length", "total_length", "action", "starts", "practised")
    sums = ("earned", "total_return", "time", "departure", "largest", "ratio", "interest", "carry")
    flags = ("playing", "practising", "diverged")
    now = scalars(
        **dict.fromkeys(counts, np.int64), **dict.fromkeys(sums, float), **dict.fromkeys(flags, np.bool_)
    )
    now["largest"] = largest
    return now


@part
class Agent(NamedTuple):
    context: AgentContext
    memory: Recent
    rule: Rule
    w: Weights
    masks: SeenMasks
    gamma: float
    """For a unit of time."""
    q: Floats
    x: Sparse
    x_next: Sparse
    clock: Array

    def begin(self) -> None:
        """An episode starts in the state just seen. At an exploring start, its first action is random."""
        now, context = self.clock[0], self.context
        now["playing"], now["length"], now["earned"] = True, 0, 0.0
        self.memory.restart(context.seen.observation)
        chosen = self.decide()
        self.take(any_action(context.seen, context.rng) if now["practising"] else chosen, self.x)

    def decide(self) -> int:
        """Value the present state's actions, and pick one."""
        context = self.context
        context.function.encode(self.memory.state)
        context.function.q_values(self.w, self.q)
        self.masks.note(context.seen.observation, context.seen.mask)
        return context.policy.choose(context.seen, self.q, self.clock[0]["steps"], context.rng)

    def take(self, action: int, x: Sparse) -> float:
        """Commit to an action in the present state and put its features in `x`. Gives the state's value."""
        context, now = self.context, self.clock[0]
        backup = context.policy.backup(context.seen, self.q, now["steps"], action)
        now["action"], now["ratio"] = action, backup.ratio
        now["interest"], now["carry"] = backup.interest, backup.carry
        now["diverged"] |= not abs(backup.bootstrap) <= _DIVERGED * now["largest"]
        context.function.select(action, x)
        return backup.bootstrap

    def advance(self, result: StepResult, gamma: float, next_action: int) -> None:
        """The action led to the state just seen. A negative `next_action` leaves the choice to the policy.

        `gamma` is the agent's own, unless this step has another.
        """
        now, seen = self.clock[0], self.context.seen
        time, ratio = now["steps"], now["ratio"] * seen.ratio[0]
        interest, carry = now["interest"], now["carry"]
        self.tally(result)
        horizon = min(1 / (1 - max(gamma, self.gamma)) / min(result.duration, 1.0), now["steps"])
        now["largest"] = max(now["largest"], abs(result.reward) * horizon)
        bootstrap = 0.0
        if result.terminated:
            self.x_next.clear()
        else:
            self.memory.remember(seen.observation, now["action"], result.reward)
            chosen = self.decide()
            bootstrap = self.take(chosen if next_action < 0 else next_action, self.x_next)
        discount, previous = discount_of(result, gamma), self.gamma + now["departure"]
        now["departure"] = 0.0 if result.terminated else discount - self.gamma
        facts = ratio, interest, carry, time, previous, result.duration
        self.rule.update(self.w, Step(self.x, result.reward, discount, self.x_next, bootstrap, *facts))
        self.x.assign(self.x_next)
        if result.terminated or result.truncated:
            self.end()

    def tally(self, result: StepResult) -> None:
        now = self.clock[0]
        now["steps"] += 1
        now["length"] += 1
        if now["practising"]:
            now["practised"] += 1
        else:
            now["earned"] += result.reward
            now["time"] += result.duration

    def end(self) -> None:
        now = self.clock[0]
        self.rule.conclude(self.w)
        now["playing"] = False
        if now["practising"]:
            now["starts"] += 1
        else:
            now["episodes"] += 1
            now["total_return"] += now["earned"]
            now["total_length"] += now["length"]
