"""A log as transitions between numbered states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from valuefn.arrays import Bools, Floats, Ints
from valuefn.batch.table import StateTable
from valuefn.logs.episodes import GOES_ON, Episodes
from valuefn.logs.taken import Taken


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

    @classmethod
    def of(cls, episodes: Episodes, taken: Taken, table: StateTable | None) -> Self:
        """With a table, its cells are the states. Otherwise every visit is a state of its own."""
        visits = np.flatnonzero(episodes.steps)
        rows, goes_on = episodes.rows[visits], episodes.fates[visits] == GOES_ON
        numbers = table.cells_of(episodes) if table else np.arange(len(episodes.rows))
        return cls(
            table.states if table else episodes.states(),
            len(taken.actions),
            numbers[visits],
            taken.codes[rows],
            episodes.rewards[visits],
            numbers[visits + goes_on],
            goes_on,
            None if taken.propensities is None else taken.propensities[rows],
            np.unique(np.searchsorted(visits, episodes.starts)),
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

    def totals(self, values: Floats) -> Floats:
        """One sum an episode."""
        return np.add.reduceat(values, self.starts[:-1])

    def targets(self, values: Floats, gamma: float) -> Floats:
        """r + γ'v'."""
        return self.rewards + gamma * self.goes_on * values[self.there]

    def take(self, episodes: Ints) -> Self:
        starts = np.concatenate([[0], np.cumsum(self.lengths[episodes])])
        kept = np.repeat(self.starts[episodes] - starts[:-1], np.diff(starts)) + np.arange(starts[-1])
        own = (self.here[kept], self.actions[kept], self.rewards[kept], self.there[kept], self.goes_on[kept])
        propensities = None if self.propensities is None else self.propensities[kept]
        return type(self)(self.states, self.choices, *own, propensities, starts)

    def compact(self) -> Self:
        """Without the states that no step touches."""
        used = np.zeros(len(self.states), bool)
        used[self.here] = used[self.there] = True
        numbers = np.cumsum(used) - 1
        return replace(self, states=self.states[used], here=numbers[self.here], there=numbers[self.there])

    def in_stretches(self, length: int) -> Self:
        """With each episode cut after every so many steps."""
        return replace(self, starts=np.append(np.flatnonzero(self.times % length == 0), len(self)))

    def without_actions(self) -> Self:
        """As if there were a single action: to do as the logged policy does."""
        return replace(self, choices=1, actions=np.zeros_like(self.actions))
