"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), whose leaves each hold several episodes.

A library's trees count a leaf's rows, and the rows of one episode are nearly one observation.
"""

import numpy as np

from valuefn.batch.trees import Trees
from valuefn.compiled import threaded_kernel
from valuefn.core.arrays import Array, Floats, Ints

_LEAST_TRIES, _MOST_TRIES = 8, 24
_ATTEMPTS = 3
"""For each try. An attempt fails if it leaves one side too small."""


def grow(
    x: Floats, targets: Floats, episodes: Ints, least: int, least_rows: int, rng: np.random.Generator
) -> Trees:
    """One tree with `least` episodes and `least_rows` rows in each leaf. The rows are in order of episode.

    `x` has a row for each input, and `targets` a column for each output. A node takes, of some random
    splits, the one that most lowers their squared error. A row whose episode is -1 counts toward none.
    """
    nodes = 2 * (len(episodes) // max(least, least_rows)) + 1
    links, thresholds = np.full((nodes, 4), -1, np.int32), np.zeros(nodes)
    tries = int(np.clip(len(x) // 3, _LEAST_TRIES, _MOST_TRIES))
    x, targets = np.ascontiguousarray(x), np.ascontiguousarray(targets)
    rows, spans = np.arange(len(episodes)), np.zeros((nodes, 2), np.int64)
    room = rows, np.empty((2, len(rows) + 1), np.int64), spans, np.empty(targets.shape[1])
    count = _grow(x, targets, episodes, least, least_rows, tries, rng, links, thresholds, room)
    return Trees(np.zeros(1, np.int64), links[:count], thresholds[:count])


@threaded_kernel
def _grow(
    x: Floats,
    targets: Floats,
    episodes: Ints,
    least: int,
    least_rows: int,
    tries: int,
    rng: np.random.Generator,
    links: Array,
    thresholds: Floats,
    room: tuple[Array, ...],
) -> int:
    """Gives the number of nodes. Each holds a span of the `order` of the rows."""
    (order, sides, spans, whole), outputs, count = room, targets.shape[1], 1
    spans[0, 1] = len(order)

    def part(rows: Ints, column: Floats, threshold: float, gaps_left: bool) -> int:
        """Put the rows in `sides`, and give how many go left."""
        left = right = 0
        for row in rows:
            goes = (column[row] <= threshold) | (gaps_left & (column[row] != column[row]))
            sides[0, left] = sides[1, right] = row
            left, right = left + goes, right + 1 - goes
        return left

    def is_enough(rows: Ints) -> bool:
        seen, last = 0, -1
        for row in rows[: len(rows) * (len(rows) >= least_rows)]:
            seen, last = seen + (episodes[row] > last), max(last, episodes[row])
            if seen >= least:
                return True
        return False

    def total(rows: Ints, output: int) -> float:
        found = 0.0
        for row in rows:
            found += targets[row, output]
        return found

    for node in range(len(links)):
        start, stop = spans[node]
        rows, size, best, tried = order[start:stop], stop - start, 1e-12, 0
        if size < 2 * max(least, least_rows):
            continue
        for output in range(outputs):
            whole[output] = total(rows, output)
        for _ in range(_ATTEMPTS * tries):
            column = int(rng.random() * len(x))
            threshold, gaps_left = x[column, rows[int(rng.random() * size)]], rng.random() < 0.5
            if np.isnan(threshold):
                threshold, gaps_left = np.inf, False
            elif rng.random() < 0.5:
                threshold = np.nextafter(threshold, -np.inf)
            left = part(rows, x[column], threshold, gaps_left)
            if not (is_enough(sides[0, :left]) and is_enough(sides[1, : size - left])):
                continue
            smaller, gain = sides[0, :left] if 2 * left < size else sides[1, : size - left], 0.0
            for output in range(outputs):
                gain += (total(smaller, output) - whole[output] * len(smaller) / size) ** 2
            gain *= size / (left * (size - left))
            if gain > best:
                best, links[node, 0], links[node, 3], thresholds[node] = gain, column, gaps_left, threshold
            if (tried := tried + 1) == tries:
                break
        if links[node, 0] >= 0:
            left = part(rows, x[links[node, 0]], thresholds[node], links[node, 3] > 0)
            for k in range(size):
                rows[k] = sides[0, k] if k < left else sides[1, k - left]
            links[node, 1], links[node, 2], links[node, 3] = count, count + 1, count + 1 - links[node, 3]
            spans[count, 0], spans[count + 1, 1] = start, stop
            spans[count, 1] = spans[count + 1, 0] = start + left
            count += 2
    return count
