"""The logged policy's probabilities, estimated from its actions."""

from dataclasses import replace

import numpy as np

from valuefn.batch.forest import grow
from valuefn.batch.levels import Levels
from valuefn.batch.trees import Trees, with_action
from valuefn.core.arrays import Floats, is_constant_within, largest, one_hot
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions

NEVER = 0.004
"""An action that is taken more seldom than this in states like one is not known there."""
_TREES, _GROWN, _LEAF_ROWS, _MOST_OUTPUTS = 12, 40_000, 100, 8


def is_randomised(data: Transitions) -> bool:
    """Whether each action is known to have had one chance at every step.

    Logged propensities may show it. Without them, a trial that assigned whole clusters is taken to.
    """
    if data.propensity is not None:
        chances = np.zeros(data.actions)
        chances[data.action] = data.propensity
        return bool(np.allclose(chances[data.action], data.propensity, rtol=0.01) and chances.sum() < 1.05)
    return data.cluster is not None and is_constant_within(data.action, data.cluster)


def estimate_propensities(data: Transitions, tabular: bool) -> Floats:
    """Each action's share in each state, or in a forest's leaves that hold the state."""
    counts = data.by_pair()
    if data.cluster is not None and is_randomised(data):
        return np.tile(counts.sum(axis=0) / len(data), (len(counts), 1))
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


def weighted(data: Transitions, tabular: bool) -> Transitions:
    """With weights under which the state alone decides the action, if logged propensities show more to it.

    They are the inverse propensities, stabilised by their mean among steps of one action in similar states
    (Robins, Hernán and Brumback, 2000). Where the state does explain the propensities, they are all 1.
    """
    if data.propensity is None or is_constant_within(data.propensity, data.action):
        return data
    inverses = 1 / data.propensity
    if tabular:  # a table stabilises them itself
        return replace(data, weight=inverses)
    rng, logs = generator(0, "weights"), np.log(inverses)
    some = np.sort(rng.permutation(len(data))[:_GROWN])
    x = with_action(Levels.fit(data, logs)[1][:, data.state], data.action, data.actions)
    about = x[:, some], logs[some, None], some, 1, min(_LEAF_ROWS // 2, 1 + len(some) // 8)
    weights = np.zeros(len(data))
    for leaves in Trees.joined([grow(*about, rng) for _ in range(_TREES)]).leaves(x):
        cells = np.unique(leaves.astype(np.int64) * data.actions + data.action, return_inverse=True)[1]
        weights += inverses * (np.bincount(cells) / np.bincount(cells, inverses))[cells] / _TREES
    return replace(data, weight=weights)
