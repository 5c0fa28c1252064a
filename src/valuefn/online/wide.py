"""`Weights` for `WIDTH` predictions side by side, whose values, errors and factors are vectors.

The trace rules run on them as they are. A feature's weights are neighbours, which spares the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import part
from valuefn.compiled.simd import fma, full, if_above, load, padded, store, total
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.features.sparse import Sparse
from valuefn.online.weights import DRIFT, FAINT

WIDTH = 32


@part
class WideWeights(NamedTuple):
    base: Floats
    marks: Floats
    listed: Bools
    eligible: Array
    used: Ints
    scale: Floats
    gain: Floats

    def value(self, x: Sparse) -> Any:
        return fma(load(self.gain, 0, WIDTH), self.dot(self.marks, x), self.dot(self.base, x))

    def dot(self, dense: Floats, x: Sparse) -> Any:
        found = full(WIDTH, 0.0)
        for k in range(x.used[0]):
            found = fma(x.value[k], load(dense, x.where[k] * WIDTH, WIDTH), found)
        return found

    def add_to(self, dense: Floats, x: Sparse, times: Any) -> None:
        for k in range(x.used[0]):
            store(dense, x.where[k] * WIDTH, fma(x.value[k], times, load(dense, x.where[k] * WIDTH, WIDTH)))

    def add(self, x: Sparse, times: Any) -> None:
        self.add_to(self.base, x, times)

    def add_trace(self, times: Any) -> None:
        store(self.gain, 0, fma(times, load(self.scale, 0, WIDTH), load(self.gain, 0, WIDTH)))

    def trace_dot(self, x: Sparse) -> Any:
        return load(self.scale, 0, WIDTH) * self.dot(self.marks, x)

    def decay_trace(self, factor: Any) -> None:
        scale = load(self.scale, 0, WIDTH) * factor
        store(self.scale, 0, scale)
        if total(if_above(scale, 1 / DRIFT, if_above(scale, DRIFT, 1.0, 0.0), 1.0)):
            self.flush()

    def add_to_trace(self, x: Sparse, times: Any) -> None:
        change = times / load(self.scale, 0, WIDTH)
        self.add_to(self.marks, x, change)
        self.add_to(self.base, x, 0.0 - change * load(self.gain, 0, WIDTH))
        for k in range(x.used[0]):
            if not self.listed[x.where[k]]:
                self.eligible[self.used[0]], self.listed[x.where[k]] = x.where[k], True
                self.used[0] += 1

    def replace_trace(self, x: Sparse) -> None:
        for k in range(x.used[0]):
            at = x.where[k] * WIDTH
            store(
                self.base,
                at,
                fma(load(self.gain, 0, WIDTH), load(self.marks, at, WIDTH), load(self.base, at, WIDTH)),
            )
            store(self.marks, at, full(WIDTH, 0.0))
        self.add_to_trace(x, 1.0)

    def flush(self) -> None:
        """Fold `scale` and `gain` into the arrays. Traces that are faint beside newer ones are dropped."""
        gain, scale, largest, kept = (
            load(self.gain, 0, WIDTH),
            load(self.scale, 0, WIDTH),
            full(WIDTH, 0.0),
            0,
        )
        for k in range(self.used[0] - 1, -1, -1):  # the newest first
            i = self.eligible[k]
            marks = load(self.marks, i * WIDTH, WIDTH)
            store(self.base, i * WIDTH, fma(gain, marks, load(self.base, i * WIDTH, WIDTH)))
            size = if_above(marks, 0.0, marks, 0.0 - marks) * scale
            largest = if_above(size, largest, size, largest)
            store(self.marks, i * WIDTH, if_above(size, FAINT * largest, marks * scale, 0.0))
            self.listed[i] = total(if_above(size, FAINT * largest, 1.0, 0.0)) > 0
        for k in range(self.used[0]):
            self.eligible[kept] = self.eligible[k]
            kept += self.listed[self.eligible[k]]
        self.used[0] = kept
        store(self.scale, 0, full(WIDTH, 1.0))
        store(self.gain, 0, full(WIDTH, 0.0))

    def read(self, numbers: Floats, block: int) -> Any:
        """This block's share of an array with a number for each prediction."""
        return load(numbers, block * WIDTH, WIDTH)

    def write(self, numbers: Floats, block: int, own: Any) -> None:
        store(numbers, block * WIDTH, own)

    def dense(self) -> Floats:
        """A copy of the weights, with a column for each prediction."""
        return self.base + self.gain * self.marks


def wide_weights(initial: Floats) -> WideWeights:
    size = len(initial)
    traces = padded((size, WIDTH)), np.zeros(size, bool), np.zeros(size, np.uint32), np.zeros(1, np.int64)
    return WideWeights(np.repeat(initial[:, None], WIDTH, axis=1), *traces, np.ones(WIDTH), np.zeros(WIDTH))
