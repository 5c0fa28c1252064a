"""A tabulated simulator with its objective: the best policy at any prices, and any policy's exact score."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.envs.compiled_vector import DURATION, REWARD
from valuefn.exact.process import Best, Process, Work
from valuefn.solver.tabulation import Tabulation

TOLERANCE = 1e-9
SAME = 1e-5
"""Scores that differ by less than this share are equal, as far as the sweeps can tell."""


class Worth(NamedTuple):
    """A policy, and its score."""

    policy: Ints
    means: Floats
    """Of the reward, the duration and each named number: for an episode, or for a unit of time."""
    weights: Floats
    """How often it is in each state."""

    @property
    def score(self) -> float:
        return float(self.means[REWARD])


@dataclass(frozen=True)
class Problem:
    table: Tabulation
    gamma: float
    """Any discount that the table's chances do not hold already."""
    rate: bool
    """Whether the objective is the steady rate, and not a total."""
    steps: int
    """After which no reward counts."""
    work: Work

    def process(self, rewards: Floats) -> Process:
        allowed = self.table.states.masks
        return Process(self.table.moves, np.where(allowed, rewards, -np.inf), self.table.start, self.gamma)

    def best(self, rewards: Floats) -> Best:
        """For these rewards, by state and action."""
        if not self.rate:
            return self.process(rewards).best_total(self.work, TOLERANCE, self.steps)
        if np.allclose(self._durations[self.table.states.masks], 1):
            return self.process(rewards).best_rate(self.work, TOLERANCE)
        return self._best_ratio(rewards)

    def worth(self, policy: Ints, near: Worth | None = None) -> Worth:
        """The sweeps can start from a policy that is `near`."""
        process, own = self._plain, self.table.means[np.arange(len(policy)), policy]
        if not self.rate:
            visits = process.visits(policy, self.work, TOLERANCE, self.steps)
            return Worth(policy, visits @ own, visits)
        shares = process.shares(policy, self.work, TOLERANCE, near.weights if near else None)
        means = shares @ own
        return Worth(policy, means / (means[DURATION] if means[DURATION] > SAME**2 else np.nan), shares)

    def action_values(self, worth: Worth) -> Floats:
        """Of the reward alone, under a policy."""
        rewards = self.table.means[..., REWARD] - self.rate * worth.score * self._durations
        taken = np.arange(rewards.shape[1]) == worth.policy[:, None]
        values = self._following(np.where(taken, rewards, -np.inf)).values
        return self.process(rewards).action_values(values, self.work)

    def _following(self, rewards: Floats) -> Best:
        process = self.process(rewards)
        if self.rate:
            return process.best_rate(self.work, TOLERANCE)
        return process.best_total(self.work, TOLERANCE, self.steps)

    def _best_ratio(self, rewards: Floats) -> Best:
        """Dinkelbach's (1967) method: charge for time at the best rate so far, until that stops rising."""
        durations, states = self._durations, np.arange(len(rewards))
        timed = self.table.states.masks & (durations > 0)
        rate, found = float((rewards[timed] / durations[timed]).min(initial=0.0)) - 1, None
        while True:
            process = self.process(rewards - rate * durations)
            best = process.best_rate(self.work, TOLERANCE, found.values if found else None)
            shares = process.shares(best.policy, self.work, TOLERANCE)
            time = shares @ durations[states, best.policy]
            reached = shares @ rewards[states, best.policy] / time if time > SAME**2 else -np.inf
            if found and reached <= rate + TOLERANCE * abs(rate):
                return best._replace(score=rate, policy=best.policy if time > SAME**2 else found.policy)
            rate, found = float(reached), best

    @property
    def _durations(self) -> Floats:
        return self.table.means[..., DURATION]

    @property
    def _plain(self) -> Process:
        return Process(self.table.moves, self.table.means[..., REWARD], self.table.start, self.gamma)

    def with_work(self, work: float) -> "Problem":
        return replace(self, work=Work(work))
