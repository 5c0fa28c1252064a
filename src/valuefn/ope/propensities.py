"""The logged policy's probabilities, estimated from its actions."""

import numpy as np

from valuefn.batch.forest import grow
from valuefn.batch.levels import Levels
from valuefn.batch.trees import Trees
from valuefn.core.arrays import Floats, largest, one_hot
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions

NEVER = 0.004
"""An action that is taken more seldom than this in states like one is not known there."""
_TREES, _GROWN, _LEAF_ROWS, _MOST_OUTPUTS = 12, 40_000, 100, 8


def estimate_propensities(data: Transitions, tabular: bool) -> Floats:
    """Each action's share in each state, or in a forest's leaves that hold the state."""
    counts = data.by_pair()
    if tabular:
        return counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    rng, shares = generator(0, "propensities"), np.zeros(counts.shape)
    common = largest(counts.sum(axis=0), _MOST_OUTPUTS)
    some = np.sort(rng.permutation(len(data))[:_GROWN])
    x, taken = Levels.fit(data, 1.0 * (data.action == common[0]))[1], one_hot(data.action[some], data.actions)
    about = x[:, data.state[some]], taken[:, common], some, 1, min(_LEAF_ROWS, 1 + len(some) // 8)
    for leaves in Trees.joined([grow(*about, rng) for _ in range(_TREES)]).leaves(x):
        leaves = leaves.astype(np.int64) - leaves.min()
        own = np.bincount(
            leaves[data.state] * data.actions + data.action, None, (leaves.max() + 1) * data.actions
        )
        own = own.reshape(-1, data.actions)
        shares += (own / own.sum(axis=1, keepdims=True).clip(min=1))[leaves] / _TREES
    return shares
