"""Certainty equivalence: the model that makes a log most likely."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from valuefn.batch.table import StateTable
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.logs.episodes import GOES_ON, Episodes


@dataclass(frozen=True)
class Counts:
    """Each kind of transition seen, with how often and its mean reward. A next state of -1 is termination."""

    state: Ints
    next_state: Ints
    count: Ints
    reward: Floats
    starts: Ints
    """How many episodes begin in each state."""

    @classmethod
    def of(cls, episodes: Episodes, table: StateTable) -> Self:
        cells, steps = table.cells_of(episodes), episodes.steps
        following = np.where(episodes.fates == GOES_ON, np.roll(cells, -1), -1)
        pairs = (cells * (table.size + 1) + following + 1)[steps]
        kinds, which, count = np.unique(pairs, return_inverse=True, return_counts=True)
        state, after = np.divmod(kinds, table.size + 1)
        reward = np.bincount(which, episodes.rewards[steps]) / count
        return cls(
            state, after - 1, count, reward, np.bincount(cells[episodes.starts[:-1]], minlength=table.size)
        )

    @property
    def probability(self) -> Floats:
        return self.count / np.bincount(self.state, self.count)[self.state]

    @property
    def transitions(self) -> Any:
        """P[s, s'], as a sparse matrix. What a row lacks of 1 is the chance of termination."""
        on, size = self.next_state >= 0, len(self.starts)
        return sparse.csr_array(
            (self.probability[on], (self.state[on], self.next_state[on])), shape=(size, size)
        )

    @property
    def rewards(self) -> Floats:
        """The mean reward on leaving each state."""
        return np.bincount(self.state, self.probability * self.reward, len(self.starts)).astype(float)

    def mdp(self, gamma: float, lost: Bools, values: Floats) -> Any:
        """As a `FiniteMDP`, in which each undetermined state ends at once with its given value."""
        from valuefn.envs.mdp import FiniteMDP

        kept, ending = ~lost[self.state], np.flatnonzero(lost)
        state = np.concatenate([self.state[kept], ending])
        after = np.concatenate([self.next_state[kept], np.full(len(ending), -1)])
        probability = np.concatenate([self.probability[kept], np.ones(len(ending))])
        reward = np.concatenate([self.reward[kept], values[ending]])
        successor, start = np.where(after < 0, state, after), self.starts / self.starts.sum()
        return FiniteMDP.from_outcomes(
            state, 0 * state, probability, successor, reward, after < 0, start, gamma
        )
