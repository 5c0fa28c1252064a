"""A finite decision process as sparse matrices, and the sweeps that solve one of any size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from valuefn.core.arrays import NEVER, Floats, Ints
from valuefn.errors import InputError

_LAZY = 0.75
"""In a process that never ends, a sweep moves this share of the way, so that a periodic chain settles too."""
_CALL = 10_000
"""A sweep's fixed cost, as a number of entries."""
_MOST_POLICY_SWEEPS = 200


class Unsettled(InputError):
    """The sweeps did not converge within their work."""


@dataclass
class Work:
    """How many more entries of a matrix the sweeps may read. No clock is read."""

    left: float

    def times(self, matrix: csr_array, vector: Floats) -> Floats:
        self.left -= matrix.nnz + 4 * matrix.shape[0] + _CALL
        if self.left < 0:
            raise Unsettled("The values did not settle: they grow without bound, or converge too slowly.")
        return matrix @ vector


class Best(NamedTuple):
    score: float
    """The start's value or, in a process that never ends, the reward a step."""
    values: Floats
    q: Floats
    policy: Ints
    slack: float
    """Values that differ by less than this are tied."""
    sweeps: int


@dataclass(frozen=True)
class Process:
    moves: csr_array
    """The chance of each next state, with a row for each state and action. What a row lacks of 1 ends."""
    rewards: Floats
    """By state and action, with −∞ for an action that is forbidden."""
    start: Floats
    gamma: float = 1.0

    def action_values(self, values: Floats, work: Work) -> Floats:
        q = work.times(self.moves, self.gamma * values).reshape(self.rewards.shape)
        q += self.rewards
        return q

    def rows(self, policy: Ints) -> Ints:
        """Those of `moves` that a policy takes."""
        return np.arange(len(policy)) * self.rewards.shape[1] + policy

    def best_total(self, work: Work, tolerance: float, steps: int = NEVER) -> Best:
        """The most that can be earned in `steps`. With no such limit, it is modified policy iteration."""
        values, policy = np.zeros(len(self.start)), self.rewards.argmax(axis=1)
        for sweep in range(1, steps + 1):
            q = self.action_values(values, work)
            slack = tolerance * np.abs(values).max()
            before = values
            policy, values = _improved(policy, q, slack)
            if sweep == steps or np.abs(values - before).max() <= slack:
                break
            if steps == NEVER:
                backup = self._backup(policy, work)
                for _ in range(self._policy_sweeps(sweep)):
                    values = backup(values)
        return Best(float(self.start @ values), values, q, policy, slack, sweep)

    def best_rate(self, work: Work, tolerance: float, values: Floats | None = None) -> Best:
        """Relative value iteration, from any given `values`, with sweeps of the greedy policy in between."""
        values = np.zeros(len(self.start)) if values is None else values
        policy, gains = self.rewards.argmax(axis=1), np.full(len(values), np.inf)
        slack, swept = tolerance * self._largest_reward, 0
        for sweep in range(1, NEVER):
            q = self.action_values(values, work)
            policy, best = _improved(policy, q, slack)
            before, gains = gains, best - values
            # The best rate lies among the gains. They stay apart only where some states cannot reach others.
            if np.ptp(gains) <= slack or (swept > len(values) and np.abs(gains - before).max() <= slack):
                break
            backup = self._backup(policy, work)
            for _ in range(self._policy_sweeps(sweep)):
                change = backup(values) - values
                values = values + _LAZY * (change - change[0])
                swept += 1
        return Best(float(self.start @ gains), values, q, policy, slack, sweep)

    def visits(self, policy: Ints, work: Work, tolerance: float, steps: int = NEVER) -> Floats:
        """The discounted visits to each state in an episode's first `steps`."""
        arrivals = self.moves[self.rows(policy)].T
        visits, now = np.zeros(len(policy)), self.start
        for _ in range(steps):
            visits += now
            now = self.gamma * work.times(arrivals, now)
            if now.sum() <= tolerance:
                break
        return visits

    def shares(self, policy: Ints, work: Work, tolerance: float, start: Floats | None = None) -> Floats:
        """Each state's share of the steps in the long run."""
        arrivals = self.moves[self.rows(policy)].T
        shares = self.start if start is None else start
        while True:
            change = work.times(arrivals, shares) - shares
            shares = shares + _LAZY * change
            if np.abs(change).sum() <= tolerance:
                return shares

    def _backup(self, policy: Ints, work: Work) -> Callable[[Floats], Floats]:
        rows = self.rows(policy)
        moves, rewards = self.moves[rows] * self.gamma, self.rewards.ravel()[rows]
        return lambda values: rewards + work.times(moves, values)

    def _policy_sweeps(self, sweep: int) -> int:
        """They are cheaper than full ones, and worth more as the policy settles."""
        return min(4 * sweep, _MOST_POLICY_SWEEPS)

    @cached_property
    def _largest_reward(self) -> float:
        """Of the actions that pay best at once. One that is ruinous must not blunt the tolerance."""
        return float(
            np.abs(self.rewards.max(axis=1)).max() or np.abs(self.rewards[self.rewards > -np.inf]).max()
        )


def _improved(policy: Ints, q: Floats, slack: float) -> tuple[Ints, Floats]:
    """The greedy policy and its values.

    An action stays unless it is beaten, since a loop that earns nothing ties with the way to the goal.
    """
    states, greedy = np.arange(len(q)), q.argmax(axis=1)
    best = q[states, greedy]
    return np.where(q[states, policy] >= best - slack, policy, greedy), best
