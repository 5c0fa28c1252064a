"""Returns along a log."""

import numpy as np

from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.logs.episodes import STOPS, TERMINATES, Episodes

Bounds = tuple[float, float]


@threaded_kernel
def lambda_returns(rewards: Floats, fates: Array, values: Floats, gamma: float, lam: float) -> Floats:
    """G = r + γ((1 − λ)v' + λG'). Where a run stops unfinished, G is the value there."""
    returns = np.empty(len(rewards))
    for t in range(len(rewards) - 1, -1, -1):
        if fates[t] == STOPS:
            returns[t] = values[t]
        elif fates[t] == TERMINATES:
            returns[t] = rewards[t]
        else:
            returns[t] = rewards[t] + gamma * ((1 - lam) * values[t + 1] + lam * returns[t + 1])
    return returns


def observed_returns(rewards: Floats, fates: Array, gamma: float) -> tuple[Floats, Floats]:
    """What each visit was seen to earn, and the discount on the value of the state where its run stops."""
    zeros = np.zeros(len(rewards))
    return lambda_returns(rewards, fates, zeros, gamma, 1.0), lambda_returns(
        zeros, fates, zeros + 1, gamma, 1.0
    )


def range_of(episodes: Episodes, gamma: float) -> Bounds:
    return return_range(episodes.rewards, episodes.fates == TERMINATES, gamma)


def return_range(rewards: Floats, terminates: Bools, gamma: float) -> Bounds:
    """The least and the most that a return can be, going by a log's rewards. The range always holds 0."""
    last, others = rewards[terminates], ~terminates

    def most(sign: int) -> float:
        step = _ceiling(rewards, others, sign)
        endless = step / (1 - gamma) if gamma < 1 else np.inf if step else 0.0
        return max(endless, _ceiling(last, True, sign))

    return 0.0 - most(-1), most(1)


def _ceiling(rewards: Floats, among: Bools | bool, sign: int) -> float:
    """The most that `sign` times a reward can be, and at least 0.

    A record that was reached only once may well be broken, so it sets no limit.
    """
    record = (np.max if sign > 0 else np.min)(rewards, where=among, initial=0.0)
    return abs(float(record)) if not record or np.count_nonzero((rewards == record) & among) > 1 else np.inf
