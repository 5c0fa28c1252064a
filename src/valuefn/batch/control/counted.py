"""Action values in a table. LSTDQ is then the solution of the counted model."""

from typing import Any

import numpy as np
from scipy import sparse

from valuefn.batch.control.problem import Estimate, expected, solver
from valuefn.batch.control.steps import Steps
from valuefn.batch.systems import undetermined
from valuefn.core.arrays import Bools, Floats
from valuefn.errors import InputError

MOST_PAIRS = 20_000_000
_REPEATS = 100


class Counted:
    """The weights are the table itself.

    An action never seen in a state stands for what the logged policy does there. So does, by the weight of
    one row, an action seen fewer than `few` times: one lucky row then cannot make a loop that pays for ever.
    """

    def __init__(self, steps: Steps, few: float = 0.0) -> None:
        self.steps, self._few = steps, few
        self._shape = states, actions = len(steps.states), steps.choices
        if states * actions > MOST_PAIRS:
            raise InputError(
                f"A table of {states:,} states and {actions:,} actions is past the limit of {MOST_PAIRS:,} "
                "pairs. Use fewer --state columns, or other --features."
            )
        self._pairs = steps.here * actions + steps.actions
        self.support = counts = steps.by_pair()
        self._visits = counts.sum(axis=1)
        self._logged = counts / self._visits.clip(min=1)[:, None]
        self._own = counts / (counts + (counts < few)).clip(min=1)
        self._rewards = steps.by_pair(steps.rewards) / counts.clip(min=1)
        shares = steps.goes_on / counts.ravel()[self._pairs]
        self._moves = sparse.csr_array((shares, (self._pairs, steps.there)), shape=(counts.size, states))
        self._earned, self._going_on = float(steps.rewards.sum()), int(steps.goes_on.sum())

    def on(self, steps: Steps) -> "Counted":
        return Counted(steps, self._few)

    def behaviour(self) -> Floats:
        return self._logged

    def is_deterministic(self) -> bool:
        """Whether pairs often repeat, and always with the same outcome."""
        steps, some = self.steps, np.zeros(self.support.size, np.int64)
        some[self._pairs] = np.arange(len(steps))
        outcomes = (steps.rewards, np.where(steps.goes_on, steps.there, -1))
        same = all(np.array_equal(each, each[some[self._pairs]]) for each in outcomes)
        return same and len(steps) - int(np.count_nonzero(self.support)) >= _REPEATS

    def typical(self, gamma: float) -> float:
        """The value that all states would have if they were one. It stands in where nothing is known."""
        ends = len(self.steps) - gamma * self._going_on
        return self._earned / ends if ends > 0 else 0.0

    def q(self, weights: Floats) -> Floats:
        return weights

    def regress(self, values: Floats, gamma: float) -> Floats:
        means = self._rewards + gamma * (self._moves @ values).reshape(self._shape)
        logged = np.where(self._visits > 0, expected(self._logged, means), self.typical(gamma))
        return self._own * means + (1 - self._own) * logged[:, None]

    def _chain(self, chances: Floats, gamma: float) -> tuple[Floats, Any, Floats, Bools]:
        """The actions that stand for a policy's, I − γP under them, how much of the policy is stood in for,
        and the states whose values stay unknown.
        """
        own = chances * self._own
        a, lost = self._system(mix := self._filled(own), gamma)
        if (lost & (self._visits > 0)).any():  # under the policy, these are never seen to get to an end
            own[lost] = 0.0
            a, lost = self._system(mix := self._filled(own), gamma)
            mix[lost] = 0.0
            a = self._system(mix, gamma)[0]
        return mix, a, 1 - own.sum(axis=1), lost

    def _filled(self, own: Floats) -> Floats:
        return own + (1 - own.sum(axis=1, keepdims=True)) * self._logged

    def _system(self, mix: Floats, gamma: float) -> tuple[Any, Bools]:
        pairs, (states, actions) = np.flatnonzero(mix > 0), self._shape
        pick = sparse.csr_array((mix.ravel()[pairs], (pairs // actions, pairs)), shape=(states, mix.size))
        a = sparse.eye_array(states, format="csr") - gamma * (pick @ self._moves)
        return a, (self._visits == 0) | (gamma == 1 and undetermined(a))

    def lstdq(self, chances: Floats, gamma: float, costs: Floats | None = None) -> Floats:
        mix, a, missing, lost = self._chain(chances, gamma)
        rewards = np.where(lost, self.typical(gamma), expected(mix, self._rewards))
        values = solver(a)(rewards if costs is None else rewards - costs)
        q = self.regress(values, gamma)
        if costs is None:
            stood_in = (missing == 1)[:, None] & (chances > 0)
            q[stood_in] = values[np.nonzero(stood_in)[0]]
        return q

    def _spread(self, values: Floats, gamma: float) -> tuple[Floats, Floats, float]:
        """Each target less its pair's mean, their squares summed by pair, and the pooled variance."""
        targets = self.steps.targets(values, gamma)
        residuals = targets - (self.steps.by_pair(targets) / self.support.clip(min=1)).ravel()[self._pairs]
        squares, freedom = self.steps.by_pair(residuals**2), len(targets) - np.count_nonzero(self.support)
        return residuals, squares, float(squares.sum() / freedom if freedom else targets.var())

    def variances(self, q: Floats, values: Floats, gamma: float) -> Floats:
        _, squares, pooled = self._spread(values, gamma)
        return np.maximum(squares / self.support.clip(min=1), pooled)

    def sampling(self, chances: Floats, gamma: float, q: Floats, start: Floats) -> Estimate:
        mix, a, missing, _ = self._chain(chances, gamma)
        values, visits = expected(chances, q), solver(a.T.tocsr())(start)
        residuals, _, pooled = self._spread(values, gamma)
        weights = visits[:, None] * mix / self.support.clip(min=1)
        influences = self.steps.totals(weights.ravel()[self._pairs] * residuals)
        unknown = float(self.steps.targets(values, gamma).std()) or abs(self.typical(gamma))
        hidden, blind = float(pooled * np.sum(weights**2)), abs(float(visits @ missing))
        share = blind / (visits.sum() or 1.0)
        return Estimate(float(start @ values), influences, hidden, unknown * blind, float(share))
