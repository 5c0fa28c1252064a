"""The Markov chain that a policy makes of an MDP: its values, and how often it visits each state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from valuefn.core.arrays import Array, Bools, Floats
from valuefn.core.linalg import resolvent
from valuefn.envs.mdp import FiniteMDP
from valuefn.errors import InputError


class NeverEnds(InputError):
    """Without a discount, a policy that may go on for ever has no values."""


@dataclass(frozen=True)
class Chain:
    mdp: FiniteMDP
    policy: Floats

    @cached_property
    def _chance(self) -> Floats:
        return self.policy.ravel()[self.mdp.pair] * self.mdp.probability

    def mean(self, each: Array) -> Array:
        """The expectation in each state of something given for each outcome."""
        return np.bincount(self.mdp.pair // self.mdp.actions, self._chance * each, self.mdp.states)

    def moves(self, each: Floats | float = 1.0) -> sparse.csr_array:
        """The same, split by the next state, and leaving out the outcomes that terminate."""
        mdp, entries = self.mdp, self._chance * each
        kept = ~mdp.terminal & (entries != 0)
        places = mdp.pair[kept] // mdp.actions, mdp.successor[kept]
        return sparse.csr_array((entries[kept], places), shape=(mdp.states, mdp.states))

    @cached_property
    def P(self) -> sparse.csr_array:
        return self.moves()

    @cached_property
    def r(self) -> Floats:
        return self.mean(self.mdp.reward)

    @cached_property
    def _can_end(self) -> Bools:
        return _reached(self.P.T, self.mean(self.mdp.terminal) > 0)

    def values(self, gamma: float) -> Floats:
        if gamma == 1 and not self._can_end.all():
            raise NeverEnds(
                f"With gamma = 1 the policy must end, and from state {self._can_end.argmin()} it never does. "
                "Use a gamma below 1, or let episodes terminate: what a row of P lacks of 1 is that chance."
            )
        return resolvent(gamma * self.P)(self.r)

    def visits(self) -> Floats:
        """The long-run share of steps in each state, when each episode that ends is followed by a new one."""
        start = self.mdp.start
        reached = _reached(self.P, start > 0)
        count, group = connected_components(self.P, connection="strong")
        origin, to = self.P.nonzero()
        leaky = np.bincount(group[origin], group[origin] != group[to], count) > 0
        trapped = reached & ~leaky[group] & ~self._can_end
        visits = self._passes(reached & ~trapped, start)
        if trapped.any():
            arrivals = np.bincount(group, (start + visits @ self.P) * trapped, count)
            cycle = self._cycle(trapped, group)
            visits = cycle * arrivals[group] / np.where(trapped, np.bincount(group, cycle, count)[group], 1)
        return visits / visits.sum()

    def _passes(self, inside: Bools, entering: Floats) -> Floats:
        """The expected visits to each state of a set, before leaving it."""
        states, passes = np.flatnonzero(inside), np.zeros(len(inside))
        if len(states):
            passes[states] = np.maximum(resolvent(self.P[states][:, states].T)(entering[states]), 0)
        return passes

    def _cycle(self, trapped: Bools, group: Array) -> Floats:
        """The visits between two returns to a state of each closed class: a busy one, for conditioning."""
        busy = trapped.astype(float)
        for _ in range(100):
            busy = (busy + busy @ self.P) / 2
        order = np.flatnonzero(trapped)[np.argsort(-busy[trapped], kind="stable")]
        home = np.zeros(len(trapped))
        home[order[np.unique(group[order], return_index=True)[1]]] = 1
        return home + self._passes(trapped & (home == 0), home @ self.P)


def _reached(moves: sparse.sparray, origins: Bools) -> Bools:
    if not origins.any():
        return origins
    distances = dijkstra(moves.tocsr(), indices=np.flatnonzero(origins), unweighted=True, min_only=True)
    return np.isfinite(distances)


def weighting(mdp: FiniteMDP) -> Floats:
    """How often each state is updated."""
    return Chain(mdp, mdp.followed).visits() if mdp.weighting is None else mdp.weighting


def interest(mdp: FiniteMDP) -> Floats:
    """The factor, at most 1, on each state's updates that turns the behaviour's visits into the weighting."""
    visits, wanted = Chain(mdp, mdp.followed).visits(), weighting(mdp)
    if (missed := (wanted > 0) & (visits == 0)).any():
        raise InputError(
            f"The weighting asks for updates of state {missed.argmax()}, which the behaviour does not keep "
            "visiting. Change `start` or `behaviour` so that it does."
        )
    ratio = np.divide(wanted, visits, out=np.zeros(mdp.states), where=visits > 0)
    return ratio / ratio.max()
