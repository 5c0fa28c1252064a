"""Fitted Q evaluation with a forest, and the doubly robust estimate with marginal weights.

The forest's leaves make an MDP of the log (Ernst, Geurts and Wehenkel, 2005). Averaging over leaves cannot
diverge. The policy's visits in that MDP, over the log's, are the marginal weights w, and the estimate is
mean v(s₀) + Σ w(s, a)(r + γ'v(s') − v(s)), with v and w from other episodes (Kallus and Uehara, 2020).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab

from valuefn.batch.forest import grow
from valuefn.batch.levels import Levels
from valuefn.batch.trees import BoostedTrees, Trees
from valuefn.core.arrays import Array, Floats
from valuefn.core.intervals import Estimate
from valuefn.core.returns import NEARLY_ONE
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import in_threads

_TREES, _EARLY_TREES, _GROWTHS, _FOLDS = 12, 6, 3, 4
_LEAF_EPISODES, _LEAF_ROWS, _MOST_LEAVES, _GROWN = 3, 6, 4000, 60_000


class Marginal(NamedTuple):
    fitted: Estimate
    """By the values alone."""
    corrected: Estimate
    rival: float
    """The corrected estimate by the values that were not kept."""
    values: Floats
    """Each state's, from other episodes."""
    weights: Floats
    """Each step's share of the policy's discounted visits in one episode."""
    function: BoostedTrees
    """The values of any state."""


class LeafMDP:
    """From any state, the policy goes on as a step of the same leaf did, in a tree drawn at random.

    `leaves` is by tree and state. A step's ratio is its probability under the policy over that in the log,
    or 0 if it is left out.
    """

    def __init__(self, data: Transitions, leaves: Array, ratios: Floats) -> None:
        self.leaves, self.steps, trees, count = (
            leaves,
            np.flatnonzero(ratios),
            len(leaves),
            int(leaves.max()) + 1,
        )

        def matrix(entries: Floats, columns: Array) -> sparse.csr_array:
            pointers = np.arange(len(columns) + 1, dtype=np.int32) * trees
            return sparse.csr_array((entries.ravel(), columns.ravel(), pointers), (len(columns), count))

        leaves, ratios = leaves.T.astype(np.int32, order="C"), ratios[self.steps, None]
        own, after = leaves[data.state[self.steps]], data.next_state[self.steps]
        self.totals = np.bincount(own.ravel(), np.repeat(ratios, trees), count)
        shares = (self.totals > 0).astype(float)[leaves]
        shares /= shares.sum(axis=1, keepdims=True).clip(min=1)
        self.picks, self.means = matrix(shares, leaves), matrix(ratios / self.totals[own], own)
        self.onward = matrix(
            shares[after] * data.discount[self.steps, None].clip(max=NEARLY_ONE), leaves[after]
        )

    def values(self, rewards: Floats) -> Floats:
        """Of each state, given a reward for each step."""
        return self.picks @ _fixed_point(self.means.T, self.onward, self.means.T @ rewards[self.steps])

    def visits(self, starts: Floats) -> Floats:
        """For each state, the policy's discounted visits to its leaves, for each unit of ratio in them."""
        entering = _fixed_point(self.onward.T, self.means, self.picks.T @ starts)
        return (entering / np.where(self.totals > 0, self.totals, np.inf))[self.leaves].sum(axis=0)

    def smoothed(self, amounts: Floats) -> Floats:
        """For each state, the mean of these over the steps in its leaves."""
        return self.picks @ (self.means.T @ amounts[self.steps])


def _fixed_point(outer: sparse.sparray, inner: sparse.sparray, b: Floats) -> Floats:
    """The x with x = b + outer · inner · x."""
    a = LinearOperator((len(b),) * 2, lambda x: x - outer @ (inner @ x), dtype=float)
    scale = np.abs(b).max() or 1.0
    return np.nan_to_num(bicgstab(a, b / scale, rtol=1e-4, maxiter=400)[0]) * scale


def marginal(data: Transitions, ratios: Floats, smooth: Floats) -> Marginal:
    """Evaluate the policy that has these ratios. Each of the data's states must be of one episode.

    The forest learns the values from nothing, and also as a correction to `smooth` ones. It keeps whichever
    has the lower Bellman error on held-out episodes, where the policy goes. That is the mean product of a TD
    error with those of its neighbours, which unlike the squared TD error does not favour flat values.
    """
    bases = [np.zeros(len(smooth)), smooth]
    rewards = [data.targets(base) - base[data.state] for base in bases]
    levels, trees, leaves = _grown(data, ratios, bases, rewards)
    folds = generator(0, "critic").permutation(data.units.max() + 1)[data.units] % _FOLDS
    own, starts = data.by_state(folds[data.episode]), data.start_shares

    def without(fold: int) -> tuple[LeafMDP, Floats]:
        mdp = LeafMDP(data, leaves, ratios * (own[data.state] != fold))
        visits = mdp.visits(starts).clip(min=0) * np.mean(folds != fold)
        return mdp, np.array(
            [visits, *(base + mdp.values(each) for base, each in zip(bases, rewards, strict=True))]
        )

    mdps, found = zip(*in_threads(without, range(_FOLDS)), strict=True)
    visits, *candidates = np.array(found)[own, :, np.arange(len(own))].T
    weights = visits[data.state] * ratios

    def bellman_error(values: Floats) -> float:
        errors = data.targets(values) - values[data.state]
        return (weights * errors) @ np.choose(own, [mdp.smoothed(errors) for mdp in mdps])[data.state]

    def corrected(values: Floats) -> Estimate:
        errors = data.totals(weights * (data.targets(values) - values[data.state]))
        return Estimate.of_mean(values[data.first] + data.episodes * errors)

    values, rival = sorted(candidates, key=bellman_error)
    means = np.bincount(leaves.ravel(), np.tile(values, len(leaves)), trees.size) / np.bincount(
        leaves.ravel(), None, trees.size
    )
    function = BoostedTrees(levels, trees, means / _TREES, 0.0, False, 1)
    best = corrected(values)
    return Marginal(
        replace(best, value=float(values[data.first].mean())),
        best,
        corrected(rival).value,
        values,
        weights,
        function,
    )


def _grown(
    data: Transitions, ratios: Floats, bases: list[Floats], rewards: list[Floats]
) -> tuple[Levels, Trees, Array]:
    """A forest, with each state's leaves. It is grown several times, on the targets that the last gave."""
    steps, targets = np.flatnonzero(ratios), [data.targets(bases[-1]), *rewards[1:]]
    steps = np.sort(generator(0, "grown").permutation(steps)[:_GROWN])
    few = data.episodes < 10 * _LEAF_EPISODES
    sizes = 1 if few else _LEAF_EPISODES, max(_LEAF_ROWS, 1 + len(steps) // _MOST_LEAVES)
    for growth in range(_GROWTHS):
        levels, x = Levels.fit(data, targets[0])
        y = np.column_stack([(each - each.mean())[steps] / (each[steps].std() or 1.0) for each in targets])
        last = growth == _GROWTHS - 1
        seeds = [generator(0, "critic", growth, k) for k in range(_TREES if last else _EARLY_TREES)]
        trees = Trees.joined(
            in_threads(partial(grow, x[:, data.state[steps]], y, data.episode[steps], *sizes), seeds)
        )
        leaves = trees.leaves(x)
        if not last:
            values = in_threads(LeafMDP(data, leaves, ratios).values, rewards)
            targets = [
                own + data.discount * each[data.next_state] for own, each in zip(rewards, values, strict=True)
            ]
    return levels, trees, leaves
