"""Certainty equivalence: the model that makes a log most likely."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Transitions

if TYPE_CHECKING:
    from valuefn.envs.mdp import FiniteMDP

_STORED = ("state", "next_state", "count", "reward", "starts")


@dataclass(frozen=True)
class Counts:
    """Each kind of transition seen, with how often and its mean reward. A next state of -1 is termination."""

    state: Ints
    next_state: Ints
    count: Floats
    reward: Floats
    starts: Ints
    """How many episodes begin in each state."""

    @classmethod
    def of(cls, data: Transitions, gamma: float) -> Self:
        """From steps whose states are a table's cells. One discounted beyond γ counts partly as an end."""
        size, going = len(data.states), (data.discount / (gamma or 1.0)).clip(max=1)
        pairs = np.tile(data.state * (size + 1), 2) + np.append(data.next_state + 1, 0 * data.state)
        shares = np.append(going, 1 - going).round(12)
        kinds, which = np.unique(pairs[shares > 0], return_inverse=True)
        count, earned = (np.bincount(which, (shares * x)[shares > 0]) for x in (1.0, np.tile(data.reward, 2)))
        state, after = np.divmod(kinds, size + 1)
        return cls(
            state, after - 1, count.astype(float), earned / count, np.bincount(data.first, minlength=size)
        )

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        return cls(*(bundle.arrays[name] for name in _STORED))

    def bundle(self) -> Bundle:
        arrays = (self.state, self.next_state, self.count, self.reward, self.starts)
        return Bundle({}, dict(zip(_STORED, arrays, strict=True)))

    @property
    def probability(self) -> Floats:
        return self.count / np.bincount(self.state, self.count)[self.state]

    @property
    def transitions(self) -> sparse.csr_array:
        """P[s, s'], as a sparse matrix. What a row lacks of 1 is the chance of termination."""
        on, size = self.next_state >= 0, len(self.starts)
        return sparse.csr_array(
            (self.probability[on], (self.state[on], self.next_state[on])), shape=(size, size)
        )

    @property
    def rewards(self) -> Floats:
        """The mean reward on leaving each state."""
        return np.bincount(self.state, self.probability * self.reward, len(self.starts)).astype(float)

    def mdp(self, gamma: float, undetermined: Bools, values: Floats) -> "FiniteMDP":
        """As a `FiniteMDP`, in which each undetermined state ends at once with its given value."""
        from valuefn.envs.mdp import FiniteMDP

        kept, ending = ~undetermined[self.state], np.flatnonzero(undetermined)
        state = np.concatenate([self.state[kept], ending])
        after = np.concatenate([self.next_state[kept], np.full(len(ending), -1)])
        probability = np.concatenate([self.probability[kept], np.ones(len(ending))])
        reward = np.concatenate([self.reward[kept], values[ending]])
        successor, start = np.where(after < 0, state, after), self.starts / self.starts.sum()
        return FiniteMDP.from_outcomes(
            state, 0 * state, probability, successor, reward, after < 0, start, gamma
        )
