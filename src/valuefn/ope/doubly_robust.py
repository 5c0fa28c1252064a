"""The weighted doubly robust estimator (Jiang and Li, 2016; Thomas and Brunskill, 2016), cross-fitted."""

import numpy as np

from valuefn.batch.lstdq import LSTDQ, expected
from valuefn.core.arrays import Floats
from valuefn.core.intervals import Estimate
from valuefn.core.returns import Bounds
from valuefn.core.transitions import Transitions
from valuefn.ope import fqe
from valuefn.ope.importance_sampling import ImportanceWeights


def cross_fit(lstdq: LSTDQ, runs: Transitions, pi: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """Each episode's first value and each step's TD error, by values fitted to the other half of them."""
    first, td_errors = np.empty(runs.episodes), np.empty(len(runs))
    for half in (0, 1):
        own = lstdq.data.units % 2 == half
        q = fqe.evaluate(lstdq.on(lstdq.data.take(np.flatnonzero(~own))), pi, bounds).q.clip(*bounds)
        values, steps = expected(pi, q), np.repeat(own, runs.lengths)
        first[own] = values[runs.first[own]]
        td_errors[steps] = (runs.targets(values) - q[runs.state, runs.action])[steps]
    return first, td_errors


def doubly_robust(first: Floats, td_errors: Floats, weights: ImportanceWeights, span: float) -> Estimate:
    """v(s₀) + Σₜ γᵗ wₜ δₜ, which is right if either the values or the weights are."""
    return Estimate.of_mean(first) + weights.estimate(td_errors, span)
