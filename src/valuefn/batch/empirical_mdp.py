"""Action values in a table. LSTDQ is then the solution of the empirical MDP."""

from typing import Self

import numpy as np
from scipy import sparse

from valuefn.batch.lstdq import LSTDQ, expected
from valuefn.batch.predictors import Tabular
from valuefn.core.arrays import Bools, Floats, Ints
from valuefn.core.intervals import Estimate
from valuefn.core.linalg import solver, undetermined
from valuefn.core.predictor import Predictor
from valuefn.core.transitions import Transitions
from valuefn.errors import InputError
from valuefn.features.columns.table import StateTable

MOST_PAIRS = 20_000_000
_REPEATS, _PRIOR_ROWS = 100, 5


def _within_pairs(weights: Floats, pairs: Ints) -> Floats:
    """Scaled to a mean of 1 for each pair of a state and an action."""
    return weights * np.bincount(pairs)[pairs] / np.bincount(pairs, weights)[pairs]


class EmpiricalMDP(LSTDQ):
    """The data's states are the table's cells, and the weights are the table itself.

    A pair that was never seen gets the behaviour's value in its state. Any other is shrunk toward that as if
    by `prior` more rows, so that a few lucky ones can neither win a state nor make a loop that pays for ever.
    """

    def __init__(self, data: Transitions, prior: float = 0.0) -> None:
        self.data, self._prior = data, prior
        self._shape = states, actions = len(data.states), data.actions
        if states * actions > MOST_PAIRS:
            raise InputError(
                f"A table of {states:,} states and {actions:,} actions is past the limit of {MOST_PAIRS:,} "
                "pairs. Use fewer --state columns, or other --features."
            )
        self._pairs = data.state * actions + data.action
        self._counts = counts = data.by_pair()
        self._visits, self._pooled = counts.sum(axis=1), data.pooled_value
        self.behaviour = counts / self._visits.clip(min=1)[:, None]
        self._own = counts / (counts + prior).clip(min=1)
        self._weights = 1.0 if data.weight is None else _within_pairs(data.weight, self._pairs)
        self._rewards = self._means(data.reward)
        shares = data.discount * self._weights / counts.ravel()[self._pairs]
        self._moves = sparse.csr_array((shares, (self._pairs, data.next_state)), shape=(counts.size, states))

    @property
    def support(self) -> Floats:
        return self._counts

    def on(self, data: Transitions) -> Self:
        return type(self)(data, self._prior)

    def is_deterministic(self) -> bool:
        """Whether pairs often repeat, and always with the same outcome."""
        data, some = self.data, np.zeros(self._counts.size, np.int64)
        some[self._pairs] = np.arange(len(data))
        outcomes = (data.reward, np.where(data.discount > 0, data.next_state, -1))
        same = all(np.array_equal(each, each[some[self._pairs]]) for each in outcomes)
        return same and len(data) - int(np.count_nonzero(self._counts)) >= _REPEATS

    def fit(self, targets: Floats) -> Floats:
        return self._shrunk(self._means(targets))

    def regress(self, values: Floats) -> Floats:
        return self._shrunk(self._rewards + (self._moves @ values).reshape(self._shape))

    def q(self, fitted: Floats) -> Floats:
        return fitted

    def predictor(self, fitted: Floats) -> Predictor:
        return self._table(fitted[..., None], self._pooled)

    def evidence(self, variances: Floats) -> Predictor:
        return self._table(np.stack(np.broadcast_arrays(self._counts, variances), axis=-1), 0.0)

    def solve(self, pi: Floats, costs: Floats | None = None) -> Floats:
        mix, a, missing, unknown = self._chain(pi)
        rewards = np.where(unknown, self._pooled, expected(mix, self._rewards))
        values = solver(a)(rewards if costs is None else rewards - costs)
        q = self.regress(values)
        if costs is None:
            stood_in = (missing == 1)[:, None] & (pi > 0)
            q[stood_in] = values[np.nonzero(stood_in)[0]]
        return q

    def variances(self, q: Floats, values: Floats) -> Floats:
        """A pair's own, or its state's if that is more. A state of few rows leans on the whole table's."""
        _, squares, pooled = self._residuals(values)
        freedom = (self._counts - 1).clip(min=0).sum(axis=1, keepdims=True)
        states = (squares.sum(axis=1, keepdims=True) + _PRIOR_ROWS * pooled) / (freedom + _PRIOR_ROWS)
        return np.maximum(squares / self._counts.clip(min=1), states)

    def estimate(self, pi: Floats, q: Floats, start: Floats) -> Estimate:
        mix, a, missing, _ = self._chain(pi)
        values, visits = expected(pi, q), solver(a.T.tocsr())(start)
        residuals, _, pooled = self._residuals(values)
        weights = visits[:, None] * mix / self._counts.clip(min=1)
        influences = self.data.totals(weights.ravel()[self._pairs] * self._weights * residuals)
        unknown = float(self.data.targets(values).std()) or abs(self._pooled)
        hidden, blind = float(pooled * np.sum(weights**2)), abs(float(visits @ missing))
        return Estimate(float(start @ values), influences, hidden, unknown * blind)

    def visits(self, pi: Floats, start: Floats) -> tuple[Floats, Floats]:
        """The policy's discounted visits to each state, and the share of each that no row shows."""
        _, a, missing, _ = self._chain(pi)
        return solver(a.T.tocsr())(start), missing

    def _table(self, entries: Floats, elsewhere: float) -> Tabular:
        with_default = np.vstack([entries, np.full_like(entries[:1], elsewhere)])
        return Tabular(StateTable(self.data.states[:]), with_default)

    def _means(self, amounts: Floats) -> Floats:
        """For each pair, the mean over its steps, or 0."""
        return self.data.by_pair(amounts * self._weights) / self._counts.clip(min=1)

    def _shrunk(self, means: Floats) -> Floats:
        logged = np.where(self._visits > 0, expected(self.behaviour, means), self._pooled)
        return self._own * means + (1 - self._own) * logged[:, None]

    def _chain(self, pi: Floats) -> tuple[Floats, sparse.csr_array, Floats, Bools]:
        """The policy with the behaviour standing in, its I − γP, the share stood in, and unknown states."""
        own = pi * self._own
        a, unknown = self._system(mix := self._filled(own))
        if (unknown & (self._visits > 0)).any():  # under the policy, these are never seen to get to an end
            own[unknown] = 0.0
            a, unknown = self._system(mix := self._filled(own))
            mix[unknown] = 0.0
            a = self._system(mix)[0]
        return mix, a, 1 - own.sum(axis=1), unknown

    def _filled(self, own: Floats) -> Floats:
        return own + (1 - own.sum(axis=1, keepdims=True)) * self.behaviour

    def _system(self, mix: Floats) -> tuple[sparse.csr_array, Bools]:
        pairs, (states, actions) = np.flatnonzero(mix > 0), self._shape
        pick = sparse.csr_array((mix.ravel()[pairs], (pairs // actions, pairs)), shape=(states, mix.size))
        a = sparse.eye_array(states, format="csr") - pick @ self._moves
        return a, (self._visits == 0) | (self.data.gamma == 1 and undetermined(a))

    def _residuals(self, values: Floats) -> tuple[Floats, Floats, float]:
        """Each target less its pair's mean, their squares summed by pair, and the pooled variance."""
        targets = self.data.targets(values)
        residuals = targets - self._means(targets).ravel()[self._pairs]
        squares, freedom = self.data.by_pair(residuals**2), len(targets) - np.count_nonzero(self._counts)
        return residuals, squares, float(squares.sum() / freedom if freedom else targets.var())
