"""Action values in a table. LSTDQ is then the solution of the counted model."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import bicgstab, spsolve

from valuefn.arrays import Bools, Floats
from valuefn.batch.control.problem import Estimate, expected
from valuefn.batch.control.steps import Steps
from valuefn.batch.systems import undetermined
from valuefn.errors import InputError

MOST_PAIRS = 20_000_000
_DENSE_STATES = 1000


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
        self.support = counts = self._sums(np.ones(len(steps)))
        self._visits = counts.sum(axis=1)
        self._logged = counts / self._visits.clip(min=1)[:, None]
        self._own = counts / (counts + (counts < few)).clip(min=1)
        self._rewards = self._sums(steps.rewards) / counts.clip(min=1)
        shares = steps.goes_on / counts.ravel()[self._pairs]
        self._moves = sparse.csr_array((shares, (self._pairs, steps.there)), shape=(counts.size, states))

    def on(self, steps: Steps) -> "Counted":
        return Counted(steps, self._few)

    def _sums(self, values: Floats) -> Floats:
        return np.bincount(self._pairs, values, np.prod(self._shape)).reshape(self._shape).astype(float)

    @cached_property
    def _totals(self) -> tuple[float, int]:
        return float(self.steps.rewards.sum()), int(self.steps.goes_on.sum())

    def _typical(self, gamma: float) -> float:
        """The value that all states would have if they were one. It stands in where nothing is known."""
        ends = len(self.steps) - gamma * self._totals[1]
        return self._totals[0] / ends if ends > 0 else 0.0

    def q(self, weights: Floats) -> Floats:
        return weights

    def regress(self, values: Floats, gamma: float) -> Floats:
        means = self._rewards + gamma * (self._moves @ values).reshape(self._shape)
        logged = np.where(self._visits > 0, expected(self._logged, means), self._typical(gamma))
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
        rewards = np.where(lost, self._typical(gamma), expected(mix, self._rewards))
        values = _solve(a, rewards if costs is None else rewards - costs)
        q = self.regress(values, gamma)
        if costs is None:
            stood_in = (missing == 1)[:, None] & (chances > 0)
            q[stood_in] = values[np.nonzero(stood_in)[0]]
        return q

    def _spread(self, values: Floats, gamma: float) -> tuple[Floats, Floats, float]:
        """Each target less its pair's mean, their squares summed by pair, and the pooled variance."""
        targets = self.steps.targets(values, gamma)
        residuals = targets - (self._sums(targets) / self.support.clip(min=1)).ravel()[self._pairs]
        squares, freedom = self._sums(residuals**2), len(targets) - np.count_nonzero(self.support)
        return residuals, squares, float(squares.sum() / freedom if freedom else targets.var())

    def errors(self, q: Floats, values: Floats, gamma: float) -> Floats:
        _, squares, pooled = self._spread(values, gamma)
        counts = self.support.clip(min=1)
        return np.sqrt(np.maximum(squares / counts, pooled) / counts)

    def sampling(self, chances: Floats, gamma: float, q: Floats, start: Floats) -> Estimate:
        mix, a, missing, _ = self._chain(chances, gamma)
        values, visits = expected(chances, q), _solve(a.T.tocsr(), start)
        residuals, _, pooled = self._spread(values, gamma)
        weights = visits[:, None] * mix / self.support.clip(min=1)
        influences = self.steps.totals(weights.ravel()[self._pairs] * residuals)
        advantages = expected(self._logged, (q - expected(self._logged, q)[:, None]) ** 2)
        unknown = np.sqrt(pooled + self._visits @ advantages / len(self.steps))
        hidden, slack = pooled * np.sum(weights**2), unknown * abs(visits @ missing)
        return Estimate(float(start @ values), influences, float(hidden), float(slack))


def _solve(a: Any, b: Floats) -> Floats:
    if len(b) <= _DENSE_STATES:
        return linalg.lu_solve(linalg.lu_factor(a.toarray(), check_finite=False), b, check_finite=False)
    x, failed = bicgstab(a, b, rtol=1e-11, maxiter=200)
    # Slow progress means long chains of states, and those are cheap to factorise.
    settled = not failed and np.linalg.norm(a @ x - b) <= 1e-8 * np.linalg.norm(b)
    return x if settled else spsolve(a.tocsc(), b)
