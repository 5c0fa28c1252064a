"""What widens the interval of fitted Q evaluation beyond its sampling error.

These are valuefn's own rules of thumb. `benchmarks/policy_coverage.py` measures the coverage that they give.
"""

from dataclasses import replace

import numpy as np

from valuefn.batch.lstdq import LSTDQ, Ridge
from valuefn.core.arrays import Floats
from valuefn.core.returns import Bounds
from valuefn.core.transitions import Transitions
from valuefn.ope import fqe
from valuefn.ope.importance_sampling import ImportanceWeights

_FOCUS = 1 / 16
"""The share of the rows, roughly, that the reweighting in `sensitivity` favours."""
_RIDGES = 10.0


def unseen_outcome(span: float, episodes: int) -> float:
    """The variance from an outcome too rare to have been seen, which could move a mean by span / episodes."""
    return (span / episodes) ** 2


def lacking_outcomes(lstdq: LSTDQ, log: Transitions, pi: Floats, variance: float) -> float:
    """The variance that the whole log shows beyond this, as where a policy lives on rare outcomes."""
    whole = fqe.evaluate(lstdq.on(log), pi).estimate().variance
    return max(whole * log.episodes / lstdq.data.episodes - variance, 0.0)


def sensitivity(ridge: Ridge, pi: Floats, bounds: Bounds, value: float) -> float:
    """How far the estimate moves with the ridge (×10, ÷10) and with reweighting, as an allowance for bias.

    Neither would matter if the features were right. The reweighting favours rows that the policy's own
    actions led to. It goes only part of the way to the policy's states, so a clear move counts three times.
    """
    data = ridge.data
    assert data.propensity is not None
    agreeing, focus = pi[data.state, data.action], np.ones(len(data))
    usual = float(np.clip(agreeing.mean(), _FOCUS, 0.7))
    for back in range(1, round(np.log(_FOCUS) / np.log(usual)) + 1):
        focus *= np.where(data.times >= back, np.roll(agreeing, back), usual)
    focused = ridge.on(replace(data, propensity=data.propensity / (focus + _FOCUS / 3)))
    others = (ridge.on(data, ridge.ridge / _RIDGES), ridge.on(data, ridge.ridge * _RIDGES), focused)
    found = [fqe.evaluate(each, pi, bounds).estimate() for each in others]
    *ridged, moved = np.abs(np.clip([each.value for each in found], *bounds) - np.clip(value, *bounds))
    return float(max(*ridged, 3 * moved * (moved > 2 * np.sqrt(found[-1].variance))))


def early_errors(weights: ImportanceWeights, td_errors: Floats, least: float) -> float:
    """Twice the weighted TD error of the first steps, if it is clear, as an allowance for bias.

    Those steps still have weight enough, `least` episodes' worth, to show whether the features are off.
    """
    early = weights.estimate(td_errors * (weights.data.times < weights.reach(least)), 0.0)
    return 2 * abs(early.value) if abs(early.value) > 3 * np.linalg.norm(early.influences) else 0.0
