"""The agent: memory, a function, a policy and a rule, joined step by step."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import part, scalars
from valuefn.core.arrays import Array, Floats
from valuefn.features.masks import SeenMasks
from valuefn.features.memory import Recent
from valuefn.features.sparse import Sparse
from valuefn.online.policies import any_action, best_action
from valuefn.online.rule import AgentContext, Rule, Step
from valuefn.online.weights import Weights

_DIVERGED = 1e4
"""A value this many times larger than any true value could be means that the weights have diverged."""


def clock(largest: float = 0.0) -> Array:
    """An agent's counters and sums, under the names by which checkpoints store them.

    `largest` starts as the size of the starting values, and grows to what the rewards could add up to.
    """
    counts = dict.fromkeys(("steps", "episodes", "length", "total_length", "action"), np.int64)
    sums = dict.fromkeys(("earned", "total_return", "weight", "largest", "ratio", "interest", "carry"), float)
    now = scalars(**counts, **sums, playing=np.bool_, diverged=np.bool_)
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
    learning: bool
    """If false, it only plays greedily, and its returns are discounted by `gamma`."""
    noise: float
    """How often it then takes a random action all the same."""
    q: Floats
    x: Sparse
    x_next: Sparse
    clock: Array

    def begin(self) -> None:
        """An episode starts in the state just seen."""
        now = self.clock[0]
        now["playing"], now["length"], now["earned"], now["weight"] = True, 0, 0.0, 1.0
        self.memory.restart(self.context.seen.observation)
        self.take(self.decide(), self.x)

    def decide(self) -> int:
        """Value the present state's actions, and pick one."""
        context = self.context
        context.function.encode(self.memory.state)
        context.function.q_values(self.w, self.q)
        if not self.learning:
            if self.noise and context.rng.uniform() < self.noise:
                return any_action(context.seen, context.rng)
            return best_action(self.q, context.seen.mask, 0.0)
        self.masks.note(context.seen.observation, context.seen.mask)
        return context.policy.choose(context.seen, self.q, self.clock[0]["steps"], context.rng)

    def take(self, action: int, x: Sparse) -> float:
        """Commit to an action in the present state and put its features in `x`. Gives the state's value."""
        context, now = self.context, self.clock[0]
        backup = context.policy.backup(context.seen, self.q, now["steps"], action)
        now["action"], now["ratio"] = action, backup.ratio
        now["interest"], now["carry"] = backup.interest, backup.carry
        now["diverged"] |= self.learning and not abs(backup.bootstrap) <= _DIVERGED * now["largest"]
        context.function.select(action, x)
        return backup.bootstrap

    def advance(self, reward: float, terminated: bool, cut: bool, next_action: int) -> None:
        """The action led to the state just seen. A negative `next_action` leaves the choice to the policy."""
        self.advance_by(reward, self.gamma, self.gamma, terminated, cut, next_action)

    def advance_by(
        self, reward: float, gamma: float, previous: float, terminated: bool, cut: bool, next_action: int
    ) -> None:
        """`advance`, where this step and the `previous` one have discounts of their own."""
        now, seen = self.clock[0], self.context.seen
        time, ratio = now["steps"], now["ratio"] * seen.ratio[0]
        interest, carry = now["interest"], now["carry"]
        now["steps"] += 1
        now["length"] += 1
        now["earned"] += now["weight"] * reward
        now["largest"] = max(
            now["largest"], abs(reward) * min(1 / (1 - max(gamma, self.gamma)), now["steps"])
        )
        discount = bootstrap = 0.0
        if terminated:
            self.x_next.clear()
        else:
            self.memory.remember(seen.observation, now["action"], reward)
            chosen = self.decide()
            bootstrap = self.take(chosen if next_action < 0 else next_action, self.x_next)
            discount = gamma
        if self.learning:
            step = Step(
                self.x, reward, discount, self.x_next, bootstrap, ratio, interest, carry, time, previous
            )
            self.rule.update(self.w, step)
        else:
            now["weight"] *= self.gamma
        self.x.assign(self.x_next)
        if terminated or cut:
            self.end()

    def end(self) -> None:
        now = self.clock[0]
        if self.learning:
            self.rule.conclude(self.w)
        now["playing"] = False
        now["episodes"] += 1
        now["total_return"] += now["earned"]
        now["total_length"] += now["length"]
