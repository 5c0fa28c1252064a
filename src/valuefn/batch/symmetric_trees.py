"""A symmetric tree for boosting: all nodes of a level share a split, and a leaf holds four outputs."""

import numpy as np
from numba.extending import register_jitable

from valuefn.compiled import inline
from valuefn.compiled.simd import full, load, store, total
from valuefn.core.arrays import Array, Floats, Ints

BINS = 32
BLOCKS = 4
"""The outputs."""
LANES = 2 * BLOCKS


def bin_edges(column: Floats) -> Floats:
    """The greatest number in each bin. The first bin holds the gaps."""
    known = np.sort(column[~np.isnan(column)])
    points = np.unique(known)
    if len(points) >= BINS:
        points = np.unique(known[np.arange(1, BINS) * len(known) // (BINS - 1) - 1])
    edges = np.full(BINS, np.inf)
    edges[0] = -np.inf
    edges[1 : len(points)] = points[:-1]
    return edges


def bin_codes(column: Floats, edges: Floats) -> Ints:
    return np.where(np.isnan(column), 0, np.searchsorted(edges, column))


@register_jitable
def grow(
    codes: Array,
    columns: Ints,
    rows: Ints,
    count: int,
    sums: Array,
    prior: float,
    rate: float,
    split: Ints,
    steps: Array,
) -> float:
    """Find one tree's splits and Newton steps from the first `count` rows. Returns its gain on the others.

    `codes` has the bins by row and column. For each of `rows`, `sums` has the score of each output, and then
    the information of each. `split` gets each level's column and bin, and `steps` a row for each leaf.
    A level's histograms are counted on the smaller side of the last split, and are the rest on the other.
    """
    depth = split.shape[1]
    leaf, width = np.zeros(len(rows), np.uint8), len(columns) * BINS * LANES
    cells, gains = np.zeros(2 ** (depth - 1) * width, np.float32), np.empty(len(columns) * BINS)
    for level in range(depth):
        new = 2**level // 2
        for place in range(count):
            if leaf[place] >= new:
                own, first, row = codes[rows[place]], leaf[place] * width, load(sums, place * LANES, 8)
                for k in range(len(columns)):
                    at = first + (k * BINS + own[columns[k]]) * LANES
                    store(cells, at, load(cells, at, 8) + row)
        for at in range(0, new * width, LANES):
            store(cells, at, load(cells, at, 8) - load(cells, at + new * width, 8))
        gains[:] = 0.0
        for histogram in range(2**level * len(columns)):
            first, known = histogram * BINS * LANES, histogram % len(columns) * BINS
            _add_gains(cells, first, np.float32(prior), gains, known)
        best = np.argmax(gains)
        column, code, above = columns[best // BINS], best % BINS, 0
        for place in range(count):
            above += codes[rows[place], column] > code
        split[0, level], split[1, level], split[2, level] = column, code, 2 * above > count
        for place in range(len(rows)):
            leaf[place] |= ((codes[rows[place], column] > code) ^ split[2, level]) << level
    flipped = np.sum(split[2] << np.arange(depth))
    totals, gain = np.zeros((2, 2**depth, 2 * BLOCKS)), 0.0
    for place in range(len(rows)):
        for k in range(2 * BLOCKS):
            totals[int(place >= count), leaf[place] ^ flipped, k] += sums[place, k]
    for node in range(2**depth):
        for k in range(BLOCKS):
            step = rate * totals[0, node, k] / (totals[0, node, BLOCKS + k] + prior)
            steps[node, k] = step
            gain += step * totals[1, node, k] - step * step * totals[1, node, BLOCKS + k] / 2
    return gain


@inline
def _add_gains(cells: Array, first: int, prior: np.float32, gains: Floats, known: int) -> None:
    """Add what a split after each bin of one histogram would gain."""
    scores = information = full(4, np.float32(0))
    for at in range(first, first + BINS * LANES, LANES):
        scores, information = scores + load(cells, at, 4), information + load(cells, at + BLOCKS, 4)
    left = weight = full(4, np.float32(0))
    for code in range(BINS):
        at = first + code * LANES
        left, weight = left + load(cells, at, 4), weight + load(cells, at + BLOCKS, 4)
        right = scores - left
        gains[known + code] += total(
            left * left / (weight + prior) + right * right / (information - weight + prior)
        )
