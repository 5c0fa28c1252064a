"""A weight vector and its eligibility trace, at a cost that depends only on the active features.

Decaying the trace and adding it to w would each touch every eligible weight. Here both change one number:

    z[i] = scale * marks[i]        w[i] = base[i] + gain * marks[i]

Every so often, before rounding can matter, the two numbers are folded back into the arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from valuefn.compiled import part, scalars
from valuefn.compiled.simd import load_first, padded
from valuefn.core.arrays import Array, Bools, Floats
from valuefn.features.sparse import Sparse

RUN = 4
"""How many neighbouring weights, those of a feature's actions, are read at once."""
DRIFT = 1e4
"""How far `scale` may move from 1, which costs at most 4 of a float's 16 digits."""
FAINT = 1e-12
"""A trace this much smaller than the largest is dropped."""


@part
class Weights(NamedTuple):
    base: Floats
    marks: Floats
    listed: Bools
    eligible: Array
    """The first `count` entries are the weights that have a trace."""
    shared: Array

    def at(self, i: int | np.uint32) -> float:
        return self.base[i] + self.shared[0]["gain"] * self.marks[i]

    def run(self, first: int, count: int) -> Any:
        """A vector of neighbouring weights."""
        base, marks = load_first(self.base, first, RUN, count), load_first(self.marks, first, RUN, count)
        return base + self.shared[0]["gain"] * marks

    def value(self, x: Sparse) -> float:
        """w·x"""
        total = 0.0
        for k in range(x.used[0]):
            total += self.at(x.where[k]) * x.value[k]
        return total

    def add(self, x: Sparse, times: float) -> None:
        """w += times·x"""
        x.add_to(self.base, times)

    def add_trace(self, times: float) -> None:
        """w += times·z"""
        self.shared[0]["gain"] += times * self.shared[0]["scale"]

    def trace_at(self, i: int | np.uint32) -> float:
        return self.shared[0]["scale"] * self.marks[i]

    def trace_dot(self, x: Sparse) -> float:
        """z·x"""
        return self.shared[0]["scale"] * x.dot(self.marks)

    def decay_trace(self, factor: float) -> None:
        """z *= factor"""
        self.shared[0]["scale"] *= factor
        if not 1 / DRIFT < self.shared[0]["scale"] < DRIFT:
            self.flush()

    def add_to_trace(self, x: Sparse, times: float) -> None:
        """z += times·x"""
        shared = self.shared[0]
        times, gain, count = times / shared["scale"], shared["gain"], np.uint64(shared["count"])
        for k in range(x.used[0]):
            i, change = x.where[k], times * x.value[k]
            self.marks[i] += change
            self.base[i] -= gain * change
            # Whether a weight is new to the list cannot be foreseen, so a branch would cost more than this.
            self.eligible[count] = i
            count += np.uint64(not self.listed[i])
            self.listed[i] = True
        shared["count"] = count

    def replace_trace(self, x: Sparse) -> None:
        """z[i] = x[i] wherever x is active"""
        for k in range(x.used[0]):
            i = x.where[k]
            self.base[i], self.marks[i] = self.at(i), 0.0
        self.add_to_trace(x, 1.0)

    def flush(self) -> None:
        """Fold `scale` and `gain` into the arrays, and drop the faintest traces."""
        shared, largest, kept = self.shared[0], 0.0, np.uint64(0)
        gain, scale, count = shared["gain"], shared["scale"], shared["count"]
        for k in range(count):
            i = self.eligible[k]
            mark = self.marks[i]
            self.base[i] += gain * mark
            self.marks[i] = mark * scale
            largest = max(largest, abs(mark * scale))
        for k in range(count):
            i = self.eligible[k]
            strong = abs(self.marks[i]) > FAINT * largest
            self.eligible[kept], self.listed[i] = i, strong
            self.marks[i] = self.marks[i] if strong else 0.0
            kept += np.uint64(strong)
        shared["count"], shared["scale"], shared["gain"] = kept, 1.0, 0.0

    def read(self, numbers: Floats, k: int) -> float:
        """As one of many predictions, its entry in an array that has one for each."""
        return numbers[k]

    def write(self, numbers: Floats, k: int, own: float) -> None:
        numbers[k] = own

    def dense(self) -> Floats:
        """A copy of the weights, for Python."""
        with np.errstate(all="ignore"):
            return self.base + self.shared[0]["gain"] * self.marks


def weights(initial: Floats) -> Weights:
    size, shared = len(initial), scalars(scale=float, gain=float, count=np.int64)
    shared["scale"] = 1
    return Weights(initial.copy(), np.zeros(size), np.zeros(size, bool), padded(size, np.uint32), shared)


@part
class Frozen(NamedTuple):
    """Weights that are only read."""

    values: Floats

    def run(self, first: int, count: int) -> Any:
        return load_first(self.values, first, RUN, count)

    def value(self, x: Sparse) -> float:
        return x.dot(self.values)

    def dense(self) -> Floats:
        return self.values
