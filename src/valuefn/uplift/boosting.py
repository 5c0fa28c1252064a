"""Boosted symmetric trees for a `Problem`. The folds grow side by side, and each is stopped by the others."""

from functools import partial

import numpy as np

from valuefn.batch.levels import Levels
from valuefn.batch.sum import Sum
from valuefn.batch.symmetric_trees import BLOCKS, LANES, bin_codes, bin_edges, grow
from valuefn.batch.trees import BoostedTrees, Trees
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints
from valuefn.core.seeds import generator
from valuefn.core.validation import FOLDS, in_threads
from valuefn.uplift.problem import CrossFit, Problem

_DEPTH, _RATE = 3, 0.15
_STAGE, _MOST_ROUNDS = 10, 200
"""Growth goes on in stages of this many rounds."""
_LEAST_GAIN = 2.0
"""The gain that a stage must bring, in held-out log likelihood, for another to follow."""
_PRIOR_ROWS = 20.0
"""A leaf is shrunk toward 0 as if by this many typical rows."""
_MOST_ROWS = 40_000
"""That one tree is grown on."""
_BINNED = 2000
"""The rows that set the bins. Each fold has its own, so their mean is finer than any one."""


def boosted_fit(problem: Problem, seed: int) -> CrossFit:
    growers = in_threads(partial(_Grower, problem, seed), range(FOLDS))
    gains = np.zeros((FOLDS, 1))
    while gains.shape[1] <= _MOST_ROUNDS:
        stage = np.array(in_threads(_Grower.advance, growers))
        gains = np.hstack([gains, gains[:, -1:] + stage.cumsum(axis=1)])
        if stage.sum() < _LEAST_GAIN:
            break
    rounds = (gains.sum(axis=0) - gains).argmax(axis=1)
    members = [grower.function(count) for grower, count in zip(growers, rounds, strict=True)]
    values = in_threads(lambda member: member.values(problem.inputs.states)[:, 0], members)
    return CrossFit(members, np.array(values))


class _Grower:
    """The trees of one fold. It works in units in which a row's noise and its information are about 1."""

    def __init__(self, problem: Problem, seed: int, fold: int) -> None:
        inputs, rows = problem.inputs, problem.rows
        self._rng = generator(seed, "uplift trees", fold)
        usual = problem.information[rows].mean()
        self._unit = np.sqrt(problem.dispersion / usual)
        self._information = problem.information[rows] / usual
        self._scores = problem.scores[rows] / (usual * self._unit)
        held = inputs.folds[rows] == fold
        self._held = np.flatnonzero(held)
        self._grown = np.flatnonzero(~held)
        self._levels, x = Levels.of_rows(
            inputs.variables, inputs.states[rows], inputs.units[rows], self._scores, ~held | held.all()
        )
        binned = self._rng.permutation(len(rows))[:_BINNED]
        self._edges = np.array([bin_edges(column[binned]) for column in x])
        self._codes = np.ascontiguousarray(np.array([*map(bin_codes, x, self._edges)], np.uint8).T)
        self._splits = np.zeros((_MOST_ROUNDS, 3, _DEPTH), np.int64)
        self._steps = np.zeros((_MOST_ROUNDS, 2**_DEPTH, BLOCKS), np.float32)
        self._rounds = 0

    def advance(self) -> Floats:
        """Grow one stage, and give each tree's gain on the fold."""
        stage = slice(self._rounds, self._rounds + _STAGE)
        self._rounds += _STAGE
        share = min(0.5, _MOST_ROWS / max(len(self._grown), 1))
        drawn = self._rng.random((_STAGE, len(self._grown)), np.float32) < share
        rows = (self._grown, drawn, self._held)
        gains = np.empty(_STAGE)
        _boost(
            self._codes,
            self._scores,
            self._information,
            *rows,
            self._splits[stage],
            self._steps[stage],
            gains,
        )
        return gains

    def function(self, rounds: int) -> Sum:
        """The sum of the first trees."""
        if not rounds:
            return Sum(np.zeros(1))
        trees = [_as_tree(columns, self._edges[columns, bins]) for columns, bins, _ in self._splits[:rounds]]
        turns = (np.arange(2**_DEPTH)[:, None] >> np.arange(_DEPTH)[::-1]) & 1  # on the way to each leaf
        weights = self._steps[:rounds, turns @ 2 ** np.arange(_DEPTH), 0].ravel().astype(float) * self._unit
        return Sum.of(BoostedTrees(self._levels, Trees.joined(trees), weights, 0.0, False, 1))


def _as_tree(columns: Ints, thresholds: Floats) -> Trees:
    """A symmetric tree, from the split of each level. Gaps go left."""
    levels = np.repeat(np.arange(_DEPTH), 2 ** np.arange(_DEPTH))
    left = 2 * np.arange(len(levels)) + 1
    links = np.full((2 * len(levels) + 1, 4), -1, np.int32)
    links[: len(levels)] = np.column_stack([columns[levels], left, left + 1, left])
    return Trees(np.zeros(1, np.int64), links, np.append(thresholds[levels], np.zeros(2**_DEPTH)))


@threaded_kernel
def _boost(
    codes: Array,
    scores: Floats,
    information: Floats,
    grown: Ints,
    drawn: Array,
    held: Ints,
    splits: Ints,
    steps: Array,
    gains: Floats,
) -> None:
    """Grow each tree on its `drawn` part of the `grown` rows, and take its steps off the scores."""
    rows, columns = np.empty(len(codes) + 1, np.int64), np.arange(codes.shape[1])
    sums = np.zeros((len(codes), LANES), np.float32)
    for tree in range(len(gains)):
        count = 0
        for place in range(len(grown)):
            rows[count] = grown[place]
            count += drawn[tree, place]
        for place in range(len(held)):
            rows[count + place] = held[place]
        used, split = rows[: count + len(held)], splits[tree]
        for place, row in enumerate(used):
            sums[place, 0] = scores[row]
            sums[place, BLOCKS] = information[row]
        gains[tree] = grow(codes, columns, used, count, sums, _PRIOR_ROWS, _RATE, split, steps[tree])
        for row in range(len(codes)):
            leaf = 0
            for level in range(split.shape[1]):
                leaf |= (codes[row, split[0, level]] > split[1, level]) << level
            scores[row] -= information[row] * steps[tree, leaf, 0]
