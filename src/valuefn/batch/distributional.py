"""Distributional TD(λ) with a forest as its function.

The target for a step is a sampled λ-return. It follows the step's own episode, and with chance 1 − λ a step,
or where that episode is censored, goes on with a step drawn from the same leaf. Following such draws to the
end samples the fixed point of the distributional Bellman equation, with no need to iterate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from valuefn.batch.forest import grow
from valuefn.batch.levels import Levels
from valuefn.batch.quantiles import (
    HALVES,
    KNOTS,
    TREES_A_HALF,
    QuantileForest,
    at_levels,
    calibration_of,
    pinball,
)
from valuefn.batch.trees import Trees
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints, mid_ranks
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import in_threads

_ATOMS = 16
_GROWN, _SCORED = 24_000, 8_000
"""The most steps from which one tree's splits are found, and on which a forest is scored."""
_MOST_LEAVES = 1000
_LEVELS = np.linspace(0.05, 0.95, 10)
_FADED, _SOME_FINISHED = 1e-3, 0.1
_LEAST_MOVES, _MOST_MOVES, _LIFETIMES = 300, 20_000, 30
"""A return is sampled for so many mean lengths of an episode, within those limits."""


class _Half(NamedTuple):
    """Some steps, and the trees that they grew."""

    steps: Ints
    trees: Trees
    leaves: Array
    """By tree and state."""


@dataclass(frozen=True)
class Learned:
    forest: QuantileForest
    steps: Ints
    """Those that are scored. They are the same for every forest of one seed and the same steps."""
    outcomes: Floats
    """Their whole returns, with the censored ones completed by a draw."""
    quantiles: Floats
    """Theirs, by the trees that their episodes had no part in."""
    means: Floats
    """The mean outcome from each state, by those same trees."""
    least: int
    lam: float


def best(candidates: Sequence[Learned], margin: float = 0.002) -> Learned:
    """The one with the least held-out loss, where each must beat those before it by this share.

    Each completes censored returns in its own favour, so each is scored on the completions of all.
    """
    losses = [
        sum(pinball(one.quantiles, each.outcomes, _LEVELS) for each in candidates) for one in candidates
    ]
    return candidates[int(np.argmin(losses * (1 + margin) ** np.arange(len(losses))))]


