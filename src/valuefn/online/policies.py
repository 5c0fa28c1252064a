"""How the agent picks an action, and what that action means for the policy that it is learning about."""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import inline, part
from valuefn.compiled.rng import Rng
from valuefn.core.arrays import Bools, Floats
from valuefn.core.schedules import Ramp
from valuefn.envs.world import Observation
from valuefn.features.table import Numbering


class Backup(NamedTuple):
    """The fields of a `Step` that follow from a state and the action chosen in it."""

    bootstrap: float
    ratio: float
    interest: float
    carry: float


@inline
def _best_value(q: Floats, mask: Bools) -> float:
    best = -np.inf
    for a in range(len(q)):
        if mask[a] and q[a] > best:
            best = q[a]
    return best


@inline
def _at_least(floor: float, q: Floats, mask: Bools, draw: float) -> int:
    """One of the allowed actions that are worth at least `floor`, picked by a draw from [0, 1)."""
    count, found = 0, 0
    for a in range(len(mask)):
        if mask[a] and not q[min(a, len(q) - 1)] < floor:
            count, found = count + 1, a
    if count > 1:
        skip = int(draw * count)
        for a in range(len(mask)):
            if mask[a] and not q[min(a, len(q) - 1)] < floor:
                if skip == 0:
                    return a
                skip -= 1
    return found


@inline
def best_action(q: Floats, mask: Bools, draw: float) -> int:
    """The best allowed action. The draw breaks ties, and 0 takes the first."""
    best, found, tied = -np.inf, 0, False
    for a in range(len(q)):
        if mask[a] and q[a] >= best:
            found, tied, best = a, q[a] == best, q[a]
    return _at_least(best, q, mask, draw) if tied else found


@inline
def any_action(seen: Observation, rng: Rng) -> int:
    return _at_least(-np.inf, seen.ratio, seen.mask, rng.uniform())


@part
class EpsilonGreedy(NamedTuple):
    epsilon: Ramp
    sampled: bool
    greedy: bool
    """A state's value is that of the action if `sampled`, the largest if `greedy`, and otherwise the mean."""

    def choose(self, seen: Observation, q: Floats, time: int, rng: Rng) -> int:
        if rng.uniform() < self.epsilon.at(time):
            return any_action(seen, rng)
        return best_action(q, seen.mask, rng.uniform())

    def backup(self, seen: Observation, q: Floats, time: int, action: int) -> Backup:
        if self.sampled:
            return Backup(q[action], 1.0, 1.0, 1.0)
        best = _best_value(q, seen.mask)
        if self.greedy:
            return Backup(best, 1.0, 1.0, 1.0 if q[action] >= best else 0.0)
        total, count = 0.0, 0
        for a in range(len(q)):
            if seen.mask[a]:
                total, count = total + q[a], count + 1
        return Backup(best + self.epsilon.at(time) * (total / count - best), 1.0, 1.0, 1.0)


@part
class FixedPolicy(NamedTuple):
    """A target policy and a behaviour, as running sums of probabilities. With no rows, both are uniform."""

    numbering: Numbering
    policy: Floats
    behaviour: Floats
    ratio: Floats
    interest: Floats

    def choose(self, seen: Observation, q: Floats, time: int, rng: Rng) -> int:
        return self.draw(self.behaviour, seen, rng)

    def target_action(self, seen: Observation, rng: Rng) -> int:
        """An action drawn from the target policy."""
        return self.draw(self.policy, seen, rng)

    def draw(self, table: Floats, seen: Observation, rng: Rng) -> int:
        if not len(table):
            return any_action(seen, rng)
        return rng.among(table[self.numbering.number(seen.observation)], 0, table.shape[1])

    def backup(self, seen: Observation, q: Floats, time: int, action: int) -> Backup:
        if not len(self.ratio):
            return Backup(q[0], 1.0, 1.0, 1.0)
        state = self.numbering.number(seen.observation)
        return Backup(q[0], self.ratio[state, action], self.interest[state], 1.0)
