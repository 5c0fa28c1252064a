"""Returns along a log."""

import numpy as np

from valuefn.arrays import Array, Floats
from valuefn.compiled import threaded_kernel
from valuefn.logs.episodes import STOPS, TERMINATES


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