@dataclass(frozen=True)
class Learner:
    """Learns from steps whose states are the forest's inputs, of which the last is the value."""

    data: Transitions
    bounds: Bounds
    seed: int
    levels: Levels
    x: Floats
    targets: Floats
    """What the splits are to explain: the shape of a step's distribution, and its spread about the value."""
    counted: Bools
    """The episodes that count toward a leaf's size."""

    @classmethod
    def of(cls, data: Transitions, bounds: Bounds, seed: int, calendar: bool) -> Self:
        """On a `calendar` the open episodes are the recent ones. A leaf of those alone would never end."""
        finished = data.discount[data.last] == 0
        counted = finished | (not calendar or finished.mean() < _SOME_FINISHED)
        values = data.states.columns[-1]
        returns = data.returns(values[data.next_state]).clip(*bounds)
        rank, surprise = np.pi * mid_ranks(returns), np.pi * mid_ranks(returns - values[data.state])
        shapes = [np.cos(rank), np.cos(2 * rank) / 2, np.cos(3 * rank) / 3, np.cos(2 * surprise) / 2]
        return cls(data, bounds, seed, *Levels.fit(data, rank), np.column_stack(shapes), counted)

    def learn(self, least: int, lams: Sequence[float]) -> list[Learned]:
        """A forest for each λ. All have the same splits, with `least` episodes in a leaf if they are many."""
        data, rng = self.data, generator(self.seed, "halves")
        sides = np.array([rng.permutation(data.episodes) % 2 == 0 for _ in range(HALVES // 2)])
        members = np.repeat(np.vstack([sides, ~sides]), data.lengths, axis=1)
        scored = np.sort(rng.permutation(len(data))[:_SCORED])
        halves = in_threads(lambda k: self._grow(np.flatnonzero(members[k]), least, k), range(HALVES))
        whole, found = self._returns(halves, 1.0), []
        outcomes, held_out = np.empty(len(data)), self._held_out(halves, members)
        for k in (0, HALVES // 2):
            outcomes[halves[k].steps] = whole[k]
        for lam in lams:
            forest = self._fill(halves, whole if lam == 1 else self._returns(halves, lam))
            states, values = data.state[scored], self.x[-1]
            atoms = forest.sample(held_out[states], values[states])
            means = forest.means[held_out].mean(axis=1) + forest.relative[held_out].mean(axis=1) * values
            under, tied = (
                np.sum(test(atoms, outcomes[scored, None]), axis=1) for test in (np.less, np.equal)
            )
            ranks = (under + rng.random(len(scored)) * (tied + 1)) / (atoms.shape[1] + 1)
            calibration = calibration_of(ranks, min(data.episodes, len(scored)))
            quantiles = at_levels(atoms, np.interp(_LEVELS, KNOTS, calibration))
            forest = replace(forest, calibration=calibration)
            found.append(Learned(forest, scored, outcomes[scored], quantiles, means, least, lam))
        return found

    def _grow(self, steps: Ints, least: int, half: int) -> _Half:
        data, rng = self.data, generator(self.seed, "forest", half)
        some = np.sort(rng.choice(steps, min(len(steps), _GROWN), replace=False))
        episodes, x = (
            np.where(self.counted[data.episode[some]], data.episode[some], -1),
            self.x.take(data.state[some], axis=1),
        )
        least = 1 + int(min(least, data.episodes / 8) * self.counted.mean())
        sizes = least, 1 + len(some) // _MOST_LEAVES
        trees = Trees.joined(
            [grow(x, self.targets[some], episodes, *sizes, rng) for _ in range(TREES_A_HALF)]
        )
        return _Half(steps, trees, trees.leaves(self.x))

    def _returns(self, halves: Sequence[_Half], lam: float) -> list[Floats]:
        """A sampled λ-return for each step of each half."""
        data = self.data
        if lam == 1:  # so that one move goes to the end of a run
            (reward, discount), after = data.observed(), data.next_state[data.run_ends()]
            data = replace(data, reward=reward, discount=discount, next_state=after)
        carry, values = lam * ~data.boundary * (lam < 1), data.states.columns[-1]
        moves = int(np.clip(_LIFETIMES * data.lifetime, _LEAST_MOVES, _MOST_MOVES))
        ceiling = self.bounds[1] if data.reward.min() >= 0 else np.inf

        def sample(k: int) -> Floats:
            steps, _, leaves = halves[k]
            own = leaves[:, data.state[steps]].ravel()
            cells = (
                leaves,
                np.append(0, np.cumsum(np.bincount(own))),
                steps[np.argsort(own, kind="stable") % len(steps)],
            )
            chain, rng = (
                (data.reward, data.discount, data.next_state, carry),
                generator(self.seed, "draws", k),
            )
            return _sample_returns(steps, chain, cells, values, moves, ceiling, rng).clip(*self.bounds)

        return in_threads(sample, range(HALVES))

    def _fill(self, halves: Sequence[_Half], returns: Sequence[Floats]) -> QuantileForest:
        """Each leaf gets the quantiles of its returns or, if these spread less, of their residuals."""

        def fill(k: int) -> tuple[Floats, Floats, Bools]:
            steps, trees, leaves = halves[k]
            states, tree = self.data.state[steps], np.empty(trees.size)
            tree[leaves := leaves[:, states]] = np.arange(TREES_A_HALF)[:, None]
            offsets = (tree * HALVES + k + 0.5) / (TREES_A_HALF * HALVES)  # so that the trees interleave
            levels = (np.arange(_ATOMS) + offsets[:, None]) / _ATOMS
            (atoms, means), (residuals, shifts) = (
                _by_leaf(leaves, y, levels) for y in (returns[k], returns[k] - self.x[-1, states])
            )
            spread, less = (np.abs(each - each[:, [_ATOMS // 2]]).sum(axis=1) for each in (atoms, residuals))
            relative = less < 0.98 * spread
            return np.where(relative[:, None], residuals, atoms), np.where(relative, shifts, means), relative

        atoms, means, relative = map(np.concatenate, zip(*in_threads(fill, range(HALVES)), strict=True))
        trees = Trees.joined([half.trees for half in halves])
        return QuantileForest(self.levels, trees, atoms, means, relative, np.array(self.bounds), KNOTS)

    def _held_out(self, halves: Sequence[_Half], members: Bools) -> Array:
        """Each state's leaves in the trees of the halves that lack its episode."""
        steps = self.data.by_state(np.arange(len(self.data)))
        shifts = np.cumsum([0, *(half.trees.size for half in halves)])
        leaves = np.array(
            [half.leaves + np.uint16(shift) for half, shift in zip(halves, shifts, strict=False)]
        )
        pairs = np.where(members[: HALVES // 2, None, steps], leaves[HALVES // 2 :], leaves[: HALVES // 2])
        return pairs.reshape(-1, len(steps)).T


def _by_leaf(leaves: Array, y: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """The quantiles and the mean of `y` in each leaf. `leaves` has a row a tree, and `levels` one a leaf."""
    order = np.argsort(y)
    leaves, y = leaves[:, order].ravel(), np.tile(y[order], len(leaves))
    counts = np.bincount(leaves)
    places = (np.cumsum(counts) - counts)[:, None] + (counts[:, None] * levels).astype(int)
    return y[np.argsort(leaves, kind="stable")[places]], np.bincount(leaves, y) / counts


@threaded_kernel
def _sample_returns(
    steps: Ints,
    chain: tuple[Array, ...],
    cells: tuple[Array, ...],
    values: Floats,
    moves: int,
    ceiling: float,
    rng: np.random.Generator,
) -> Floats:
    """Where no draws lead to an end, the log cannot tell, and the value completes what was seen."""
    (reward, discount, next_state, carry), (leaves, starts, members) = chain, cells
    returns = np.empty(len(steps))
    for k, step in enumerate(steps):
        earned, weight, plain = 0.0, 1.0, np.nan
        for _ in range(moves):
            earned, weight, state = earned + weight * reward[step], weight * discount[step], next_state[step]
            if weight < _FADED or earned >= ceiling:
                break
            if carry[step] and rng.random() < carry[step]:
                step += 1
                continue
            plain = earned + weight * values[state] if np.isnan(plain) else plain
            leaf = leaves[int(rng.random() * len(leaves)), state]
            step = members[starts[leaf] + int(rng.random() * (starts[leaf + 1] - starts[leaf]))]
        lost = weight == 1 and earned < ceiling and not np.isnan(plain)
        returns[k] = plain if lost else earned + weight * values[state]
    return returns
