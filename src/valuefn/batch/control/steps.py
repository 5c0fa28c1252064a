"""A log as transitions between numbered states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.batch.table import fingerprints
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.logs.episodes import GOES_ON
from valuefn.logs.read import Log
from valuefn.logs.taken import Taken

_FEW, _STRETCHES = 10, 100


@dataclass(frozen=True)
class Steps:
    """Episodes laid end to end. Arrays have one entry a step, unless they say otherwise."""

    states: Floats
    """One row a state. `here` and `there` are positions in it."""
    choices: int
    """How many actions there are."""
    here: Ints
    actions: Ints
    rewards: Floats
    there: Ints
    goes_on: Bools
    """False at termination, where `there` means nothing."""
    propensities: Floats | None
    starts: Ints
    """Where each episode begins, with the number of steps as a last entry."""
    keys: Array
    """A hash of each episode's name."""

    @classmethod
    def of(cls, log: Log, taken: Taken) -> Self:
        """Every visit is a state of its own."""
        episodes = log.episodes
        visits = np.flatnonzero(episodes.steps)
        rows, goes_on = episodes.rows[visits], episodes.fates[visits] == GOES_ON
        starts = np.searchsorted(visits, episodes.starts)
        return cls(
            episodes.states(),
            len(taken.actions),
            visits,
            taken.codes[rows],
            episodes.rewards[visits],
            visits + goes_on,
            goes_on,
            None if taken.propensities is None else taken.propensities[rows],
            np.unique(starts),
            log.hashed_keys()[np.diff(starts) > 0],
        )

    def __len__(self) -> int:
        return len(self.here)

    @property
    def episodes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def times(self) -> Ints:
        """How many steps of its episode come before each."""
        return np.arange(len(self)) - np.repeat(self.starts[:-1], self.lengths)

    @property
    def first(self) -> Ints:
        """The state in which each episode begins."""
        return self.here[self.starts[:-1]]

    @property
    def lifetime(self) -> float:
        """The mean number of steps to termination."""
        ends = np.count_nonzero(~self.goes_on)
        return len(self) / ends if ends else np.inf

    @property
    def span(self) -> float:
        """The range of the rewards, and of the 0 that follows an episode."""
        return float(self.rewards.max(initial=0) - self.rewards.min(initial=0))

    def bounds(self, gamma: float) -> tuple[float, float]:
        """The least and the most that rewards like these can add up to."""
        going, last = self.rewards[self.goes_on], self.rewards[~self.goes_on]
        endless = np.array([going.min(), going.max()]) / max(1 - gamma, 1e-200) if len(going) else []
        sums = np.concatenate([endless, last])
        ends = np.array([sums.min(), sums.max()])
        low, high = np.where(np.abs(ends) < 1e150, ends, [-np.inf, np.inf])
        return float(low), float(high)

    def by_pair(self, values: Floats | None = None) -> Floats:
        """The sum of these values, or the number of steps, for each state and action."""
        sums = np.bincount(self.here * self.choices + self.actions, values, len(self.states) * self.choices)
        return sums.reshape(-1, self.choices).astype(float)

    def totals(self, values: Floats) -> Floats:
        """One sum an episode."""
        return np.add.reduceat(values, self.starts[:-1])

    def targets(self, values: Floats, gamma: float) -> Floats:
        """r + γ'v'."""
        return self.rewards + gamma * self.goes_on * values[self.there]

    def take(self, episodes: Ints, lengths: Ints | None = None) -> Self:
        """These episodes, or their first so many steps."""
        starts = np.concatenate([[0], np.cumsum(self.lengths[episodes] if lengths is None else lengths)])
        kept = np.repeat(self.starts[episodes] - starts[:-1], np.diff(starts)) + np.arange(starts[-1])
        own = (self.here[kept], self.actions[kept], self.rewards[kept], self.there[kept], self.goes_on[kept])
        propensities = None if self.propensities is None else self.propensities[kept]
        return type(self)(self.states, self.choices, *own, propensities, starts, self.keys[episodes])

    def unbroken(self) -> Self:
        """With each episode cut where a transition is first missing from it."""
        joined = np.append(self.there[:-1] == self.here[1:], False)
        ends = np.where(joined, np.repeat(self.lengths, self.lengths), self.times + 1)
        return self.take(np.arange(self.episodes), np.minimum.reduceat(ends, self.starts[:-1]))

    def among(self, states: Floats, numbers: Ints) -> Self:
        """With other states, in which `numbers` are the places of the present ones."""
        return replace(self, states=states, here=numbers[self.here], there=numbers[self.there])

    def compact(self) -> Self:
        """Without the states that no step touches."""
        used = np.zeros(len(self.states), bool)
        used[self.here] = used[self.there] = True
        return self.among(self.states[used], np.cumsum(used) - 1)

    def divisible(self) -> Self:
        """If the episodes are too few to share out, with each cut into stretches that stand for episodes."""
        if self.episodes >= _FEW:
            return self
        starts = np.flatnonzero(self.times % max(_FEW, len(self) // _STRETCHES) == 0)
        keys = np.repeat(self.keys, self.lengths)[starts] * np.uint64(2**32 + 1)
        return replace(
            self, starts=np.append(starts, len(self)), keys=keys + self.times[starts].astype(np.uint64)
        )

    def contents(self) -> Array:
        """A hash of what happened in each episode."""
        return self.beginnings()[self.starts[1:] - 1]

    def beginnings(self) -> Array:
        """For each step, a hash of what has happened in its episode so far."""
        happened = fingerprints(np.column_stack([self.times, self.actions, self.rewards]))
        sums = np.append(np.uint64(0), np.cumsum(happened ^ fingerprints(self.states)[self.here]))
        return sums[1:] - np.repeat(sums[self.starts[:-1]], self.lengths)

    def without_actions(self) -> Self:
        """As if there were a single action: to do as the logged policy does."""
        return replace(self, choices=1, actions=np.zeros_like(self.actions), propensities=None)
