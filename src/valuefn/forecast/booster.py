"""Gradient-boosted trees that multiply a baseline, with one factor for each span of the time ahead.

A library's booster needs a row for every landmark and span. Here a landmark is one row, and a leaf holds a
vector, which is ten times as fast. Each tree is symmetric. It pools the spans in a few random blocks, so
that a block which was seldom watched borrows from its neighbours.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from valuefn.batch.levels import Levels
from valuefn.batch.symmetric_trees import BLOCKS, bin_codes, bin_edges, grow
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.core.bundle import Bundle
from valuefn.core.transitions import Variable

_DEPTH = 5
_ROUNDS, _PATIENCE, _RATE = 110, 12, 0.2
_POOLED = 0.15
"""The share of the trees that pool all the spans."""
_PRIOR = 1.0
"""The precision of the prior on a leaf's log factor, in units of an episode's noise."""
_grow = threaded_kernel(grow)


class Loss(IntEnum):
    """What a baseline's number and its outcome are."""

    HAZARD = 0
    """A cumulative hazard, and whether the episode ended: the complementary log-log likelihood."""
    ODDS = 1
    """Odds, and a share between 0 and 1: the logistic likelihood."""
    AMOUNT = 2
    """An expected amount, and the amount: Poisson's quasi-likelihood."""


@dataclass(frozen=True)
class Booster:
    levels: Levels
    columns: Ints
    thresholds: Floats
    """This and `columns` have a split for each tree and level."""
    leaves: Array
    """Log factors, by tree, leaf and span."""

    def __call__(self, inputs: Floats) -> Floats:
        """The factors, by landmark and span."""
        sums = np.zeros((len(inputs), self.leaves.shape[2]), np.float32)
        _add_leaves(self.levels(inputs), self.columns, self.thresholds, self.leaves, sums)
        return np.exp(sums, dtype=float)

    @classmethod
    def fit(
        cls,
        variables: tuple[Variable, ...],
        inputs: Floats,
        outcomes: Floats,
        baseline: Floats,
        loss: Loss,
        episodes: Ints,
        held: Bools,
        rng: np.random.Generator,
    ) -> Self:
        """Growth stops when the `held` landmarks show no more gain. A baseline of 0 marks an unseen span."""
        y, means = outcomes.astype(np.float32), baseline.astype(np.float32)
        seen = means > 0
        stops = (seen.shape[1] - seen[:, ::-1].argmax(axis=1)) * seen.any(axis=1)
        spans, sums = np.arange(y.shape[1]), np.empty((len(y), 2 * BLOCKS), np.float32)
        everyone = np.arange(len(y))
        _gradients(y, means, stops, int(loss), 0 * spans, everyone, sums)
        residuals, information = sums[:, 0].astype(float), float(sums[:, BLOCKS].sum())
        dispersion = np.sum(np.bincount(episodes, residuals) ** 2) / (information or 1.0)
        levels, x = Levels.of_rows(variables, inputs, episodes, residuals, ~held)
        edges = [bin_edges(column) for column in x]
        codes = np.array([bin_codes(column, own) for column, own in zip(x, edges, strict=True)], np.uint8)
        varied = np.flatnonzero(codes.min(axis=1) < codes.max(axis=1))
        codes = np.ascontiguousarray(codes.T)
        grown, tested = np.flatnonzero(~held & (stops > 0)), np.flatnonzero(held & (stops > 0))
        busy = np.cumsum(np.sqrt(seen.sum(axis=0)) + 1e-9)

        splits: list[Ints] = []
        leaves: list[Array] = []
        gains = [0.0]
        while len(varied) and len(leaves) < _ROUNDS and len(leaves) - np.argmax(gains) < _PATIENCE:
            cuts = rng.random(BLOCKS - 1 if rng.random() > _POOLED else 0)
            blocks = np.searchsorted(np.sort(cuts) * busy[-1], busy)
            rows = np.append(grown[rng.random(len(grown)) < 0.5], tested)
            columns = np.sort(rng.permutation(varied)[: max(8, len(varied) // 2)])
            _gradients(y, means, stops, int(loss), blocks, rows, sums)
            split, steps = np.zeros((3, _DEPTH), np.int64), np.zeros((2**_DEPTH, BLOCKS), np.float32)
            prior = _PRIOR * dispersion + 1e-9
            gain = _grow(codes, columns, rows, len(rows) - len(tested), sums, prior, _RATE, split, steps)
            _multiply(codes, split, np.exp(steps[:, blocks], order="C"), stops, means)
            splits.append(split[:2])
            leaves.append(steps[:, blocks])
            gains.append(gains[-1] + gain)

        best = int(np.argmax(gains))
        chosen, bins = np.array(splits[:best], np.int64).reshape(best, 2, _DEPTH).transpose(1, 0, 2)
        kept = np.array(leaves[:best], np.float32).reshape(best, 2**_DEPTH, len(spans))
        return cls(levels, chosen.copy(), np.array(edges)[chosen, bins], kept)

    def bundle(self) -> Bundle:
        arrays = {"columns": self.columns, "thresholds": self.thresholds, "leaves": self.leaves}
        return Bundle({}, arrays).joined(levels=self.levels.bundle())

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        arrays = {name: bundle.arrays[name] for name in ("columns", "thresholds", "leaves")}
        return cls(Levels.open(bundle.part("levels")), **arrays)


@threaded_kernel
def _gradients(y: Array, means: Array, stops: Ints, loss: int, blocks: Ints, rows: Ints, sums: Array) -> None:
    """For each of the rows, the score in each block, and then the Fisher information in each."""
    for place, row in enumerate(rows):
        for block in range(2 * BLOCKS):
            sums[place, block] = 0.0
        for span in range(stops[row]):
            mean, outcome = means[row, span], y[row, span]
            if mean == 0:
                continue
            if loss == 0:
                ratio = 1 / (
                    1 + mean * (1 / 2 + mean * (1 / 6 + mean * (1 / 24 + mean / 100)))
                )  # m / (eᵐ − 1)
                score, information = ratio if outcome else -mean, ratio * mean
            elif loss == 1:
                chance = mean / (np.float32(1) + mean)
                score, information = outcome - chance, chance / (np.float32(1) + mean)
            else:
                score, information = outcome - mean, mean
            sums[place, blocks[span]] += score
            sums[place, BLOCKS + blocks[span]] += max(information, abs(score) / np.float32(4))


@threaded_kernel
def _multiply(codes: Array, split: Ints, factors: Array, stops: Ints, means: Array) -> None:
    for row in range(len(means)):
        leaf = 0
        for level in range(_DEPTH):
            leaf |= (codes[row, split[0, level]] > split[1, level]) << level
        for span in range(stops[row]):
            means[row, span] *= factors[leaf, span]


@threaded_kernel
def _add_leaves(x: Floats, columns: Ints, thresholds: Floats, leaves: Array, sums: Array) -> None:
    for row in range(len(sums)):
        for tree in range(len(leaves)):
            leaf = 0
            for level in range(columns.shape[1]):
                leaf |= (x[columns[tree, level], row] > thresholds[tree, level]) << level
            for span in range(sums.shape[1]):
                sums[row, span] += leaves[tree, leaf, span]
