"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): a policy's action values, by repeated regression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from valuefn.batch.fitted import fitted_iteration
from valuefn.batch.lstdq import LSTDQ, Ridge, expected
from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate
from valuefn.core.linalg import fixed_point
from valuefn.core.returns import Bounds

UNDISCOUNTED = 0.999
"""Above this discount, errors add up over a whole episode."""
_SWEEPS, _MEMORY = 200, 8
LONGER = 4.0
"""Features say little about episodes this many times as long as the log's."""


class Evaluated(NamedTuple):
    """A policy's action values."""

    pi: Floats
    weights: Floats
    q: Floats
    lstdq: LSTDQ
    """The regressor whose solution they are. Its steps end wherever the values were held to their bounds."""

    @property
    def values(self) -> Floats:
        return expected(self.pi, self.q)

    def estimate(self) -> Estimate:
        """The mean value of the states where episodes begin."""
        data = self.lstdq.data
        found = self.weighted(data.start_shares)
        starts = Estimate.of_mean(self.values[data.first])
        return replace(found, influences=found.influences + starts.influences)

    def weighted(self, shares: Floats) -> Estimate:
        """The sum of the states' values with these weights."""
        return self.lstdq.estimate(self.pi, self.q, shares)


def evaluate(lstdq: LSTDQ, pi: Floats, bounds: Bounds = (-np.inf, np.inf)) -> Evaluated:
    """The limit of fitted iteration with v' kept within `bounds`. If they never bind, that is LSTDQ."""
    data, weights = lstdq.data, lstdq.solve(pi)
    values = expected(pi, q := lstdq.q(weights))
    if not isinstance(lstdq, Ridge) or np.allclose(values, values.clip(*bounds)):
        return Evaluated(pi, weights, q, lstdq)

    def bootstrap(q: Floats) -> Floats:
        return expected(pi, q).clip(*bounds)

    def sweep(weights: Floats) -> Floats:
        return fitted_iteration(lstdq, bootstrap, bootstrap(lstdq.q(weights)), 1)

    weights = fixed_point(sweep, sweep(weights), _SWEEPS, _MEMORY if data.gamma <= UNDISCOUNTED else 0)
    values = expected(pi, q := lstdq.q(weights))
    beyond = values != values.clip(*bounds)
    held = replace(data, reward=data.targets(beyond * values.clip(*bounds)))
    return Evaluated(pi, weights, q, lstdq.on(held.discounted(1.0 * ~beyond[data.next_state])))


def outlasts(lstdq: LSTDQ, pi: Floats) -> bool:
    """Whether the policy's episodes are, by these features, endless or far longer than the log's."""
    data = lstdq.data
    longest = min(LONGER * data.lifetime, len(data))
    if longest * (1 - data.gamma) >= 1:
        return False
    lengths = evaluate(lstdq.on(replace(data, reward=np.ones(len(data)))), pi, (1.0, 2 * longest)).values
    return not 0.5 < lengths[data.first].mean() <= longest
