"""The λ-return, and the range that any return can take."""

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Bools, Floats

Bounds = tuple[float, float]
NEARLY_ONE = 0.9999
"""Stands for a discount of 1 where a policy may never end, so that its values are finite."""


@threaded_kernel
def lambda_returns(reward: Floats, discount: Floats, bootstrap: Floats, carry: Floats) -> Floats:
    """G = r + γ'((1 − c)v' + cG'), where v' is `bootstrap`. The `carry` c is λρ', or 0 at a boundary."""
    returns, following = np.empty(len(reward)), 0.0
    for t in range(len(reward) - 1, -1, -1):
        after = (1 - carry[t]) * bootstrap[t] + carry[t] * following
        following = returns[t] = reward[t] + discount[t] * after
    return returns


def pooled(earned: float, ends: float) -> float:
    """The value that all states would have if they were one: Σr over Σ(1 − γ'), or 0 if nothing ends."""
    return float(earned / ends) if ends > 1e-7 else 0.0


def return_range(reward: Floats, discount: Floats) -> Bounds:
    """The least and the most that a return can be, going by these steps. The range always holds 0."""
    others, gamma = discount > 0, discount.max(initial=0)

    def most(sign: int) -> float:
        step = _ceiling(reward, others, sign)
        endless = step / (1 - gamma) if gamma < 1 else np.inf if step else 0.0
        return float(max(endless, _ceiling(reward[~others], True, sign)))

    return 0.0 - most(-1), most(1)


def outcome_range(reward: Floats, discount: Floats) -> Bounds:
    """The same, but without 0 where a return is just the last reward, as with a rating from 1 to 5."""
    (low, high), ends = return_range(reward, discount), discount == 0
    if not ends.any() or reward.any(where=~ends) or not np.all(discount == 1, where=~ends):
        return low, high
    least, most = (last := reward[ends]).min(), last.max()
    repeated = [np.count_nonzero(last == each) > 1 and least < most for each in (least, most)]
    return float(least) if repeated[0] else low, float(most) if repeated[1] else high


def seen_range(reward: Floats, discount: Floats) -> Bounds:
    """The least and the most that steps just like these can add up to, repeated in any order."""
    sums = reward / np.maximum(1 - discount, 1e-200)
    ends = np.array([sums.min(), sums.max()])
    low, high = np.where(np.abs(ends) < 1e150, ends, [-np.inf, np.inf])
    return float(low), float(high)


def _ceiling(rewards: Floats, among: Bools | bool, sign: int) -> float:
    """The most that `sign` times a reward can be, and at least 0.

    A record that was reached only once may well be broken, so it sets no limit.
    """
    record = (np.max if sign > 0 else np.min)(rewards, where=among, initial=0.0)
    return abs(float(record)) if not record or np.count_nonzero((rewards == record) & among) > 1 else np.inf
