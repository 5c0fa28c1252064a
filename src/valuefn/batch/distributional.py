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
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.returns import Bounds
from valuefn.core.seeds import generator
from valuefn.core.transitions import Transitions
from valuefn.core.validation import in_threads

_ATOMS = 16
_GROWN, _SCORED = 24_000, 8_000
"""The most steps from which one tree's splits are found, and on which a forest is scored."""
_MOST_LEAVES = 1000
_LEVELS = np.linspace(0.05, 0.95, 10)
_FADED = 1e-3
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
    """What the splits are to explain: the shape of each step's distribution, and its spread about the value."""

    @classmethod
    def of(cls, data: Transitions, bounds: Bounds, seed: int) -> Self:
        values = data.states.columns[-1]
        returns = data.returns(values[data.next_state]).clip(*bounds)
        rank, surprise = np.pi * _ranks(returns), np.pi * _ranks(returns - values[data.state])
        shapes = [np.cos(rank), np.cos(2 * rank) / 2, np.cos(3 * rank) / 3, np.cos(2 * surprise) / 2]
        return cls(data, bounds, seed, *Levels.fit(data, rank), np.column_stack(shapes))

    def learn(self, least: int, lams: Sequence[float]) -> list[Learned]:
        """A forest for each λ. All have the same splits, with `least` episodes in a leaf if they are many."""
        data, rng = self.data, generator(self.seed, "halves")
        sides = np.array([rng.permutation(data.episodes) % 2 == 0 for _ in range(HALVES // 2)])
        members = np.repeat(np.vstack([sides, ~sides]), data.lengths, axis=1)
        scored = np.sort(rng.permutation(len(data))[:_SCORED])
        halves = in_threads(lambda k: self._grow(np.flatnonzero(members[k]), least, k), range(HALVES))
        whole, found = self._returns(halves, 1.0), []
        outcomes = np.empty(len(data))
        for k in (0, HALVES // 2):
            outcomes[halves[k].steps] = whole[k]
        for lam in lams:
            forest = self._fill(halves, whole if lam == 1 else self._returns(halves, lam))
            atoms = self._held_out(forest, halves, scored, ~members[:, scored].T)
            under, tied = (
                np.sum(test(atoms, outcomes[scored, None]), axis=1) for test in (np.less, np.equal)
            )
            ranks = (under + rng.random(len(scored)) * (tied + 1)) / (atoms.shape[1] + 1)
            calibration = calibration_of(ranks, min(data.episodes, len(scored)))
            quantiles = at_levels(atoms, np.interp(_LEVELS, KNOTS, calibration))
            forest = replace(forest, calibration=calibration)
            found.append(Learned(forest, scored, outcomes[scored], quantiles, least, lam))
        return found

    def _grow(self, steps: Ints, least: int, half: int) -> _Half:
        data, rng = self.data, generator(self.seed, "forest", half)
        some = np.sort(rng.choice(steps, min(len(steps), _GROWN), replace=False))
        episodes, x = np.searchsorted(data.starts, some, "right"), self.x.take(data.state[some], axis=1)
        sizes = min(least, 1 + data.episodes // 8), max(1, len(some) // _MOST_LEAVES)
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
            states, found = self.data.state[halves[k].steps], []
            leaves = halves[k].leaves[:, states]
            counts, tree = np.bincount(leaves.ravel()), np.empty(halves[k].trees.size)
            tree[leaves] = np.arange(TREES_A_HALF)[:, None]
            offsets = (tree * HALVES + k + 0.5) / (TREES_A_HALF * HALVES)  # so that the trees interleave
            places = (counts[:, None] * (np.arange(_ATOMS) + offsets[:, None]) / _ATOMS).astype(int)
            for y in (returns[k], returns[k] - self.x[-1, states]):
                own, y = leaves[:, (order := np.argsort(y))].ravel(), np.tile(y[order], TREES_A_HALF)
                atoms = y[np.argsort(own, kind="stable")][(np.cumsum(counts) - counts)[:, None] + places]
                found.append(
                    (
                        atoms,
                        np.bincount(own, y) / counts,
                        np.abs(atoms - atoms[:, [_ATOMS // 2]]).mean(axis=1),
                    )
                )
            (atoms, means, spread), (residuals, shifts, less) = found
            relative = less < 0.98 * spread
            return np.where(relative[:, None], residuals, atoms), np.where(relative, shifts, means), relative

        atoms, means, relative = map(np.concatenate, zip(*in_threads(fill, range(HALVES)), strict=True))
        trees = Trees.joined([half.trees for half in halves])
        return QuantileForest(self.levels, trees, atoms, means, relative, np.array(self.bounds), KNOTS)

    def _held_out(
        self, forest: QuantileForest, halves: Sequence[_Half], steps: Ints, others: Bools
    ) -> Floats:
        """These steps' sorted atoms, from the halves that are `others` to each."""
        states, shifts = self.data.state[steps], np.cumsum([0, *(half.trees.size for half in halves)])
        leaves = np.array(
            [half.leaves[:, states] + shift for half, shift in zip(halves, shifts, strict=False)]
        )
        return forest.sample(leaves.transpose(2, 0, 1)[others].reshape(len(steps), -1), self.x[-1, states])


def _ranks(numbers: Floats) -> Floats:
    """From 0 to 1. Ties share their middle one."""
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(numbers))[places]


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
